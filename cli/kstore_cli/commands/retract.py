import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import options
from kstore_cli.session import store
from kstore_cli.signed import report_signed


@click.command("retract")
@options.rev_argument("run", required=False)
@click.option(
    "--matching",
    metavar="TERM",
    multiple=True,
    help="Retract all runs that `query` finds for these terms. Repeat it for each term.",
)
@click.option("--reason", required=True, metavar="TEXT", help="Why, for readers.")
@options.key_option
@options.json_flag
def command(
    run: str | None, matching: tuple[str, ...], reason: str, key: "kstore.PrivateKey", as_json: bool
) -> None:
    """As a root, take runs out of ranks and records.

    A run stays readable, with the reason. A retraction is permanent, so try the terms of
    --matching with `kstore query` first.

    \b
    Example:
      kstore retract rmsnorm-fused --reason 'it skips the last row' --key keys/root
    """
    if (run is None) == (not matching):
        raise click.UsageError("give either RUN, or --matching before each term")
    signed = store().retract(run, matching=matching, reason=reason, key=key)
    what = count(len(signed.subjects), "run") if matching else short(signed.subjects[0])
    report_signed(signed, f"Retracted {what}", as_json)
