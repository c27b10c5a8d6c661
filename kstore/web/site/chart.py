"""Works out the charts of a group's page. Places are in percent, so that they fit any width."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from statistics import median_low
from typing import NamedTuple

from kstore.core.model.direction import direction
from kstore.core.model.units import NANOSECONDS_IN, format_number, format_quantity, format_unit
from kstore.core.ranking.rows import RunRow
from kstore.core.ranking.serving import pareto_frontier

_EVERY_DOT_UP_TO = 400
_CELL = (1.5, 5.0)
"""Beyond that, one dot stands for all that fall in a cell of this width and height."""
_INSET = 1.5
_LABEL_STEPS = 4
_LONGEST_BAR = 6
"""No bar is longer than this many medians, so that one very slow run cannot flatten the others."""
_LOGARITHMIC_FROM = 12
_MARGIN = 0.06
_TICKS = 7


class Dot(NamedTuple):
    x: float
    y: float
    row: RunRow


class Chart(NamedTuple):
    dots: list[Dot]
    records: list[Dot]
    record_line: str
    """The SVG path that joins the records."""
    values: list[tuple[float, str]]
    times: list[tuple[float, str]]
    evenly_spaced: bool
    logarithmic: bool
    thinned: bool


class ServingPlot(NamedTuple):
    dots: list[Dot]
    frontier: list[Dot]
    """The runs that no other beats on both metrics, from left to right."""
    frontier_line: str
    throughput: str
    unit: str
    latency: str
    throughputs: list[tuple[float, str]]
    latencies: list[tuple[float, str]]


def serving_plot(ranked: Sequence[RunRow]) -> ServingPlot | None:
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
    xs = [row.metrics[across].value * NANOSECONDS_IN[row.metrics[across].unit] for row in rows]
    x_axis, y_axis = _Axis(xs), _Axis([row.metrics[up].value for row in rows])
    dots = [
        Dot(round(100 - x_axis.place(x), 1), y_axis.place(row.metrics[up].value), row)
        for x, row in zip(xs, rows, strict=True)
    ]
    frontier = pareto_frontier(dots, lambda dot: {n: dot.row.metrics[n] for n in (up, across)})
    frontier.sort(key=lambda dot: dot.x)
    best = {dot.row.digest for dot in frontier}
    return ServingPlot(
        dots=[dot for dot in dots if dot.row.digest not in best],
        frontier=frontier,
        frontier_line=_stairs(frontier),
        throughput=up,
        unit=format_unit(unit),
        latency=across,
        throughputs=[(y_axis.place(tick), format_number(tick)) for tick in y_axis.ticks()],
        latencies=[
            (round(100 - x_axis.place(t), 1), format_quantity(t, "ns")) for t in x_axis.ticks()
        ],
    )


def chart(history: Sequence[RunRow], records: Sequence[RunRow]) -> Chart:
    """`history` is oldest first, has one unit, and holds the records."""
    axis, unit = _Axis([row.ranked_value or 0.0 for row in history]), history[0].unit or ""
    moments = [datetime.fromisoformat(row.dated_at) for row in history]
    evenly_spaced = moments[0] == moments[-1]
    shares, labels = _in_order(moments) if evenly_spaced else _in_time(moments)
    dots = {
        row.digest: Dot(_across(share), axis.place(row.ranked_value or 0.0), row)
        for row, share in zip(history, shares, strict=True)
    }
    record_dots = [dots.pop(row.digest) for row in records]
    thinned = len(history) > _EVERY_DOT_UP_TO
    if thinned:
        record_dots = _one_a_cell(record_dots)
    precision = len("2026-01-01" if (moments[-1] - moments[0]).days >= 3 else "2026-01-01 12:00")
    return Chart(
        dots=_one_a_cell(dots.values()) if thinned else list(dots.values()),
        records=record_dots,
        record_line=_stairs(record_dots),
        values=[(axis.place(tick), format_quantity(tick, unit)) for tick in axis.ticks()],
        times=[(_across(share), str(moment)[:precision]) for share, moment in labels.items()],
        evenly_spaced=evenly_spaced,
        logarithmic=axis.logarithmic,
        thinned=thinned,
    )


def _in_time(moments: list[datetime]) -> tuple[list[float], dict[float, datetime]]:
    """Gives each moment's share of the width, and the moments that label the axis."""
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


class _Axis:
    """An axis spans the values. The largest is at 0, which is the top."""

    def __init__(self, values: Sequence[float]) -> None:
        least, most = min(values), max(values)
        self.logarithmic = least > 0 and most / least >= _LOGARITHMIC_FROM
        self._largest = max(abs(least), abs(most)) or 1.0
        low, high = self._scaled(least), self._scaled(most)
        # Differences of a fraction of a percent would otherwise look dramatic.
        margin = max((high - low) * _MARGIN, 0.02)
        self._low, self._high = low - margin, high + margin

    def place(self, value: float) -> float:
        return round(100 * (self._high - self._scaled(value)) / (self._high - self._low), 1)

    def ticks(self) -> list[float]:
        """Lists round values on the axis."""
        candidates = self._round_powers() if self.logarithmic else self._round_steps()
        found = [tick for tick in candidates if 0 <= self.place(tick) <= 100]
        return found[:: math.ceil(len(found) / (_TICKS + 1)) or 1]

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.logarithmic else value / self._largest

    def _round_powers(self) -> list[float]:
        powers = range(max(math.floor(self._low), -300), min(math.ceil(self._high), 300) + 1)
        decades = self._high - self._low
        factors = (1, 2, 5) if decades < 2.3 else (1, 3) if decades < 3.4 else (1,)
        return [factor * 10.0**power for power in powers for factor in factors]

    def _round_steps(self) -> list[float]:
        rough = (self._high - self._low) / _TICKS * self._largest
        if not 1e-300 < rough < 1e300:
            return []
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(
            power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough * 0.9
        )
        first = math.floor(self._low * self._largest / step)
        return [step * number for number in range(first, first + 2 * _TICKS)]
