"""Commands that compare revisions, and follow benchmarks over them."""

import shutil
from contextlib import suppress
from typing import Any

import click

import kstore
from kstore_cli import options, output
from kstore_cli.comparisons import Report, gates_option, report_options
from kstore_cli.listing import Listing
from kstore_cli.session import store


@click.command("compare")
@click.argument("sides", metavar="[BASE] HEAD", nargs=-1)
@options.of_question("compare")
@gates_option
@click.option("--from", "format", metavar="FORMAT", help="For files: their format.")
@click.option("--unit", metavar="UNIT", help="For files: the unit of values that have none.")
@report_options
def compare_command(
    sides: tuple[str, ...], report: Report, gates: tuple[str, ...], **settings: Any
) -> None:
    """Judge each benchmark of HEAD against BASE.

    They are two result files, or two revisions: a commit or its prefix, a version, a ref or a
    branch, each with an optional :VARIANT. Without BASE, it is HEAD's nearest ancestor that has
    results on the default branch. A verdict allows for the noise that history or samples show.
    For files, --testbed names the testbed of both.

    \b
    Example:
      kstore compare fixtures/results/before.txt fixtures/results/after.txt
    """
    if len(sides) > 2:
        raise click.UsageError("give at most two revisions or files: [BASE] HEAD")
    with _store_for(sides) as opened:
        comparison = opened.compare(*sides, checkout=".", **settings)
    report.show(comparison)
    if gates and comparison.fails(*gates):
        output.check_said_no()


def _store_for(sides: tuple[str, ...]) -> "kstore.Store":
    """Two files need no store. The names of two folders may also be those of revisions."""
    from kstore.bench.series.comparing import are_files, are_folders

    if len(sides) != 2 or not are_files(*sides):
        return store()
    with suppress(kstore.StoreError):
        if are_folders(*sides):
            return store()
    return kstore.Store.memory()


@click.command("history")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@options.of_question("history")
@options.listing_options
def history_command(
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

    found = store().history(
        terms, project=project, branch=branch, threshold=threshold, checkout="."
    )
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
