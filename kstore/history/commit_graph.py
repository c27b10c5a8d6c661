"""Joins what git and the revisions' labels know of a project's ancestry."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from kstore.model.commits import (
    ANCESTORS_LABEL,
    BASE_LABEL,
    FOLLOWS_LABEL,
    LISTED_DIGITS,
    PARENTS_LABEL,
    abbreviates,
    is_commit,
    is_whole_commit,
)
from kstore.rules.ancestry import Ancestry
from kstore.system.checkout import Checkout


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
