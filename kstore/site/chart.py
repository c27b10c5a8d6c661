"""The geometry of a group's history chart. Places are in percent, so that it fits any width."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from kstore.model.units import format_quantity
from kstore.queries.rows import RunRow
from kstore.site.scales import Axis
from kstore.site.shifts import Shift

_EVERY_DOT_UP_TO = 400
_CELL = (1.5, 5.0)
"""Beyond that, one dot stands for all that fall in a cell of this width and height."""
_INSET = 1.5
_LABEL_STEPS = 4


class Dot(NamedTuple):
    x: float
    y: float
    row: RunRow


class Chart(NamedTuple):
    dots: list[Dot]
    records: list[Dot]
    record_line: str
    """An SVG path."""
    shifts: list[tuple[float, Shift]]
    values: list[tuple[float, str]]
    times: list[tuple[float, str]]
    by_revision: bool
    evenly_spaced: bool
    logarithmic: bool
    thinned: bool


def chart(
    history: Sequence[RunRow], records: Sequence[RunRow], shifts: Sequence[Shift], by_revision: bool
) -> Chart:
    """`history` is oldest first, has one unit, and holds the records and the shifts' runs."""
    axis, unit = Axis([row.value or 0.0 for row in history]), history[0].unit or ""
    moments = [datetime.fromisoformat(row.observed_at or "") for row in history]
    # Commits come in bursts, which an axis of time would pile up.
    evenly_spaced = by_revision or moments[0] == moments[-1]
    shares, labels = _in_order(moments) if evenly_spaced else _in_time(moments)
    dots = {
        row.digest: Dot(_across(share), axis.place(row.value or 0.0), row)
        for row, share in zip(history, shares, strict=True)
    }
    marked_shifts = [(dots[shift.row.digest].x, shift) for shift in shifts]
    record_dots = [dots.pop(row.digest) for row in records]
    thinned = len(history) > _EVERY_DOT_UP_TO
    if thinned:
        record_dots = _one_a_cell(record_dots)
    precision = len("2026-01-01" if (moments[-1] - moments[0]).days >= 3 else "2026-01-01 12:00")
    return Chart(
        dots=_one_a_cell(dots.values()) if thinned else list(dots.values()),
        records=record_dots,
        record_line=_stairs(record_dots),
        shifts=marked_shifts,
        values=[(axis.place(tick), format_quantity(tick, unit)) for tick in axis.ticks()],
        times=[(_across(share), str(moment)[:precision]) for share, moment in labels.items()],
        by_revision=by_revision,
        evenly_spaced=evenly_spaced,
        logarithmic=axis.logarithmic,
        thinned=thinned,
    )


def _in_time(moments: list[datetime]) -> tuple[list[float], dict[float, datetime]]:
    """Each moment's share of the width, and the moments that label the axis."""
    first, span = moments[0], moments[-1] - moments[0]
    labels = {
        step / _LABEL_STEPS: first + span * step / _LABEL_STEPS for step in range(_LABEL_STEPS + 1)
    }
    return [(moment - first) / span for moment in moments], labels


def _in_order(moments: list[datetime]) -> tuple[list[float], dict[float, datetime]]:
    last = len(moments) - 1
    labelled = (round(last * step / _LABEL_STEPS) for step in range(_LABEL_STEPS + 1))
    return [at / last for at in range(last + 1)], {at / last: moments[at] for at in labelled}


def _across(share: float) -> float:
    return round(_INSET + share * (100 - 2 * _INSET), 2)


def _one_a_cell(dots: Iterable[Dot]) -> list[Dot]:
    return list({(dot.x // _CELL[0], dot.y // _CELL[1]): dot for dot in dots}.values())


def _stairs(records: Sequence[Dot]) -> str:
    first, *later = records
    return f"M{first.x} {first.y}" + "".join(f"H{dot.x}V{dot.y}" for dot in later) + "H100"
