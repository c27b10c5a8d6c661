"""Which revision a change should be compared with, and which came before that one."""

from collections.abc import Callable, Iterable

from kstore.history.revisions import Revision
from kstore.model.errors import NotFoundError, abridge
from kstore.model.text import count
from kstore.system.checkout import Checkout, is_commit

_USUAL_TRUNKS = ("main", "master", "trunk", "develop")


def trunk_of(revisions: Iterable[Revision]) -> str | None:
    branches = {branch for revision in revisions for branch in revision.branches}
    return next((name for name in _USUAL_TRUNKS if name in branches), None)


def is_on(revision: Revision, branches: Iterable[str | None]) -> bool:
    """A revision that names no branch, as in a migrated history, is on every one."""
    return not revision.branches or not set(revision.branches).isdisjoint(branches)


class Lineage:
    """`revisions` are those of one project, oldest first."""

    def __init__(
        self, revisions: list[Revision], checkout: Checkout, base_branch: str | None = None
    ) -> None:
        self._revisions, self._checkout, self._given_branch = revisions, checkout, base_branch
        labels = {branch for revision in revisions for branch in revision.branches}
        if base_branch and base_branch not in labels:
            base_branch = checkout.branch_name(base_branch)
        self._branch = (
            base_branch
            or checkout.target_branch
            or trunk_of(revisions)
            or next(filter(checkout.branch_tip, _USUAL_TRUNKS), _USUAL_TRUNKS[0])
        )

    def base_for(self, head: Revision, suits: Callable[[Revision], bool]) -> tuple[Revision, str]:
        """The base, and how it was chosen. One that `suits` the head goes before a nearer one."""
        commit = self._commit(head)
        tip = self._checkout.branch_tip(self._given_branch or self._branch)
        tip = tip or self._checkout.branch_tip(self._branch)
        fork = commit and tip and self._checkout.merge_base(commit, tip)
        if fork:
            nearest = [r for r in self._in_order(self._ancestors(fork)) if r.id != head.id]
            # A merged pull request's own commits lack what the branch had gained meanwhile.
            own_line = self._ancestors(fork, first_parents=True)
            nearest.sort(key=lambda r: r.id not in own_line and not is_on(r, [self._branch]))
            where = f"the merge base with {self._branch}"
            base = _first(nearest, suits, f"neither {where} nor an ancestor of it has results")
            distance = self._checkout.commits_between(base.id, fork)
            return base, f"{count(distance, 'commit')} before {where}" if distance else where
        others = self._before(head) if self._branch in head.branches else self._revisions
        others = [revision for revision in reversed(others) if revision.id != head.id]
        newest = [revision for revision in others if self._branch in revision.branches]
        unlabelled = [
            revision for revision in reversed(self._before(head)) if not revision.branches
        ]
        lack = f"no other revision on {abridge(self._branch)} has results"
        base = _first(newest + unlabelled, suits, lack)
        if base.branches:
            return base, f"the newest results on {self._branch}"
        return base, "the newest earlier results; they name no branch"

    def earlier(self, base: Revision, head: Revision) -> list[Revision]:
        """The revisions whose results show how noisy a benchmark is, nearest first."""
        on_trunk = self._given_branch or not base.branches or self._branch in base.branches
        branches = [self._branch] if on_trunk else list(base.branches)
        by_time = self._before(base)[::-1]
        if commit := self._commit(base):
            ancestors = self._in_order(self._ancestors(commit))
            # Migrated results can be older than the repository, or of commits that were rewritten.
            older = self._before(ancestors[-1])[::-1] if ancestors else by_time
            known = {revision.id for revision in ancestors}
            found = ancestors + [r for r in older if not r.branches and r.id not in known]
            branches.append(self._branch)
        else:
            found = by_time
        return [r for r in found if r.id not in (base.id, head.id) and is_on(r, branches)]

    def _commit(self, revision: Revision) -> str | None:
        """None unless git knows all of its ancestry."""
        commit = self._checkout.commit(revision.id) if is_commit(revision.id) else None
        return None if commit is None or self._checkout.is_shallow else commit

    def _ancestors(self, commit: str, first_parents: bool = False) -> dict[str, int]:
        """The revisions that are the commit or its ancestors, numbered from the nearest."""
        ids = {revision.id for revision in self._revisions if is_commit(revision.id)}
        lengths = set(map(len, ids))
        return {
            ancestor[:length]: distance
            for distance, ancestor in enumerate(self._checkout.ancestors(commit, first_parents))
            for length in lengths
            if ancestor[:length] in ids
        }

    def _in_order(self, distances: dict[str, int]) -> list[Revision]:
        found = (revision for revision in self._revisions if revision.id in distances)
        return sorted(found, key=lambda revision: distances[revision.id])

    def _before(self, revision: Revision) -> list[Revision]:
        ids = [known.id for known in self._revisions]
        return self._revisions[: ids.index(revision.id)] if revision.id in ids else []


def _first(candidates: list[Revision], suits: Callable[[Revision], bool], lack: str) -> Revision:
    if not candidates:
        raise NotFoundError(
            f"found no base: {lack}; pull or import some, or give BASE or --base-branch"
        )
    return next(filter(suits, candidates), candidates[0])
