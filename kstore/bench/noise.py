"""Estimates noise in ways that a few outliers do not ruin."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from statistics import NormalDist, median, median_high, median_low

MAD_TO_DEVIATION = 1.4826
Z_95 = 1.96
LEAST_PEERS = 8
_CLIPPED_AT = 3.0
_LASTING = 3
_NORMAL_FROM = 200


def mean(values: Sequence[float]) -> float:
    """Gives the mean. Unlike `statistics.fmean`, it never raises on overflow."""
    return sum(values) / len(values)


def bounded_exp(logarithm: float) -> float:
    """Gives an exponential that is neither zero nor infinite, however absurd the logarithm."""
    return math.exp(max(min(logarithm, 700), -700))


def middle(values: Sequence[float]) -> float:
    """Gives the median. Unlike `statistics.median`, it is finite if the values are."""
    low, high = median_low(values), median_high(values)
    return float(low) if low == high else low / 2 + high / 2


def deviation(values: Sequence[float]) -> float:
    """Gives the sample standard deviation of two or more values."""
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


def robust_deviation(values: Sequence[float]) -> float:
    """Estimates the standard deviation from the median distance to the median."""
    centre = median(values)
    return MAD_TO_DEVIATION * median(abs(value - centre) for value in values)


def step_noise(series: Sequence[float]) -> float:
    """Estimates the deviation of one value around its level, from the steps between neighbours.

    A lasting change is one large step among many, and is clipped like any outlier.
    """
    steps = [abs(after - before) for before, after in pairwise(series)]
    # A coarse clock repeats itself, and then the median step is zero.
    least = min(mean(steps), min(filter(None, steps), default=0.0))
    typical = MAD_TO_DEVIATION * median(steps) or least
    clipped = (min(step, _CLIPPED_AT * typical) for step in steps)
    return math.hypot(*clipped) / math.sqrt(2 * len(steps))


def moves_only_by_lasting_steps(values: Sequence[float]) -> bool:
    """Tells whether a series mostly repeats itself, and never turned back at once."""
    levels = [(value, len(list(repeats))) for value, repeats in groupby(values)]
    turns_back = (
        length < _LASTING and (value > before) == (value > after)
        for (before, _), (value, length), (after, _) in zip(
            levels, levels[1:], levels[2:], strict=False
        )
    )
    return len(values) >= max(2 * len(levels) - 1, _LASTING) and not any(turns_back)


def medians_of_others(values: Sequence[float]) -> list[float]:
    """Gives, for each of two or more values, the median of all the others."""
    order = sorted(range(len(values)), key=values.__getitem__)
    low, high = (len(values) - 2) // 2, (len(values) - 1) // 2
    medians = [0.0] * len(values)
    for rank, position in enumerate(order):
        middle = (values[order[at + (rank <= at)]] for at in (low, high))
        medians[position] = sum(middle) / 2
    return medians


def t_quantile(tail: float, degrees: float) -> float:
    """Finds the value that Student's t exceeds with probability `tail`, which is below a half."""
    return _t_quantile(tail, round(min(max(degrees, 1), _NORMAL_FROM), 2))


@lru_cache(4096)
def _t_quantile(tail: float, degrees: float) -> float:
    # The tail's logarithm is concave in that of t, so Newton's method converges from any start.
    t = -NormalDist().inv_cdf(tail)
    for _ in range(50):
        log_tail, slope = _log_t_tail(t, degrees)
        step = (log_tail - math.log(tail)) / slope
        t *= math.exp(step)
        if abs(step) < 1e-10:
            break
    return t


def _log_t_tail(t: float, degrees: float) -> tuple[float, float]:
    """Gives the logarithm of the upper tail, and how fast it falls with the logarithm of t."""
    a, x = degrees / 2, degrees / (degrees + t * t)
    log_beta = math.lgamma(a) + math.lgamma(0.5) - math.lgamma(a + 0.5)
    log_t_density = a * math.log(x) + math.log(t * t / (degrees + t * t)) / 2 - log_beta
    if x < (a + 1) / (a + 2.5):
        log_tail = log_t_density + math.log(_beta_series(a, 0.5, x) / degrees)
    else:
        log_tail = math.log(0.5 - math.exp(log_t_density) * _beta_series(0.5, a, 1 - x))
    return log_tail, math.exp(log_t_density - log_tail)


def _beta_series(a: float, b: float, x: float) -> float:
    """Sums the hypergeometric series of the incomplete beta function."""
    total, term, n = 0.0, 1.0, 0
    while term > total * 1e-15:
        total += term
        term *= x * (a + b + n) / (a + 1 + n)
        n += 1
    return total
