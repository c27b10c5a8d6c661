"""Compares the results that one job has imported with their base."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from kstore.ci.options import JobStore
from kstore.history.bounds import with_bounds
from kstore.history.comparison import Comparison, ComparisonRow, geometric_mean
from kstore.importers.options import Imported
from kstore.model.commits import abbreviates, short_revision
from kstore.model.errors import InputError, NoBaseError, NothingInCommonError, abridge
from kstore.rules.settings import Settings
from kstore.rules.verdicts import Basis, Verdict
from kstore.system.workspace import Workspace, uncommitted_revision

_NEW_JOB = "the base has no results of this job's suite or variant"


def compare_own_results(
    store: JobStore, imported: Imported, workspace: Workspace, judging: Mapping[str, Any]
) -> Comparison:
    """Without a base, the head is on both sides, and the rows are its budgets and failures."""
    head = _checked_out(imported.revisions, workspace.checkout.head or "")
    settings, testbeds = workspace.settings, imported.testbeds
    testbed = testbeds[0] if len(testbeds) == 1 else None
    options = {
        **judging,
        "project": imported.projects[0] if len(imported.projects) == 1 else None,
        "testbed": testbed and settings.renamed_testbeds.get(testbed, testbed),
        "checkout": workspace,
    }
    try:
        found = _without_other_jobs(store.compare(None, head, **options), imported, settings)
        if any(row.base_run and row.head_run for row in found.rows):
            return found
        why = _NEW_JOB
    except NoBaseError:
        why = "no earlier commit of the base branch has results"
    except NothingInCommonError as error:
        why = str(error)
    alone = _without_other_jobs(store.compare(head, head, **options), imported, settings)
    faults = (r for r in alone.rows if r.basis is Basis.BUDGET or r.verdict is Verdict.FAILED)
    no_base: dict[str, Any] = dict.fromkeys(("base", "ratio", "base_status", "base_run"))
    return attrs.evolve(
        alone,
        rows=tuple(attrs.evolve(row, **no_base) for row in faults),
        earlier=0,
        geomean=None,
        notes=(why, *alone.notes),
    )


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

    def is_own(row: ComparisonRow) -> bool:
        return row.suite in imported.suites and row.variant in imported.variants

    measured = [row for row in found.rows if row.head_run]
    others = {(row.suite, row.variant) for row in measured if not is_own(row)}
    if not others or not any(map(is_own, measured)):
        return found
    rows = [row for row in found.rows if (row.suite, row.variant) not in others]
    own = attrs.evolve(
        found,
        rows=tuple(rows),
        shifts=tuple(shift for shift in found.shifts if any(map(shift.has, rows))),
        geomean=geometric_mean(row for row in rows if row.is_timing) or geometric_mean(rows),
    )
    return attrs.evolve(own, to_accept=with_bounds(own, settings).to_accept)
