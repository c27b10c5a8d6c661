import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.statement import ATTESTATION_TYPES
from kstore_cli import options
from kstore_cli.session import store
from kstore_cli.signed import report_signed


@click.command("attest")
@options.rev_argument("run")
@click.option(
    "--type", "kind", required=True, type=click.Choice(ATTESTATION_TYPES), help="What you saw."
)
@click.option("--note", default="", metavar="TEXT", help="The details.")
@options.key_option
@options.json_flag
def command(run: str, kind: str, note: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """Add a community attestation to a run.

    Any key may sign one. It is shown with the run, and never changes its level.

    \b
    Example:
      kstore attest rmsnorm-triton --type reproduced --note 'within 2%' --key keys/runner
    """
    signed = store().attest(run, type=kind, note=note, key=key)
    report_signed(signed, f"Attested {kind} for {short(signed.subjects[0])}", as_json)
