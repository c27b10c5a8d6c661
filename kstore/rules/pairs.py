"""Judges a benchmark from pairs of measurements. `spec/measuring.md` explains the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kstore.rules.noise import bounded_exp, deviation, mean, middle, robust_deviation, t_quantile
from kstore.rules.verdicts import DEFAULT_THRESHOLD, Verdict

Pair = tuple[float, float]
"""A pair is the base's value and the head's, from one round."""

LEAST_PAIRS = 3
LAST_LOOK_RISK = 0.011
"""A suite has this chance of a false alarm when the rounds or the time run out."""

_EARLY_LOOKS_RISK = 0.003
_FIRST_LOOK = 6
_OUTLIER_DEVIATIONS = 3
_NARROWEST_NEEDED = 0.0025
_ROUNDING = 1e-12


class PairedChange(NamedTuple):
    """This is what the pairs say of one benchmark."""

    base: float
    head: float
    size: float
    """This is log(head ÷ base), or the relative change if a value is not above 0."""
    margin: float | None
    """This is half the width of the interval around `size`, or None if there are too few pairs."""
    is_logarithm: bool

    @property
    def ratios(self) -> tuple[float, float] | None:
        """These are the ends of the interval of head ÷ base."""
        if self.margin is None or self.base <= 0:
            return None
        low, high = self.size - self.margin, self.size + self.margin
        if not self.is_logarithm:
            return 1 + low, 1 + high
        # Built around the ratio itself, so that rounding cannot leave it outside.
        ratio = min(self.head / self.base, 1e150)
        return ratio * bounded_exp(-self.margin), ratio * bounded_exp(min(self.margin, 300))

    def is_decided(self, threshold: float | None) -> bool:
        """Tells whether the interval is on one side of the threshold, or too narrow to matter."""
        if self.margin is None:
            return False
        least = self._least(threshold)
        return abs(abs(self.size) - least) > self.margin or self.margin <= max(
            least / 4, _NARROWEST_NEEDED
        )

    def verdict(self, better: str, threshold: float | None) -> Verdict:
        if self.margin is None:
            return Verdict.INCONCLUSIVE
        if abs(self.size) <= self.margin or abs(self.size) < self._least(threshold) - _ROUNDING:
            return Verdict.UNCHANGED if self.is_decided(threshold) else Verdict.INCONCLUSIVE
        if better not in ("lower", "higher"):
            return Verdict.INCONCLUSIVE
        return Verdict.REGRESSED if (self.size > 0) == (better == "lower") else Verdict.IMPROVED

    def _least(self, threshold: float | None) -> float:
        """Reaching, leaving or crossing zero is larger than any threshold."""
        if self.base * self.head <= 0 and self.base != self.head:
            return 0.0
        return math.log1p(DEFAULT_THRESHOLD if threshold is None else threshold)


def early_look_risk(rounds: int) -> float | None:
    """Gives the chance of a false alarm that a look after so many rounds may spend, if one is due.

    Looks come after 6, 8, 12, 16, 24, 32… rounds, and together spend a fixed chance.
    """
    look, due = 1, _FIRST_LOOK
    while due < rounds:
        due += due // (3 if look % 2 else 2)
        look += 1
    return _EARLY_LOOKS_RISK / (look * (look + 1)) if due == rounds else None


def paired_changes(suite: Sequence[Sequence[Pair]], risk: float) -> list[PairedChange]:
    """The intervals share `risk`: the chance that any of them lies wholly above the truth."""
    varying = sum(len(set(pairs)) > 1 for pairs in suite)
    return [_paired_change(pairs, risk / max(varying, 1)) for pairs in suite]


def _paired_change(pairs: Sequence[Pair], tail: float) -> PairedChange:
    """Takes a trimmed mean, with the standard error of Tukey and McLaughlin."""
    is_logarithm = min(map(min, pairs)) > 0
    scale = max(max(map(abs, pair)) for pair in pairs) or 1.0

    def change(pair: Pair) -> float:
        base, head = pair
        return math.log(head) - math.log(base) if is_logarithm else head / scale - base / scale

    cut = _trimmed([*map(change, pairs)])
    kept = sorted(pairs, key=change)[cut : len(pairs) - cut]
    changes = [change(pair) for pair in kept]
    base, head = (_typical(side, is_logarithm) for side in zip(*kept, strict=True))
    stretch = 1.0 if is_logarithm or not base else min(scale / abs(base), 1e300)
    size, margin = mean(changes) * stretch, None
    if len(pairs) >= LEAST_PAIRS:
        winsorized = [changes[0]] * cut + changes + [changes[-1]] * cut
        spread = deviation(winsorized) if changes[0] != changes[-1] else 0.0
        error = spread * math.sqrt((len(pairs) - 1) / (len(kept) * (len(kept) - 1)))
        margin = t_quantile(tail, len(kept) - 1) * error * stretch
    return PairedChange(base, head, size, margin, is_logarithm)


def _trimmed(changes: Sequence[float]) -> int:
    """Says how many pairs are left out at each end: enough for the outliers, up to a fifth.

    Among few pairs it is fewer, since the rest could agree by chance on a host with two speeds.
    """
    centre, reach = middle(changes), _OUTLIER_DEVIATIONS * robust_deviation(changes)
    outliers = max(sum(sign * (one - centre) > reach for one in changes) for sign in (1, -1))
    return max(min(outliers, len(changes) // 5, len(changes) // 4 - 1), 0)


def _typical(values: Sequence[float], is_logarithm: bool) -> float:
    """Takes the mean, geometric for logarithms. A value that never varied stays exact."""
    if min(values) == max(values):
        return values[0]
    if is_logarithm:
        return bounded_exp(mean([math.log(value) for value in values]))
    return sum(value / len(values) for value in values)
