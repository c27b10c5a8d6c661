"""Chooses the recent revisions of a mirror from its packs' summaries, for a pull to take.

The order, the default branch and the base are those that `compare` would find in the whole mirror.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import partial
from itertools import islice
from os import PathLike

from kstore.bench.project import Workspace
from kstore.bench.series.lineage import Lineage
from kstore.bench.series.revisions import Revision, revisions_of
from kstore.bench.settings import Settings
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import FaultyValueError, InputError, abridge
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.manifest import check_manifest
from kstore.core.storage.index.observations import Activity
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.pull import Chooser
from kstore.core.sync.summaries import Summary, UnusableSummaryError, is_revision


def choose_recent(
    revisions: int | None,
    project: str | None,
    checkout: Workspace | str | PathLike[str] | None,
) -> Chooser:
    """Returns what makes a pull take that many revisions of each testbed, of a project or of all.

    They are counted back from the newest, and with a `checkout` also from its commit's base.
    """
    if revisions is None:
        raise InputError("--project chooses among recent revisions, so it needs --recent N")
    if type(revisions) is not int or revisions < 1:
        raise InputError("--recent takes a whole number of revisions, 1 or more")
    workspace = Workspace.of_settings(Settings()) if checkout is None else Workspace.at(checkout)
    return partial(RecentRevisions, revisions, project, workspace)


def summarised_lineage(summaries: Sequence[Summary], project: str, workspace: Workspace) -> Lineage:
    """Gives the lineage of all that a mirror has of a project, without pulling any of it."""
    return RecentRevisions(1, None, workspace, summaries).lineage(project)


class RecentRevisions:
    """The `RevisionChoice` of a recent pull. A `commit` takes the place of the checked-out one."""

    def __init__(
        self,
        most: int,
        project: str | None,
        workspace: Workspace,
        summaries: Sequence[Summary],
        commit: str | None = None,
    ) -> None:
        self._commit = commit
        self._most, self._project, self._workspace = most, project, workspace
        self._manifests = [found for summary in summaries for found in _revisions_in(summary)]
        self._first_observed: dict[str, dict[str, int]] = {}
        """When each contender first ran in each environment."""
        for summary in summaries:
            for (contender, environment), time in summary.first_observed.items():
                own = self._first_observed.setdefault(contender, {})
                own[environment] = min(time, own.get(environment, time))
        self.projects = revisions_of(self._manifests, self._activity)
        self._lineages: dict[str, Lineage] = {}
        self.notes: list[str] = []
        if project is not None and project not in self.projects:
            known = abridge(", ".join(sorted(self.projects)) or "none")
            self.notes = [f"The mirror has no project {abridge(project)!r}; it has: {known}."]

    def lineage(self, project: str) -> Lineage:
        """Gives the lineage of all that the mirror has of a project."""
        if project not in self._lineages:
            self._lineages[project] = Lineage(self.projects.get(project, ()), self._workspace)
        return self._lineages[project]

    def contenders(self) -> set[str]:
        lineages = map(self.lineage, self._wanted_projects())
        return {digest for own in lineages for r in self._recent_of(own) for digest in r.variants}

    def has_others(self, taken: Set[str]) -> bool:
        revisions = (r for name in self._wanted_projects() for r, _ in self.projects[name])
        return any(not taken >= revision.variants.keys() for revision in revisions)

    def reconsider(self, taken: Set[str], view: Snapshot) -> bool:
        """Retracted and purged runs are no evidence, so other revisions may be due instead."""
        groups = {contender: view.observations.groups_of(contender) for contender in taken}
        found = view.observations.groups_with_ids(set().union(*groups.values()))
        environments = {group.id: group.basis.environment for group in found}
        has_void = False
        for contender, own in groups.items():
            times, standing = self._first_observed[contender], set(map(environments.get, own))
            self._first_observed[contender] = {e: times[e] for e in times.keys() & standing}
            has_void = has_void or not times.keys() <= standing
        if has_void:
            self.projects = revisions_of(self._manifests, self._activity)
            self._lineages.clear()
        return has_void

    def _wanted_projects(self) -> list[str]:
        return [name for name in self.projects if self._project in (None, name)]

    def _recent_of(self, lineage: Lineage) -> Iterator[Revision]:
        """Neither other branches nor other testbeds crowd out a testbed's own history."""
        most, head = self._most, self._commit or self._workspace.checkout.head
        yield from lineage.revisions[-most:]
        yield from (revision for revision in lineage.revisions if revision.id == head)
        yield from self._first_of_each_testbed(reversed(lineage.followed()), most)
        if head is None:
            return
        nearest: dict[str, Revision] = {}
        for base, _ in lineage.bases(head):
            nearest = dict.fromkeys(self.environments(base), base) | nearest
        for environment, base in nearest.items():
            past = (base, *lineage.earlier(base, head))
            yield from islice((r for r in past if environment in self.environments(r)), most)

    def _first_of_each_testbed(
        self, revisions: Iterable[Revision], most: int
    ) -> Iterator[Revision]:
        counts = Counter[str]()
        for revision in revisions:
            environments = self.environments(revision)
            if any(counts[environment] < most for environment in environments):
                yield revision
            counts.update(environments)

    def environments(self, revision: Revision) -> set[str]:
        return {found for digest in revision.variants for found in self._first_observed[digest]}

    def _activity(self, contender: str) -> Activity:
        """Summaries do not count runs, and only whether there are any matters here."""
        times = self._first_observed.get(contender, {}).values()
        return Activity(runs=len(times), first_observed=min(times, default=0))


def _revisions_in(summary: Summary) -> Iterator[tuple[str, JsonObject]]:
    for data in summary.revisions:
        try:
            manifest = parse_json(data)
            _, digest = check_manifest(manifest)
        except FaultyValueError:
            raise UnusableSummaryError(summary.pack) from None
        if not is_revision(manifest):
            raise UnusableSummaryError(summary.pack)
        yield digest_text(digest), manifest
