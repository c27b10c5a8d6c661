"""Lists a project's revisions with their bases, as its lineage orders and chooses them."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import dropwhile
from typing import NamedTuple

from kstore.bench.series.revisions import Revision
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.core.model.errors import NoBaseError
from kstore.core.model.text import terminal_text
from kstore.core.model.times import microseconds
from kstore.web.site import paths
from kstore.web.site.projects.index import ProjectIndex, RevisionLine, StaleHistoryError, short_hash

RECENT_REVISIONS = HISTORY_WINDOW + 2
"""A CI job pulls this many revisions of each testbed."""


class RevisionList:
    """The store's revisions, joined with those that an earlier build listed."""

    def __init__(
        self, table: SeriesTable, project: str, earlier: Sequence[RevisionLine], is_whole: bool
    ) -> None:
        """A store that is not whole lacks older revisions, whose lines then stay as they are."""
        self._table, self._is_whole = table, is_whole
        self.lineage = table.lineage(project)
        self.held = {revision.id: revision for revision in self.lineage.revisions}
        self._earlier = {line.id: line for line in earlier}
        followed = {revision.id for revision in self.lineage.followed()}
        self._own = {name: _revision_line(r, name in followed) for name, r in self.held.items()}
        self.changed = {
            name
            for name, line in self._own.items()
            if name not in self._earlier or self._earlier[name].stamp != line.stamp
        }
        """The revisions that are new, or have other results than the earlier build saw."""
        if earlier:
            self._require_only_recent_changes()
        later = dropwhile(lambda name: not (name in self.changed and name in followed), self._own)
        self.affected = self.changed.union(later) if is_whole else self.changed
        """The revisions whose verdicts may have changed."""

    def lines(self) -> list[RevisionLine]:
        order = list(self._own) if self._is_whole else self._merged_order()
        return [
            self._with_base(name) if name in self._own else self._earlier[name] for name in order
        ]

    def _require_only_recent_changes(self) -> None:
        recent = {revision.id for revision in self.lineage.followed()[-RECENT_REVISIONS:]}
        for name in self.changed - recent:
            if self._own[name].followed or self._earlier.get(name, self._own[name]).followed:
                raise StaleHistoryError(f"the older revision {self._own[name].short} has changed")
        if self._is_whole and not self._earlier.keys() <= self._own.keys():
            raise StaleHistoryError("the pages have revisions that the store lacks")

    def _merged_order(self) -> list[str]:
        """The store knows the order of the recent revisions, and the earlier build of the rest."""
        order, following = list(self._earlier), None
        for name in reversed(self._own):
            if name not in self._earlier:
                order.insert(len(order) if following is None else order.index(following), name)
            following = name
        return order

    def _with_base(self, name: str) -> RevisionLine:
        line, old, head = self._own[name], self._earlier.get(name), self.held[name]
        kept = old and line._replace(base=old.base, choice=old.choice)
        if kept and self._is_whole and line.followed and name not in self.affected:
            return kept
        try:
            base = self._table.base_for(head)
        except NoBaseError:
            return line if self._is_whole else kept or line
        # A store that lacks an older revision's base would choose another.
        if kept and not self._is_whole and self.changed.isdisjoint((name, base.revision.id)):
            return kept
        return line._replace(base=base.revision.id, choice=terminal_text(base.choice))


def _revision_line(revision: Revision, followed: bool) -> RevisionLine:
    return RevisionLine(
        id=revision.id,
        short=terminal_text(revision.short_id),
        subject=terminal_text(revision.subject or ""),
        time=revision.time,
        branches=terminal_text(", ".join(revision.branches)),
        runs=revision.runs,
        followed=followed,
        stamp=short_hash(sorted(revision.variants), revision.runs, revision.time, followed),
    )


class ListedRevision(NamedTuple):
    """A row of the list of revisions, as text. The list's script makes its rows alike."""

    short: str = ""
    subject: str = ""
    place: str = ""
    href: str = ""
    comparison: str = ""
    choice: str = ""
    outcome: str = ""
    tone: str = ""
    date: str = ""


def listed_revisions(indexes: Iterable[ProjectIndex]) -> list[ListedRevision]:
    """Lists the newest first. Each project keeps its own order, whatever its dates say."""
    merged = merge(*map(_rows, indexes), key=lambda found: found[0], reverse=True)
    return [row for _, row in merged]


def _rows(index: ProjectIndex) -> Iterator[tuple[int, ListedRevision]]:
    shorts, verdicts = index.short_names, {(own.base, own.head): own for own in index.verdicts}
    for line in reversed(index.revisions):
        base = {"base": line.base} if line.base else {}
        verdict = verdicts.get((line.base or "", line.id))
        row = ListedRevision(
            short=line.short,
            subject=line.subject,
            place=" · ".join(filter(None, (index.name, line.branches))),
            href=paths.comparison(index.name, **base, head=line.id),
            comparison=f"{shorts[line.base]} → {line.short}" if line.base else "Choose a base",
            choice=line.choice,
            outcome=verdict.summary.partition(":")[0] if verdict else "",
            tone=verdict.tone if verdict else "",
            date=line.time[:10],
        )
        yield microseconds(line.time), row
