"""Makes run rows, which are what every listing says about a run."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice, takewhile
from operator import itemgetter
from typing import NamedTuple

import attrs

from kstore.core.evidence.policy import Level
from kstore.core.model.digests import digest_text, short
from kstore.core.model.direction import Better
from kstore.core.model.units import format_quantity
from kstore.core.ranking.groups import Quantity, serving_metrics
from kstore.core.ranking.ranks import ineligibility, least_value, ranks
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.snapshot import Snapshot

REMEMBERED_GROUPS = 20_000


@attrs.frozen(kw_only=True)
class RunRow:
    """For a manifest that is not a run, only `digest`, `kind` and `name` are set."""

    digest: str
    kind: str
    name: str
    status: str | None = None
    observed_at: str | None = None
    comparison_key: str | None = None
    """The key is None while the run's workload is absent."""
    group: str | None = None
    """This is the group's ref, which exists even then."""
    benchmark: str | None = None
    metric: str | None = None
    statistic: str | None = None
    unit: str | None = None
    value: float | None = None
    interval: tuple[float, float] | None = None
    better: Better | None = None
    rank: int | None = None
    evidence: Level | None = None
    disputed: bool = False
    ineligible: tuple[str, ...] = ()
    configuration: str | None = None
    """This is a serving run's stack and settings, on one line."""
    metrics: Mapping[str, Quantity] = attrs.field(factory=dict, hash=False)
    """These are all measurements of a serving run, by `metric:statistic`."""

    @property
    def quantity(self) -> str:
        """This is the value for people: `609.7 µs`."""
        return "" if self.value is None else format_quantity(self.value, self.unit or "")

    @property
    def short_group(self) -> str:
        """This is enough of the group's ref to give to `rank`."""
        return short((self.group or "").rpartition("/")[2])


class _RankTable(NamedTuple):
    """A table holds a group's ranks in a tenth of the room that a dictionary takes."""

    values: Sequence[float]
    ranks: Sequence[int]
    runs: int

    def rank_of(self, value: float) -> int:
        return self.ranks[bisect_left(self.values, value)]


RankTables = dict[tuple[bytes, str | None], _RankTable]
"""These are the ranks of a group's values, by the group's id and the unit."""


class RowMaker:
    """Makes rows, and works out each group's ranks once."""

    def __init__(
        self, view: Snapshot, require: Level | None = None, tables: RankTables | None = None
    ) -> None:
        """`require` can raise the least level that ranks above what the store's policy says.

        Makers may share their `tables` for as long as the store does not change.
        """
        least = view.authority.policy.rank_from
        self.rank_from = require if require and require.reaches(least) else least
        self._view = view
        self._groups: dict[int, Group] = {}
        self._tables = {} if tables is None else tables
        self._fronts: dict[tuple[int, str | None], list[RunRow]] = {}
        self._configurations: dict[bytes, str | None] = {}

    def group(self, group_id: int) -> Group:
        if group_id not in self._groups:
            self._groups[group_id] = self._view.groups.with_id(group_id)
        return self._groups[group_id]

    def load_groups(self, group_ids: Iterable[int]) -> None:
        """Reads many groups at once, which is faster than one at a time."""
        self._groups.update((group.id, group) for group in self._view.groups.with_ids(group_ids))

    def count_ranked(self, group: Group, unit: str | None) -> int:
        return self._table(group, unit).runs

    def limit_memory(self) -> None:
        """A long listing calls this after each page."""
        for remembered in (self._tables, self._groups, self._configurations):
            if len(remembered) > REMEMBERED_GROUPS:
                remembered.clear()

    def _table(self, group: Group, unit: str | None) -> _RankTable:
        if (group.pending_id, unit) not in self._tables:
            better = None if group.wrong_reference else group.better(unit)
            results = (
                self._view.runs.eligible_results(group, unit, self.rank_from) if better else []
            )
            rank_of = ranks(results, better or "lower")
            values = array("d", sorted(rank_of))
            table = _RankTable(values, array("I", map(rank_of.__getitem__, values)), len(results))
            self._tables[group.pending_id, unit] = table
        return self._tables[group.pending_id, unit]

    def front(self, group: Group, unit: str | None) -> list[RunRow]:
        """Returns the leader and the runner-up, found without building the leaderboard."""
        if (group.id, unit) not in self._fronts:
            first = first_two(
                ranked_runs(self._view, group, unit, self.rank_from), group.better(unit)
            )
            self._fronts[group.id, unit] = [self.row(run, rank) for rank, run in first]
        return self._fronts[group.id, unit]

    def leader(self, group: Group, unit: str | None) -> RunRow | None:
        return next(iter(self.front(group, unit)), None)

    def why_ineligible(self, run: IndexedRun, group: Group) -> tuple[str, ...]:
        better, is_wrong = group.better(run.unit), run.has_wrong_reference(group)
        least = least_value(group.basis, run.unit)
        return ineligibility(run, better, least, is_wrong, self.rank_from)

    def row(self, run: IndexedRun, rank: int | None = None) -> RunRow:
        """Giving the `rank`, where it is known, saves ranking the whole group."""
        group = self.group(run.group_id)
        reasons = self.why_ineligible(run, group)
        if rank is None and not reasons and run.value is not None:
            rank = self._table(group, run.unit).rank_of(run.value)
        return self.make(run, group, reasons, rank)

    def rows(self, found: Iterable[IndexedRun]) -> list[RunRow]:
        return [self.row(run) for run in found]

    def make(
        self, run: IndexedRun, group: Group, reasons: tuple[str, ...], rank: int | None
    ) -> RunRow:
        metric, statistic = group.basis.ranked_on
        is_serving = group.basis.model is not None
        return RunRow(
            digest=run.digest,
            kind=group.basis.run_kind,
            name=run.name,
            status=run.status,
            observed_at=run.observed_at,
            comparison_key=group.key,
            group=group.ref,
            benchmark=group.benchmark,
            metric=metric,
            statistic=statistic,
            unit=run.unit,
            value=run.value,
            interval=None if run.low is None or run.high is None else (run.low, run.high),
            better=group.better(run.unit),
            rank=rank,
            evidence=run.level,
            disputed=bool(run.disputed),
            ineligible=reasons,
            configuration=self.configuration(run) if is_serving else None,
            metrics=self.metrics(run) if is_serving else {},
        )

    def metrics(self, serving_run: IndexedRun) -> dict[str, Quantity]:
        manifest = self._view.manifest(serving_run.digest)
        assert manifest is not None
        return serving_metrics(manifest["spec"])

    def configuration(self, serving_run: IndexedRun) -> str | None:
        from kstore.core.model.manifest_text import configuration_summary

        digest, view = serving_run.contender, self._view
        if digest not in self._configurations:
            found = view.manifest(digest_text(digest), "ServingConfiguration")
            stack = found and view.manifest(found["spec"]["stackDigest"], "ServingStackRevision")
            self._configurations[digest] = configuration_summary(found, stack) if found else None
        return self._configurations[digest]


def sql_limit(limit: int | None) -> int:
    return -1 if limit is None else max(0, min(limit, 2**62))


# Reads a group's runs in the order of its leaderboard, only as far as they are wanted.


_FIRST_READ = 32


def ranked_runs(
    view: Snapshot, group: Group, unit: str | None, rank_from: Level
) -> Iterator[tuple[int, IndexedRun]]:
    """Returns each eligible run with its rank.

    The cost follows what is taken, not the group's size.
    """
    better = None if group.wrong_reference else group.better(unit)
    if better is None:
        return
    done, wanted, is_all = 0, _FIRST_READ, False
    while not is_all:
        rank_of, is_all = _settled_ranks(view, group, unit, better, rank_from, wanted)
        for rank, tie in groupby(rank_of.items(), itemgetter(1)):
            if rank > done:
                values = [value for value, _ in tie]
                tied = view.runs.tied(group, unit, rank_from, min(values), max(values))
                yield from ((rank, run) for run in tied)
                done = rank
        wanted *= 8


def _settled_ranks(
    view: Snapshot, group: Group, unit: str | None, better: Better, least: Level, wanted: int
) -> tuple[dict[float, int], bool]:
    """Returns the ranks that no unread run can change, best first, and whether that is all."""
    # One source-native run anywhere in the group decides how all others tie, so both sorts of
    # run are read from their best on.
    sorts = [
        view.runs.best_results(group, unit, least, native, better, wanted) for native in (0, 1)
    ]
    rank_of = ranks([*sorts[0], *sorts[1]], better)
    ends = [results[-1][0] for results in sorts if len(results) == wanted]
    if not ends:
        return rank_of, True
    # An unread run can join or leave only the last tie that was read.
    unsettled = min(rank_of[value] for value in ends)
    return {value: rank for value, rank in rank_of.items() if rank < unsettled}, False


def first_two(
    ranked: Iterator[tuple[int, IndexedRun]], better: Better | None
) -> list[tuple[int, IndexedRun]]:
    """Returns the leader and the best value after it, which a tie does not always list first."""
    first = list(islice(ranked, 2))
    if len(first) < 2:
        return first
    rivals = [first[1], *takewhile(lambda other: other[0] == first[1][0], ranked)]
    return [first[0], (max if better == "higher" else min)(rivals, key=lambda r: r[1].value or 0)]


def lead_over(leader: float | None, runner_up: float | None, better: Better | None) -> float | None:
    """Returns how many times better the leader is: 1.08 if the runner-up takes 8% longer."""
    if leader is None or runner_up is None or min(leader, runner_up) <= 0:
        return None
    ratio = leader / runner_up if better == "higher" else runner_up / leader
    return ratio if ratio < float("inf") else None
