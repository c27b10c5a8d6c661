"""Compares the results that one job has imported with their base."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from kstore.ci.options import JobStore
from kstore.history.bounds import with_bounds
from kstore.history.comparison import Comparison, ComparisonRow, geometric_mean, row_order
from kstore.history.series import Series
from kstore.history.subjects import Subject
from kstore.importers.options import Imported
from kstore.model.commits import abbreviates, short_revision
from kstore.model.errors import InputError, NoBaseError, NothingInCommonError, abridge
from kstore.rules.settings import Settings
from kstore.rules.verdicts import Basis, Verdict
from kstore.system.workspace import Workspace, uncommitted_revision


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
    why = f"no earlier commit of the base branch has results of this job on {abridge(testbeds[0])}"
    try:
        found = _without_other_jobs(store.compare(None, head, **options), imported, settings)
        if any(row.base_run and row.head_run for row in found.rows):
            return _failing_what_is_missing(found, imported)
    except NoBaseError:
        pass
    except NothingInCommonError as error:
        history = store.history(project=options["project"], checkout=workspace)
        if removed := _all_removed(history, head, options["testbed"], imported):
            why = str(error)
    alone = _without_other_jobs(store.compare(head, head, **options), imported, settings)
    faults = (r for r in alone.rows if r.basis is Basis.BUDGET or r.verdict is Verdict.FAILED)
    no_base: dict[str, Any] = dict.fromkeys(("base", "ratio", "base_status", "base_run"))
    rows = (*(attrs.evolve(row, **no_base) for row in faults), *removed)
    alone = attrs.evolve(alone, rows=rows, earlier=0, geomean=None, notes=(why, *alone.notes))
    return _failing_what_is_missing(alone, imported)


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


def _failing_what_is_missing(found: Comparison, imported: Imported) -> Comparison:
    """A benchmark that is missing after a crash has not been removed, and must not pass as such."""
    if not imported.problems:
        return found
    lost: dict[str, Any] = {
        "verdict": Verdict.FAILED,
        "reason": "it is missing from output that stops early or cannot all be read",
    }
    rows = (attrs.evolve(r, **lost) if r.verdict is Verdict.REMOVED else r for r in found.rows)
    return attrs.evolve(found, rows=tuple(sorted(rows, key=row_order)))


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
    own = attrs.evolve(
        found,
        rows=tuple(rows),
        shifts=tuple(shift for shift in found.shifts if any(map(shift.has, rows))),
        geomean=geometric_mean(row for row in rows if row.is_timing) or geometric_mean(rows),
    )
    return attrs.evolve(own, to_accept=with_bounds(own, settings).to_accept)
