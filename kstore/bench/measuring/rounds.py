"""Collects pairs of results in random order until they decide, and makes a report's rows of them.

Nothing here starts a process, so simulated noise can go through the same code as real results.
`spec/measuring.md` explains the statistics, which follow the rounds below.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

import attrs

from kstore.bench.formats.results import PASSED, Result
from kstore.bench.noise import (
    bounded_exp,
    deviation,
    mean,
    middle,
    robust_deviation,
    t_quantile,
)
from kstore.bench.series.comparison import ComparisonRow, ratio_of, row_order
from kstore.bench.series.subjects import SubjectSettings, distinct_labels, pattern_names
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD, Basis, Verdict
from kstore.bench.settings import matches
from kstore.core.model.revisions import renamed

Pair = tuple[float, float]
"""A pair is the base's value and the head's, from one round."""

LEAST_PAIRS = 3
LAST_LOOK_RISK = 0.011
"""A suite's chance of a false alarm when the rounds or the time run out."""

_EARLY_LOOKS_RISK = 0.003
_FIRST_LOOK = 6
_OUTLIER_DEVIATIONS = 3
_NARROWEST_NEEDED = 0.0025
_ROUNDING = 1e-12
RunPair = Callable[[bool], tuple[Sequence[Result], Sequence[Result]] | None]
"""A function that measures one round, and is told whether the head starts first.

The function gives the base's and the head's results, or None when the time is up.
"""


class Criteria(NamedTuple):
    """The criteria that say which benchmarks are judged, and how."""

    settings: SubjectSettings
    renames: Mapping[str, str] = {}
    patterns: tuple[str, ...] = ()
    """Name patterns of the benchmarks to judge. Without any, all are judged."""
    testbed: str = "local"
    chooses: Callable[[ComparisonRow], bool] | None = None
    """A test that takes the place of the patterns."""
    threshold: float | None = None
    """A threshold that takes the place of those in the settings."""


class JudgedRow(NamedTuple):
    """A report's row, with the pairs that it rests on."""

    row: ComparisonRow
    pairs: list[Pair]
    is_decided: bool


class PairedRounds:
    """The rounds of one measurement, which can be judged at any point."""

    def __init__(self, criteria: Criteria) -> None:
        self.head_first: list[bool] = []
        """For each finished round, whether the head started first."""
        self._criteria = criteria
        self._base, self._head = _SideResults(criteria.renames), _SideResults(criteria.renames)
        self._risk = LAST_LOOK_RISK
        self._rows: dict[_Metric, ComparisonRow] = {}

    def run(self, run_pair: RunPair, most_rounds: int | None, random: Random) -> None:
        """Measures until the first look that decides every benchmark, or until a limit."""
        for number, head_first in enumerate(islice(_orders(random), most_rounds), 1):
            results = run_pair(head_first)
            if results is None:
                return
            self._base.add(number, results[0])
            self._head.add(number, results[1])
            self.head_first.append(head_first)
            if number == 1 and not any(judged.pairs for judged in self.judged()):
                return
            risk = None if number == most_rounds else early_look_risk(number)
            if risk is not None and all(judged.is_decided for judged in self._judged(risk)):
                self._risk = risk
                return

    def judged(self, head_alone: Sequence[Result] = ()) -> list[JudgedRow]:
        """Gives the rows in a report's order, with the intervals of the last look.

        A shared core inflates times, so `head_alone` may give results to scale them to.
        """
        alone = _SideResults(self._criteria.renames)
        alone.add(0, head_alone)
        return sorted(self._judged(self._risk, alone), key=lambda judged: row_order(judged.row))

    def labels(self) -> list[str]:
        """Lists the labels of all benchmarks, including those that no pattern chose."""
        return list(dict.fromkeys(row.label for row in self._blank_rows().values()))

    def flaky(self) -> list[str]:
        """Lists the benchmarks that failed in some rounds and gave a value in others."""
        sides = (self._base, self._head)
        failed = (m for side in sides for m in side.values if m.benchmark in side.failures)
        return sorted({metric.benchmark.name for metric in failed})

    def _judged(self, risk: float, alone: _SideResults | None = None) -> Iterator[JudgedRow]:
        rows = {m: row for m, row in self._blank_rows().items() if self._is_chosen(row)}
        pairs = {metric: found for metric in rows if (found := self._pairs(metric))}
        changes = dict(zip(pairs, paired_changes(list(pairs.values()), risk), strict=True))
        for metric, row in rows.items():
            true_time = alone.typical(metric) if alone and row.is_timing else None
            if metric not in changes:
                yield JudgedRow(_scaled(self._unpaired(metric, row), true_time), [], True)
                continue
            change, judged = changes[metric], _paired(row, changes[metric], len(pairs[metric]))
            is_decided = row.better == "unknown" or change.is_decided(row.threshold)
            yield JudgedRow(_scaled(judged, true_time), pairs[metric], is_decided)

    def _pairs(self, metric: _Metric) -> list[Pair]:
        """A benchmark that failed on the head alone, even once, is broken and has no pairs."""
        if metric.benchmark in self._head.failures and metric.benchmark not in self._base.failures:
            return []
        base, head = (side.values.get(metric, {}) for side in (self._base, self._head))
        return [(value, head[number]) for number, value in base.items() if number in head]

    def _unpaired(self, metric: _Metric, row: ComparisonRow) -> ComparisonRow:
        failure = self._head.failures.get(metric.benchmark)
        base, head = self._base.typical(metric), None if failure else self._head.typical(metric)
        if head is None:
            verdict = Verdict.FAILED if failure else Verdict.REMOVED
        else:
            verdict = Verdict.ADDED if base is None else Verdict.INCONCLUSIVE
        return attrs.evolve(
            row,
            base=base,
            head=head,
            verdict=verdict,
            base_status=self._base.status(metric),
            head_status=failure or self._head.status(metric),
            rounds=0,
        )

    def _blank_rows(self) -> dict[_Metric, ComparisonRow]:
        metrics = dict.fromkeys([*self._base.values, *self._head.values])
        measured = dict.fromkeys(metric.benchmark for metric in metrics)
        failed = [b for b in self._base.failures | self._head.failures if b not in measured]
        every = [*metrics, *map(_Metric, failed)]
        if self._rows.keys() == set(every):
            return self._rows
        benchmarks = [*measured, *failed]
        traits = [
            (b.name, {"suite": b.suite, "variant": b.variant, **dict(b.parameters)})
            for b in benchmarks
        ]
        labels = dict(zip(benchmarks, distinct_labels(traits), strict=True))
        self._rows = {metric: self._blank_row(metric, labels[metric.benchmark]) for metric in every}
        return self._rows

    def _blank_row(self, metric: _Metric, label: str) -> ComparisonRow:
        benchmark, criteria = metric.benchmark, self._criteria
        row = ComparisonRow(
            benchmark=benchmark.name,
            label=label,
            parameters=dict(benchmark.parameters),
            suite=benchmark.suite,
            variant=benchmark.variant,
            testbed=criteria.testbed,
            metric=metric.name,
            statistic=metric.statistic,
            unit=metric.unit,
            better=metric.better,
            verdict=Verdict.INCONCLUSIVE,
        )
        own = criteria.settings.of(row)
        threshold = own.threshold if criteria.threshold is None else criteria.threshold
        return attrs.evolve(row, better=own.better or row.better, threshold=threshold)

    def _is_chosen(self, row: ComparisonRow) -> bool:
        if self._criteria.chooses:
            return self._criteria.chooses(row)
        patterns = self._criteria.patterns
        return not patterns or any(
            matches(p, name) for p in patterns for name in pattern_names(row)
        )


def _orders(random: Random) -> Iterator[bool]:
    """Each two rounds hold both orders, so that going first or last favours neither side."""
    while True:
        yield from random.sample((False, True), 2)


class _Benchmark(NamedTuple):
    name: str
    suite: str | None
    variant: str | None
    parameters: tuple[tuple[str, str | float | bool], ...]


class _Metric(NamedTuple):
    """Names one metric of a benchmark. A benchmark that only ever failed has a nameless one."""

    benchmark: _Benchmark
    name: str | None = None
    statistic: str | None = None
    unit: str | None = None
    better: str = "unknown"


class _SideResults:
    """All that one side has reported."""

    def __init__(self, renames: Mapping[str, str]) -> None:
        self._renames = renames
        self.values: dict[_Metric, dict[int, float]] = defaultdict(dict)
        """Each metric's values, by round."""
        self.failures: dict[_Benchmark, str] = {}

    def add(self, number: int, results: Sequence[Result]) -> None:
        repeats, names = defaultdict(list), {result.name for result in results}
        for result in results:
            origin, parameters = result.origin, tuple(sorted(result.parameters.items()))
            new_name = renamed(result.name, self._renames)
            # A side that has both names has two benchmarks.
            name = result.name if new_name in names else new_name
            benchmark = _Benchmark(name, origin.suite, origin.variant, parameters)
            if result.status != PASSED or result.value is None:
                self.failures[benchmark] = result.status
                continue
            # As in `compare`, a median is preferred, since a few stalled runs do not move it.
            median = result.spread.get("median") if result.statistic == "mean" else None
            statistic = result.statistic if median is None else "median"
            measure = (result.metric, statistic, result.unit, result.better or "unknown")
            repeats[_Metric(benchmark, *measure)].append(result.value if median is None else median)
        for metric, values in repeats.items():
            self.values[metric][number] = middle(values)

    def typical(self, metric: _Metric) -> float | None:
        return middle([*self.values[metric].values()]) if metric in self.values else None

    def status(self, metric: _Metric) -> str | None:
        return PASSED if metric in self.values else self.failures.get(metric.benchmark)


def _paired(row: ComparisonRow, change: PairedChange, rounds: int) -> ComparisonRow:
    ends = change.ratios
    low, high = ends if ends and all(map(math.isfinite, ends)) else (None, None)
    return attrs.evolve(
        row,
        base=change.base,
        head=change.head,
        ratio=ratio_of(change.base, change.head),
        low=low,
        high=high,
        rounds=rounds,
        verdict=change.verdict(row.better, row.threshold),
        basis=Basis.PAIRS,
        noise=None if change.margin is None else bounded_exp(change.margin) - 1,
        base_status=PASSED,
        head_status=PASSED,
    )


def _scaled(row: ComparisonRow, head: float | None) -> ComparisonRow:
    """Gives the head this value, and the base the one that keeps their ratio."""
    if not (head and row.head):
        return row
    return attrs.evolve(row, base=row.base and row.base * (head / row.head), head=head)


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
    """Estimates each benchmark's change from its pairs.

    The intervals share `risk`, which is the chance that any of them lies wholly above the truth.
    """
    varying = sum(len(set(pairs)) > 1 for pairs in suite)
    return [_paired_change(pairs, risk / max(varying, 1)) for pairs in suite]


class PairedChange(NamedTuple):
    """What the pairs say of one benchmark."""

    base: float
    head: float
    size: float
    """The change, as log(head ÷ base), or relative to the base if a value is not above 0."""
    margin: float | None
    """Half the width of the interval around `size`, or None if there are too few pairs."""
    is_logarithm: bool

    @property
    def ratios(self) -> tuple[float, float] | None:
        """The ends of the interval of head ÷ base."""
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
