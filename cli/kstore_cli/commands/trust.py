import click

import kstore
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store
from kstore_cli.signed import report_signed
from kstore_cli.trust_lines import key_origin, voided_lines

_public_key = click.argument("public_key", metavar="PUBKEY", type=options.PATH)

_COLUMNS: Columns["kstore.TrustedKey"] = {
    "role": lambda key: key.role + (", revoked" if key.revoked else ", retired" * key.retired),
    "fingerprint": lambda key: key.fingerprint,
    "operator": lambda key: ", ".join(key.operators),
    "chain": key_origin,
}


@click.group("trust")
def command() -> None:
    """Pin roots, add maintainers and runners, and end them.

    PUBKEY is the path of a public key, or its OpenSSH line.
    """


@command.command()
@_public_key
@options.json_flag
def root(public_key: str, as_json: bool) -> None:
    """Pin a key as a maintainer of this store.

    Pins are local. Nothing that is pulled can add a root, except the word of a root.

    \b
    Example:
      kstore trust root keys/root.pub
    """
    _report(store().trust_root(public_key), "Pinned", as_json)


@command.command()
@_public_key
@options.json_flag
def remove(public_key: str, as_json: bool) -> None:
    """Unpin a root, given as PUBKEY or as its fingerprint.

    \b
    Example:
      kstore trust remove keys/root.pub
    """
    _report(store().trust_remove(public_key), "Unpinned", as_json)


@command.command("list")
@options.listing_options
def list_keys(listing: Listing) -> None:
    """List the roots, in the order of their chain, and their runners.

    \b
    Example:
      kstore trust list
    """
    empty = "No root is pinned. Pin one with `kstore trust root PUBKEY`."
    keys = store().trust_list()
    listing.show(kstore.TrustedKey, keys, _COLUMNS, empty=empty)
    if keys and all(key.revoked or key.retired for key in keys if key.role == "root"):
        output.note(
            "Every root here is revoked or retired. Ask the maintainers for their present key, "
            "pin it, and unpin the old one."
        )


@command.command()
@_public_key
@click.option("--operator", required=True, metavar="NAME", help="Who controls the runner.")
@options.key_option
@options.json_flag
def grant(public_key: str, operator: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, approve a key as a runner.

    \b
    Example:
      kstore trust grant keys/runner.pub --operator lab-a --key keys/root
    """
    signed = store().trust_grant(public_key, operator=operator, key=key)
    report_signed(signed, f"Granted the key as a runner of {operator}", as_json)


@command.command()
@_public_key
@options.key_option
@options.json_flag
def delegate(public_key: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, make another key a root.

    Readers who trust this root follow the delegation, and need pin nothing new.

    \b
    Example:
      kstore key create keys/next
      kstore trust delegate keys/next.pub --key keys/root
    """
    report_signed(store().trust_delegate(public_key, key=key), "Made the key a root", as_json)


@command.command()
@_public_key
@options.key_option
@options.json_flag
def retire(public_key: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, end a root or a runner, and keep what it has signed.

    Only the statements that this store holds are kept, so pull first. Anything else that the key
    signs is void. This is permanent. The key is given as PUBKEY or as its fingerprint.

    \b
    Example:
      kstore key create keys/next
      kstore trust delegate keys/next.pub --key keys/root
      kstore trust retire keys/root.pub --key keys/next
    """
    signed = store().trust_retire(public_key, key=key)
    kept = count(len(signed.subjects) - 1, "statement")
    report_signed(signed, f"Retired the key, and kept the {kept} that it has signed", as_json)


@command.command()
@_public_key
@click.option("--reason", metavar="TEXT", help="Why, for readers.")
@click.option("--dry-run", is_flag=True, help="Only say what this would void.")
@options.key_option
@options.json_flag
def revoke(
    public_key: str, reason: str | None, dry_run: bool, key: "kstore.PrivateKey", as_json: bool
) -> None:
    """As a root, void all that a key has signed or will sign.

    This is the answer to theft, and it is permanent. It first says what it voids. The key is given
    as PUBKEY or as its fingerprint.

    \b
    Example:
      kstore trust revoke keys/runner.pub --key keys/root
    """
    voided = store().trust_revoke_preview(public_key, key=key)
    if not as_json:
        output.say_all(voided_lines(voided))
    elif dry_run:
        output.print_json(voided)
    else:
        output.note("\n".join(voided_lines(voided)))
    if not dry_run:
        signed = store().trust_revoke(voided.public_key, reason=reason, key=key)
        report_signed(signed, "Revoked the key and all that it signed", as_json)


def _report(key: "kstore.PublicKey", verb: str, as_json: bool) -> None:
    if as_json:
        output.print_json(key)
    else:
        output.say(f"{verb} the root {key.fingerprint}")
