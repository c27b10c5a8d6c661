"""Joins what git and the revisions' labels know of which commit descends from which."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise, takewhile

from kstore.bench.project import Checkout
from kstore.core.model.revisions import (
    ANCESTORS_LABEL,
    BASE_LABEL,
    FOLLOWS_LABEL,
    LISTED_DIGITS,
    PARENTS_LABEL,
    abbreviates,
    is_commit,
    is_whole_commit,
)


class CommitGraph:
    """The ancestry of a project. It may have gaps, since a shallow checkout knows few parents.

    A node is the start of a commit, since labels have room for no more, or else a version.
    """

    def __init__(self, labels: Mapping[str, Mapping[str, str]], checkout: Checkout) -> None:
        """Reads the checkout, and `labels`, which has the labels of each revision by its id."""
        self._first_parent: dict[str, str] = {}
        self._earlier: dict[str, set[str]] = {}
        self._revisions = labels.keys()
        commits = list(filter(is_commit, labels))
        in_git = checkout.parents_from([checkout.head, *commits]) if checkout.head else {}
        if checkout.head:
            in_git[checkout.head] = list(checkout.read_commit(checkout.head).parents)
        for commit, parents in in_git.items():
            self._add_parents(commit[:LISTED_DIGITS], starts(parents))
        self._in_git = set(starts(in_git))
        self._abbreviated = self._find_abbreviated(labels)
        for name, own in labels.items():
            self._add_labels(self.node(name), own)

    def node(self, revision: str) -> str:
        """Gives the node of a revision's id. An abbreviated commit has that of the whole one."""
        if is_whole_commit(revision):
            return revision[:LISTED_DIGITS]
        return self._abbreviated.get(revision, f"={revision}")

    def is_in_git(self, revision: str) -> bool:
        """Tells whether the checkout has the revision's commit."""
        return self.node(revision) in self._in_git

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
        awaited = dict.fromkeys(set(places).union(self._earlier, *self._earlier.values()), 0)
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

    def _add_parents(self, commit: str, parents: Sequence[str]) -> None:
        self._add_earlier(commit, parents)
        if parents:
            self._first_parent.setdefault(commit, parents[0])

    def _add_earlier(self, commit: str, ancestors: Iterable[str]) -> None:
        self._earlier.setdefault(commit, set()).update(ancestors)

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
        self._add_parents(node, parents)
        for commit, parent in (*pairwise([node, *ancestors]), *pairwise(base)):
            self._add_parents(commit, [parent])
        follows = map(self._followed, labels.get(FOLLOWS_LABEL, "").split())
        self._add_earlier(node, {*base[:1], *follows} - {node})

    def _followed(self, name: str) -> str:
        wholes = (whole for whole in self._revisions if abbreviates(name, whole))
        return self.node(name if is_whole_commit(name) else next(wholes, name))


def starts(commits: Iterable[str]) -> list[str]:
    """Cuts whole commits to the length of a node."""
    return [commit[:LISTED_DIGITS] for commit in commits]
