"""Judges a CI job's results: first against the history, and then by measuring again.

The second step takes only what the first one suspects, and measures it in pairs on this host.
"""

from collections.abc import Callable, Hashable, Sequence

import attrs

from kstore.bench.formats.options import Imported
from kstore.bench.measuring.bench import bench
from kstore.bench.measuring.plan import Plan
from kstore.bench.project import Workspace, uncommitted_revision
from kstore.bench.series.comparing import CompareOptions, compare
from kstore.bench.series.comparison import (
    Comparison,
    ComparisonRow,
    SuiteShift,
    reassemble,
)
from kstore.bench.series.history import Series, history
from kstore.bench.series.notes import Note, NoteCode
from kstore.bench.series.subjects import Subject
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import Basis, Verdict, moves_together
from kstore.bench.settings import Setting, Settings
from kstore.core.model.errors import InputError, NoBaseError, NothingInCommonError, abridge
from kstore.core.model.revisions import abbreviates, is_commit, short_revision, without_count
from kstore.core.storage.repository import Repository

_LEAST_SUSPECTED = 0.1
"""A slowdown that history cannot judge is measured again from this size on."""

_ONLY_FOR_BENCH = (
    NoteCode.UNUSED_PATTERN,
    NoteCode.UNUSED_SETTING,
    NoteCode.NEEDS_ROUNDS,
    NoteCode.TRY_TOGETHER,
)
"""Notes that a job drops: its pairs cover only the suspects, and it lacks some of the flags."""


def compare_own_results(
    repository: Repository,
    workspace: Workspace,
    imported: Imported,
    commit: str,
    threshold: Setting,
    better: Setting,
) -> Comparison:
    """Compares the results that a job has imported for `commit` with their base.

    Without a base, the head is on both sides, and the rows are its budgets and failures.
    """
    head = _checked_out(imported.revisions, commit)
    settings, testbeds = workspace.settings, imported.testbeds
    project = imported.projects[0] if len(imported.projects) == 1 else None
    testbed = testbeds[0] if len(testbeds) == 1 else None
    testbed = testbed and settings.renamed_testbeds.get(testbed, testbed)
    options = CompareOptions(threshold=threshold, better=better, project=project, testbed=testbed)

    def compared_with(base: str | None) -> Comparison:
        found = compare(repository, workspace, base, head, options)
        return _without_other_jobs(found, imported, settings)

    removed: list[ComparisonRow] = []
    why = Note(NoteCode.NO_BASE, testbed=testbeds[0])
    try:
        found = compared_with(None)
        if any(row.base_run and row.head_run for row in found.rows):
            return _failing_what_is_missing(found, imported, settings)
    except NoBaseError:
        pass
    except NothingInCommonError as error:
        every = repository.read(lambda view: history(SeriesTable(view, workspace), project=project))
        if removed := _all_removed(every, head, testbed, imported):
            why = Note(NoteCode.NOTHING_IN_COMMON, why=str(error))
    alone = compared_with(head)
    faults = (r for r in alone.rows if r.basis is Basis.BUDGET or r.verdict is Verdict.FAILED)
    rows = [attrs.evolve(r, base=None, ratio=None, base_status=None, base_run=None) for r in faults]
    alone = attrs.evolve(reassemble(alone, [*rows, *removed], settings, notes=[why]), earlier=0)
    return _failing_what_is_missing(alone, imported, settings)


def _checked_out(revisions: Sequence[str], commit: str) -> str:
    """Finds the checkout's revision. A file of history may have come with its results."""
    with_changes = uncommitted_revision(commit, None)
    for revision in revisions:
        if abbreviates(revision, commit) or revision.startswith(with_changes):
            return revision
    raise InputError(
        f"there are no results of the checked-out commit {short_revision(commit)}: the files say "
        f"that they are of {abridge(', '.join(revisions[-3:]))}; measure this commit"
    )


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


def remeasured(
    comparison: Comparison, workspace: Workspace, plan_for: Callable[[list[str]], Plan]
) -> Comparison:
    """Measures the suspects in pairs, by the plan that `plan_for` makes of their names.

    A row that the pairs cannot settle keeps the verdict that history gave it.
    """
    slowed = [s for s in comparison.shifts if s.factor > 1 and s.verdict is not Verdict.ACCEPTED]
    suspects = [row for row in comparison.rows if _is_suspect(row, slowed)]
    if not suspects:
        return comparison
    base = _own_base(workspace) or comparison.base.id
    head = comparison.head.id
    names = {f"{without_count(row.benchmark, row.parameters)}:{row.metric}" for row in suspects}
    try:
        if not is_commit(base):
            raise InputError("the base is not a commit")
        paired = bench(plan_for(sorted(names)), base, head if is_commit(head) else None)
    except InputError as error:
        note = Note(NoteCode.NOT_REMEASURED, cause=str(error).partition("\n")[0])
        return reassemble(comparison, comparison.rows, workspace.settings, notes=[note])

    settled = {row: found for row in suspects if (found := _settled(row, paired.rows))}
    rows = [settled.get(row, row) for row in comparison.rows]
    left = [row for row in suspects if row not in settled]
    shifts = (
        shift
        for shift in comparison.shifts
        if shift not in slowed or moves_together(sum(map(shift.has, left)), shift.total)
    )
    code = NoteCode.PARTLY_REMEASURED if left else NoteCode.REMEASURED
    notes = [Note(code, suspects=len(suspects), base=short_revision(base), left=len(left))]
    notes += (note for note in paired.notes if note.code not in _ONLY_FOR_BENCH)
    return reassemble(comparison, rows, workspace.settings, shifts=shifts, notes=notes)


def _is_suspect(row: ComparisonRow, slowed: Sequence[SuiteShift]) -> bool:
    if row.verdict is Verdict.REGRESSED:
        return row.basis is not Basis.BUDGET
    if row.verdict is not Verdict.INCONCLUSIVE:
        return False
    slowdown = (row.worsening or 0) - 1
    is_in_slowed_suite = slowdown > 0 and any(shift.has(row) for shift in slowed)
    return is_in_slowed_suite or slowdown > max(row.threshold or 0, _LEAST_SUSPECTED)


def _own_base(workspace: Workspace) -> str | None:
    """Finds the commit that a change is based on, which need not have results yet.

    Pairs with an older commit would blame the change for what the base branch did meanwhile.
    """
    commit, default = workspace.checkout.head or "", workspace.likely_default_branch
    parents = workspace.checkout.read_commit(commit).parents
    if commit in workspace.job.change[1:] and len(parents) > 1:
        return parents[0]
    branch = workspace.target_branch(commit) or default
    return None if workspace.branch_of(commit) == branch else workspace.base_of(commit, branch)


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
    if row.verdict is Verdict.INCONCLUSIVE and not _refutes(row, suspect):
        return None
    fields = ("base", "head", "ratio", "verdict", "basis", "noise", "low", "high", "rounds")
    return attrs.evolve(suspect, **{name: getattr(row, name) for name in (*fields, "reason")})


def _refutes(row: ComparisonRow, suspect: ComparisonRow) -> bool:
    """Tells whether the pairs allow that nothing changed, and rule out the suspected ratio."""
    if row.low is None or row.high is None or suspect.ratio is None:
        return False
    return row.low <= 1 <= row.high and not row.low <= suspect.ratio <= row.high


def _name(row: ComparisonRow) -> Hashable:
    return without_count(row.benchmark, row.parameters), row.metric, row.unit
