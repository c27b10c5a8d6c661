"""A group as its pages show it: the leaderboard, the records and the history."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

from kstore.history.revisions import Revision
from kstore.model.digests import digest_text
from kstore.model.instants import microseconds
from kstore.queries.leaderboard import leaderboard, record_holders
from kstore.queries.rows import RunRow
from kstore.site import paths
from kstore.site.captions import Contender, contender_of, group_caption
from kstore.site.chart import Chart, chart
from kstore.site.figures import percent_change
from kstore.site.paging import Pager
from kstore.site.scales import Bar, bars
from kstore.site.shifts import shifts
from kstore.storage.index.groups import Group
from kstore.storage.snapshot import Snapshot

ROWS_A_PAGE = 300


class RankedRun(NamedTuple):
    row: RunRow
    contender: Contender
    leader: RunRow
    bar: Bar
    tied: bool


class Record(NamedTuple):
    row: RunRow
    contender: Contender
    gain: str
    """Against the record that it broke."""


class Board:
    def __init__(self, view: Snapshot, group: Group) -> None:
        self._view, self.group = view, group
        self.rows = leaderboard(view, group)
        self.members = [row for row in self.rows if row.group == group.ref]
        """Without the failed runs that are listed beside the group's own."""
        self.ranked = [row for row in self.rows if row.rank is not None]
        self.caption = group_caption(view, self.members[0])
        self._sharing = Counter((row.unit, row.rank) for row in self.ranked)
        self._leaders = {row.unit: row for row in reversed(self.ranked)}

    @property
    def leader(self) -> RunRow | None:
        return self.ranked[0] if self.ranked else None

    def contender(self, row: RunRow) -> Contender:
        return contender_of(self._view, row)

    def pager(self, number: int) -> Pager:
        return Pager(number, ROWS_A_PAGE, len(self.rows), partial(paths.group, self.group.ref))

    @property
    def first_ineligible_path(self) -> str:
        return self.pager(len(self.ranked) // ROWS_A_PAGE + 1).path

    def entries(self, pager: Pager) -> list[RankedRun]:
        """The ranked runs of one page."""
        found = []
        for unit, same_unit in groupby(pager.cut(self.ranked), lambda row: row.unit):
            rows, leader = list(same_unit), self._leaders[unit]
            found += [
                RankedRun(row, self.contender(row), leader, bar, self._sharing[unit, row.rank] > 1)
                for row, bar in zip(rows, bars(rows), strict=True)
            ]
        return found

    def ineligible(self, pager: Pager) -> list[RunRow]:
        return [row for row in pager.cut(self.rows) if row.rank is None]

    @cached_property
    def history(self) -> list[RunRow]:
        """The ranked runs, oldest first. A chart has one axis, so it takes the first unit only."""
        rows = (row for row in self.ranked if row.unit == self.ranked[0].unit)
        return sorted(rows, key=lambda row: (microseconds(row.observed_at or ""), row.digest))

    @cached_property
    def record_rows(self) -> list[RunRow]:
        """Oldest first."""
        holders = {run.digest for run in record_holders(self._view, self.group)}
        return [row for row in self.history if row.digest in holders]

    def latest_records(self, most: int) -> list[Record]:
        rows = self.record_rows
        return [
            Record(rows[at], self.contender(rows[at]), _gain(rows[max(at - 1, 0) : at + 1]))
            for at in reversed(range(len(rows))[-most:])
        ]

    def chart(self, trunk: Mapping[str, Revision]) -> Chart | None:
        """`trunk` has the revisions to follow, by the digests of their manifests."""
        if len(self.history) < 2:
            return None
        members = self._view.runs.in_group(self.group.id) if trunk else ()
        measured = ((run.digest, digest_text(run.contender)) for run in members)
        revisions = {run: trunk[contender] for run, contender in measured if contender in trunk}
        by_revision = len(set(revisions.values())) > 2
        return chart(self.history, self.record_rows, shifts(self.history, revisions), by_revision)


def _gain(records: Sequence[RunRow]) -> str:
    if len(records) == 1:
        return "first"
    return percent_change(records[0].value or 0.0, records[1].value or 0.0)
