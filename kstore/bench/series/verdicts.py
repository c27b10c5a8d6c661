"""Judges each benchmark of two revisions. `spec/comparison.md` explains the method."""

import math
from collections.abc import Hashable, Sequence
from enum import StrEnum
from statistics import median
from typing import NamedTuple

from attrs import frozen

from kstore.bench.series.noise import (
    LEAST_PEERS,
    bounded_exp,
    far_quantile,
    medians_of_others,
    moderated,
    moves_only_by_lasting_steps,
    robust_deviation,
    step_noise,
    t_quantile,
)

# Predicts from a suite's earlier revisions what each benchmark should measure now.
#
# All values are costs: logarithms, with the sign that makes larger worse.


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
"""There is a cost for each revision, ending with the base's and the head's. None is a gap."""


class Departure(NamedTuple):
    """This is how far the head is from what history predicts, between two bounds."""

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


DEFAULT_THRESHOLD = 0.05
HISTORY_WINDOW = 30
"""This many revisions before the base count as evidence."""

_FALSE_ALARMS_A_SUITE = 0.025
_FALSE_ALARMS_A_BENCHMARK = 0.01
_WITHOUT_EVIDENCE = math.log(2)
_BETWEEN_RUNS = 0.05
"""Two processes are taken to deviate by at least this, which the samples of one cannot show."""
_LEAST_SUITE = 3
_TOGETHER = 0.8
_ROUNDING = 1e-12
_SCATTER_MARGIN = 1.5
_FARTHEST_SCATTER = math.log(3)


class Verdict(StrEnum):
    """The verdicts are in the order of a report."""

    REGRESSED = "regressed"
    FAILED = "failed"
    ACCEPTED = "accepted"
    IMPROVED = "improved"
    REMOVED = "removed"
    ADDED = "added"
    INCONCLUSIVE = "inconclusive"
    UNCHANGED = "unchanged"


class Basis(StrEnum):
    """A basis is the evidence that a verdict rests on."""

    HISTORY = "history"
    SAMPLES = "samples"
    THRESHOLD = "threshold"
    NONE = "none"
    PAIRS = "pairs"
    EXACT = "exact"
    SUITE = "suite"
    BUDGET = "budget"


@frozen
class Estimate:
    value: float
    error: float | None = None
    """This is the standard error of the value, in its unit."""
    count: int | None = None


@frozen
class MetricValues:
    """These are the values of one metric of one benchmark, on both sides and before."""

    base: Estimate
    head: Estimate
    better: str = "lower"
    earlier: Sequence[float | None] = ()
    """Each revision before the base has a value here, oldest first, aligned within a cohort."""
    threshold: float | None = None
    cohort: Hashable | None = None
    """This is equal for timings that share their hosts, and None for all that is no timing."""
    exact: bool | None = None
    """This is set where the project says whether the metric is free of noise."""


@frozen
class Judgement:
    verdict: Verdict
    basis: Basis
    noise: float | None = None
    """Noise alone could explain a relative change of this size."""


@frozen
class CohortShift:
    """Most of a cohort moved the same way."""

    cohort: Hashable
    factor: float
    """A factor above 1 is slower."""
    moved: int
    total: int
    verdict: Verdict
    """It is `inconclusive` unless history shows that the hosts do not vary this much."""


def judge(metrics: Sequence[MetricValues]) -> tuple[list[Judgement], list[CohortShift]]:
    """Gives a judgement for each metric, in order, and the cohorts that moved as a whole."""
    judgements: dict[int, Judgement] = {}
    cohorts: dict[Hashable, list[int]] = {}
    for position, metric in enumerate(metrics):
        if _is_exact(metric):
            judgements[position] = _judge_exact(metric)
        elif not _is_positive(metric):
            judgements[position] = _judge_around_zero(metric)
        else:
            alone = metric.cohort is None
            cohorts.setdefault((None, position) if alone else metric.cohort, []).append(position)
    chances = max(sum(map(_can_vary, metrics)), 1)
    tail = min(_FALSE_ALARMS_A_BENCHMARK, _FALSE_ALARMS_A_SUITE / chances)
    shifts: list[CohortShift] = []
    for positions in cohorts.values():
        found, shift = _judge_cohort([metrics[position] for position in positions], tail)
        judgements.update(zip(positions, found, strict=True))
        shifts += filter(None, [shift])
    return [judgements[position] for position in range(len(metrics))], shifts


def _judge_cohort(
    cohort: Sequence[MetricValues], tail: float
) -> tuple[list[Judgement], CohortShift | None]:
    suite = [_costs(metric) for metric in cohort]
    between_runs, shift, reach = _between_runs(cohort), _shift(cohort, suite), _scatter(cohort)
    judgements = []
    for metric, known in zip(cohort, departures(suite, tail), strict=True):
        change = _change(metric)
        basis, departure = Basis.HISTORY, known
        if departure is None:
            basis, departure = Basis.SAMPLES, _from_samples(metric, between_runs, tail)
        if departure is None and metric.threshold is None and reach > _WITHOUT_EVIDENCE:
            basis, departure = Basis.SUITE, Departure(change, change, reach)
        judgements.append(
            _judge_bare(metric, change)
            if departure is None
            else _judge(metric, basis, departure, suite_moved=shift is not None)
        )
    return judgements, shift


def _judge(
    metric: MetricValues, basis: Basis, departure: Departure, suite_moved: bool
) -> Judgement:
    change = _change(metric)
    # It is measured in the direction that the value took, so that it can stand beside the ratio.
    direction = -1 if metric.head.value < metric.base.value else 1
    noise = abs(bounded_exp(direction * departure.needed(change)) - 1)
    if not _matters(change, metric.threshold) or (departure.is_usual and not suite_moved):
        return Judgement(Verdict.UNCHANGED, basis, noise)
    verdict = _verdict(metric, change) if departure.confirms(change) else Verdict.INCONCLUSIVE
    return Judgement(verdict, basis, noise)


def _judge_bare(metric: MetricValues, change: float) -> Judgement:
    basis = Basis.NONE if metric.threshold is None else Basis.THRESHOLD
    if not _matters(change, metric.threshold):
        return Judgement(Verdict.UNCHANGED, basis)
    if basis is Basis.NONE and abs(change) < _WITHOUT_EVIDENCE - _ROUNDING:
        return Judgement(Verdict.INCONCLUSIVE, basis)
    return Judgement(_verdict(metric, change), basis)


def _judge_exact(metric: MetricValues) -> Judgement:
    change = _change(metric)
    matters = _matters(change, metric.threshold)
    return Judgement(_verdict(metric, change) if matters else Verdict.UNCHANGED, Basis.EXACT)


def _is_exact(metric: MetricValues) -> bool:
    """A size or a count is exact until its history or its own samples show otherwise."""
    if metric.exact is not None:
        return metric.exact
    values = [*(value for value in metric.earlier if value is not None), metric.base.value]
    varies = metric.cohort is not None or metric.base.error or metric.head.error
    return not varies and moves_only_by_lasting_steps(values)


def _scatter(cohort: Sequence[MetricValues]) -> float:
    """Estimates how far noise reaches from how far a large suite's changes go both ways."""
    if len(cohort) < LARGE_SUITE:
        return 0.0
    changes = sorted(map(_change, cohort))
    centre = median(changes)
    # A few real changes must not pass for noise, so the two largest of each side do not count,
    # one side cannot count for much more than the other, and the bulk must scatter too.
    near, far = sorted((centre - changes[2], changes[-3] - centre))
    bulk = changes[-len(changes) // 20] - changes[len(changes) // 20]
    return min(_SCATTER_MARGIN * min(far, 2 * near), 6 * bulk, _FARTHEST_SCATTER)


def _judge_around_zero(metric: MetricValues) -> Judgement:
    base, head, change = metric.base.value, metric.head.value, _change(metric)
    seen = [base, *(value for value in metric.earlier if value is not None)]
    # One earlier change that lasted is no sign of noise; going back and forth is.
    flickers = sum(a != b for a, b in zip(seen[1:], [*seen[2:], base], strict=False)) > 1
    if flickers and min(seen) <= head <= max(seen) and _matters(change, metric.threshold):
        return Judgement(Verdict.INCONCLUSIVE, Basis.HISTORY)
    return _judge_bare(metric, change)


def _from_samples(metric: MetricValues, between_runs: float, tail: float) -> Departure | None:
    sides = [side for side in (metric.base, metric.head) if side.error is not None]
    if not sides:
        return None
    # If only one side has samples, the other is taken to be as noisy.
    variances = [min((s.error or 0) / s.value, 1e3) ** 2 * 2 / len(sides) for s in sides]
    total = sum(variances) + between_runs**2
    # Welch and Satterthwaite's degrees of freedom.
    doubt = sum(
        v**2 / max(s.count - 1, 1) for v, s in zip(variances, sides, strict=True) if s.count
    )
    change = _change(metric)
    degrees = total**2 / doubt if doubt else math.inf
    return Departure(change, change, t_quantile(tail, degrees) * math.sqrt(total))


def _between_runs(cohort: Sequence[MetricValues]) -> float:
    """Most of a large suite is unchanged, so the scatter of its changes is noise."""
    if cohort[0].cohort is None:
        return 0.0
    scatter = robust_deviation([*map(_change, cohort)]) if len(cohort) >= LEAST_PEERS else 0.0
    # Half of a small suite can really change, and must not hide behind its own scatter.
    most = math.inf if len(cohort) >= LARGE_SUITE else 2 * _BETWEEN_RUNS
    return min(max(_BETWEEN_RUNS, scatter), most)


def _shift(cohort: Sequence[MetricValues], suite: Sequence[Costs]) -> CohortShift | None:
    changes = [_change(metric) for metric in cohort]
    common = median(changes)
    moved = sum(change * common > 0 for change in changes)
    threshold = median(DEFAULT_THRESHOLD if t.threshold is None else t.threshold for t in cohort)
    if not moves_together(moved, len(cohort)) or not _matters(
        common, min(threshold, DEFAULT_THRESHOLD)
    ):
        return None
    verdict, departure = Verdict.INCONCLUSIVE, host_departure(suite, _FALSE_ALARMS_A_BENCHMARK)
    if departure is not None and departure.confirms(common) and _matters(common, threshold):
        verdict = Verdict.REGRESSED if common > 0 else Verdict.IMPROVED
    return CohortShift(cohort[0].cohort, bounded_exp(common), moved, len(cohort), verdict)


def moves_together(moved: int, total: int) -> bool:
    return total >= _LEAST_SUITE and moved >= _TOGETHER * total


def _verdict(metric: MetricValues, change: float) -> Verdict:
    if metric.better not in ("lower", "higher"):
        return Verdict.INCONCLUSIVE
    return Verdict.REGRESSED if change > 0 else Verdict.IMPROVED


def _matters(change: float, threshold: float | None) -> bool:
    least = math.log1p(DEFAULT_THRESHOLD if threshold is None else threshold)
    return change != 0 and abs(change) >= least - _ROUNDING


def _costs(metric: MetricValues) -> Costs:
    values = (*metric.earlier, metric.base.value, metric.head.value)
    return [_sign(metric) * math.log(v) if v is not None and v > 0 else None for v in values]


def _change(metric: MetricValues) -> float:
    """Reaching, leaving or crossing zero is a change larger than any threshold."""
    base, head = metric.base.value, metric.head.value
    if base == head:
        return 0.0
    same_sign = min(base, head) > 0 or max(base, head) < 0
    size = abs(math.log(abs(head)) - math.log(abs(base))) if same_sign else math.inf
    return math.copysign(size, (head - base) * _sign(metric))


def _sign(metric: MetricValues) -> int:
    return -1 if metric.better == "higher" else 1


def _is_positive(metric: MetricValues) -> bool:
    return metric.base.value > 0 and metric.head.value > 0


def _can_vary(metric: MetricValues) -> bool:
    """Only a timing, or a count that has moved before, is a chance of a false alarm."""
    values = {metric.base.value, *metric.earlier} - {None}
    varies = metric.cohort is not None or len(values) > 1
    return metric.better != "unknown" and varies and not _is_exact(metric)
