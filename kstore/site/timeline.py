"""The revisions that have results, and the pairs of them that get a page."""

import shlex
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from kstore.history.comparing import compare_revisions
from kstore.history.comparison import Comparison
from kstore.history.revisions import Revision
from kstore.history.table import SeriesTable
from kstore.model.digests import hash_json
from kstore.model.errors import InputError, NotFoundError
from kstore.rules.settings import Settings
from kstore.site import paths
from kstore.site.paging import Pager
from kstore.storage.snapshot import Snapshot
from kstore.system.workspace import Workspace

_REVISIONS_A_PAGE = 200
_BASES_OF_THE_NEWEST = 8
"""All pairs would be too many pages, so only a project's newest revision has further bases."""


class Pair(NamedTuple):
    base: Revision
    head: Revision

    @property
    def path(self) -> str:
        return paths.comparison(_name(self.base), _name(self.head))

    @property
    def command(self) -> str:
        ids = [self.base.id, self.head.id]
        end_of_options = ["--"] if any(name.startswith("-") for name in ids) else []
        project = f"--project={self.head.project}"
        return shlex.join(["kstore", "compare", project, *end_of_options, *ids])


class Timeline:
    def __init__(self, view: Snapshot) -> None:
        self.table = SeriesTable(view, Workspace.of_settings(Settings()))
        self.revisions = self.table.revisions[::-1]
        """Newest first."""
        self._projects: dict[str, list[Revision]] = defaultdict(list)
        self._positions: dict[Revision, int] = {}
        for revision in reversed(self.revisions):
            self._positions[revision] = len(self._projects[revision.project])
            self._projects[revision.project].append(revision)

    def pager(self, number: int) -> Pager:
        return Pager(number, _REVISIONS_A_PAGE, len(self.revisions), paths.revision_list)

    @cached_property
    def trunk(self) -> dict[str, Revision]:
        """The revisions that `kstore history` follows, by the digests of their manifests."""
        followed = (r for lineage in self.table.projects.values() for r in lineage.followed())
        return {digest: revision for revision in followed for digest in revision.variants}

    def pairs(self, head: Revision) -> list[Pair]:
        """The first has the base that `kstore compare` chose while `head` was the newest."""
        project, position = self._projects[head.project], self._positions[head]
        try:
            lineage = self.table.lineage(head.project)
            bases = [lineage.base_for(head, self.table.overlap_with(head)).revision]
        except NotFoundError:
            bases = project[:position][-1:]
        if head is project[-1]:
            bases += reversed(project[:position][-_BASES_OF_THE_NEWEST:])
        return [Pair(base, head) for base in dict.fromkeys(bases)]

    def find(self, base_name: str, head_name: str) -> Pair | None:
        heads = (revision for revision in self.revisions if _name(revision) == head_name)
        pairs = (pair for head in heads for pair in self.pairs(head))
        return next((pair for pair in pairs if _name(pair.base) == base_name), None)

    def compare(self, pair: Pair) -> Comparison | str:
        """The comparison, or why there can be none."""
        try:
            return compare_revisions(self.table, *pair)
        except InputError as error:
            return str(error)


def _name(revision: Revision) -> str:
    return hash_json([revision.project, revision.id])[-32:]
