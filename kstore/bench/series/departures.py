"""Tells from a suite's earlier revisions how far each benchmark has left its level.

`departures` judges the newest result alone, and `lasting_rises` the newest three. All values are
costs: logarithms, with the sign that makes larger worse.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from kstore.bench.noise import medians_of_others, step_noise, t_quantile

LEAST_HISTORY = 3
"""With fewer results than this, the base's included, history is no evidence of noise."""

_LEVEL_WINDOW = 5
_ASSUMED_NOISE = 0.04
"""A series is taken to have shown this noise once, so that a few close results prove little."""
_USUAL = 2.0
_NEVER_USUAL = math.log(1.2)
"""A departure of this size is worth a second look, however noisy the series."""
_OFF_LEVEL = 3.0
_HOST_TAIL = 0.005
_LEAST_OF_THE_BAR = 0.5
"""Whatever the host did, the plain change must itself reach this share of the bar."""

_LARGEST_OWN_SPIKE = math.log(2)
_SPIKE_MARGIN = 3.0
_SPIKIEST = 6
_MOST_ADDED_TO_A_SPIKE = 0.08
_LARGEST_SHARED_SPIKE = math.log(1.4)

_CONFIRMING = 3
_LASTING_DEVIATIONS = 4.0
_OLD_LEVEL_WINDOW = 10
_OLD_LEVELS = 12
"""A rise is measured from the lowest of this many earlier levels, so that small steps add up."""

Costs = Sequence[float | None]
"""One cost for each revision, oldest first. None is a gap."""


class Departure(NamedTuple):
    """How far the head is from what history predicts, between two bounds."""

    least: float
    most: float
    bar: float
    """Noise alone can reach this distance."""
    usual: float = 0.0
    """Noise reaches this distance every day."""
    shared_spike: float = 0.0
    """The other benchmarks of the job show that any of them can spike this far."""
    base_excess: float = 0.0
    """How far the base lies above the recent level, if it may be a spike."""

    @property
    def is_usual(self) -> bool:
        return max(abs(self.least), abs(self.most)) <= self.usual

    def confirms(self, change: float) -> bool:
        return abs(change) > max(self.needed(change), 1e-12)

    def needed(self, change: float) -> float:
        """Gives the size that the plain change must exceed for the head to pass the bar."""
        excused = abs(change) - (self.least if change > 0 else -self.most)
        # Much that is excused may be a real slowdown of all, which a small spike must not hide.
        spike = self.shared_spike + min(excused, _MOST_ADDED_TO_A_SPIKE)
        return max(self.bar + excused, spike, _LEAST_OF_THE_BAR * max(self.bar, self.shared_spike))


class Rise(NamedTuple):
    """A series has become worse between two positions, and has stayed so."""

    previous: int
    """The position of the last value at the old level."""
    reached: int
    """The position of the first value at the new level."""
    before: float
    after: float


def departures(suite: Sequence[Costs], tail: float) -> list[Departure | None]:
    """Judges benchmarks that ran on the same hosts, and gives None where history is too short.

    Each series ends with the base and the head. `tail` is the chance of a false alarm that each
    benchmark is allowed.
    """
    judged = [at for at, costs in enumerate(suite) if len(_present(costs)) > LEAST_HISTORY]
    plain = [_present(suite[at]) for at in judged]
    hosts = map(_excused, _hosts([suite[at] for at in judged]))
    series = [_without_host(*both, newest=1) for both in zip(plain, hosts, strict=True)]
    worse, better = (_spikes(series, sign) for sign in (1, -1))
    found: list[Departure | None] = [None] * len(suite)
    for row, at in enumerate(judged):
        departure, past = _departure(series[row], tail, _weight(series) ** 2), plain[row][:-1]
        own, shared = worse if departure.least > 0 else better
        found[at] = departure._replace(
            bar=max(departure.bar, min(own[row], _LARGEST_OWN_SPIKE)),
            shared_spike=shared,
            base_excess=past[-1] - min(_expected(past, _noise(past))),
        )
    return found


def host_departure(suite: Sequence[Costs], tail: float) -> Departure | None:
    """Judges the movement that the benchmarks have in common."""
    judged = [costs for costs in suite if len(_present(costs)) > LEAST_HISTORY]
    columns = zip(*map(_centred, judged), strict=True)
    shifts = [median(values) for column in columns if (values := _present(column))]
    return _departure(shifts, tail) if shifts else None


def lasting_rises(suite: Sequence[Costs], least: Sequence[float]) -> list[Rise | None]:
    """Finds the series whose last three values all lie above an earlier level, by their `least`.

    The benchmarks ran on the same hosts.
    """
    enough = _LEVEL_WINDOW + _CONFIRMING
    judged = [at for at, costs in enumerate(suite) if len(_present(costs)) >= enough]
    found: list[Rise | None] = [None] * len(suite)
    for at, host in zip(judged, _hosts([suite[at] for at in judged]), strict=True):
        plain = _present(suite[at])
        if _height(plain) <= _LEAST_OF_THE_BAR * least[at]:
            continue
        # What all benchmarks did looks like the host, so the plain values are tried too.
        for series in (_without_host(plain, host, _CONFIRMING), plain):
            noise = step_noise(series[:-_CONFIRMING])
            if _height(series) > max(_LASTING_DEVIATIONS * noise, least[at]):
                found[at] = _rise(suite[at], *_ramp(series, noise))
                break
    return found


def _departure(costs: list[float], tail: float, more_degrees: float = 1) -> Departure:
    """The assumed noise adds a degree of freedom, and a large suite's shared spike many more."""
    *past, head = costs
    noise, recent = _noise(past), past[-_LEVEL_WINDOW:]
    is_on_level = abs(past[-1] - median(recent)) <= _OFF_LEVEL * noise
    expected = (median(recent),) if is_on_level else _expected(past, noise)
    # A median of n values has about π/2n times the variance of one.
    spread = noise * math.sqrt(1 + math.pi / (2 * len(recent)))
    bar = t_quantile(tail, _degrees(past) + more_degrees) * spread
    usual = min(_USUAL * spread, _NEVER_USUAL)
    return Departure(head - max(expected), head - min(expected), bar, usual)


def _expected(past: list[float], noise: float) -> tuple[float, ...]:
    """Gives the base, and also the recent level if the base may be a spike.

    The base is believed if it is near the result before it, or near a level that the series had.
    """
    *earlier, base = past

    def is_near(cost: float) -> bool:
        return abs(base - cost) <= _OFF_LEVEL * noise

    if is_near(earlier[-1]) or sum(map(is_near, _levels(earlier))) >= _CONFIRMING:
        return (base,)
    return base, median(past[-_LEVEL_WINDOW:])


def _noise(past: list[float]) -> float:
    degrees = _degrees(past)
    return math.sqrt((degrees * step_noise(past) ** 2 + _ASSUMED_NOISE**2) / (degrees + 1))


def _degrees(past: list[float]) -> float:
    """Neighbouring steps share a value, so each is worth about two thirds of a sample."""
    return 2 * (len(past) - 1) / 3


def _levels(costs: list[float]) -> list[float]:
    """Takes a running median of five, which keeps what lasted for three results."""
    return [median(costs[max(at - 2, 0) : at + 3]) for at in range(len(costs))]


def _spikes(series: list[list[float]], sign: int) -> tuple[list[float], float]:
    """Finds how far each benchmark has spiked, and how far any of them can.

    Shared hosts make spikes far beyond a bell curve, and what came and went before is no news.
    """
    own = [_largest_spike([sign * cost for cost in costs[:-1]]) for costs in series]
    ranked = sorted(own, reverse=True) or [0.0]
    # A benchmark that has been quiet so far runs on the hosts that made the others spike.
    shared = min(_SPIKE_MARGIN * ranked[len(own) // 6], _LARGEST_SHARED_SPIKE)
    # Where great spikes are common, a very large suite has a greater one in almost every job.
    beyond = _SPIKE_MARGIN * max(ranked[:_SPIKIEST][-1] - _LARGEST_SHARED_SPIKE, 0)
    return own, shared + min(beyond, _LARGEST_SHARED_SPIKE * (_weight(series) - 1))


def _weight(suite: Sequence[Costs]) -> float:
    """Tells how much a suite's common experience counts: 1, and 1 more for each 100 beyond 200."""
    return max(len(suite) / 100 - 1, 1)


def _largest_spike(past: list[float]) -> float:
    """Measures how far a value rose above its level. One at either end may be a level itself."""
    levels = _levels(past)
    levels[:2] = [max(level, past[0]) for level in levels[:2]]
    levels[-2:] = [max(level, past[-1]) for level in levels[-2:]]
    return max(0.0, *(cost - level for cost, level in zip(past, levels, strict=True)))


def _height(costs: list[float]) -> float:
    """Measures how far the lowest of the newest values lies above the old level."""
    return min(costs[-_CONFIRMING:]) - _old_level(costs)[0]


def _old_level(costs: list[float]) -> tuple[float, int]:
    """Finds the lowest recent level, and where the values that give it start."""
    ends = range(_LEVEL_WINDOW, len(costs) - _CONFIRMING + 1)[-_OLD_LEVELS:]
    windows = ((max(end - _OLD_LEVEL_WINDOW, 0), end) for end in ends)
    return min((median(costs[start:end]), start) for start, end in windows)


def _ramp(costs: list[float], noise: float) -> tuple[int, int]:
    """Finds the last value at the old level and the first at the new one.

    It takes the step that fits best, and widens it to a slope while that fits clearly better.
    """
    start, last = _old_level(costs)[1], len(costs) - 1

    def misfit(ends: tuple[int, int]) -> float:
        left, right = ends
        low, high = median(costs[start : left + 1]), median(costs[right:])
        shares = (min(max((at - left) / (right - left), 0), 1) for at in range(start, last + 1))
        line = (low + share * (high - low) for share in shares)
        error = sum(abs(cost - fitted) for cost, fitted in zip(costs[start:], line, strict=True))
        return error + (right - left) * (noise / 2 + 1e-9) if high > low else math.inf

    best = min(pairwise(range(start, last + 2 - _CONFIRMING)), key=misfit)
    while True:
        left, right = best
        lefts, rights = (left, max(left - 1, start)), (right, min(right + 1, last))
        best = min(((one, other) for one in lefts for other in rights), key=misfit)
        if best == (left, right):
            return best


def _rise(costs: Costs, left: int, right: int) -> Rise | None:
    """Gives a ramp its positions among the gaps, and its levels as they were measured."""
    positions, plain = [at for at, cost in enumerate(costs) if cost is not None], _present(costs)
    before, after = median(plain[: left + 1][-_OLD_LEVEL_WINDOW:]), median(plain[right:])
    return Rise(positions[left], positions[right], before, after) if after > before else None


def _hosts(suite: Sequence[Costs]) -> list[list[float]]:
    """Gives, for each value, the median movement of the other benchmarks in its revision."""
    shifts: list[list[float]] = [[] for _ in suite]
    for column in zip(*map(_centred, suite), strict=True):
        rows = [row for row, cost in enumerate(column) if cost is not None]
        others = medians_of_others(_present(column)) if len(rows) > 1 else [0.0] * len(rows)
        for row, shift in zip(rows, others, strict=True):
            shifts[row].append(shift)
    return shifts


def _excused(host: list[float]) -> list[float]:
    """Excuses the head's host no more than hosts have varied. The rest may be a real slowdown."""
    *past, now = host
    recent = past[-_LEVEL_WINDOW:]
    reach = t_quantile(_HOST_TAIL, _degrees(past)) * step_noise(past)
    lowest, highest = min(median(recent) - reach, *recent), max(median(recent) + reach, *recent)
    return [*past, min(max(now, lowest), highest)]


def _without_host(costs: list[float], host: list[float], newest: int) -> list[float]:
    """Subtracts the host, if that steadies the values before the `newest`, which are in doubt."""

    def unrest(series: list[float]) -> float:
        return sum(abs(after - before) for before, after in pairwise(series[:-newest]))

    adjusted = [cost - shift for cost, shift in zip(costs, host, strict=True)]
    return min(costs, adjusted, key=unrest)


def _centred(costs: Costs) -> Costs:
    centre = median(_present(costs[:-1]))
    return [None if cost is None else cost - centre for cost in costs]


def _present(costs: Costs) -> list[float]:
    return [cost for cost in costs if cost is not None]
