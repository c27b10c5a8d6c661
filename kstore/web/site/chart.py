"""Chooses the points of a group's charts, which `chart.js` draws, and sizes its bars."""

import json
import math
import sys
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from kstore.core.model.direction import direction
from kstore.core.model.text import terminal_text
from kstore.core.model.times import microseconds
from kstore.core.model.units import NANOSECONDS_IN, format_quantity, format_unit
from kstore.core.ranking.rows import RunRow
from kstore.core.ranking.serving import pareto_frontier
from kstore.web.site import paths

_EVERY_DOT_UP_TO = 400
_COLUMNS, _ROWS = 66, 20
"""Beyond that, one dot stands for all that fall in a cell of this grid."""
_LONGEST_BAR = 6
"""No bar is longer than this many medians, so that one very slow run cannot flatten the others."""


class Dot(NamedTuple):
    at: float
    value: float
    href: str
    name: str
    detail: str


class Chart(NamedTuple):
    across: str
    """What a dot's `at` is: a `date` in milliseconds, a place in an `order`, or a time in `ns`."""
    unit: str
    dots: list[Dot]
    leaders: list[Dot]
    """The records, or the runs that no other beats, from left to right."""
    remarks: list[str]

    @property
    def data(self) -> str:
        drawn = {"across": self.across, "unit": self.unit, "layers": [self.dots, self.leaders]}
        return json.dumps(drawn, separators=(",", ":"))


def serving_chart(ranked: Sequence[RunRow]) -> Chart | None:
    """Plots the first metric that should be high against the first time that should be low."""
    metrics = ranked[0].metrics if ranked else {}
    better = {name: direction(name.partition(":")[0], unit) for name, (_, unit) in metrics.items()}
    up = next((name for name in metrics if better[name] == "higher"), None)
    times = (name for name in metrics if metrics[name].unit in NANOSECONDS_IN)
    across = next((name for name in times if better[name] == "lower"), None)
    if up is None or across is None:
        return None
    unit = metrics[up].unit
    rows = [
        r for r in ranked if r.metrics[up].unit == unit and r.metrics[across].unit in NANOSECONDS_IN
    ]
    frontier = pareto_frontier(rows, lambda row: {name: row.metrics[name] for name in (up, across)})

    def dot(row: RunRow) -> Dot:
        time = row.metrics[across]
        at = min(time.value * NANOSECONDS_IN[time.unit], sys.float_info.max)
        return _dot(row, at, row.metrics[up].value, format_quantity(*time))

    leaders = sorted(map(dot, frontier))
    dots = sorted(set(map(dot, rows)).difference(leaders))
    return Chart("ns", unit, dots, leaders, [f"↑ {up} ({format_unit(unit)})", f"→ {across}"])


def history_chart(history: Sequence[RunRow], records: Sequence[RunRow]) -> Chart:
    """`history` is oldest first, has one unit, and holds the records."""
    moments = [microseconds(row.dated_at) // 1000 for row in history]
    is_even, is_thinned = moments[0] == moments[-1], len(history) > _EVERY_DOT_UP_TO
    dots = {
        row.digest: _dot(row, at, row.ranked_value or 0.0, row.dated_at[:10])
        for row, at in zip(history, range(len(history)) if is_even else moments, strict=True)
    }
    leaders = [dots.pop(row.digest) for row in records]
    layers = [_one_a_cell(own) if is_thinned else own for own in (list(dots.values()), leaders)]
    remarks = ["evenly spaced, oldest first"] * is_even
    remarks += ["runs close together share a dot"] * is_thinned
    return Chart(
        "order" if is_even else "date", history[0].unit or "", layers[0], layers[1], remarks
    )


def _dot(row: RunRow, at: float, value: float, detail: str) -> Dot:
    name = terminal_text(row.configuration or row.name)
    return Dot(at, value, paths.run(row.digest), name, detail)


def _one_a_cell(dots: list[Dot]) -> list[Dot]:
    is_positive = all(dot.value > 0 for dot in dots)
    heights = [math.log(dot.value) if is_positive else dot.value / 2 for dot in dots]
    cells = zip(_cells([dot.at for dot in dots], _COLUMNS), _cells(heights, _ROWS), strict=True)
    return sorted(dict(zip(cells, dots, strict=True)).values())


def _cells(values: list[float], cells: int) -> list[int]:
    least, most = min(values, default=0), max(values, default=0)
    return [round((value - least) / (most - least or 1) * cells) for value in values]


class Bar(NamedTuple):
    start: float
    length: float
    interval: tuple[float, float] | None
    cut_off: bool


def bars(rows: Sequence[RunRow]) -> list[Bar]:
    """Makes bars from zero, on one scale. All the rows have a value, in one unit."""
    values = [row.ranked_value or 0.0 for row in rows]
    ends = [0.0, *values, *(end for row in rows for end in row.ranked_interval or ())]
    largest = max(map(abs, ends)) or 1.0
    longest = median_low(map(abs, values)) * _LONGEST_BAR
    # Dividing by the largest first keeps differences finite.
    reach = longest / largest if longest and len(rows) > 2 else 1.0
    low, high = max(min(ends) / largest, -reach), min(max(ends) / largest, reach)

    def place(value: float) -> float:
        return round(100 * (min(max(value / largest, low), high) - low) / (high - low or 1), 1)

    return [
        Bar(
            start=min(place(0), place(value)),
            length=round(abs(place(value) - place(0)), 1),
            interval=(place(own[0]), place(own[1])) if (own := row.ranked_interval) else None,
            cut_off=abs(value) / largest > reach,
        )
        for row, value in zip(rows, values, strict=True)
    ]
