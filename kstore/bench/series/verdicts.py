"""Judges each benchmark of two revisions. `spec/comparison.md` explains the method."""

import math
from collections.abc import Hashable, Mapping, Sequence
from enum import StrEnum
from statistics import median

from attrs import evolve, frozen

from kstore.bench.noise import (
    LEAST_PEERS,
    MAD_TO_DEVIATION,
    Z_95,
    bounded_exp,
    deviation,
    middle,
    moves_only_by_lasting_steps,
    robust_deviation,
    t_quantile,
)
from kstore.bench.series.departures import Costs, Departure, departures, host_departure
from kstore.core.model.json_values import JsonObject

DEFAULT_THRESHOLD = 0.05
HISTORY_WINDOW = 30
"""The number of revisions before the base that count as evidence."""

_LEAST_SUSPECTED = math.log(1.1)
"""A slowdown that history cannot judge is a suspect from this size on."""
_LARGE_CHANGE = math.log(1.3)
"""A change of this size is never `unchanged`, even if the host explains it."""
_SUSPECTED_SHARE, _LEAST_ROOM = 0.1, 30
"""Doubtful timings are suspects up to this share of their cohort, or else up to this number."""
_WITNESSES = 10
"""How many timings of a suite that slowed as a whole are enough to show if it was the host."""
_LARGE_SUITE = 100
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
_LEAST_REPEATS = 3
_MEDIAN_INEFFICIENCY = math.sqrt(math.pi / 2)
_DEVIATIONS_BETWEEN = {("p25", "p75"): 1.349, ("p20", "p80"): 1.683, ("p05", "p95"): 3.29}
"""Two percentiles of a bell curve are this many deviations apart."""


class Verdict(StrEnum):
    """What a comparison concludes about one metric. Reports list rows in this order."""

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
    """A side's value, and how precisely its `count` samples or runs pin it down."""

    value: float
    error: float | None = None
    """The standard error of the value, in its unit."""
    count: int | None = None


@frozen
class MetricValues:
    """The values of one metric of one benchmark, on both sides and before."""

    base: Estimate
    head: Estimate
    better: str = "lower"
    earlier: Sequence[float | None] = ()
    """Each revision before the base has a value here, oldest first, aligned within a cohort."""
    threshold: float | None = None
    cohort: Hashable | None = None
    """A key that is equal for timings that share their hosts. Other metrics have None."""
    exact: bool | None = None
    """Whether the metric is free of noise, if that is stated."""


@frozen
class Judgement:
    verdict: Verdict
    basis: Basis
    noise: float | None = None
    """Noise alone could explain a relative change of this size."""
    level: float | None = None
    """The recent level, if the head was judged against that because the base may be a spike."""
    suspect: bool = False
    """Whether it may have become worse, so that it is worth measuring again."""


@frozen
class CohortShift:
    """Most of a cohort moved the same way."""

    cohort: Hashable
    factor: float
    """A factor above 1 is slower."""
    moved: int
    total: int
    verdict: Verdict
    """The verdict: `inconclusive`, unless history shows that the hosts vary less than this."""


def estimate(values: Sequence[float], newest_spec: JsonObject, statistic: str | None) -> Estimate:
    """Estimates a side from its repeated runs, or with too few, from the newest one's spread."""
    value = middle(values)
    if len(values) >= _LEAST_REPEATS:
        return Estimate(value, deviation(values) / math.sqrt(len(values)), len(values))
    count, figures = stated_figures(newest_spec)
    spread = _deviation(figures)
    if count == 1:
        return Estimate(value)
    if spread is not None:
        inefficiency = _MEDIAN_INEFFICIENCY if statistic == "median" else 1
        return Estimate(value, inefficiency * abs(spread) / math.sqrt(count or 1), count)
    if "ci95_low" in figures and "ci95_high" in figures:
        return Estimate(value, abs(figures["ci95_high"] - figures["ci95_low"]) / (2 * Z_95), count)
    if "range" in figures:
        # Tools mean different things by `±`. Each is at least a 95% margin.
        return Estimate(value, abs(figures["range"]) / Z_95, count)
    return Estimate(value)


def stated_figures(spec: JsonObject) -> tuple[int | None, dict[str, float]]:
    """Finds a run's count of samples, and the statistics of its main metric by name."""
    measurements, timing = spec.get("measurements", []), spec.get("timing")
    figures = {}
    if timing is None:
        primary = measurements[0]
        count, measured = primary.get("sampleCount"), (primary["metric"], primary["unit"])
    else:
        count, measured, figures = (
            timing.get("samples"),
            ("latency", "ns"),
            dict(timing["latencyNs"]),
        )
        figures |= zip(("ci95_low", "ci95_high"), figures.pop("confidence95", ()), strict=False)
    for other in measurements:
        if (other["metric"], other["unit"]) == measured:
            figures.setdefault(other["statistic"], other["value"])
    return count, figures


def _deviation(figures: Mapping[str, float]) -> float | None:
    if "std" in figures:
        return figures["std"]
    if "mad" in figures:
        return figures["mad"] * MAD_TO_DEVIATION
    for (low, high), deviations in _DEVIATIONS_BETWEEN.items():
        if low in figures and high in figures:
            return (figures[high] - figures[low]) / deviations
    return None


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
    suspects = _suspects(cohort, judgements, suite_slowed=shift is not None and shift.factor > 1)
    return [evolve(own, suspect=at in suspects) for at, own in enumerate(judgements)], shift


def _suspects(
    cohort: Sequence[MetricValues], judgements: Sequence[Judgement], suite_slowed: bool
) -> set[int]:
    """Chooses what regressed, the witnesses of a slowed suite, and the worst of the doubtful."""
    chosen = {at for at, own in enumerate(judgements) if own.verdict is Verdict.REGRESSED}
    if suite_slowed:
        slower = (at for at, metric in enumerate(cohort) if _change(metric) > 0)
        chosen.update(sorted(slower, key=lambda at: judgements[at].noise or 0)[:_WITNESSES])

    def change(at: int) -> float:
        level = judgements[at].level
        return _change(evolve(cohort[at], base=Estimate(level)) if level else cohort[at])

    doubtful = [at for at, own in enumerate(judgements) if own.suspect and at not in chosen]
    room = max(int(_SUSPECTED_SHARE * len(cohort)) - len(chosen), _LEAST_ROOM)
    return chosen.union(sorted(doubtful, key=change, reverse=True)[:room])


def _judge(
    metric: MetricValues, basis: Basis, departure: Departure, suite_moved: bool
) -> Judgement:
    plain, excess = _change(metric), departure.base_excess
    change, level = plain + excess, metric.base.value * bounded_exp(-_sign(metric) * excess)
    # Where a suite has moved, the host may explain any size, and its witnesses settle that.
    is_usual = departure.is_usual and (abs(change) < _LARGE_CHANGE or (suite_moved and not excess))
    matters = _matters(change, metric.threshold)
    if matters and departure.confirms(change):
        verdict = _verdict(metric, change)
    elif matters and _matters(plain, metric.threshold) and (suite_moved or not is_usual):
        verdict = Verdict.INCONCLUSIVE
    else:
        verdict = Verdict.UNCHANGED
    stands_out = not is_usual if basis is Basis.HISTORY else change >= _LEAST_SUSPECTED
    suspect = stands_out and _may_be_worse(metric, change)
    # A head that repeats its base bears the base out.
    is_by_level = excess and (_matters(plain, metric.threshold) or verdict is Verdict.REGRESSED)
    # The noise stands beside the ratio, so it has the same starting point and the same direction.
    start = level if is_by_level else metric.base.value
    reach = departure.needed(change) - (0 if is_by_level or change < 0 else excess)
    noise = abs(bounded_exp(-reach if metric.head.value < start else reach) - 1)
    return Judgement(verdict, basis, noise, level if is_by_level else None, suspect)


def _judge_bare(metric: MetricValues, change: float) -> Judgement:
    basis = Basis.NONE if metric.threshold is None else Basis.THRESHOLD
    if not _matters(change, metric.threshold):
        return Judgement(Verdict.UNCHANGED, basis)
    if basis is Basis.NONE and abs(change) < _WITHOUT_EVIDENCE - _ROUNDING:
        suspect = change >= _LEAST_SUSPECTED and _may_be_worse(metric, change)
        return Judgement(Verdict.INCONCLUSIVE, basis, suspect=suspect)
    return Judgement(_verdict(metric, change), basis, suspect=_may_be_worse(metric, change))


def _judge_exact(metric: MetricValues) -> Judgement:
    change = _change(metric)
    verdict = _verdict(metric, change) if _matters(change, metric.threshold) else Verdict.UNCHANGED
    return Judgement(verdict, Basis.EXACT, suspect=verdict is Verdict.REGRESSED)


def _may_be_worse(metric: MetricValues, change: float) -> bool:
    return _matters(change, metric.threshold) and _verdict(metric, change) is Verdict.REGRESSED


def _is_exact(metric: MetricValues) -> bool:
    """A size or a count is exact until its history or its own samples show otherwise."""
    if metric.exact is not None:
        return metric.exact
    values = [*(value for value in metric.earlier if value is not None), metric.base.value]
    varies = metric.cohort is not None or metric.base.error or metric.head.error
    return not varies and moves_only_by_lasting_steps(values)


def _scatter(cohort: Sequence[MetricValues]) -> float:
    """Estimates how far noise reaches from how far a large suite's changes go both ways."""
    if len(cohort) < _LARGE_SUITE:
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
    most = math.inf if len(cohort) >= _LARGE_SUITE else 2 * _BETWEEN_RUNS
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
    """Tells whether enough timings moved the same way to speak of a shift of their suite."""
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
