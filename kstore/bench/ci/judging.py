"""Judges a CI job's results: first against the history, and then by measuring again.

The second step takes only what the first one suspects, and measures it in pairs on this host.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import attrs

from kstore.bench.ci.past import OwnResults
from kstore.bench.formats.options import Imported
from kstore.bench.measuring.bench import bench
from kstore.bench.measuring.plan import Plan, filter_for
from kstore.bench.series.comparing import CompareOptions, compare_revisions
from kstore.bench.series.comparison import (
    Comparison,
    ComparisonRow,
    SuiteShift,
    reassemble,
)
from kstore.bench.series.history import Series, history
from kstore.bench.series.lineage import Base
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.revisions import Revision
from kstore.bench.series.subjects import Subject
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import Basis, Verdict
from kstore.bench.settings import Acceptance, Setting, Settings
from kstore.core.model.errors import InputError, NoBaseError, NothingInCommonError
from kstore.core.model.revisions import (
    is_commit,
    renamed,
    short_revision,
    without_count,
)

_SLOWER = (Verdict.REGRESSED, Verdict.ACCEPTED)
_ONLY_FOR_BENCH = (
    NoteCode.CHANGES_LEFT_OUT,
    NoteCode.UNUSED_PATTERN,
    NoteCode.UNUSED_SETTING,
    NoteCode.NEEDS_ROUNDS,
    NoteCode.TRY_TOGETHER,
)
"""Notes that a job drops: its pairs cover only the suspects, and it lacks some of the flags."""


def compare_own_results(
    table: SeriesTable, own: OwnResults, base: Base | None, threshold: Setting, better: Setting
) -> Comparison:
    """Compares a job's results with `base`, or without one, with whatever `compare` would choose.

    If nothing can be compared, the head is on both sides, and the rows are budgets and failures.
    """
    imported, head, settings = own.imported, own.head(table), table.workspace.settings
    testbed = imported.testbeds[0] if len(imported.testbeds) == 1 else None
    testbed = testbed and settings.renamed_testbeds.get(testbed, testbed)
    options = CompareOptions(threshold=threshold, better=better, testbed=testbed)

    def compared_with(other: Revision | Base | None) -> Comparison:
        found = compare_revisions(table, other, head, options)
        return _without_other_jobs(found, imported, settings)

    removed: list[ComparisonRow] = []
    why = ComparisonNote(NoteCode.NO_BASE, testbed=imported.testbeds[0])
    try:
        found = compared_with(base)
        if any(row.base_run and row.head_run for row in found.rows):
            return _failing_what_is_missing(found, imported, settings)
    except NoBaseError:
        pass
    except NothingInCommonError as error:
        if removed := _all_removed(history(table, project=own.project), head.id, testbed, imported):
            why = ComparisonNote(NoteCode.NOTHING_IN_COMMON, why=str(error))
    alone = compared_with(head)
    faults = (r for r in alone.rows if r.basis is Basis.BUDGET or r.verdict is Verdict.FAILED)
    rows = [attrs.evolve(r, base=None, ratio=None, base_status=None, base_run=None) for r in faults]
    alone = attrs.evolve(reassemble(alone, [*rows, *removed], settings, notes=[why]), earlier=0)
    return _failing_what_is_missing(alone, imported, settings)


def _without_other_jobs(found: Comparison, imported: Imported, settings: Settings) -> Comparison:
    """Drops the suites and variants that other jobs on this testbed have pushed for this commit."""
    measured = [row for row in found.rows if row.head_run]
    others = {(row.suite, row.variant) for row in measured if not _is_own(row, imported)}
    if not others or not any(_is_own(row, imported) for row in measured):
        return found
    rows = [row for row in found.rows if (row.suite, row.variant) not in others]
    return reassemble(found, rows, settings)


def _is_own(subject: Subject, imported: Imported) -> bool:
    return subject.suite in imported.suites and subject.variant in imported.variants


def _failing_what_is_missing(
    found: Comparison, imported: Imported, settings: Settings
) -> Comparison:
    """Fails the benchmarks that are missing after a crash, which must not pass as removed."""
    if not imported.problems:
        return found
    reason = "it is missing from output that stops early or cannot all be read"
    rows = [
        attrs.evolve(row, verdict=Verdict.FAILED, reason=reason)
        if row.verdict is Verdict.REMOVED
        else row
        for row in found.rows
    ]
    return reassemble(found, rows, settings)


def _all_removed(
    every: Sequence[Series], head: str, testbed: str | None, imported: Imported
) -> list[ComparisonRow]:
    """Lists what this job measured last time, for a head that has none of it."""
    own = (s for s in every if testbed in (None, s.testbed) and _is_own(s, imported))
    last = [
        (series, earlier[-1])
        for series in own
        if (earlier := [point for point in series.points if point.revision != head])
    ]
    newest = max((point.time for _, point in last), default=None)
    return [
        ComparisonRow(
            **{name: getattr(series, name) for name in attrs.fields_dict(Subject)},
            base=point.value,
            base_status=point.status,
            verdict=Verdict.REMOVED,
        )
        for series, point in last
        if point.time == newest
    ]


def doubting_acceptances(comparison: Comparison, merged: Sequence[Acceptance]) -> Comparison:
    """Makes suspects of the accepted rows, if acceptances were `merged` after the measured base.

    Those cover what the commits in between did. Only pairs show whether the change adds to it.
    """
    used = [acceptance for acceptance in merged if acceptance not in comparison.lapsed]
    if not used:
        return comparison
    rows = (
        attrs.evolve(row, suspect=True) if row.verdict is Verdict.ACCEPTED else row
        for row in comparison.rows
    )
    return attrs.evolve(comparison, rows=tuple(rows), lapsed=(*comparison.lapsed, *used))


def remeasured(
    comparison: Comparison,
    base: str,
    settings: Settings,
    plan_for: Callable[[list[str], str], Plan],
) -> Comparison:
    """Measures the suspects in pairs with `base`, by a plan made of their patterns and filter.

    A row that the pairs cannot settle keeps the verdict that history gave it.
    """
    suspects = [row for row in comparison.rows if row.suspect]
    if not suspects:
        return comparison
    head = comparison.head.id
    names = {f"{without_count(row.benchmark, row.parameters)}:{row.metric}" for row in suspects}
    try:
        if not is_commit(base):
            raise InputError("the base is not a commit")
        plan = plan_for(sorted(names), filter_for(_names_in_tool(suspects, settings.renamed)))
        paired = bench(plan, base, head if is_commit(head) else None)
    except InputError as error:
        note = ComparisonNote(NoteCode.NOT_REMEASURED, cause=str(error).partition("\n")[0])
        return reassemble(comparison, comparison.rows, settings, notes=[note])

    settled = {row: found for row in suspects if (found := _settled(row, paired.rows))}
    rows = [settled.get(row, row) for row in comparison.rows]
    left = [row for row in suspects if row not in settled]
    shifts = (s for s in comparison.shifts if not _is_cleared(s, suspects, settled))
    code = NoteCode.PARTLY_REMEASURED if left else NoteCode.REMEASURED
    notes = [
        ComparisonNote(code, suspects=len(suspects), base=short_revision(base), left=len(left))
    ]
    notes += (note for note in paired.notes if note.code not in _ONLY_FOR_BENCH)
    return reassemble(comparison, rows, settings, shifts=shifts, notes=notes)


def _is_cleared(
    shift: SuiteShift,
    suspects: Sequence[ComparisonRow],
    settled: Mapping[ComparisonRow, ComparisonRow],
) -> bool:
    """Tells whether most of a slowed suite's suspects were no slower in pairs: it was the host."""
    own = [settled.get(row) for row in suspects if shift.has(row)]
    cleared = [row for row in own if row and row.verdict not in _SLOWER]
    return shift.factor > 1 and 2 * len(cleared) > len(own)


def _names_in_tool(rows: Iterable[ComparisonRow], renames: Mapping[str, str]) -> Iterator[str]:
    """Yields each name by which the tool may know these benchmarks, on either side."""
    for row in rows:
        for name in {row.benchmark, without_count(row.benchmark, row.parameters)}:
            yield name
            yield from (renamed(name, {new: old}) for old, new in renames.items())


def _settled(suspect: ComparisonRow, paired: Sequence[ComparisonRow]) -> ComparisonRow | None:
    """Gives the row that replaces the suspect, or None if the pairs do not decide."""
    namesakes = [row for row in paired if _name(row) == _name(suspect)]
    if len(namesakes) > 1:
        namesakes = [row for row in namesakes if row.parameters == suspect.parameters]
    if len(namesakes) > 1:
        namesakes = [row for row in namesakes if row.suite == suspect.suite]
    if len(namesakes) != 1 or namesakes[0].ratio is None:
        return None
    (row,) = namesakes
    # Where history could not even give a ratio, any pairs say more.
    if row.verdict is Verdict.INCONCLUSIVE and suspect.ratio and not _refutes(row, suspect):
        return None
    fields = ("base", "head", "ratio", "verdict", "basis", "noise", "low", "high", "rounds")
    return attrs.evolve(
        suspect, **{name: getattr(row, name) for name in (*fields, "level", "reason")}
    )


def _refutes(row: ComparisonRow, suspect: ComparisonRow) -> bool:
    """Tells whether the pairs allow that nothing changed, and rule out the suspected ratio."""
    if row.low is None or row.high is None or suspect.judged_ratio is None:
        return False
    return row.low <= 1 <= row.high and not row.low <= suspect.judged_ratio <= row.high


def _name(row: ComparisonRow) -> Hashable:
    return without_count(row.benchmark, row.parameters), row.metric, row.unit
