"""Commands for keys, the roles that they have, and the store's policy."""

from collections.abc import Iterator
from typing import Literal

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store
from kstore_cli.signed import key_origin, report_signed, voided_lines


@click.group("key")
def key_command() -> None:
    """Make signing keys.

    Ed25519 keys that you already have work too: OpenSSH, with or without a passphrase, and PEM.
    """


@key_command.command()
@click.argument("path", type=options.LOCATION)
@options.json_flag
def create(path: str, as_json: bool) -> None:
    """Write an OpenSSH Ed25519 pair: PATH (mode 0600) and PATH.pub.

    It never overwrites a file.

    \b
    Example:
      kstore key create keys/new
    """
    public = kstore.Store.key_create(path).public
    if as_json:
        output.print_json({"path": path, **kstore.as_json(public)})
    else:
        output.say(f"Wrote {path} and {path}.pub: {public.fingerprint}")


_public_key = click.argument("public_key", metavar="PUBKEY", type=options.PATH)

_KEY_COLUMNS: Columns["kstore.TrustedKey"] = {
    "role": lambda key: key.role + (", revoked" if key.revoked else ", retired" * key.retired),
    "fingerprint": lambda key: key.fingerprint,
    "operator": lambda key: ", ".join(key.operators),
    "chain": key_origin,
}


@click.group("trust")
def trust_command() -> None:
    """Pin roots, add maintainers, runners and sealers, and end them.

    PUBKEY is the path of a public key, or its OpenSSH line.
    """


@trust_command.command()
@_public_key
@options.json_flag
def root(public_key: str, as_json: bool) -> None:
    """Pin a key as a maintainer of this store.

    Pins are local. Nothing that is pulled can add a root, except the word of a root.

    \b
    Example:
      kstore trust root keys/root.pub
    """
    _report_pin(store().trust_root(public_key), "Pinned", as_json)


@trust_command.command()
@_public_key
@options.json_flag
def remove(public_key: str, as_json: bool) -> None:
    """Unpin a root, given as PUBKEY or as its fingerprint.

    \b
    Example:
      kstore trust remove keys/root.pub
    """
    _report_pin(store().trust_remove(public_key), "Unpinned", as_json)


@trust_command.command("list")
@options.listing_options
def list_keys(listing: Listing) -> None:
    """List the roots in their order, and their runners and sealers.

    \b
    Example:
      kstore trust list
    """
    empty = "No root is pinned. Pin one with `kstore trust root PUBKEY`."
    keys = store().trust_list()
    listing.show(kstore.TrustedKey, keys, _KEY_COLUMNS, empty=empty)
    if keys and all(key.revoked or key.retired for key in keys if key.role == "root"):
        output.note(
            "Every root here is revoked or retired. Ask the maintainers for their present key, "
            "pin it, and unpin the old one."
        )


@trust_command.command()
@_public_key
@click.option(
    "--role",
    type=click.Choice(["runner", "sealer"]),
    default="runner",
    show_default=True,
    help="A runner vouches for runs. A sealer can seal, and nothing else.",
)
@click.option("--operator", metavar="NAME", help="Who controls the runner. A runner needs one.")
@options.key_option
@options.json_flag
def grant(
    public_key: str,
    role: Literal["runner", "sealer"],
    operator: str | None,
    key: "kstore.PrivateKey",
    as_json: bool,
) -> None:
    """As a root, approve a key as a runner or a sealer.

    \b
    Example:
      kstore trust grant keys/runner.pub --operator lab-a --key keys/root
    """
    signed = store().trust_grant(public_key, role=role, operator=operator, key=key)
    of_operator = f" of {operator}" if operator else ""
    report_signed(signed, f"Granted the key as a {role}{of_operator}", as_json)


@trust_command.command()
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


@trust_command.command()
@_public_key
@options.key_option
@options.json_flag
def retire(public_key: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, end a key, and keep what it has signed.

    It reads every mirror that this store knows, and refuses if it cannot. What the key has signed
    here or there is kept, and anything else that it signs is void. This is permanent. The key is
    given as PUBKEY or as its fingerprint.

    \b
    Example:
      kstore key create keys/next
      kstore trust delegate keys/next.pub --key keys/root
      kstore trust retire keys/root.pub --key keys/next
    """
    signed = store().trust_retire(public_key, key=key)
    kept = count(len(signed.subjects) - 1, "statement")
    report_signed(signed, f"Retired the key, and kept the {kept} that it has signed", as_json)


@trust_command.command()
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


def _report_pin(key: "kstore.PublicKey", verb: str, as_json: bool) -> None:
    if as_json:
        output.print_json(key)
    else:
        output.say(f"{verb} the root {key.fingerprint}")


@click.group("policy")
def policy_command() -> None:
    """Set how close a rerun must be, and which runs rank.

    A policy is a root's statement, so it is synced, and holds for all who trust that root.
    """


@policy_command.command("set")
@click.option("--tolerance", metavar="PERCENT", help="How far off a rerun may be, such as 10%.")
@click.option(
    "--faster-disputes/--no-faster-disputes",
    default=None,
    help="Whether a rerun that beats the claim by more than the tolerance disputes it.",
)
@click.option(
    "--rank-from", type=options.LEVEL, help="The least level that ranks and sets records."
)
@options.key_option
@options.json_flag
def set_policy(
    tolerance: str | None,
    faster_disputes: bool | None,
    rank_from: str | None,
    key: "kstore.PrivateKey",
    as_json: bool,
) -> None:
    """As a root, change the policy. What is not given stays as it is.

    It applies to all runs, old and new.

    \b
    Example:
      kstore policy set --tolerance 10% --rank-from verified --key keys/root
    """
    signed = store().policy_set(
        tolerance=tolerance, faster_disputes=faster_disputes, rank_from=rank_from, key=key
    )
    report_signed(signed, "Set the policy", as_json)
    if not as_json:
        output.say_all(_setting_lines(store().policy_show()))


@policy_command.command()
@options.json_flag
def show(as_json: bool) -> None:
    """Show the policy in force, and who set it.

    \b
    Example:
      kstore policy show
    """
    policy = store().policy_show()
    if as_json:
        output.print_json(policy)
        return
    output.say_all(_setting_lines(policy))
    for row in policy.statements:
        output.say(f"Set by {row.signer} on {row.signed_at[:10]} (statement {short(row.digest)}).")
    if not policy.statements:
        output.say("These are the defaults: no root of this store has set a policy.")
    if len(policy.statements) > 1:
        output.say("These were set at once, so the strictest values hold until `policy set`.")


def _setting_lines(policy: "kstore.CurrentPolicy") -> Iterator[str]:
    yield f"tolerance        {policy.tolerance_percent:g}%"
    yield f"faster disputes  {'yes' if policy.faster_disputes else 'no'}"
    yield f"rank from        {policy.rank_from}"
