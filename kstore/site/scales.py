"""Turns values into places on a bar or an axis, in percent."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from kstore.queries.rows import RunRow

_LONGEST_BAR = 6
"""No bar is longer than this many medians, so that one very slow run cannot flatten the others."""
_LOGARITHMIC_FROM = 12
_MARGIN = 0.06
_TICKS = 7


class Bar(NamedTuple):
    start: float
    length: float
    interval: tuple[float, float] | None
    cut_off: bool


def bars(rows: Sequence[RunRow]) -> list[Bar]:
    """Makes bars from zero, on one scale. All the rows have a value, in one unit."""
    values = [row.value or 0.0 for row in rows]
    ends = [0.0, *values, *(end for row in rows for end in row.interval or ())]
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
            interval=row.interval and (place(row.interval[0]), place(row.interval[1])),
            cut_off=abs(value) / largest > reach,
        )
        for row, value in zip(rows, values, strict=True)
    ]


class Axis:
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
