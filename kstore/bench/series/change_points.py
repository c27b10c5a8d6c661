"""Finds where a series moved to a new level and stayed there.

A long series is searched in overlapping windows, from its oldest values on. So a new value can
alter only the changes of the last window, and whoever kept the others need search only that.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from attrs import evolve, frozen

from kstore.bench.noise import middle, step_noise, t_quantile
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD

WINDOW = 64
"""The most values that are searched together."""
_SETTLED = 48
"""A full window leaves changes after this position to the next, which sees more of what follows."""
_LEAST_ADVANCE = 32
_SIGNIFICANT_DIGITS = 7
_SHORTEST_LEVEL = 3
_LONGEST_LOOK = 24
_FALSE_ALARMS = 0.01
_CHANCES_WHEN_LONG = 512
"""A long series shares its false alarms among this many values, since each is searched twice."""


@frozen
class ChangePoint:
    index: int
    """The position of the first value at the new level."""
    before: float
    after: float
    """`before` and `after` are the medians of the two levels, within the window."""


class Window(NamedTuple):
    """A search that begins again at `start` finds this window and the later ones as they are."""

    start: int
    opened_by: int
    """The position of the newest value on which `start` depends."""
    changes: list[ChangePoint]


def search_windows(
    values: Sequence[float], threshold: float = DEFAULT_THRESHOLD, is_resumed: bool = False
) -> Iterator[Window]:
    """Finds the lasting changes. A level needs three values, so an outlier is no change.

    `is_resumed` says that the values begin at the start of a later window of their series.
    """
    is_long = is_resumed or len(values) > WINDOW
    values, start, opened_by = list(map(rounded, values)), 0, 0
    while True:
        is_last = len(values) <= start + WINDOW
        changes = [
            evolve(change, index=start + change.index)
            for change in _search(values[start : start + WINDOW], threshold, is_long)
            if is_last or change.index <= _SETTLED
        ]
        yield Window(start, opened_by, changes)
        if is_last:
            return
        # The next window begins no earlier than the last change, and so cannot find it again.
        opened_by, start = (
            start + WINDOW,
            max([start + _LEAST_ADVANCE, *(c.index for c in changes)]),
        )


def rounded(value: float) -> float:
    """Keeps the digits that a search looks at. Whole numbers stay exact, as they may be counts."""
    if float(value).is_integer() and abs(value) < 2**53:
        return int(value)
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _search(values: Sequence[float], threshold: float, is_long: bool) -> list[ChangePoint]:
    if len(values) < 2 * _SHORTEST_LEVEL:
        return []
    largest = max(map(abs, values)) or 1.0
    scaled = [math.log(v) for v in values] if min(values) > 0 else [v / largest for v in values]
    tail = _FALSE_ALARMS / (_CHANCES_WHEN_LONG if is_long else len(values))
    bar = t_quantile(tail, 2 * (len(values) - 1) / 3) * step_noise(scaled)
    cuts = _cuts(_without_spikes(scaled), bar)
    # Splitting greedily can leave a cut that the final levels do not bear out.
    while cuts:
        for at in range(len(cuts)):
            cuts[at] = _sharpened(scaled, *[0, *cuts, len(values)][at : at + 3])
        levels = list(zip([0, *cuts], cuts, [*cuts[1:], len(values)], strict=False))
        scores = [_score(values, scaled, *level, threshold) for level in levels]
        if min(scores) > bar:
            return [ChangePoint(m, middle(values[a:m]), middle(values[m:z])) for a, m, z in levels]
        del cuts[scores.index(min(scores))]
    return []


def _cuts(series: list[float], bar: float) -> list[int]:
    """Cuts by binary segmentation. Comparing near neighbours also finds an undone change."""
    sums = [0.0, *accumulate(series)]
    cuts = []
    pending = [(0, len(series))]
    while pending:
        start, end = pending.pop()
        scores = [
            (abs((sums[z] - sums[m]) / (z - m) - (sums[m] - sums[a]) / (m - a)) / spread, m)
            for a, m, z, spread in _neighbourhoods(start, end)
        ]
        best, cut = max(scores, default=(0.0, 0))
        if best > bar + 1e-9:
            cuts.append(cut)
            pending += [(start, cut), (cut, end)]
    return sorted(cuts)


@lru_cache(256)
def _neighbourhoods(start: int, end: int) -> list[tuple[int, int, int, float]]:
    """Lists the start, cut and end of each comparison, and how much noise spreads its gap."""
    found = {
        (max(start, cut - look), cut, min(end, cut + look))
        for cut in range(start + _SHORTEST_LEVEL, end - _SHORTEST_LEVEL + 1)
        for look in (_SHORTEST_LEVEL, _LONGEST_LOOK // 3, _LONGEST_LOOK, end)
    }
    return [(a, m, z, math.sqrt(1 / (m - a) + 1 / (z - m))) for a, m, z in found]


def _sharpened(series: list[float], start: int, cut: int, end: int) -> int:
    """The best cut can be a little off, and would blame the wrong revision."""
    before, after = median(series[start:cut]), median(series[cut:end])
    first = max(cut - _LONGEST_LOOK, start + _SHORTEST_LEVEL)
    last = min(cut + _LONGEST_LOOK, end - _SHORTEST_LEVEL)
    misfits = [0.0, *accumulate(abs(v - before) - abs(v - after) for v in series[first:last])]
    return first + misfits.index(min(misfits))


def _score(
    values: Sequence[float], scaled: list[float], start: int, cut: int, end: int, threshold: float
) -> float:
    small, large = sorted((median(values[start:cut]), median(values[cut:end])))
    if large - small < threshold * min(abs(small), abs(large)):
        return 0.0
    gap = abs(median(scaled[cut:end]) - median(scaled[start:cut]))
    return gap / math.sqrt(1 / (cut - start) + 1 / (end - cut))


def _without_spikes(series: list[float]) -> list[float]:
    """Takes a running median of five, which keeps steps and drops spikes of one or two values."""
    middles = [sorted(series[at : at + 5])[2] for at in range(len(series) - 4)]
    return [middles[0]] * 2 + middles + [middles[-1]] * 2
