"""Compares the results that one job has imported with their base."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs

from kstore.bench.ci.options import JobStore
from kstore.bench.formats.options import Imported
from kstore.bench.measuring.bench import bench
from kstore.bench.measuring.plan import make_plan
from kstore.bench.project import Workspace, uncommitted_revision
from kstore.bench.series.comparison import (
    Comparison,
    ComparisonRow,
    SuiteShift,
    reassemble,
)
from kstore.bench.series.history import Series
from kstore.bench.series.notes import Note, NoteCode
from kstore.bench.series.subjects import Subject
from kstore.bench.series.verdicts import Basis, Verdict, moves_together
from kstore.bench.settings import Settings
from kstore.core.model.errors import InputError, NoBaseError, NothingInCommonError, abridge
from kstore.core.model.revisions import abbreviates, is_commit, short_revision, without_count


def compare_own_results(
    store: JobStore,
    imported: Imported,
    commit: str,
    workspace: Workspace,
    judging: Mapping[str, Any],
) -> Comparison:
    """Without a base, the head is on both sides, and the rows are its budgets and failures."""
    head = _checked_out(imported.revisions, commit)
    settings, testbeds = workspace.settings, imported.testbeds
    testbed = testbeds[0] if len(testbeds) == 1 else None
    options = {
        **judging,
        "project": imported.projects[0] if len(imported.projects) == 1 else None,
        "testbed": testbed and settings.renamed_testbeds.get(testbed, testbed),
        "checkout": workspace,
    }
    removed: list[ComparisonRow] = []
    why = Note(NoteCode.NO_BASE, testbed=testbeds[0])
    try:
        found = _without_other_jobs(store.compare(None, head, **options), imported, settings)
        if any(row.base_run and row.head_run for row in found.rows):
            return _failing_what_is_missing(found, imported, settings)
    except NoBaseError:
        pass
    except NothingInCommonError as error:
        history = store.history(project=options["project"], checkout=workspace)
        if removed := _all_removed(history, head, options["testbed"], imported):
            why = Note(NoteCode.NOTHING_IN_COMMON, why=str(error))
    alone = _without_other_jobs(store.compare(head, head, **options), imported, settings)
    faults = (r for r in alone.rows if r.basis is Basis.BUDGET or r.verdict is Verdict.FAILED)
    no_base: dict[str, Any] = dict.fromkeys(("base", "ratio", "base_status", "base_run"))
    rows = (*(attrs.evolve(row, **no_base) for row in faults), *removed)
    alone = attrs.evolve(reassemble(alone, rows, settings, notes=[why]), earlier=0)
    return _failing_what_is_missing(alone, imported, settings)


def _all_removed(
    history: Sequence[Series], head: str, testbed: str | None, imported: Imported
) -> list[ComparisonRow]:
    """Lists what this job measured last time, for a head that has none of it."""
    own = (s for s in history if testbed in (None, s.testbed) and _is_own(s, imported))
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


def _failing_what_is_missing(
    found: Comparison, imported: Imported, settings: Settings
) -> Comparison:
    """A benchmark that is missing after a crash has not been removed, and must not pass as such."""
    if not imported.problems:
        return found
    lost: dict[str, Any] = {
        "verdict": Verdict.FAILED,
        "reason": "it is missing from output that stops early or cannot all be read",
    }
    rows = (attrs.evolve(r, **lost) if r.verdict is Verdict.REMOVED else r for r in found.rows)
    return reassemble(found, list(rows), settings)


def _is_own(subject: Subject, imported: Imported) -> bool:
    return subject.suite in imported.suites and subject.variant in imported.variants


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
    """Another job on the same testbed may have pushed its suite or variant of this commit."""
    measured = [row for row in found.rows if row.head_run]
    others = {(row.suite, row.variant) for row in measured if not _is_own(row, imported)}
    if not others or not any(_is_own(row, imported) for row in measured):
        return found
    rows = [row for row in found.rows if (row.suite, row.variant) not in others]
    return reassemble(found, rows, settings)


# Settles suspected regressions by measuring both sides again, in pairs on this host.


_LEAST_SUSPECTED = 0.1
"""A slowdown that history cannot judge is measured again from this size on."""
_MOST_ROUNDS = 30
"""On a noisy host, proving that nothing changed takes far longer than refuting a suspicion."""
_ONLY_FOR_BENCH = (
    NoteCode.UNUSED_PATTERN,
    NoteCode.UNUSED_SETTING,
    NoteCode.NEEDS_ROUNDS,
    NoteCode.TRY_TOGETHER,
)
"""The pairs cover only the suspects, and their advice on flags is for `kstore bench`."""


def remeasured(comparison: Comparison, workspace: Workspace, options: Any) -> Comparison:
    """A row that the pairs cannot settle keeps the verdict that history gave it."""
    slowed = [s for s in comparison.shifts if s.factor > 1 and s.verdict is not Verdict.ACCEPTED]
    suspects = [row for row in comparison.rows if _is_suspect(row, slowed)]
    if not suspects:
        return comparison
    base = _own_base(workspace) or comparison.base.id
    try:
        paired = _measure(base, comparison.head.id, suspects, options)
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


def _measure(base: str, head: str, suspects: Sequence[ComparisonRow], options: Any) -> Comparison:
    if not is_commit(base):
        raise InputError("the base is not a commit")
    names = {f"{without_count(row.benchmark, row.parameters)}:{row.metric}" for row in suspects}
    options = {**options, "benchmark": sorted(names), "rounds": _MOST_ROUNDS}
    plan = make_plan(Workspace.at(options.pop("checkout")), **options)
    return bench(plan, base, head if is_commit(head) else None)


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
