"""Decides a project's order of revisions, its default branch, and each change's base."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from heapq import heapify, heappop, heappush
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

from kstore.bench.project import USUAL_DEFAULT_BRANCHES, Checkout, Workspace
from kstore.bench.series.revisions import LabelledRevision, Revision
from kstore.bench.settings import Settings
from kstore.core.model.errors import NoBaseError, abridge
from kstore.core.model.revisions import (
    ANCESTORS_LABEL,
    BASE_BRANCH_LABEL,
    BASE_LABEL,
    DEFAULT_BRANCH_LABEL,
    FOLLOWS_LABEL,
    LISTED_DIGITS,
    PARENTS_LABEL,
    UNCOMMITTED_BRANCH,
    abbreviates,
    is_commit,
    is_whole_commit,
)
from kstore.core.model.text import count
from kstore.core.model.times import microseconds


class Base(NamedTuple):
    revision: Revision
    choice: str
    """This says how it was chosen."""
    is_ancestor: bool
    """A base that was chosen by time may have changes that the head lacks."""


class Lineage:
    """A lineage holds the revisions of one project. It needs no store."""

    def __init__(self, found: Sequence[LabelledRevision], workspace: Workspace) -> None:
        self._labels = {revision.id: labels for revision, labels in found}
        self._graph = graph = CommitGraph(self._labels, workspace.checkout)
        names = {workspace.project, workspace.settings.default_branch} - {None}
        is_checked_out = any(
            graph.is_in_git(revision.id) or names & {revision.project, *revision.branches}
            for revision, _ in found
        )
        self._workspace = workspace if is_checked_out else Workspace.of_settings(Settings())
        self._checkout = self._workspace.checkout
        by_time = sorted((revision for revision, _ in found), key=time_order)
        by_node = {graph.node(revision.id): revision for revision in by_time}
        places = {node: place for place, node in enumerate(by_node)}
        self.revisions = [by_node[node] for node in graph.ordered(places)]
        """These are oldest first: by ancestry where it is known, and else by time."""
        self._positions = {revision.id: at for at, revision in enumerate(self.revisions)}
        self._lines: dict[tuple[str, str | None], list[Revision]] = {}

    @cached_property
    def branches(self) -> set[str]:
        return {branch for revision in self.revisions for branch in revision.branches}

    @cached_property
    def default_branch(self) -> str:
        """This is the last one that was stated, else a usual name, else the first one seen."""
        stated = (self._labels[r.id].get(DEFAULT_BRANCH_LABEL) for r in reversed(self.revisions))
        unforked = (r for r in self.revisions if BASE_LABEL not in self._labels[r.id])
        first = (name for r in unforked for name in r.branches if name != UNCOMMITTED_BRANCH)
        return (
            self._workspace.settings.default_branch
            or next(filter(None, stated), None)
            or self._workspace.default_branch
            or next((name for name in USUAL_DEFAULT_BRANCHES if name in self.branches), None)
            or self._workspace.likely_default_branch
            or next(first, USUAL_DEFAULT_BRANCHES[0])
        )

    def followed(self, branch: str | None = None) -> list[Revision]:
        """Lists a branch's revisions, oldest first. One that names no branch is on them all."""
        if branch is None or branch == self.default_branch:
            return self._line(self.default_branch)
        return [r for r in self.revisions if not r.branches or branch in r.branches]

    def base_for(
        self, head: Revision, suits: Callable[[Revision], bool], base_branch: str | None = None
    ) -> Base:
        """Chooses the head's base. One that `suits` the head goes before a nearer one."""
        branch, candidates = (
            self._base_branch(head.id, base_branch),
            self.bases(head.id, base_branch),
        )
        nearest = next(candidates, None)
        if nearest is None:
            raise NoBaseError(
                f"found no base: no earlier revision on {abridge(branch)} has results; "
                "pull or import some, or give BASE or --base-branch"
            )
        base, is_ancestor = next((c for c in chain([nearest], candidates) if suits(c[0])), nearest)
        if is_ancestor:
            return Base(base, self._describe(base, head, branch), True)
        if base.branches:
            return Base(base, f"the newest results on {branch}", False)
        return Base(base, "the newest earlier results; they name no branch", False)

    def bases(self, head: str, base_branch: str | None = None) -> Iterator[tuple[Revision, bool]]:
        """Yields each possible base, best first, and whether it is known to be an ancestor.

        The head is a revision's id, or the checkout's HEAD commit, which needs no results.
        """
        graph, branch = self._graph, self._base_branch(head, base_branch)
        fork = self._fork(head, branch)
        before_fork = {fork, *graph.ancestors(fork)} if fork else set()
        ancestors = (graph.ancestors(graph.node(head)) | before_fork) - {graph.node(head)}
        line = [r for r in self._line(branch, base_branch) if r.id != head]
        yield from ((r, True) for r in reversed(line) if graph.node(r.id) in ancestors)
        # A merged pull request's own commits lack what the branch had gained meanwhile.
        merged = (before_fork & ancestors).difference(graph.node(r.id) for r in line)
        yield from ((r, True) for r in reversed(self.revisions) if graph.node(r.id) in merged)
        end = self._end_of_past(head, branch, fork)
        has_whole_past = graph.is_in_git(head) and not self._checkout.is_shallow
        # Migrated results can be older than the repository, or of commits that were rewritten.
        unrelated = (
            revision
            for revision in line
            if self._positions[revision.id] < end
            and graph.node(revision.id) not in ancestors
            and not (revision.is_future or (has_whole_past and graph.is_in_git(revision.id)))
        )
        yield from ((r, False) for r in sorted(unrelated, key=lambda r: bool(r.branches))[::-1])

    def earlier(self, base: Revision, head: str, base_branch: str | None = None) -> list[Revision]:
        """Lists the revisions whose results show how noisy a benchmark is, nearest first."""
        line = self._line(self._base_branch(head, base_branch), base_branch)
        if not base_branch and base.branches and all(r.id != base.id for r in line):
            line = self._line(base.branches[0])
        end = self._positions.get(base.id, 0)
        before = (r for r in reversed(line) if self._positions[r.id] < end and r.id != head)
        return [r for r in before if not r.is_future or self.has_known_parent(r)]

    def commits_between(self, earlier: Revision, later: Revision) -> int | None:
        """Counts the first-parent steps from one revision to another, if they are known."""
        steps = enumerate(self._graph.first_parents(self._graph.node(later.id)), 1)
        return next((n for n, node in steps if node == self._graph.node(earlier.id)), None)

    def has_known_parent(self, revision: Revision) -> bool:
        return any(self._graph.first_parents(self._graph.node(revision.id)))

    def _line(self, branch: str, given: str | None = None) -> list[Revision]:
        """Lists the revisions that name the branch or none, and the former's first parents."""
        if (branch, given) not in self._lines:
            nodes = [self._graph.node(r.id) for r in self.revisions if branch in r.branches]
            if given or branch != self.default_branch or not nodes:
                tip = self._checkout.branch_tip(given or branch) or self._checkout.branch_tip(
                    branch
                )
                nodes += starts(self._checkout.first_parents(tip) if tip else ())[::-1]
            own = self._graph.own_line(nodes[::-1])
            self._lines[branch, given] = [
                r for r in self.revisions if not r.branches or self._graph.node(r.id) in own
            ]
        return self._lines[branch, given]

    def _base_branch(self, head: str, given: str | None) -> str:
        if given:
            return given if given in self.branches else self._checkout.branch_name(given)
        stored = self._labels.get(head, {}).get(BASE_BRANCH_LABEL)
        return self._workspace.target_branch(head) or stored or self.default_branch

    def _fork(self, head: str, branch: str) -> str | None:
        """Finds the node at which the head left the branch."""
        labels = self._labels.get(head, {})
        is_stored = branch == labels.get(BASE_BRANCH_LABEL, self.default_branch)
        found = labels.get(BASE_LABEL, "").split() if is_stored else []
        if not found and self._graph.is_in_git(head):
            found = [self._workspace.base_of(self._checkout.commit(head) or head, branch) or ""]
        return next(filter(None, starts(found)), None)

    def _end_of_past(self, head: str, branch: str, fork: str | None) -> int:
        """Finds the position from which the branch's revisions are known to be too new."""
        ends = [len(self.revisions)]
        if (position := self._positions.get(head)) is not None:
            revision = self.revisions[position]
            is_on_branch = branch in revision.branches or not revision.branches
            ends += [position] * (is_on_branch and not revision.is_future)
        later = self._graph.children(fork) if fork else set()
        line = (r for r in self._line(branch) if r.id != head)
        ends += (self._positions[r.id] for r in line if self._graph.node(r.id) in later)
        return min(ends)

    def _describe(self, base: Revision, head: Revision, branch: str) -> str:
        """Says what an ancestor that is the base is to the head."""
        fork, node = self._fork(head.id, branch), self._graph.node(base.id)
        if len(head.parents) > 1 and head.parents[0][:LISTED_DIGITS] == node:
            return "the merge commit's first parent"
        if fork and fork != self._graph.node(head.id):
            where = f"the merge base with {branch}"
            if fork == node:
                return where
            ancestors = self._graph.ancestors
            if distance := len(ancestors(fork) - ancestors(node)) * (node in ancestors(fork)):
                return f"{count(distance, 'commit')} before {where}"
        if self.commits_between(base, head) == 1:
            return "its parent"
        return f"its nearest ancestor with results on {branch}"


def time_order(revision: Revision) -> tuple[bool, int]:
    """A revision that is dated in the future goes as early as its ancestry allows."""
    return not revision.is_future, microseconds(revision.time)


# Holds what is known of which commit descends from which, and puts revisions in that order.


class Ancestry:
    """The graph may have gaps, since a shallow checkout knows only one commit's parents."""

    def __init__(self) -> None:
        self._first_parent: dict[str, str] = {}
        self._earlier: dict[str, set[str]] = {}

    def add_parents(self, commit: str, parents: Sequence[str]) -> None:
        self.add_earlier(commit, parents)
        if parents:
            self._first_parent.setdefault(commit, parents[0])

    def add_earlier(self, commit: str, ancestors: Iterable[str]) -> None:
        self._earlier.setdefault(commit, set()).update(ancestors)

    def commits(self) -> set[str]:
        return set(self._earlier).union(*self._earlier.values())

    def first_parents(self, commit: str) -> Iterator[str]:
        """Yields the commit's first parent, that one's first parent, and so on."""
        seen = {commit}
        while (commit := self._first_parent.get(commit, commit)) not in seen:
            seen.add(commit)
            yield commit

    def own_line(self, commits: Sequence[str]) -> set[str]:
        """Finds a branch's commits, given newest first, and all their first parents.

        One that forks from a newer one's line and was never merged is left out, since a forced
        push has taken it off the branch.
        """
        found: set[str] = set()
        merged = self.ancestors(commits[0]) if commits else set()
        for commit in (commit for commit in commits if commit not in found):
            new = [commit, *takewhile(lambda up: up not in found, self.first_parents(commit))]
            if commit in merged or self._first_parent.get(new[-1]) not in found:
                found.update(new)
        return found

    def ancestors(self, commit: str) -> set[str]:
        found: set[str] = set()
        waiting = [commit]
        while waiting:
            new = self._earlier.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found - {commit}

    def children(self, commit: str) -> set[str]:
        return {child for child, earlier in self._earlier.items() if commit in earlier}

    def ordered(self, places: Mapping[str, int]) -> list[str]:
        """Sorts the commits of `places` by place, except that none precedes an ancestor."""
        later: dict[str, list[str]] = {}
        awaited = dict.fromkeys((*self.commits(), *places), 0)
        for commit, ancestors in self._earlier.items():
            awaited[commit] = len(ancestors)
            for ancestor in ancestors:
                later.setdefault(ancestor, []).append(commit)
        ready = [(places.get(commit, -1), commit) for commit, n in awaited.items() if not n]
        heapify(ready)
        found = []
        while awaited:
            # Labels that lie can make a cycle, which is broken at its earliest place.
            _, commit = heappop(ready) if ready else min((places.get(c, -1), c) for c in awaited)
            del awaited[commit]
            found += [commit] * (commit in places)
            for child in filter(awaited.__contains__, later.get(commit, ())):
                awaited[child] -= 1
                if not awaited[child]:
                    heappush(ready, (places.get(child, -1), child))
        return found


# Joins what git and the revisions' labels know of a project's ancestry.


class CommitGraph(Ancestry):
    """A node is the start of a commit, since labels have room for no more, or else a version."""

    def __init__(self, labels: Mapping[str, Mapping[str, str]], checkout: Checkout) -> None:
        """`labels` has those of each revision, by its id."""
        super().__init__()
        self._revisions = labels.keys()
        commits = list(filter(is_commit, labels))
        in_git = checkout.parents_from([checkout.head, *commits]) if checkout.head else {}
        if checkout.head:
            in_git[checkout.head] = list(checkout.read_commit(checkout.head).parents)
        for commit, parents in in_git.items():
            self.add_parents(commit[:LISTED_DIGITS], starts(parents))
        self._in_git = set(starts(in_git))
        self._abbreviated = self._find_abbreviated(labels)
        for name, own in labels.items():
            self._add_labels(self.node(name), own)

    def node(self, revision: str) -> str:
        if is_whole_commit(revision):
            return revision[:LISTED_DIGITS]
        return self._abbreviated.get(revision, f"={revision}")

    def is_in_git(self, revision: str) -> bool:
        return self.node(revision) in self._in_git

    def _find_abbreviated(self, labels: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        named = (starts(own.get(PARENTS_LABEL, "").split()) for own in labels.values())
        free = self._in_git.union(*named).difference(starts(filter(is_whole_commit, labels)))
        by_start = {node[:7]: node for node in free}
        found = {}
        for name in labels:
            if is_commit(name) and by_start.get(name[:7], "").startswith(name[:LISTED_DIGITS]):
                found[name] = by_start.pop(name[:7])
        return found

    def _add_labels(self, node: str, labels: Mapping[str, str]) -> None:
        parents, ancestors, base = (
            starts(labels.get(label, "").split())
            for label in (PARENTS_LABEL, ANCESTORS_LABEL, BASE_LABEL)
        )
        self.add_parents(node, parents)
        for commit, parent in (*pairwise([node, *ancestors]), *pairwise(base)):
            self.add_parents(commit, [parent])
        follows = map(self._followed, labels.get(FOLLOWS_LABEL, "").split())
        self.add_earlier(node, {*base[:1], *follows} - {node})

    def _followed(self, name: str) -> str:
        wholes = (whole for whole in self._revisions if abbreviates(name, whole))
        return self.node(name if is_whole_commit(name) else next(wholes, name))


def starts(commits: Iterable[str]) -> list[str]:
    return [commit[:LISTED_DIGITS] for commit in commits]
