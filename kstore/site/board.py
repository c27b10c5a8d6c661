"""Reads a group as its pages show it: the leaderboard, the records and the charts."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

from kstore.model.instants import microseconds
from kstore.model.units import format_change
from kstore.queries.group_facts import FactsReader
from kstore.queries.leaderboard import leaderboard, record_holders
from kstore.queries.rows import RunRow
from kstore.site import paths
from kstore.site.captions import Contender, contender_of, group_caption
from kstore.site.chart import Chart, ServingPlot, chart, serving_plot
from kstore.site.paging import Pager
from kstore.site.projects.index import series_key
from kstore.site.scales import Bar, bars
from kstore.storage.index.groups import Group
from kstore.storage.snapshot import Snapshot

ROWS_A_PAGE = 300
LEADERS = 20
_LARGE_FROM = 500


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
    """This is measured against the record that it broke."""


def is_large(view: Snapshot, group: Group) -> bool:
    """Tells whether the group ranks many runs, in a time that does not grow with it."""
    least = view.authority.policy.rank_from
    return any(
        len(view.runs.best_results(group, unit, least, native, better, _LARGE_FROM)) == _LARGE_FROM
        for unit in view.runs.units(group)
        if (better := group.better(unit))
        for native in (0, 1)
    )


class Board:
    def __init__(
        self, view: Snapshot, reader: FactsReader, group: Group, only_leaders: bool = False
    ) -> None:
        self.view, self.reader, self.group, self.only_leaders = view, reader, group, only_leaders
        # One more row tells whether the last of the leaders is in a tie.
        rows = leaderboard(view, group, limit=LEADERS + 1 if only_leaders else None)
        self.rows = rows[:LEADERS] if only_leaders else rows
        self.members = [row for row in self.rows if row.group == group.ref]
        """These are the group's own runs, without the failed ones that are listed beside them."""
        self.ranked = [row for row in self.rows if row.rank is not None]
        self.caption = group_caption(view, reader, group)
        self._sharing = Counter((row.unit, row.rank) for row in rows)
        self._leaders = {row.unit: row for row in reversed(self.ranked)}

    @property
    def leader(self) -> RunRow | None:
        return self.ranked[0] if self.ranked else None

    def contender(self, row: RunRow) -> Contender:
        return contender_of(self.view, row)

    def pager(self, number: int) -> Pager:
        return Pager(number, ROWS_A_PAGE, len(self.rows), partial(paths.group, self.group.ref))

    @property
    def first_ineligible_path(self) -> str:
        return self.pager(len(self.ranked) // ROWS_A_PAGE + 1).path

    def entries(self, pager: Pager) -> list[RankedRun]:
        """Lists the ranked runs of one page."""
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
        """Lists the ranked runs of the first unit, oldest first, since a chart has one axis."""
        rows = (row for row in self.ranked if row.unit == self.ranked[0].unit)
        return sorted(rows, key=lambda row: (microseconds(row.observed_at or ""), row.digest))

    @cached_property
    def record_rows(self) -> list[RunRow]:
        """These are oldest first."""
        holders = {run.digest for run in record_holders(self.view, self.group)}
        return [row for row in self.history if row.digest in holders]

    def latest_records(self, most: int) -> list[Record]:
        rows = self.record_rows
        return [
            Record(rows[at], self.contender(rows[at]), _gain(rows[max(at - 1, 0) : at + 1]))
            for at in reversed(range(len(rows))[-most:])
        ]

    @cached_property
    def series_paths(self) -> dict[str, str]:
        """Gives the charts of a group of revisions, by project and variant."""
        found = {}
        for row in self.members[:LEADERS]:
            if revision := self.contender(row).revision:
                project, variant = revision
                name = " ".join(filter(None, revision))
                found[name] = paths.series(project, series=series_key(self.group.ref, variant))
        return found

    def chart(self) -> Chart | None:
        """Revisions have an order of their own, so only their series' chart may draw them."""
        if self.only_leaders or self.series_paths or len(self.history) < 2:
            return None
        return chart(self.history, self.record_rows)

    def plot(self) -> ServingPlot | None:
        return None if self.only_leaders else serving_plot(self.ranked)


def _gain(records: Sequence[RunRow]) -> str:
    if len(records) == 1:
        return "first"
    return format_change(records[0].value or 0.0, records[1].value or 0.0)
