"""Finds the revision that a user names, as a side of `compare` or as the baseline of `score`."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from kstore.bench.project import uncommitted_revision
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.revisions import Revision, lone_revision
from kstore.bench.series.table import SeriesTable
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import AmbiguousError, InputError, NotFoundError, abridge
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.model.revisions import UNCOMMITTED_BRANCH, abbreviates, is_commit
from kstore.core.queries.names import resolve_object
from kstore.core.ranking.standings import Standing, standings

_SHORTEST_PREFIX = 4
_MOST_SUGGESTED = 5


class RevisionFinder:
    """Looks up names in one table. `notes` collects what it took `HEAD` to mean."""

    def __init__(self, table: SeriesTable, project: str | None = None) -> None:
        self._table, self._view, self._workspace = table, table.view, table.workspace
        self._checkout = table.workspace.checkout
        self._all = [
            revision for revision in table.revisions if project in (None, revision.project)
        ]
        self.notes: list[ComparisonNote] = []
        if table.projects and not self._all:
            known = abridge(", ".join(table.projects))
            raise NotFoundError(
                f"no results of a project {abridge(project or '')!r}; there are: {known}"
            )

    def pair(self, base: str, head: str) -> tuple[Revision, Revision]:
        """Finds both sides. If a name is in several projects, the one that has both decides."""
        bases, heads = self._candidates(base), self._heads(head)
        shared = {r.project for r in bases} & {r.project for r in heads}
        bases, heads = (
            [r for r in side if r.project in shared] if shared else side for side in (bases, heads)
        )
        return self._only(base, bases), self._only(head, heads)

    def head(self, name: str) -> Revision:
        """Finds the one revision of this name. Raises NotFoundError or AmbiguousError."""
        return self._only(name, self._heads(name))

    def _heads(self, name: str) -> list[Revision]:
        """As the head, `HEAD` is the working tree if that has changes which were measured."""
        commit = self._checkout.head
        if name != "HEAD" or commit is None or not (changes := self._checkout.changes()):
            return self._candidates(name)
        if exact := [r for r in self._all if r.id == uncommitted_revision(commit, changes)]:
            self.notes.append(ComparisonNote(NoteCode.WORKING_TREE))
            return exact
        start = uncommitted_revision(commit, None)
        own = [r for r in self._all if r.id == commit or r.id.startswith(start)]
        newest = max(own, key=self._last_arrival, default=None)
        if newest is not None and UNCOMMITTED_BRANCH in newest.branches:
            self.notes.append(ComparisonNote(NoteCode.STALE_WORKING_TREE))
            return [newest]
        if commit not in self._workspace.job.branches:
            self.notes.append(ComparisonNote(NoteCode.UNMEASURED_CHANGES))
        return self._candidates(name)

    def _last_arrival(self, revision: Revision) -> int:
        return max((run.seq for run in self._table.runs_of(revision)), default=0)

    def _candidates(self, given: str) -> list[Revision]:
        name = given.strip().encode(errors="replace").decode()
        found = self._named(name)
        stem, _, variant = name.rpartition(":")
        if not found and stem:
            found = [r.only(variant) for r in self._named(stem) if variant in r.variant_names]
        if not found:
            newest = ", ".join(abridge(r.short_id) for r in self._all[: -_MOST_SUGGESTED - 1 : -1])
            hint = f"the newest are {newest}" if newest else "add some with `kstore import`"
            raise NotFoundError(f"no revision {abridge(given)!r} has results; {hint}")
        return found

    def _named(self, name: str) -> list[Revision]:
        """Tries each kind of name in turn: ref, id, commit, git's names, branch and variant."""
        if self._view.statements.ref_updates(name) and (target := self._stored(name)):
            return target
        return (
            [revision for revision in self._all if revision.id == name]
            or self._with_commit(name.lower())
            or self._with_commit(self._checkout.commit(name) or "")
            or list({r.project: r for r in self._all if name in r.branches}.values())
            or [r.only(name) for r in self._all if name in r.variant_names]
            or self._stored(name)
        )

    def _with_commit(self, given: str) -> list[Revision]:
        if len(given) < _SHORTEST_PREFIX:
            return []
        return [
            revision
            for revision in self._all
            if is_commit(name := revision.id)
            and (
                abbreviates(given, name)
                or abbreviates(name, given)
                or (name.startswith(given) and not name.isdigit())
            )
        ]

    def _stored(self, rev: str) -> list[Revision]:
        """Looks for a ref, a digest or a manifest's name. A run stands for what it measured."""
        with suppress(NotFoundError):
            stored = resolve_object(self._view, rev)
            run = self._view.runs.with_digest(stored.digest)
            if run is None and stored.kind not in REVISION_KINDS:
                raise InputError(f"{abridge(rev)} is a {stored.kind}, not a revision")
            digest = digest_text(run.contender) if run else stored.digest
            owners = [r.only(r.variants[digest]) for r in self._all if digest in r.variants]
            return owners or [lone_revision(self._view, digest)]
        return []

    def _only(self, name: str, found: list[Revision]) -> Revision:
        if len(found) > 1:
            found = [r for r in found if r.project == self._workspace.project] or found
        if len(found) > 1:
            raise AmbiguousError(
                f"{abridge(name)!r} is ambiguous; give more of it, or --project. It could be:",
                [f"{revision.id}  {revision.project}" for revision in found[:20]],
            )
        return found[0]


def score(table: SeriesTable, terms: Iterable[str], baseline: str | None) -> list[Standing]:
    """Gives the standings, against a baseline that is named as any revision is."""

    def digests_of(name: str) -> Collection[str]:
        revision = RevisionFinder(table).head(name)
        groups = [table.groups_of(revision.only(variant)) for variant in revision.variant_names]
        # Variants that ran the same benchmark are rivals, and the best of them is no baseline.
        if sum(map(len, groups)) > len(table.groups_of(revision)):
            variants = sorted(filter(None, revision.variant_names))
            candidates = [f"{revision.short_id}:{variant}" for variant in variants]
            raise AmbiguousError(f"the baseline {abridge(name)!r} could be:", candidates)
        return revision.variants

    return standings(table.view, terms, baseline, digests_of)
