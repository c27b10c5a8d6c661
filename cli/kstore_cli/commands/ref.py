import click

import kstore
from kstore.core.model.digests import short
from kstore_cli import options
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store
from kstore_cli.signed import report_signed

_COLUMNS: Columns["kstore.RefUpdate"] = {
    "statement": lambda update: short(update.digest),
    "signed": lambda update: update.signed_at,
    "target": lambda update: short(update.target or "deleted"),
    "state": lambda u: "current" if u.current else "replaced" if u.trusted else "untrusted",
    "signer": lambda update: update.signer,
}


@click.group("ref")
def command() -> None:
    """Set, delete and trace named refs."""


@command.command("set")
@options.rev_argument("name")
@options.rev_argument("target")
@options.key_option
@options.json_flag
def set_ref(name: str, target: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, point NAME at a group, a run or a revision.

    This also settles a ref that has diverged.

    \b
    Example:
      kstore ref set baseline/main rmsnorm-eager --key keys/root
    """
    signed = store().ref_set(name, target, key=key)
    report_signed(signed, f"Set {name} to {short(signed.subjects[0])}", as_json)


@command.command()
@options.rev_argument("name")
@options.key_option
@options.json_flag
def delete(name: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, delete a named ref. Its log stays.

    \b
    Example:
      kstore ref delete baseline/main --key keys/root
    """
    report_signed(store().ref_delete(name, key=key), f"Deleted {name}", as_json)


@command.command()
@options.rev_argument("name")
@options.listing_options
def log(name: str, listing: Listing) -> None:
    """List a named ref's updates, newest first.

    \b
    Example:
      kstore ref log baseline/main
    """
    listing.show(kstore.RefUpdate, store().ref_log(name), _COLUMNS, empty="")
