"""What `compare`, `bench` and `ci` return, and how it is assembled from judged rows.

Assembling applies the project's budgets and accepted slowdowns, so every comparison obeys them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import attrs

from kstore.bench.noise import bounded_exp, mean
from kstore.bench.project import Workspace
from kstore.bench.series.lasting import LastingSlowdown
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.revisions import Revision
from kstore.bench.series.subjects import Subject, pattern_names
from kstore.bench.series.verdicts import Basis, Verdict, moves_together
from kstore.bench.settings import GATES, Acceptance, Bound, Settings, matches
from kstore.core.evidence.policy import Level
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import JsonObject, fields_as_json
from kstore.core.model.revisions import MOST_LISTED, is_commit, without_count
from kstore.core.model.text import count
from kstore.core.model.units import format_quantity, format_ratio
from kstore.core.ranking.groups import PASSING_STATUSES
from kstore.core.ranking.ranks import rules_for
from kstore.core.system.git import GitError

_MOST_OFFERED = 20
_LONGEST_OFFERED = 200
"""The two limits keep the lines within a comment, even if every character is escaped."""
_LEAST_MARGIN, _MOST_MARGIN = 0.05, 0.25
_UNITS_THAT_MUST_BE_WRITTEN = ("ns", "bytes", "bytes_s", "bits_s")


@attrs.frozen(kw_only=True)
class ComparisonRow(Subject):
    """One metric of one benchmark on both sides, with its verdict."""

    base: float | None = None
    """The base's value in `unit`, or None if it failed or did not run."""
    head: float | None = None
    """The head's value in `unit`, or None if it failed or did not run."""
    ratio: float | None = None
    """Head ÷ base, or None if a side is missing, or if only the base is zero."""
    verdict: Verdict
    basis: Basis = Basis.NONE
    """The kind of information that the verdict rests on."""
    noise: float | None = None
    """The largest relative change that noise alone could explain."""
    level: float | None = None
    """The recent level, if the head was judged against that because the base may be a spike."""
    suspect: bool = False
    """Whether it may have become worse, so that a CI job with a `command` measures it again."""
    threshold: float | None = None
    """The threshold that a flag or the settings give this benchmark, if any."""
    base_status: str | None = None
    """The status of the base's newest run, or None if it has none."""
    head_status: str | None = None
    """The status of the head's newest run, or None if it has none."""
    base_run: str | None = None
    """The digest of the base's newest run."""
    head_run: str | None = None
    """The digest of the head's newest run."""
    low: float | None = None
    """The ratio's lower bound, where both sides were measured in pairs."""
    high: float | None = None
    """The ratio's upper bound, where both sides were measured in pairs."""
    rounds: int | None = None
    """The number of pairs, where both sides were measured in pairs."""
    reason: str | None = None
    """The explanation of a verdict that rests on a budget, an acceptance or unlike sides."""
    group: str | None = None
    """The ref of the comparison group of the series' last run."""

    @property
    def judged_ratio(self) -> float | None:
        """The ratio that the verdict is about: to `level` where there is one, else to the base."""
        return ratio_of(self.level, self.head) if self.level and self.ratio else self.ratio

    @property
    def worsening(self) -> float | None:
        """The judged ratio, turned so that above 1 is worse. Without a direction it is None."""
        if (ratio := self.judged_ratio) is None or ratio <= 0 or self.better == "unknown":
            return None
        return min(1 / ratio, 1e300) if self.better == "higher" else ratio

    @property
    def broke(self) -> bool:
        """Whether the benchmark passed in the base and fails in the head."""
        return self.verdict is Verdict.FAILED and self.base_status in PASSING_STATUSES


@attrs.frozen(kw_only=True)
class SuiteShift:
    """Most timings of a suite moved the same way: the host changed, or everything did."""

    suite: str | None
    testbed: str
    metric: str | None
    factor: float
    """The median change of the timings. Above 1 is slower."""
    moved: int
    """The number of timings that moved that way, out of `total`."""
    total: int
    verdict: Verdict
    """The verdict: `inconclusive`, unless history shows that the hosts vary less than this."""

    def has(self, row: ComparisonRow) -> bool:
        """Tells whether the row is of this suite, testbed and metric."""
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
    """The verdicts on a head against a base, as `compare`, `bench` and `ci` return them."""

    base: Revision
    head: Revision
    base_choice: str | None = None
    """How the base was chosen, if it was not given."""
    earlier: int
    """The number of revisions before the base that gave evidence of noise."""
    geomean: float | None
    """The geometric mean of the timings' changes, or else of all rows. Above 1 is worse."""
    shifts: tuple[SuiteShift, ...]
    """The suites that moved as a whole, worst first."""
    notes: tuple[ComparisonNote, ...]
    """Remarks on how to read the comparison. Each is a string that also has a `code`."""
    rows: tuple[ComparisonRow, ...]
    """One row for each metric of each benchmark, sorted by verdict and by size of change."""
    lasting: tuple[LastingSlowdown, ...] = ()
    """The slowdowns that the latest results up to the head confirm, worst first. None fails it."""
    lapsed: tuple[Acceptance, ...] = ()
    """The acceptances that no longer count, because the base has them already."""
    to_accept: str = ""
    """The lines that accept the slowdowns, once they are added to `settings_file`."""
    settings_file: str = "kstore.toml"

    def noting(self, *notes: ComparisonNote) -> Self:
        """Gives a copy that has these notes after its own."""
        return attrs.evolve(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    @property
    def is_of_one_revision(self) -> bool:
        """Tells whether both sides are the same results, which can show no change."""
        return bool(self.base.variants) and self.base.variants.keys() == self.head.variants.keys()

    @property
    def counts(self) -> dict[Verdict, int]:
        """The number of rows that have each verdict."""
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
        """One line with the verdict, the geometric mean, and any suite that moved as a whole."""
        if self.is_of_one_revision and not self.fails():
            return f"Nothing to compare: {abridge(self.head.short_id)} is compared with itself."
        counts = self.counts
        tally = [f"{n:,} {verdict}" for verdict, n in counts.items() if n]
        sentences = [f"{self._outcome()}: {', '.join(tally)}"]
        if self.geomean is not None:
            sentences.append(f"Geometric mean: {_factor(self.geomean, 'worse', 'better')}")
        if self.lasting:
            worst = format_ratio(self.lasting[0].worsening)
            sentences.append(f"{count(len(self.lasting), 'lasting slowdown')}, of up to {worst}")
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


def assemble(
    base: Revision,
    head: Revision,
    rows: Sequence[ComparisonRow],
    workspace: Workspace | None,
    *,
    shifts: Sequence[SuiteShift] = (),
    notes: Iterable[ComparisonNote] = (),
    lasting: Iterable[LastingSlowdown] = (),
    earlier: int = 0,
    base_choice: str | None = None,
    base_acceptances: Sequence[str] = (),
    is_whole: bool = True,
) -> Comparison:
    """Makes the comparison of judged rows, and holds them to the bounds in the settings.

    `base_acceptances` are the fingerprints that the base's label lists.
    `is_whole` says that the rows have every metric of their benchmarks.
    """
    rows, settings = list(map(_measurable, rows)), workspace.settings if workspace else Settings()
    lapsed, notes = tuple[Acceptance, ...](), list(notes)
    may_be_slower = any(row.suspect or row.verdict is Verdict.REGRESSED for row in rows)
    if workspace and settings.accepted and may_be_slower:
        lapsed, doubt = _lapsed(workspace, base, base_acceptances)
        notes += [ComparisonNote(NoteCode.LAPSE_UNKNOWN, cause=doubt)] if doubt else []
    if is_whole:
        rows = _failing_idle_budgets(rows, settings)
        notes += _idle_acceptances(rows, settings)
    bare = Comparison(
        base=base,
        head=head,
        base_choice=base_choice,
        earlier=earlier,
        geomean=None,
        shifts=tuple(shifts),
        notes=tuple(notes),
        rows=(),
        lasting=tuple(lasting),
        lapsed=lapsed,
    )
    found = reassemble(bare, rows, settings)
    return found if workspace else attrs.evolve(found, to_accept="")


def reassemble(
    comparison: Comparison,
    rows: Sequence[ComparisonRow],
    settings: Settings,
    *,
    shifts: Iterable[SuiteShift] | None = None,
    notes: Iterable[ComparisonNote] = (),
) -> Comparison:
    """Gives a comparison these rows, held to the bounds of `settings`, and `notes` before its own.

    A shift or a lasting slowdown is dropped if none of its rows is left.
    """
    moved = [s for s in (comparison.shifts if shifts is None else shifts) if any(map(s.has, rows))]
    held = [_accepted(row, settings, comparison.lapsed, moved) for row in rows]
    moved = [_remaining(shift, held) for shift in moved]
    held = sorted((_within_budget(row, settings) for row in held), key=row_order)
    slower = [row for row in held if _is_slower(row, moved) and len(row.label) <= _LONGEST_OFFERED]
    timings = (row for row in rows if row.is_timing and row.basis is not Basis.EXACT)
    kept = {(row.group, row.variant) for row in rows}
    return attrs.evolve(
        comparison,
        geomean=_geometric_mean(timings) or _geometric_mean(rows),
        shifts=tuple(moved),
        notes=tuple(dict.fromkeys((*notes, *comparison.notes))),
        rows=tuple(held),
        lasting=tuple(one for one in comparison.lasting if (one.group, one.variant) in kept),
        to_accept="\n\n".join(_acceptance(row, held, settings) for row in slower[:_MOST_OFFERED]),
        settings_file=settings.file,
    )


def ratio_of(base: float | None, head: float | None) -> float | None:
    """Gives head ÷ base, or None if a side is missing or the ratio is not finite."""
    if base is None or head is None:
        return None
    ratio = 1.0 if base == head else head / base if base else math.inf
    return ratio if math.isfinite(ratio) else None


def row_order(row: ComparisonRow) -> tuple[int, float, str, str]:
    """Gives the key that sorts rows by verdict, and then with the largest change first."""
    size = abs(math.log(ratio)) if (ratio := row.judged_ratio) and ratio > 0 else math.inf
    return list(Verdict).index(row.verdict), -size, row.label, row.metric or ""


def _measurable(row: ComparisonRow) -> ComparisonRow:
    """A time that no timer gives says that the work has gone missing, which is no improvement."""
    least = rules_for(row.metric, row.unit, None, (), Level.REPORTED).least_value
    if row.head is None or row.base is None or not row.head < least <= row.base:
        return row
    reason = "the head's time is too short for any timer to have measured"
    return attrs.evolve(row, verdict=Verdict.INCONCLUSIVE, ratio=None, reason=reason)


def _geometric_mean(rows: Iterable[ComparisonRow]) -> float | None:
    logs = [math.log(row.worsening) for row in rows if row.worsening]
    return bounded_exp(mean(logs)) if logs else None


def _factor(factor: float, worse: str, better: str) -> str:
    size = max(factor, 1 / factor)
    return (
        "no change" if size < 1.0005 else f"{format_ratio(size)} {worse if factor > 1 else better}"
    )


def _is_slower(row: ComparisonRow, shifts: Sequence[SuiteShift]) -> bool:
    """Tells whether the row is slower than its base, alone or as a part of its suite."""
    if row.basis is Basis.BUDGET:
        return False
    slowed = (shift for shift in shifts if shift.verdict is Verdict.REGRESSED)
    is_doubtful = row.verdict is Verdict.INCONCLUSIVE and (row.worsening or 0) > 1
    return row.verdict is Verdict.REGRESSED or (is_doubtful and any(s.has(row) for s in slowed))


def _lapsed(
    workspace: Workspace, base: Revision, listed: Sequence[str]
) -> tuple[tuple[Acceptance, ...], str | None]:
    """Finds the acceptances that the base has used already, and why there may be more.

    Git knows the base's settings. Away from the checkout, as on the pages, its label stands in.
    """
    accepted, doubt = workspace.settings.accepted, None
    if is_commit(base.id) and workspace.checkout.head:
        try:
            merged = workspace.checkout.settings_at(base.id).accepted
            return tuple(own for own in accepted if own in merged), None
        except (GitError, InputError) as error:
            doubt = str(error).partition("\n")[0]
    elif len(listed) >= MOST_LISTED:
        doubt = f"the store lists only their last {MOST_LISTED} acceptances"
    return tuple(own for own in accepted if own.fingerprint in listed), doubt


def _accepted(
    row: ComparisonRow,
    settings: Settings,
    lapsed: Sequence[Acceptance],
    shifts: Sequence[SuiteShift],
) -> ComparisonRow:
    """Passes a slowdown that stays within a bound which the change has accepted."""
    if not _is_slower(row, shifts):
        return row
    for acceptance in sorted(settings.accepted, key=lambda own: own not in lapsed):
        name, bound, reason, testbed = acceptance
        if name in pattern_names(row) and testbed in (None, row.testbed) and _applies(bound, row):
            if acceptance in lapsed:
                row = attrs.evolve(row, reason="its acceptance was for an earlier change")
            elif _exceeds(row, bound):
                row = attrs.evolve(row, reason=f"beyond the accepted {_spelled(bound, row)}")
            else:
                accepted = f"up to {_spelled(bound, row)}: {reason}"
                return attrs.evolve(row, verdict=Verdict.ACCEPTED, reason=accepted, suspect=False)
    return row


def _remaining(shift: SuiteShift, rows: Sequence[ComparisonRow]) -> SuiteShift:
    """Accepts a shift if too few of its timings are left without the accepted ones."""
    accepted = sum(row.verdict is Verdict.ACCEPTED and shift.has(row) for row in rows)
    if accepted and shift.factor > 1 and not moves_together(shift.moved - accepted, shift.total):
        return attrs.evolve(shift, verdict=Verdict.ACCEPTED)
    return shift


def _within_budget(row: ComparisonRow, settings: Settings) -> ComparisonRow:
    """Holds a row to the last budget that names it in its unit."""
    budgets = (b for p, b in _budgets(settings)[::-1] if _applies(b, row) and _is_named(row, p))
    if (budget := next(budgets, None)) is None or not _exceeds(row, budget):
        return row
    side = "under" if row.better == "higher" else "over"
    return _failing_its_budget(row, f"{side} its budget of {_spelled(budget, row)}")


def _failing_idle_budgets(rows: Sequence[ComparisonRow], settings: Settings) -> list[ComparisonRow]:
    """A budget in a unit that none of its benchmarks has checks nothing, and so must not pass."""
    rows = list(rows)
    for pattern, budget in _budgets(settings):
        named = [at for at, row in enumerate(rows) if _is_named(row, pattern)]
        if not any(_applies(budget, rows[at]) and rows[at].head_status for at in named):
            amount = format_quantity(budget.value, budget.unit or "")
            reason = f"its budget of {amount} is in a unit that none of its results has"
            for at in (at for at in named if rows[at].head is not None):
                rows[at] = _failing_its_budget(rows[at], reason)
    return rows


def _failing_its_budget(row: ComparisonRow, reason: str) -> ComparisonRow:
    verdict, basis = Verdict.REGRESSED, Basis.BUDGET
    return attrs.evolve(row, verdict=verdict, basis=basis, reason=reason, suspect=False)


def _budgets(settings: Settings) -> list[tuple[str, Bound]]:
    return [(pattern, own.budget) for pattern, own in settings.benchmarks.items() if own.budget]


def _idle_acceptances(
    rows: Sequence[ComparisonRow], settings: Settings
) -> Iterator[ComparisonNote]:
    """Names the acceptances that match a benchmark, but none of its units."""
    for name, bound, *_ in settings.accepted:
        named = [row for row in rows if row.unit and name in pattern_names(row)]
        if named and not any(_applies(bound, row) for row in named):
            yield ComparisonNote(NoteCode.BOUND_IN_OTHER_UNIT, name=name)


def _is_named(row: ComparisonRow, pattern: str) -> bool:
    return any(matches(pattern, name) for name in pattern_names(row))


def _applies(bound: Bound, row: ComparisonRow) -> bool:
    is_count = bound.unit is None and row.unit not in _UNITS_THAT_MUST_BE_WRITTEN
    return is_count or bound.unit == row.unit


def _exceeds(row: ComparisonRow, bound: Bound) -> bool:
    if row.head is None:
        return False
    return row.head < bound.value if row.better == "higher" else row.head > bound.value


def _spelled(bound: Bound, row: ComparisonRow) -> str:
    return format_quantity(bound.value, row.unit or "")


def _acceptance(row: ComparisonRow, rows: Sequence[ComparisonRow], settings: Settings) -> str:
    """Writes the lines that accept a row, with room for the noise of its next results."""
    margin = min(max(row.noise or 0, _LEAST_MARGIN), _MOST_MARGIN) if row.is_timing else 0
    head, sign = row.head or 0, -1 if row.better == "higher" else 1
    # The bound is rounded to four digits, which must not take it below the result.
    worst = head + sign * abs(head) * (margin + 0.001)
    name = without_count(row.benchmark, row.parameters) if row.label == row.benchmark else row.label
    if row.unit == "bytes" and head % 1 == 0:
        bound = _toml(f"{head:.0f} B")
    elif row.unit in _UNITS_THAT_MUST_BE_WRITTEN:
        bound = _toml(format_quantity(worst, row.unit or "").replace(",", ""))
    else:
        has_others = sum(other.label == row.label for other in rows) > 1
        name = f"{name}:{row.unit}" if has_others else name
        bound = repr(math.floor(head) if head % 1 == 0 and not margin else float(f"{worst:.4g}"))
    prefix = "tool.kstore." if settings.file == "pyproject.toml" else ""
    lines = [f"[[{prefix}accepted]]", f"benchmark = {_toml(name)}", f"up-to = {bound}"]
    return "\n".join([*lines, 'reason = "say why"'])


def _toml(text: str) -> str:
    plain = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(plain)}"'
