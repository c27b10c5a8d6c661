"""Decides from a mirror's summaries which revisions are recent.

The order, the default branch and the base are those that `compare` would find in the whole mirror.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import islice

from kstore.bench.series.lineage import Lineage
from kstore.bench.series.revisions import LabelledRevision, Revision, revisions_of
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import FaultyValueError
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.manifest import check_manifest
from kstore.core.storage.index.observations import Activity
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.plan import Recent
from kstore.core.sync.summaries import Summary, UnusableSummaryError, is_revision


class RevisionChooser:
    def __init__(self, summaries: Sequence[Summary], recent: Recent) -> None:
        """Raises UnusableSummaryError."""
        self._recent, self._workspace = recent, recent.workspace
        self._manifests = [found for summary in summaries for found in _revisions_in(summary)]
        self._first_observed: dict[str, dict[str, int]] = {}
        """For each contender, this says when it first ran in each environment."""
        for summary in summaries:
            for (contender, environment), time in summary.first_observed.items():
                own = self._first_observed.setdefault(contender, {})
                own[environment] = min(time, own.get(environment, time))
        self.projects = revisions_of(self._manifests, self._activity)

    def contenders(self) -> set[str]:
        """Returns the digests of the recent revisions' manifests."""
        lineages = (Lineage(found, self._workspace) for found in self._wanted_projects())
        return {digest for own in lineages for r in self._recent_of(own) for digest in r.variants}

    def has_others(self, taken: Set[str]) -> bool:
        """Tells whether the wanted projects have revisions beside these."""
        revisions = (found.revision for own in self._wanted_projects() for found in own)
        return any(not taken >= revision.variants.keys() for revision in revisions)

    def discount_void_runs(self, taken: Set[str], view: Snapshot) -> bool:
        """Retracted and purged runs are no evidence. Tells whether others may be due instead."""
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
        return has_void

    def _wanted_projects(self) -> list[list[LabelledRevision]]:
        return [own for name, own in self.projects.items() if self._recent.project in (None, name)]

    def _recent_of(self, lineage: Lineage) -> Iterator[Revision]:
        """Neither other branches nor other testbeds crowd out a testbed's own history."""
        most, head = self._recent.revisions, self._workspace.checkout.head
        yield from lineage.revisions[-most:]
        yield from (revision for revision in lineage.revisions if revision.id == head)
        yield from self._first_of_each_testbed(reversed(lineage.followed()), most)
        if head is None:
            return
        nearest: dict[str, Revision] = {}
        for base, _ in lineage.bases(head):
            nearest = dict.fromkeys(self._environments(base), base) | nearest
        for environment, base in nearest.items():
            past = (base, *lineage.earlier(base, head))
            yield from islice((r for r in past if environment in self._environments(r)), most)

    def _first_of_each_testbed(
        self, revisions: Iterable[Revision], most: int
    ) -> Iterator[Revision]:
        counts = Counter[str]()
        for revision in revisions:
            environments = self._environments(revision)
            if any(counts[environment] < most for environment in environments):
                yield revision
            counts.update(environments)

    def _environments(self, revision: Revision) -> set[str]:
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
