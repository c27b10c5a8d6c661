"""Turns run rows into the columns of a table."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from kstore.core.model.digests import short
from kstore.core.model.errors import abridge
from kstore.core.model.text import count
from kstore.core.model.units import format_quantity
from kstore.core.ranking.rows import RunRow, distance_to, reason_text
from kstore_cli import output
from kstore_cli.listing import Columns, Listing

if TYPE_CHECKING:
    from kstore.core.queries.best import TermToDrop
    from kstore.core.ranking.rows import Placement

_WIDEST_NAME = 60
_NUMBERS = ("value", "claimed", "previous", "rank")
_MOST_DIFFERENCES = 8


def evidence_text(row: RunRow) -> str:
    return f"{row.evidence or ''}{', disputed' if row.disputed else ''}"


RUN_COLUMNS: Columns[RunRow] = {
    "digest": lambda row: short(row.digest),
    "observed": lambda row: (row.observed_at or "")[:10],
    "measured": lambda row: (row.measured_at or "")[:10],
    "value": lambda row: row.quantity,
    "claimed": lambda row: row.claimed_quantity,
    "rank": lambda row: str(row.rank or ""),
    "evidence": evidence_text,
    "group": lambda row: row.short_group,
    "kind": lambda row: "" if row.status else row.kind,
    "name": lambda row: abridge(row.name, _WIDEST_NAME),
    "not ranked": lambda row: " ".join(row.ineligible),
}


def show_runs(
    listing: Listing, rows: list[RunRow], empty: str, total: Callable[[], int] | None = None
) -> None:
    listing.show(RunRow, rows, RUN_COLUMNS, right=_NUMBERS, empty=empty, total=total)


def show_records(listing: Listing, rows: list[Any], empty: str) -> None:
    from kstore.core.queries.listings import RecordRow

    def previous(row: RecordRow) -> str:
        return "" if row.previous is None else format_quantity(row.previous, row.unit or "")

    before = {title: RUN_COLUMNS[title] for title in ("digest", "observed", "value")}
    columns = {**before, "previous": previous, **RUN_COLUMNS}
    columns["observed"] = lambda row: row.dated_at[:10]
    listing.show(RecordRow, rows, columns, right=_NUMBERS, empty=empty)


def note_terms_to_drop(found: list["TermToDrop"], noun: str) -> None:
    for terms, matches in found:
        output.note(f"Drop {' and '.join(terms)} to find {count(matches, noun)}.")


def placement_lines(placement: "Placement") -> Iterator[str]:
    """Says where a new run landed, and for a new group which one is nearest."""
    run, leader = placement.run, placement.leader
    if run.rank is None:
        place = "not ranked: " + ", and ".join(map(reason_text, run.ineligible))
    else:
        group = f"{'the new ' if placement.opens_group else ''}group {run.short_group}"
        place = f"{run.quantity}, rank {run.rank} of {placement.ranked} in {group}"
        place += f", {distance_to(run, leader)}" if leader and run.rank > 1 else ""
    yield f"  {short(run.digest)}  {run.name}: {place}"
    if placement.nearest_group:
        nearest = short(placement.nearest_group.rpartition("/")[2])
        yield f"    The nearest group, {nearest}, differs in:"
        yield from (f"      {line}" for line in placement.differences[:_MOST_DIFFERENCES])
        if len(placement.differences) > _MOST_DIFFERENCES:
            yield f"      and {len(placement.differences) - _MOST_DIFFERENCES} more"
