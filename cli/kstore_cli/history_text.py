"""Draws series in a terminal."""

from collections.abc import Callable, Iterator, Sequence

from kstore.bench.noise import middle
from kstore.bench.series.history import Change, Point, Series
from kstore.core.model.revisions import short_revision
from kstore.core.model.text import count, terminal_text
from kstore.core.model.units import format_change, format_quantity

POINT_FIELDS = (
    *("benchmark", "label", "metric", "unit", "revision", "time", "value", "change"),
    *("project", "branch", "testbed", "suite", "variant", "parameters", "statistic", "status"),
    "change_since",
)

MOST_CHARTS = 6
OVERVIEW: dict[str, Callable[[Series], str]] = {
    "benchmark": lambda series: series.label,
    "project": lambda series: series.project,
    "metric": lambda series: series.metric or "",
    "revisions": lambda series: f"{len(series.points):,}",
    "newest": lambda series: _value(series.points[-1], series),
    "trend": lambda series: _sparkline(series),
    "last change": lambda series: _last_change(series),
}
"""More than `MOST_CHARTS` series get a line each, with these columns."""

_CHART_ROWS = 8
_SPARK_COLUMNS = 24
_AXIS_COLUMNS = 16
_BARS = "▁▂▃▄▅▆▇█"
_FAILED = "×"


def charts(found: Sequence[Series], width: int = 80) -> Iterator[str]:
    for position, series in enumerate(found):
        if position:
            yield ""
        yield from map(terminal_text, _chart(series, max(width - _AXIS_COLUMNS, _SPARK_COLUMNS)))


def point_rows(found: Sequence[Series]) -> Iterator[list[object]]:
    """Yields a row of `POINT_FIELDS` for each point."""
    for series in found:
        changes = {change.index: change for change in series.changes}
        what = [series.benchmark, series.label, series.metric, series.unit]
        where = [series.project, series.branch, series.testbed, series.suite, series.variant]
        how = [dict(series.parameters), series.statistic]
        for at, point in enumerate(series.points):
            change = changes.get(at)
            result = [point.revision, point.time, point.value, change and change.verdict.value]
            yield [*what, *result, *where, *how, point.status, change and change.previous]


def _chart(series: Series, width: int) -> Iterator[str]:
    points = series.points
    direction = "" if series.better == "unknown" else f", {series.better} is better"
    measure = f"{series.metric or 'never measured'}{direction}"
    place = " on ".join(filter(None, (series.project, series.branch)))
    yield " · ".join(filter(None, (series.label, measure, series.testbed, place)))
    columns = _columns(points, width)
    step = min(width // len(columns), 4)
    values = [value for value in columns if value is not None]
    levels = _levels(columns, _CHART_ROWS)
    ends = {_CHART_ROWS - 1: max(values), 0: min(values)} if values else {}
    labels = {row: format_quantity(value, series.unit or "") for row, value in ends.items()}
    margin = max(map(len, labels.values()), default=0)
    for row in reversed(range(_CHART_ROWS if len(set(values)) > 1 else 1)):
        marks = ("•" if at == row else _FAILED if at is None and not row else "" for at in levels)
        plot = "".join(mark.ljust(step) for mark in marks).rstrip()
        yield f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'}{plot}"
    changed = {change.index * len(columns) // len(points) for change in series.changes}
    axis = "".join(("▲" if at in changed else "").ljust(step, "─") for at in range(len(columns)))
    yield f"{'':>{margin}} └{axis}"
    span = " → ".join(dict.fromkeys(map(_when, (points[0], points[-1]))))
    yield f"{count(len(points), 'revision')}: {span}; newest {_value(points[-1], series)}"
    for change in series.changes:
        before, after = (
            format_quantity(v, series.unit or "") for v in (change.before, change.after)
        )
        yield (
            f"▲ {change.place} {points[change.index].time[:10]}: "
            f"{before} → {after} ({_size(change)}){_extent(change)}"
        )


def _extent(change: Change) -> str:
    if change.commits is not None:
        return f", in one of {change.commits:,} commits" if change.is_range else ""
    previous = short_revision(change.previous)
    return "" if change.is_range else f"; the results before are those of {previous}"


def _sparkline(series: Series) -> str:
    levels = _levels(_columns(series.points, _SPARK_COLUMNS), len(_BARS))
    return "".join(_FAILED if level is None else _BARS[level] for level in levels)


def _last_change(series: Series) -> str:
    return "".join(f"▲ {c.place} {_size(c)}" for c in series.changes[-1:])


def _columns(points: Sequence[Point], width: int) -> list[float | None]:
    """Gives at most `width` values. Neighbours that must share a column give their median."""
    shared: list[list[float]] = [[] for _ in range(min(width, len(points)))]
    for at, point in enumerate(points):
        if point.value is not None:
            shared[at * len(shared) // len(points)].append(point.value)
    return [middle(values) if values else None for values in shared]


def _levels(columns: Sequence[float | None], steps: int) -> list[int | None]:
    # Halved, so that the distance between any two finite values is finite.
    halves = [value / 2 for value in columns if value is not None]
    low = min(halves, default=0)
    span = max(halves, default=0) - low or 1
    return [None if v is None else round((v / 2 - low) / span * (steps - 1)) for v in columns]


def _value(point: Point, series: Series) -> str:
    return point.status if point.value is None else format_quantity(point.value, series.unit or "")


def _when(point: Point) -> str:
    return f"{short_revision(point.revision)} {point.time[:10]}"


def _size(change: Change) -> str:
    size = format_change(change.before, change.after)
    return ", ".join(filter(None, (size, change.reason or change.verdict)))
