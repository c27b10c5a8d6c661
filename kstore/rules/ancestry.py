"""Holds what is known of which commit descends from which, and puts revisions in that order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import takewhile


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
