"""Predicts from a suite's earlier revisions what each benchmark should measure now.

All values are costs: logarithms, with the sign that makes larger worse.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from kstore.bench.noise import (
    far_quantile,
    medians_of_others,
    moderated,
    step_noise,
    t_quantile,
)

LEAST_HISTORY = 5
"""With fewer results than this, the base's included, history is no evidence of noise."""

LARGE_SUITE = 100

_LEVEL_WINDOW = 5
_LARGEST_OWN_SPIKE = math.log(2)
_LEAST_SCALE = 0.001
_USUAL = 2.0
_OFF_LEVEL = 3.0
_HOST_TAIL = 0.005
_LEAST_OF_THE_BAR = 0.5
"""Whatever the host did, the change from the base must itself reach this share of the bar."""
_SPIKE_MARGIN = 2.0
_MOST_ADDED_TO_A_SPIKE = 0.08
_LARGEST_SHARED_SPIKE = math.log(1.3)
_SPIKES_SHARE = 0.2
"""Each estimate of the largest spike is allowed this part of the false alarms."""

Costs = Sequence[float | None]
"""One cost for each revision, ending with the base's and the head's. None is a gap."""


class Departure(NamedTuple):
    """How far the head is from what history predicts, between two bounds."""

    least: float
    most: float
    bar: float
    """Noise alone can reach this distance."""
    usual: float = 0.0
    """Noise reaches this distance every day."""
    common_spike: float = 0.0
    """The other benchmarks of the job show that any of them can spike this far."""

    @property
    def is_usual(self) -> bool:
        return max(abs(self.least), abs(self.most)) <= self.usual

    def confirms(self, change: float) -> bool:
        return abs(change) > max(self.needed(change), 1e-12)

    def needed(self, change: float) -> float:
        """Gives the size that a change from the base must exceed for the head to pass the bar."""
        distance = self.least if change > 0 else -self.most
        excused = abs(change) - distance
        # Much that is excused may be a real slowdown of all, which a small spike must not hide.
        spike = self.common_spike + min(excused, _MOST_ADDED_TO_A_SPIKE)
        least = _LEAST_OF_THE_BAR * max(self.bar, self.common_spike)
        return max(self.bar + excused, spike, least)


def departures(suite: Sequence[Costs], tail: float) -> list[Departure | None]:
    """Judges benchmarks that ran on the same hosts, and gives None where history is too short.

    `tail` is the chance of a false alarm that each benchmark is allowed.
    """
    judged = [at for at, costs in enumerate(suite) if len(_present(costs)) > LEAST_HISTORY]
    series = _without_host([suite[at] for at in judged])
    noises = moderated([(step_noise(costs[:-1]), _degrees(len(costs) - 1)) for costs in series])
    worse, better = (_spike_sizes(series, noises, sign, tail) for sign in (1, -1))
    found: list[Departure | None] = [None] * len(suite)
    for row, at in enumerate(judged):
        departure = _departure(series[row], *noises[row], tail)
        spikes, common = worse if departure.least > 0 else better
        found[at] = departure._replace(bar=max(departure.bar, spikes[row]), common_spike=common)
    return found


def host_departure(suite: Sequence[Costs], tail: float) -> Departure | None:
    """Judges the movement that the benchmarks have in common."""
    judged = [costs for costs in suite if len(_present(costs)) > LEAST_HISTORY]
    columns = zip(*map(_centred, judged), strict=True)
    shifts = [median(values) for column in columns if (values := _present(column))]
    if not shifts:
        return None
    return _departure(shifts, step_noise(shifts[:-1]), _degrees(len(shifts) - 1), tail)


def _departure(costs: list[float], noise: float, degrees: float, tail: float) -> Departure:
    reach = t_quantile(tail, degrees) * noise
    *past, head = costs
    recent = past[-_LEVEL_WINDOW:]
    level, base, before = median(recent), past[-1], past[-2]
    if abs(base - level) <= _OFF_LEVEL * noise:
        # A median of n values has about π/2n times the variance of one.
        widening = math.sqrt(1 + math.pi / (2 * len(recent)))
        return Departure(head - level, head - level, reach * widening, _USUAL * noise * widening)
    # The base left the level. If it did so alone, it is either a spike or a change that stays.
    other = before if abs(base - before) <= _OFF_LEVEL * noise * math.sqrt(2) else level
    least, most = sorted((head - base, head - other))
    return Departure(least, most, reach * math.sqrt(2))


def _spike_sizes(
    series: list[list[float]], noises: list[tuple[float, float]], sign: int, tail: float
) -> tuple[list[float], float]:
    """Finds how far each benchmark can spike, and how far any of them can.

    Shared hosts make spikes far beyond a bell curve, and what came and went before is no news.
    """
    spikes = [_spikes([sign * cost for cost in costs[:-1]]) for costs in series]
    sizes = [min(max(own), _LARGEST_OWN_SPIKE) for own in spikes]
    # A benchmark that has been quiet so far runs on the hosts that made the others spike.
    upper_quartile = sorted(sizes)[round(0.75 * (len(sizes) - 1))] if sizes else 0.0
    least = min(_SPIKE_MARGIN * upper_quartile, _LARGEST_SHARED_SPIKE)
    if len(series) < LARGE_SUITE:
        return sizes, least
    # Some benchmark of a large suite has its first spike in every run, so all learn from each.
    scales = [max(noise, _LEAST_SCALE) for noise, _ in noises]
    absolute = far_quantile([size for own in spikes for size in own], tail * _SPIKES_SHARE)
    relative = far_quantile(
        [size / scale for own, scale in zip(spikes, scales, strict=True) for size in own],
        tail * _SPIKES_SHARE,
    )
    shared = (min(absolute, relative * scale) for scale in scales)
    return [max(pair) for pair in zip(sizes, shared, strict=True)], least


def _spikes(past: list[float]) -> list[float]:
    """Measures how far each value rose above the levels both before and after it."""
    sizes = []
    for at in range(1, len(past) - 1):
        before, after = past[max(at - _LEVEL_WINDOW, 0) : at], past[at + 1 : at + 1 + _LEVEL_WINDOW]
        sizes.append(max(past[at] - max(median(before), median(after)), 0.0))
    return sizes


def _without_host(suite: Sequence[Costs]) -> list[list[float]]:
    """Subtracts what the other benchmarks did in each revision, where that lowers the noise."""
    centred = [_centred(costs) for costs in suite]
    shifts: list[list[float]] = [[] for _ in suite]
    for column in zip(*centred, strict=True):
        rows = [row for row, cost in enumerate(column) if cost is not None]
        others = medians_of_others(_present(column)) if len(rows) > 1 else [0.0] * len(rows)
        for row, shift in zip(rows, others, strict=True):
            shifts[row].append(shift)
    # Among many benchmarks some look free of their host by luck, so there it takes clear evidence.
    margin = 2 if len(suite) >= LARGE_SUITE else 1
    return [_quieter(_present(c), shift, margin) for c, shift in zip(centred, shifts, strict=True)]


def _quieter(costs: list[float], shifts: list[float], margin: float) -> list[float]:
    # The host is excused no more than hosts have varied; the rest may be a real slowdown of all.
    *past, now = shifts
    recent = past[-_LEVEL_WINDOW:]
    reach = t_quantile(_HOST_TAIL, _degrees(len(past))) * step_noise(past)
    lowest, highest = min(median(recent) - reach, *recent), max(median(recent) + reach, *recent)
    excused = [*past, min(max(now, lowest), highest)]
    adjusted = [cost - shift for cost, shift in zip(costs, excused, strict=True)]
    return adjusted if step_noise(adjusted[:-1]) < margin * step_noise(costs[:-1]) else costs


def _degrees(results: int) -> float:
    """Neighbouring steps share a value, so each is worth about two thirds of a sample."""
    return 2 * (results - 1) / 3


def _centred(costs: Costs) -> Costs:
    centre = median(_present(costs[:-1]))
    return [None if cost is None else cost - centre for cost in costs]


def _present(costs: Costs) -> list[float]:
    return [cost for cost in costs if cost is not None]
