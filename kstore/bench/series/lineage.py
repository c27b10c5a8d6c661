"""Decides a project's order of revisions, its default branch, and each change's base."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from kstore.bench.project import USUAL_DEFAULT_BRANCHES, Workspace
from kstore.bench.series.ancestry import CommitGraph, starts
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.revisions import LabelledRevision, Revision
from kstore.bench.settings import Settings
from kstore.core.model.revisions import (
    ACCEPTED_LABEL,
    BASE_BRANCH_LABEL,
    BASE_LABEL,
    DEFAULT_BRANCH_LABEL,
    LISTED_DIGITS,
    UNCOMMITTED_BRANCH,
    abbreviates,
)
from kstore.core.model.text import count
from kstore.core.model.times import microseconds


class Base(NamedTuple):
    """The revision that a head is judged against when the user names none."""

    revision: Revision
    choice: str
    """How it was chosen, in words."""
    doubts: list[ComparisonNote]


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
        """The revisions, oldest first: by ancestry where it is known, and else by time."""
        self._positions = {revision.id: at for at, revision in enumerate(self.revisions)}
        ignored = workspace.settings.ignore
        self._counted = [
            r for r in self.revisions if not any(n == r.id or abbreviates(n, r.id) for n in ignored)
        ]
        self._lines: dict[tuple[str, str | None], list[Revision]] = {}

    @cached_property
    def branches(self) -> set[str]:
        """The branches that any revision names."""
        return {branch for revision in self.revisions for branch in revision.branches}

    @cached_property
    def default_branch(self) -> str:
        """The branch last stated as the default, else a usual name, else the first one seen."""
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
        return [r for r in self._counted if not r.branches or branch in r.branches]

    def base_branch(self, head: str, given: str | None) -> str:
        """Finds the branch on which the head's base is looked for."""
        if given:
            return given if given in self.branches else self._checkout.branch_name(given)
        stored = self._labels.get(head, {}).get(BASE_BRANCH_LABEL)
        return self._workspace.target_branch(head) or stored or self.default_branch

    def bases(self, head: str, base_branch: str | None = None) -> Iterator[tuple[Revision, bool]]:
        """Yields each possible base, best first, and whether it is known to be an ancestor.

        The head is a revision's id, or the checkout's HEAD commit, which needs no results.
        """
        graph, branch = self._graph, self.base_branch(head, base_branch)
        fork = self._fork(head, branch)
        before_fork = {fork, *graph.ancestors(fork)} if fork else set()
        ancestors = (graph.ancestors(graph.node(head)) | before_fork) - {graph.node(head)}
        line = [r for r in self._line(branch, base_branch) if r.id != head]
        yield from ((r, True) for r in reversed(line) if graph.node(r.id) in ancestors)
        # A merged pull request's own commits lack what the branch had gained meanwhile.
        merged = (before_fork & ancestors).difference(graph.node(r.id) for r in line)
        yield from ((r, True) for r in reversed(self._counted) if graph.node(r.id) in merged)
        end = self._end_of_past(head, branch, fork)
        has_whole_past = graph.is_in_git(head) and self._checkout.has_history
        # Migrated results can be older than the repository, or of commits that were rewritten.
        unrelated = (
            revision
            for revision in line
            if self._positions[revision.id] < end
            and graph.node(revision.id) not in ancestors
            and not (revision.is_future or (has_whole_past and graph.is_in_git(revision.id)))
        )
        yield from ((r, False) for r in sorted(unrelated, key=lambda r: bool(r.branches))[::-1])

    def explained(
        self, base: Revision, is_ancestor: bool, head: Revision, base_branch: str | None
    ) -> Base:
        """Says why one of the head's `bases` was chosen, and what may be wrong with the choice."""
        branch, doubts = self.base_branch(head.id, base_branch), []
        if is_ancestor:
            choice = self._describe(base, head, branch)
        elif base.branches:
            choice = f"the newest results on {branch}"
            if head.parents:
                doubts.append(ComparisonNote(NoteCode.BASE_IS_NO_ANCESTOR))
        else:
            choice = "the newest earlier results; they name no branch"
        if future := [r for r in self.followed(base_branch) if r.is_future and r != head]:
            last = future[-1]
            doubts.append(
                ComparisonNote(
                    NoteCode.DATED_IN_FUTURE, revision=last.short_id, date=last.time[:10]
                )
            )
        return Base(base, choice, doubts)

    def earlier(self, base: Revision, head: str, base_branch: str | None = None) -> list[Revision]:
        """Lists the revisions whose results show how noisy a benchmark is, nearest first."""
        line = self._line(self.base_branch(head, base_branch), base_branch)
        if not base_branch and base.branches and all(r.id != base.id for r in line):
            line = self._line(base.branches[0])
        end = self._positions.get(base.id, 0)
        before = (r for r in reversed(line) if self._positions[r.id] < end and r.id != head)
        return [r for r in before if not r.is_future or self.has_known_parent(r.id)]

    def commits_between(self, earlier: str, later: str) -> int | None:
        """Counts the first-parent steps from one revision to another, if they are known."""
        steps = enumerate(self._graph.first_parents(self._graph.node(later)), 1)
        return next((n for n, node in steps if node == self._graph.node(earlier)), None)

    def commit_after(self, earlier: str, later: str) -> str:
        """Finds the commit that follows one revision on the way to another, or else that other."""
        if (steps := self.commits_between(earlier, later) or 1) == 1:
            return later
        node = next(islice(self._graph.first_parents(self._graph.node(later)), steps - 2, None))
        stored = (r.id for r in self.revisions if self._graph.node(r.id) == node)
        return next(stored, None) or self._checkout.commit(node) or node

    def acceptances(self, revision: str) -> list[str]:
        """Lists the fingerprints of the last acceptances that a revision was imported with."""
        return self._labels.get(revision, {}).get(ACCEPTED_LABEL, "").split()

    def has_known_parent(self, revision: str) -> bool:
        """Tells whether git or a label gives the revision's first parent."""
        return any(self._graph.first_parents(self._graph.node(revision)))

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
                r for r in self._counted if not r.branches or self._graph.node(r.id) in own
            ]
        return self._lines[branch, given]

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
        if self.commits_between(base.id, head.id) == 1:
            return "its parent"
        return f"its nearest ancestor with results on {branch}"


def time_order(revision: Revision) -> tuple[bool, int]:
    """A revision that is dated in the future goes as early as its ancestry allows."""
    return not revision.is_future, microseconds(revision.time)
