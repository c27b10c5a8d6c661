from contextlib import suppress
from typing import Any

import click

import kstore
from kstore_cli import options, output
from kstore_cli.listing import FORMATS, Listing
from kstore_cli.session import store

_COLOURS = {"regressed": "red", "failed": "red", "improved": "green"}


@click.command("compare")
@click.argument("sides", metavar="[BASE] HEAD", nargs=-1)
@click.option("--base-branch", metavar="NAME", help="Where to look for BASE and its history.")
@click.option(
    "--threshold",
    metavar="[PATTERN=]N%",
    multiple=True,
    help="The least change that matters. 100% is twice as slow.",
)
@click.option("--better", metavar="[PATTERN=]lower|higher", multiple=True, help="The direction.")
@click.option(
    "--fail-on",
    "gates",
    type=click.Choice(("regression", "failure", "removal", "shift")),
    multiple=True,
    help="Exit with 1 if there is one.",
)
@click.option("--project", metavar="NAME", help="Whose revisions these are.")
@click.option("--testbed", metavar="NAME", help="Only this testbed; for files, the one of both.")
@click.option("--from", "format", metavar="FORMAT", help="For files: their format.")
@click.option("--unit", metavar="UNIT", help="For files: the unit of values that have none.")
@click.option("--all", "every_row", is_flag=True, help="Leave no row out of a long table.")
@click.option("--format", "layout", type=click.Choice(FORMATS), help="markdown suits a comment.")
@options.json_flag
def command(
    sides: tuple[str, ...],
    gates: tuple[str, ...],
    every_row: bool,
    layout: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Judge each benchmark of HEAD against BASE.

    They are two result files, or two revisions: a commit or its prefix, a version, a ref or a
    branch, each with an optional :VARIANT. Without BASE, it is the nearest ancestor of the merge
    base that has results. A verdict allows for the noise that history or samples show.

    \b
    Example:
      kstore compare fixtures/results/before.txt fixtures/results/after.txt
    """
    if len(sides) > 2:
        raise click.UsageError("give at most two revisions or files: [BASE] HEAD")
    layout = options.chosen_format(layout, as_json)
    with _store_for(sides) as opened:
        comparison = opened.compare(*sides, **settings)
    _print(comparison, layout, every_row)
    if gates and comparison.fails(*gates):
        output.check_said_no()


def _store_for(sides: tuple[str, ...]) -> "kstore.Store":
    """Two files need no store. The names of two folders may also be those of revisions."""
    from kstore.store.history import are_files, are_folders

    if len(sides) != 2 or not are_files(*sides):
        return store()
    with suppress(kstore.StoreError):
        if are_folders(*sides):
            return store()
    return kstore.Store.memory()


def _print(comparison: "kstore.Comparison", layout: str, every_row: bool) -> None:
    from kstore.history import comparison_text

    if layout == "json":
        output.print_json(comparison)
    elif layout == "markdown":
        output.say_all(comparison_text.markdown(comparison).split("\n"))
    elif layout == "table":
        summary, *lines = comparison_text.terminal_lines(comparison, every_row)
        output.say(output.styled(summary, bold=True))
        output.say_all(output.styled(x, fg=_COLOURS.get(x.partition(" ")[0])) for x in lines)
    else:
        if layout == "csv":
            output.say_all(comparison_text.csv_lines(comparison))
        else:
            Listing(layout, None).show(type(comparison.rows[0]), comparison.rows, {}, empty="")
        # Rows alone would hide a suite that moved as a whole.
        output.note(comparison.summary)
