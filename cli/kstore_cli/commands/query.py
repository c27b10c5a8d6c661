import click

from kstore_cli import options
from kstore_cli.listing import Listing
from kstore_cli.session import store


@click.command("query")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@options.listing_options
def command(terms: tuple[str, ...], listing: Listing) -> None:
    """List the runs that match all terms, newest first.

    \b
    A term is a plain word, or one of:
      gpu:B200  op:rmsnorm  source:sol-execbench  label:worker=x
      status:passed  status:failed  evidence:verified  disputed:true
      since:2026-07-01  until:2026-07-31  latency:<1ms  metric:latency
      dtype:bf16  shape:2048x4096  tokens=2048  arch:sm_100  lang:triton
      license:mit  model:llama2-70b  project:codec  revision:ID  not:TERM
      kind:ExecutionEnvironment (for manifests that are not runs)

    Values match whole words, in any case.

    \b
    Example:
      kstore query op:rmsnorm 'latency:<1ms'
    """
    from kstore_cli.run_columns import note_terms_to_drop, show_runs

    rows = store().query(terms, limit=listing.rows_wanted)
    show_runs(listing, rows, empty="Nothing matches.")
    if not rows and listing.limit != 0 and listing.format == "table":
        note_terms_to_drop(store().terms_to_drop(terms), "run")
