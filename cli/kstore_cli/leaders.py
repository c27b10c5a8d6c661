"""Prints the answer of `best`: a table of leaders, or their sweeps along an axis."""

from collections.abc import Iterator, Sequence
from typing import Any

from kstore.core.model.digests import short
from kstore.core.model.errors import abridge
from kstore.core.model.text import count, shell_line
from kstore.core.model.units import format_ratio
from kstore.core.queries.best import BestRow, Leaders, SweepRow
from kstore_cli import output
from kstore_cli.listing import Columns, Listing
from kstore_cli.run_columns import evidence_text

FIRST_ROWS = 20
"""How many leaders a table has, unless the user gives a limit."""
_FIRST_SWEEPS = 3
_WIDEST = 44
_NUMBERS = ("size", "value", "claimed", "lead")
_BAR_COLUMNS = 16
_EIGHTHS = " ▏▎▍▌▋▊▉"
_OFTEN_SHARED = ("dtypes", "gpu", "licence", "evidence", "measured by")


def show_leaders(listing: Listing, rows: Leaders) -> None:
    if listing.format != "table" or not rows:
        listing.show(BestRow, rows, _columns(), right=_NUMBERS, empty="Nothing matches.")
        return
    _show_table(listing, rows, _columns(), _OFTEN_SHARED)
    output.say_all(_first_fit(rows[0]))
    _note_the_rest(rows, len(rows))


def show_sweeps(listing: Listing, rows: Leaders, axis: str) -> None:
    """Gives each sweep a table of its own, with a bar for each value."""
    if listing.format != "table" or not rows:
        columns = {axis: lambda row: str(row.size), **_columns()}
        listing.show(SweepRow, list[Any](rows), columns, empty="Nothing matches.")
        return
    by_sweep: dict[int, list[SweepRow]] = {}
    for row in rows:
        assert isinstance(row, SweepRow)
        by_sweep.setdefault(row.sweep, []).append(row)
    shown = [by_sweep[number] for number in sorted(by_sweep)]
    shown = shown[:_FIRST_SWEEPS] if listing.limit is None else shown
    for position, steps in enumerate(shown):
        output.say_all([""] * bool(position))
        shared = ("fit", "operation", "sizes", *_OFTEN_SHARED, "group", "differs")
        _show_table(Listing("table", len(steps)), steps, _sweep_columns(axis, steps), shared)
        if steps[1:]:
            sizes = ", ".join(str(step.size) for step in steps if step.takes_over)
            output.say(f"The leader changes at {axis}={sizes}." if sizes else "The leader stays.")
    _note_the_rest(rows, sum(map(len, shown)))


def _show_table(
    listing: Listing, rows: Sequence[Any], columns: Columns[Any], may_share: Sequence[str]
) -> None:
    """Says once what all rows share, which keeps the table narrow."""
    own = dict(columns)
    shared = [title for title in may_share if rows[1:] and len(set(map(own[title], rows))) == 1]
    if told := [f"{title} {text}" for title in shared if (text := own.pop(title)(rows[0]))]:
        output.say(f"In all rows: {' · '.join(told)}", "")
    listing.show(BestRow, rows, own, right=_NUMBERS, empty="")


def _note_the_rest(rows: Leaders, shown: int) -> None:
    if rows.total > shown:
        terms = ", ".join(shell_line([term]) for term in rows.narrow_by)
        advice = f"Add a term such as {terms}, or use" if terms else "Use"
        output.note(f"{count(rows.total - shown, 'more row')}. {advice} --limit {rows.total}.")


def _sweep_columns(axis: str, steps: Sequence[SweepRow]) -> Columns[SweepRow]:
    largest = max(abs(step.ranked_value or 0) for step in steps) or 1

    def bar(step: SweepRow) -> str:
        share = abs(step.ranked_value or 0) / largest
        whole, eighths = divmod(max(round(share * _BAR_COLUMNS * 8), 1), 8)
        return "█" * whole + _EIGHTHS[eighths]

    def other_sizes(step: SweepRow) -> str:
        sizes = step.sizes.split(", ")
        return ", ".join(size for size in sizes if not size.lower().startswith(f"{axis.lower()}="))

    usual = _columns()
    return {
        "size": lambda step: f"{axis}={step.size}",
        "value": usual["value"],
        "chart": bar,
        "leader": lambda step: "new" if step.takes_over else "",
        **usual,
        "sizes": other_sizes,
    }


def _columns() -> Columns[BestRow]:
    return {
        "fit": lambda row: row.match,
        "value": lambda row: row.quantity,
        "claimed": lambda row: row.claimed_quantity,
        "lead": lambda row: "tied" if row.tied else format_ratio(row.lead) if row.lead else "",
        "digest": lambda row: short(row.digest),
        "operation": lambda row: abridge(row.title, _WIDEST),
        "sizes": lambda row: row.sizes,
        "dtypes": lambda row: " ".join(row.dtypes),
        "gpu": lambda row: row.hardware,
        "by": lambda row: abridge(_who(row), _WIDEST),
        "licence": lambda row: row.license or "unknown",
        "evidence": evidence_text,
        "measured by": lambda row: row.witnessed,
        "group": lambda row: row.distinction,
        "differs": lambda row: "; ".join(row.differences),
    }


def _who(row: BestRow) -> str:
    """A title often repeats the operation, which has a column of its own."""
    repeats = row.authors and row.authors in row.contender
    return row.authors if repeats else " · ".join(filter(None, (row.authors, row.contender)))


def _first_fit(row: BestRow) -> Iterator[str]:
    yield ""
    yield f"{short(row.digest)} is {row.contender}."
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in row.shapes.items())
    facts = [("shapes", shapes), *(("install", recipe) for recipe in row.install)]
    for label, text in (*facts, ("link", row.url), ("data", row.data_license)):
        if text:
            yield f"  {label:7}  {text}"
    yield "`kstore show DIGEST` tells all about a run, and `kstore rank DIGEST` lists its rivals."
