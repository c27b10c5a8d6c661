"""Finds what a job's results continue: their base in the mirror, and the project that it is in.

A job first pulls the revisions before its commit. If it does not run on every commit, as a weekly
suite does not, its base may lie further back, and `Past` says which revision to pull next.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from kstore.bench.ci.hosts import JobAttempt
from kstore.bench.formats.options import Imported
from kstore.bench.project import uncommitted_revision
from kstore.bench.series.lineage import Base
from kstore.bench.series.naming import RevisionFinder
from kstore.bench.series.recent import RecentRevisions
from kstore.bench.series.revisions import Revision
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.revisions import abbreviates, short_revision


class OwnResults(NamedTuple):
    """What one job has measured. Other jobs may have results of the same revision."""

    imported: Imported
    project: str
    revision: str
    groups: frozenset[int]
    environments: frozenset[str | None]
    is_known: bool
    """Whether the mirror has heard of any of the benchmarks, however long ago."""

    @classmethod
    def find(
        cls, table: SeriesTable, imported: Imported, commit: str, last_pulled: int
    ) -> "OwnResults":
        """Reads what an import has added after the object whose `seq` is `last_pulled`."""
        project = imported.projects[0] if len(imported.projects) == 1 else None
        head = RevisionFinder(table, project).head(_checked_out(imported.revisions, commit))
        runs = table.runs_of(head)
        ids = frozenset(run.group_id for run in [r for r in runs if r.seq > last_pulled] or runs)
        bases = [setup.group.basis for setup in table.reader.setups(ids)]
        # Even a recent pull takes every workload.
        workloads = chain.from_iterable(
            table.view.objects.all_with_digest(b.workload) for b in bases
        )
        is_known = any(workload.seq <= last_pulled for workload in workloads)
        environments = frozenset(basis.environment for basis in bases)
        return cls(imported, head.project, head.id, ids, environments, is_known)

    def head(self, table: SeriesTable) -> Revision:
        return next(r for r in table.lineage(self.project).revisions if r.id == self.revision)

    def are_in(self, table: SeriesTable, revision: Revision) -> bool:
        """Tells whether a revision has results of any of these benchmarks."""
        variants = revision.variant_names.intersection(self.imported.variants)
        theirs = frozenset[int]().union(*(table.groups_of(revision.only(v)) for v in variants))
        if not theirs.isdisjoint(self.groups):
            return True
        placings = table.placings([revision, self.head(table)])
        wanted = {placings[group].benchmark for group in self.groups & placings.keys()}
        return any(placings[group].benchmark in wanted for group in theirs & placings.keys())

    def has_rival(self, table: SeriesTable, attempt: JobAttempt) -> bool:
        """Tells whether another job of the same pipeline has results in these very series."""
        for variant in self.imported.variants:
            runs = [
                r
                for r in table.runs_of(self.head(table).only(variant))
                if r.group_id in self.groups
            ]
            counts = Counter(run.group_id for run in runs)
            labels = table.attempts(run for run in runs if counts[run.group_id] > 1).values()
            if any(map(attempt.is_rival, set(labels))):
                return True
        return False


class Past(NamedTuple):
    """What the store says of the history of a job's results."""

    base: Base | None
    """The nearest revision that has any of the benchmarks. Its project may have an older name."""
    has_results: bool
    """Whether any other revision has them, even if it can be no base."""
    lacking: str | None
    """The nearest revision that may bear on the verdict, and has not been pulled."""


def find_past(
    table: SeriesTable,
    own: OwnResults,
    mirror: RecentRevisions | None,
    start: str,
    may_be_renamed: bool,
) -> Past:
    """Looks for the base in the store, and for what `mirror` has from the commit `start` back."""
    others = [name for name in mirror.projects if name != own.project] if mirror else []
    projects = [own.project, *(others if may_be_renamed else ())]
    base = next(_bases(table, own, projects), None)
    revisions = table.lineage(own.project).revisions
    has_results = any(r.id != own.revision and own.are_in(table, r) for r in reversed(revisions))
    needed: Iterable[Revision] = ()
    if mirror and (base or own.is_known):
        found = base and base.revision
        names = [found.project] if found else projects
        needed = chain.from_iterable(_needed(mirror, own, name, start, found) for name in names)
    held = {(revision.project, revision.id) for revision in table.revisions}
    return Past(
        base, has_results, next((r.id for r in needed if (r.project, r.id) not in held), None)
    )


def _bases(table: SeriesTable, own: OwnResults, projects: list[str]) -> Iterator[Base]:
    """A project that has measured these benchmarks at an ancestor is this one, by an old name."""
    head = own.head(table)
    for project in projects:
        lineage = table.lineage(project)
        for base, is_ancestor in lineage.bases(head.id):
            if (is_ancestor or project == own.project) and own.are_in(table, base):
                yield lineage.explained(base, is_ancestor, head, None)


def _needed(
    mirror: RecentRevisions, own: OwnResults, project: str, start: str, base: Revision | None
) -> Iterator[Revision]:
    """Lists the testbed's revisions back to the base, and those before it that show its noise."""
    lineage = mirror.lineage(project)

    def is_of_testbed(revision: Revision) -> bool:
        return not own.environments.isdisjoint(mirror.environments(revision))

    first = (revision for revision in lineage.revisions if revision.id == start != own.revision)
    for revision in chain(first, (revision for revision, _ in lineage.bases(start))):
        if base and revision.id == base.id:
            yield from islice(filter(is_of_testbed, lineage.earlier(base, start)), HISTORY_WINDOW)
            return
        if is_of_testbed(revision) and revision.variant_names.intersection(own.imported.variants):
            yield revision


def _checked_out(revisions: Iterable[str], commit: str) -> str:
    """Finds the checkout's revision. A file of history may have come with its results."""
    with_changes = uncommitted_revision(commit, None)
    for revision in revisions:
        if abbreviates(revision, commit) or revision.startswith(with_changes):
            return revision
    raise InputError(
        f"there are no results of the checked-out commit {short_revision(commit)}: the files say "
        f"that they are of {abridge(', '.join([*revisions][-3:]))}; measure this commit"
    )
