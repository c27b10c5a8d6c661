import click

import kstore
from kstore.core.model.digests import short
from kstore_cli import options
from kstore_cli.session import store
from kstore_cli.signed import report_signed


@click.command("supersede")
@options.rev_argument("old")
@options.rev_argument("new")
@click.option("--reason", required=True, metavar="TEXT", help="Why, for readers.")
@options.key_option
@options.json_flag
def command(old: str, new: str, reason: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, replace one run by another in ranks and records.

    \b
    Example:
      kstore supersede rmsnorm-overflow rmsnorm-cuda --reason 'fixed' --key keys/root
    """
    signed = store().supersede(old, new, reason=reason, key=key)
    report_signed(signed, f"Superseded {short(signed.subjects[0])}", as_json)
