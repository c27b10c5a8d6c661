"""Judges each benchmark of two revisions. `spec/comparison.md` explains the method."""

import math
from collections.abc import Hashable, Sequence
from enum import StrEnum
from statistics import median

from attrs import frozen

from kstore.rules.baselines import LARGE_SUITE, Costs, Departure, host_surprise, surprises
from kstore.rules.noise import LEAST_PEERS, bounded_exp, robust_deviation, t_quantile

DEFAULT_THRESHOLD = 0.05
HISTORY_WINDOW = 30
"""How many revisions before the base count as evidence."""

_FALSE_ALARMS_A_SUITE = 0.025
_FALSE_ALARMS_A_BENCHMARK = 0.01
_WITHOUT_EVIDENCE = math.log(2)
_BETWEEN_RUNS = 0.05
"""The least deviation assumed between two processes, which one process's samples cannot show."""
_LEAST_SUITE = 3
_TOGETHER = 0.8
_ROUNDING = 1e-12


class Verdict(StrEnum):
    """In the order of a report."""

    REGRESSED = "regressed"
    FAILED = "failed"
    ACCEPTED = "accepted"
    IMPROVED = "improved"
    REMOVED = "removed"
    ADDED = "added"
    INCONCLUSIVE = "inconclusive"
    UNCHANGED = "unchanged"


class Basis(StrEnum):
    """The evidence that a verdict rests on."""

    HISTORY = "history"
    SAMPLES = "samples"
    THRESHOLD = "threshold"
    NONE = "none"
    PAIRS = "pairs"
    EXACT = "exact"
    BUDGET = "budget"


@frozen
class Estimate:
    value: float
    error: float | None = None
    """The standard error of the value, in its unit."""
    count: int | None = None


@frozen
class MetricValues:
    """One metric of one benchmark, measured on both sides."""

    base: Estimate
    head: Estimate
    better: str = "lower"
    earlier: Sequence[float | None] = ()
    """A value for each revision before the base, oldest first, aligned within a cohort."""
    threshold: float | None = None
    cohort: Hashable | None = None
    """Equal for timings that share their hosts. None for what a host's speed does not affect."""
    exact: bool | None = None
    """This is set where the project says whether the metric is free of noise."""


@frozen
class Judgement:
    verdict: Verdict
    basis: Basis
    noise: float | None = None
    """The relative change that noise alone could explain."""


@frozen
class CohortShift:
    """Most of a cohort moved the same way."""

    cohort: Hashable
    factor: float
    """Above 1 is slower."""
    moved: int
    total: int
    verdict: Verdict
    """`inconclusive` unless history shows that the hosts do not vary this much."""


def judge(tracks: Sequence[MetricValues]) -> tuple[list[Judgement], list[CohortShift]]:
    """A judgement for each track, in order, and the cohorts that moved as a whole."""
    cohorts: dict[Hashable, list[int]] = {}
    for position, track in enumerate(tracks):
        alone = track.cohort is None or not _is_positive(track)
        cohorts.setdefault((None, position) if alone else track.cohort, []).append(position)
    chances = max(sum(map(_can_vary, tracks)), 1)
    tail = min(_FALSE_ALARMS_A_BENCHMARK, _FALSE_ALARMS_A_SUITE / chances)
    judgements: dict[int, Judgement] = {}
    shifts = []
    for positions in cohorts.values():
        members = [tracks[position] for position in positions]
        if not _is_positive(members[0]):
            judgements[positions[0]] = _judge_around_zero(members[0])
            continue
        suite = [_costs(track) for track in members]
        between_runs = _between_runs(members)
        shift = _shift(members, suite)
        for position, track, known in zip(positions, members, surprises(suite, tail), strict=True):
            surprise = known or _from_samples(track, between_runs, tail)
            basis = Basis.HISTORY if known else Basis.SAMPLES
            judgements[position] = _judge(track, basis, surprise, suite_moved=shift is not None)
        if shift:
            shifts.append(shift)
    return [judgements[position] for position in range(len(tracks))], shifts


def _judge(
    track: MetricValues, basis: Basis, surprise: Departure | None, suite_moved: bool
) -> Judgement:
    change = _change(track)
    if surprise is None:
        return _judge_bare(track, change)
    noise = bounded_exp(surprise.bar) - 1
    if not _matters(change, track.threshold) or (surprise.is_usual and not suite_moved):
        return Judgement(Verdict.UNCHANGED, basis, noise)
    verdict = _verdict(track, change) if surprise.confirms(change) else Verdict.INCONCLUSIVE
    return Judgement(verdict, basis, noise)


def _judge_bare(track: MetricValues, change: float) -> Judgement:
    basis = Basis.NONE if track.threshold is None else Basis.THRESHOLD
    if not _matters(change, track.threshold):
        return Judgement(Verdict.UNCHANGED, basis)
    if basis is Basis.NONE and abs(change) < _WITHOUT_EVIDENCE - _ROUNDING:
        return Judgement(Verdict.INCONCLUSIVE, basis)
    return Judgement(_verdict(track, change), basis)


def _judge_around_zero(track: MetricValues) -> Judgement:
    """Without logarithms: reaching, leaving or crossing zero is larger than any threshold."""
    base, head = track.base.value, track.head.value
    size = abs(math.log(-head) - math.log(-base)) if max(base, head) < 0 else math.inf
    change = 0.0 if base == head else math.copysign(size, (head - base) * _sign(track))
    seen = [base, *(value for value in track.earlier if value is not None)]
    # One earlier change that lasted is no sign of noise; going back and forth is.
    flickers = sum(a != b for a, b in zip(seen[1:], [*seen[2:], base], strict=False)) > 1
    if flickers and min(seen) <= head <= max(seen) and _matters(change, track.threshold):
        return Judgement(Verdict.INCONCLUSIVE, Basis.HISTORY)
    return _judge_bare(track, change)


def _from_samples(track: MetricValues, between_runs: float, tail: float) -> Departure | None:
    sides = [side for side in (track.base, track.head) if side.error is not None]
    if not sides:
        return None
    # If only one side has samples, the other is taken to be as noisy.
    variances = [min((s.error or 0) / s.value, 1e3) ** 2 * 2 / len(sides) for s in sides]
    total = sum(variances) + between_runs**2
    # Welch and Satterthwaite's degrees of freedom.
    doubt = sum(
        v**2 / max(s.count - 1, 1) for v, s in zip(variances, sides, strict=True) if s.count
    )
    change = _change(track)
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
    changes = [_change(track) for track in cohort]
    common = median(changes)
    moved = sum(change * common > 0 for change in changes)
    threshold = median(DEFAULT_THRESHOLD if t.threshold is None else t.threshold for t in cohort)
    if not moves_together(moved, len(cohort)) or not _matters(
        common, min(threshold, DEFAULT_THRESHOLD)
    ):
        return None
    verdict, surprise = Verdict.INCONCLUSIVE, host_surprise(suite, _FALSE_ALARMS_A_BENCHMARK)
    if surprise is not None and surprise.confirms(common) and _matters(common, threshold):
        verdict = Verdict.REGRESSED if common > 0 else Verdict.IMPROVED
    return CohortShift(cohort[0].cohort, bounded_exp(common), moved, len(cohort), verdict)


def moves_together(moved: int, total: int) -> bool:
    return total >= _LEAST_SUITE and moved >= _TOGETHER * total


def _verdict(track: MetricValues, change: float) -> Verdict:
    if track.better not in ("lower", "higher"):
        return Verdict.INCONCLUSIVE
    return Verdict.REGRESSED if change > 0 else Verdict.IMPROVED


def _matters(change: float, threshold: float | None) -> bool:
    least = math.log1p(DEFAULT_THRESHOLD if threshold is None else threshold)
    return change != 0 and abs(change) >= least - _ROUNDING


def _costs(track: MetricValues) -> Costs:
    values = (*track.earlier, track.base.value, track.head.value)
    return [_sign(track) * math.log(v) if v is not None and v > 0 else None for v in values]


def _change(track: MetricValues) -> float:
    return _sign(track) * (math.log(track.head.value) - math.log(track.base.value))


def _sign(track: MetricValues) -> int:
    return -1 if track.better == "higher" else 1


def _is_positive(track: MetricValues) -> bool:
    return track.base.value > 0 and track.head.value > 0


def _can_vary(track: MetricValues) -> bool:
    """Only a timing, or a count that has moved before, is a chance of a false alarm."""
    values = {track.base.value, *track.earlier} - {None}
    return track.better != "unknown" and (track.cohort is not None or len(values) > 1)
