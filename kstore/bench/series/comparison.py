"""Holds what `compare` returns."""

import math
from collections import Counter
from collections.abc import Iterable

import attrs

from kstore.bench.series.noise import bounded_exp, mean
from kstore.bench.series.revisions import Revision
from kstore.bench.series.subjects import Subject
from kstore.bench.series.verdicts import Basis, Verdict
from kstore.bench.settings import GATES
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import JsonObject, fields_as_json
from kstore.core.model.text import count
from kstore.core.model.units import format_ratio
from kstore.core.ranking.groups import PASSING_STATUSES


@attrs.frozen(kw_only=True)
class ComparisonRow(Subject):
    base: float | None = None
    head: float | None = None
    ratio: float | None = None
    """This is head ÷ base. It is None if a side is missing, or if only the base is zero."""
    verdict: Verdict
    basis: Basis = Basis.NONE
    noise: float | None = None
    """Noise alone could explain a relative change of this size."""
    threshold: float | None = None
    """This is None unless a threshold was given."""
    base_status: str | None = None
    head_status: str | None = None
    base_run: str | None = None
    head_run: str | None = None
    """`base_run` and `head_run` are the digests of each side's newest run."""
    low: float | None = None
    high: float | None = None
    """`low` and `high` bound the ratio, where both sides were measured in pairs."""
    rounds: int | None = None
    reason: str | None = None
    """This explains a verdict that rests on a budget or an acceptance, or sides that differ."""
    group: str | None = None
    """This is the ref of the comparison group of the series' last run."""

    @property
    def worsening(self) -> float | None:
        """This is the ratio, turned so that above 1 is worse."""
        if self.ratio is None or self.ratio <= 0 or self.better == "unknown":
            return None
        return min(1 / self.ratio, 1e300) if self.better == "higher" else self.ratio

    @property
    def broke(self) -> bool:
        return self.verdict is Verdict.FAILED and self.base_status in PASSING_STATUSES


@attrs.frozen(kw_only=True)
class SuiteShift:
    """Most timings of a suite moved the same way: the host changed, or everything did."""

    suite: str | None
    testbed: str
    metric: str | None
    factor: float
    """A factor above 1 is slower."""
    moved: int
    total: int
    verdict: Verdict
    """It is `inconclusive` unless history shows that the hosts do not vary this much."""

    def has(self, row: ComparisonRow) -> bool:
        return (row.suite, row.testbed, row.metric) == (self.suite, self.testbed, self.metric)

    def __str__(self) -> str:
        cause = {
            Verdict.INCONCLUSIVE: "which may be the host or a real change of everything",
            Verdict.ACCEPTED: "which is accepted",
        }.get(self.verdict, "more than its host has varied before")
        suite = f"suite {abridge(self.suite)}" if self.suite else "suite"
        return (
            f"The whole {suite} moved together ({self.moved:,} of {count(self.total, 'timing')}, "
            f"{_factor(self.factor, 'slower', 'faster')}), {cause}"
        )


@attrs.frozen(kw_only=True)
class Comparison:
    base: Revision
    head: Revision
    base_choice: str | None = None
    """This says how the base was chosen, if it was not given."""
    earlier: int
    """This many revisions before the base gave evidence of noise."""
    geomean: float | None
    """This is the mean of the timings, or without any, of all rows. Above 1 is worse."""
    shifts: tuple[SuiteShift, ...]
    notes: tuple[str, ...]
    rows: tuple[ComparisonRow, ...]
    """The rows are sorted by verdict, and then by the size of the change."""
    to_accept: str = ""
    """These lines, added to `settings_file`, accept the slowdowns."""
    settings_file: str = "kstore.toml"

    @property
    def is_of_one_revision(self) -> bool:
        """Tells whether both sides are the same results, which can show no change."""
        return bool(self.base.variants) and self.base.variants.keys() == self.head.variants.keys()

    @property
    def counts(self) -> dict[Verdict, int]:
        counted = Counter(row.verdict for row in self.rows)
        return {verdict: counted[verdict] for verdict in Verdict}

    def fails(self, *gates: str) -> bool:
        """Tells whether one of the gates says no. The default gate is `regression`."""
        counts = self.counts
        broke = any(row.broke for row in self.rows)
        all_slower = any(shift.verdict is Verdict.REGRESSED for shift in self.shifts)
        outcomes = {
            "regression": counts[Verdict.REGRESSED] > 0 or broke or all_slower,
            "failure": counts[Verdict.FAILED] > 0,
            "removal": counts[Verdict.REMOVED] > 0,
            "shift": any(s.factor > 1 and s.verdict is not Verdict.ACCEPTED for s in self.shifts),
        }
        for gate in set(gates) - set(GATES):
            raise InputError(f"cannot fail on {abridge(gate)!r}; the gates are {', '.join(GATES)}")
        return any(outcomes[gate] for gate in gates or GATES[:1])

    @property
    def summary(self) -> str:
        """This line has the verdict, the geometric mean, and any suite that moved as a whole."""
        if self.is_of_one_revision and not self.fails():
            return f"Nothing to compare: {abridge(self.head.short_id)} is compared with itself."
        counts = self.counts
        tally = [f"{n:,} {verdict}" for verdict, n in counts.items() if n]
        sentences = [f"{self._outcome()}: {', '.join(tally)}"]
        if self.geomean is not None:
            sentences.append(f"Geometric mean: {_factor(self.geomean, 'worse', 'better')}")
        return ". ".join([*sentences, *map(str, self.shifts[:1])]) + "."

    def _outcome(self) -> str:
        if self.fails():
            return "Regression"
        if self.fails("shift"):
            return "Possible regression"
        is_open = self.counts[Verdict.INCONCLUSIVE] or any(
            row.verdict is Verdict.ADDED and row.base_status for row in self.rows
        )
        return "No regression shown" if is_open else "No regression"

    def __json__(self) -> JsonObject:
        counts = {verdict.value: number for verdict, number in self.counts.items()}
        lead: JsonObject = {"summary": self.summary, "regression": self.fails(), "counts": counts}
        return lead | fields_as_json(self)


def geometric_mean(rows: Iterable[ComparisonRow]) -> float | None:
    logs = [math.log(row.worsening) for row in rows if row.worsening]
    return bounded_exp(mean(logs)) if logs else None


def ratio_of(base: float | None, head: float | None) -> float | None:
    if base is None or head is None:
        return None
    ratio = 1.0 if base == head else head / base if base else math.inf
    return ratio if math.isfinite(ratio) else None


def row_order(row: ComparisonRow) -> tuple[int, float, str, str]:
    size = abs(math.log(row.ratio)) if row.ratio and row.ratio > 0 else math.inf
    return list(Verdict).index(row.verdict), -size, row.label, row.metric or ""


def _factor(factor: float, worse: str, better: str) -> str:
    size = max(factor, 1 / factor)
    return (
        "no change" if size < 1.0005 else f"{format_ratio(size)} {worse if factor > 1 else better}"
    )
