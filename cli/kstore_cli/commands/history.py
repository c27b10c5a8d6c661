import shutil

import click

from kstore_cli import options, output
from kstore_cli.listing import Listing
from kstore_cli.session import store


@click.command("history")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@click.option("--project", metavar="NAME", help="Only this project.")
@click.option("--branch", metavar="NAME", help="Follow this branch instead of the default one.")
@click.option(
    "--threshold", metavar="[PATTERN=]N%", multiple=True, help="The least change to mark."
)
@options.listing_options
def command(
    terms: tuple[str, ...],
    project: str | None,
    branch: str | None,
    threshold: tuple[str, ...],
    listing: Listing,
) -> None:
    """Draw values over revisions, and mark where they changed.

    A term is a benchmark's name, or any term of `kstore query`. JSON has an item for each series,
    and CSV a row for each point.

    \b
    Example:
      kstore history BenchmarkDecode metric:latency
    """
    from kstore.bench.series.history import Series
    from kstore.core.model import text as tables
    from kstore_cli import history_text

    found = store().history(terms, project=project, branch=branch, threshold=threshold)
    shown = found[: listing.limit]
    if listing.format == "csv":
        output.say_all(tables.csv_table(history_text.POINT_FIELDS, history_text.point_rows(shown)))
    elif listing.format == "table" and 0 < len(shown) <= history_text.MOST_CHARTS:
        output.say_all(history_text.charts(shown, shutil.get_terminal_size().columns))
    else:
        listing.show(
            Series,
            found,
            history_text.OVERVIEW,
            right=("revisions", "newest"),
            empty="There are no results yet; add some with `kstore import`.",
        )
