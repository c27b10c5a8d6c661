"""Holds the options and the reports of the commands that compare two sides."""

from collections.abc import Iterator
from functools import wraps
from typing import Any, NamedTuple

import click

import kstore
from kstore.core.model.text import terminal_text
from kstore.core.queries.questions import BETTER, THRESHOLD
from kstore_cli import options, output
from kstore_cli.listing import FORMATS, Listing

_COLOURS = {"regressed": "red", "failed": "red", "accepted": "yellow", "improved": "green"}
_ROWS_ON_A_SCREEN = 50
_CSV_FIELDS = (
    *("benchmark", "metric", "unit", "base", "head", "ratio", "verdict"),
    *("basis", "noise", "better", "label", "suite", "variant", "testbed"),
    *("low", "high", "rounds", "reason"),
)


gates_option = click.option(
    "--fail-on",
    "gates",
    type=click.Choice(("regression", "failure", "removal", "shift")),
    multiple=True,
    help="Exit with 1 if there is one.",
)


def judging_options(command: options.Callback) -> options.Callback:
    """Adds --threshold, --better and --fail-on, which is passed on as `gates`."""
    return options.flag_for(THRESHOLD)(options.flag_for(BETTER)(gates_option(command)))


def report_options(command: options.Callback) -> options.Callback:
    """Adds --all, --format and --json, and passes them on as `report`."""

    @click.option("--all", "every_row", is_flag=True, help="Leave no row out of a long table.")
    @click.option(
        "--format", "layout", type=click.Choice(FORMATS), help="markdown suits a comment."
    )
    @options.json_flag
    @wraps(command)
    def with_report(every_row: bool, layout: str | None, as_json: bool, **others: Any) -> None:
        command(report=Report(options.chosen_format(layout, as_json), every_row), **others)

    return with_report


class Report(NamedTuple):
    layout: str
    every_row: bool

    def show(self, comparison: "kstore.Comparison") -> None:
        if self.layout == "json":
            output.print_json(comparison)
        elif self.layout == "markdown":
            from kstore.bench.series.wording import markdown

            output.say_all(markdown(comparison).split("\n"))
        elif self.layout == "table":
            summary, *lines = terminal_lines(comparison, self.every_row)
            output.say(output.styled(summary, bold=True))
            output.say_all(output.styled(x, fg=_COLOURS.get(x.partition(" ")[0])) for x in lines)
        else:
            if self.layout == "csv":
                output.say_all(csv_lines(comparison))
            else:
                Listing(self.layout, None).show(kstore.ComparisonRow, comparison.rows, {}, empty="")
            # Rows alone would hide a suite that moved as a whole.
            output.note(comparison.summary)


def terminal_lines(comparison: "kstore.Comparison", every_row: bool = False) -> Iterator[str]:
    from kstore.bench.series.wording import (
        HEADER,
        NUMERIC,
        QUIET,
        acceptance_heading,
        cells_of,
        context_lines,
        tally,
    )
    from kstore_cli.listing import text_table

    yield from map(terminal_text, [comparison.summary, *context_lines(comparison)])
    rows = comparison.rows
    changed = sum(row.verdict not in QUIET for row in rows)
    shown = len(rows) if every_row else max(changed, _ROWS_ON_A_SCREEN)
    if rows:
        yield ""
        yield from text_table(HEADER, map(cells_of, rows[:shown]), NUMERIC)
    if rows[shown:]:
        yield f"… and {tally(rows[shown:])}; --all shows them"
    if comparison.to_accept:
        yield from ("", acceptance_heading(comparison), "", *comparison.to_accept.split("\n"))


def csv_lines(comparison: "kstore.Comparison") -> Iterator[str]:
    from kstore.core.model.text import csv_table

    rows = ([getattr(row, field) for field in _CSV_FIELDS] for row in comparison.rows)
    return csv_table(_CSV_FIELDS, rows)
