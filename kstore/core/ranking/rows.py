"""Applies the rules of ranking to a store's runs, and makes the rows that every listing shows."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs

from kstore.core.evidence.levels import Witness
from kstore.core.evidence.policy import Level
from kstore.core.model.digests import digest_text, short
from kstore.core.model.direction import Better
from kstore.core.model.manifest_text import configuration_summary
from kstore.core.model.units import format_quantity
from kstore.core.ranking import ranks
from kstore.core.ranking.groups import Quantity
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.snapshot import Snapshot

REMEMBERED_GROUPS = 20_000

_REASON_TEXTS = {
    "MISSING_PRIMARY_METRIC": "it has no measurement",
    "UNKNOWN_DIRECTION": "whether lower or higher is better is unknown",
    "IMPOSSIBLE_TIME": "its time is too short for any timer to have measured",
    "RETRACTED": "a maintainer retracted it",
    "SUPERSEDED": "a maintainer superseded it",
    "RETRACTED_BY_SOURCE": "its source retracted it",
    "SUPERSEDED_BY_SOURCE": "its source superseded it",
    "DISPUTED": "a runner's rerun disputes it",
    "FOUND_WRONG": "its code gave wrong results in another run of this workload",
    "WRONG_REFERENCE_KIND": "one of its digests names a manifest of the wrong kind",
    "RERUN": "it is a rerun, listed under its claim",
    "BELOW_REQUIRED_EVIDENCE": "its evidence is below the required level",
}


@attrs.frozen(kw_only=True)
class RunRow:
    """A run as listings show it, with its primary measurement and its place in its group.

    For a manifest that is not a run, only `digest`, `kind` and `name` are set.
    """

    digest: str
    kind: str
    name: str
    status: str | None = None
    """The manifest's status, or `submitted` for a submission that has not passed."""
    observed_at: str | None = None
    comparison_key: str | None = None
    """The hash that names the run's group, or None while the run's workload is absent."""
    group: str | None = None
    """The group's ref, which exists even without a comparison key."""
    benchmark: str | None = None
    metric: str | None = None
    statistic: str | None = None
    unit: str | None = None
    value: float | None = None
    """The value that the run's manifest claims. A submission has none."""
    interval: tuple[float, float] | None = None
    """The ends of the value's 95% confidence interval, if the run states one."""
    measured: float | None = None
    """The median of what runners measured, at which the run ranks, or None if none has."""
    measured_interval: tuple[float, float] | None = None
    measured_at: str | None = None
    """When a runner first measured the run, which is its date among the records."""
    measured_by: tuple[Witness, ...] = ()
    """Who measured the run, on which hardware and in which isolation."""
    better: Better | None = None
    """Whether a `lower` or a `higher` value is better, or None if that is unknown."""
    rank: int | None = None
    """The run's place in its group, counted from 1, or None if the run is ineligible."""
    evidence: Level | None = None
    disputed: bool = False
    """Whether a runner's rerun disagrees with the run, which then has no rank."""
    ineligible: tuple[str, ...] = ()
    """The codes of the reasons why the run has no rank, such as `RETRACTED`."""
    configuration: str | None = None
    """A serving run's stack and settings, on one line."""
    metrics: Mapping[str, Quantity] = attrs.field(factory=dict, hash=False)
    """All measurements of a serving run, by `metric:statistic`. The runners' replace its own."""

    @property
    def ranked_value(self) -> float | None:
        """The value that counts: what runners measured, or else what the run claims."""
        return self.value if self.measured is None else self.measured

    @property
    def ranked_interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of `ranked_value`."""
        return self.interval if self.measured is None else self.measured_interval

    @property
    def dated_at(self) -> str:
        """The time that counts: when runners first measured the run, or else its own."""
        return self.measured_at or self.observed_at or ""

    @property
    def quantity(self) -> str:
        """The value that counts as people read it, such as `609.7 µs`."""
        value = self.ranked_value
        return "" if value is None else format_quantity(value, self.unit or "")

    @property
    def claimed_quantity(self) -> str:
        """The claimed value as people read it, if runners measured another."""
        differs = self.value is not None and self.measured not in (None, self.value)
        return format_quantity(self.value or 0, self.unit or "") if differs else ""

    @property
    def witnessed(self) -> str:
        """Who measured the run and how, such as `lab-a on NVIDIA H100, in bubblewrap`."""
        each = (f"{found.operator} {found.conditions}".rstrip() for found in self.measured_by)
        return "; ".join(dict.fromkeys(each))

    @property
    def short_group(self) -> str:
        """Enough of the group's ref to give to `Store.rank`."""
        return short((self.group or "").rpartition("/")[2])


@attrs.frozen(kw_only=True)
class Placement:
    """Where a newly added run landed in its group."""

    run: RunRow
    ranked: int
    """How many runs of its group have a rank."""
    leader: RunRow | None
    opens_group: bool
    """Whether the run's group is new to the store."""
    nearest_group: str | None = None
    """For a new group, the ref of the older group that is most like it."""
    differences: tuple[str, ...] = ()
    """The fields that keep the run out of that group."""


class _RankTable(NamedTuple):
    """A group's ranks, in a tenth of the room that a dictionary takes."""

    last_costs: Sequence[float]
    """The worst value of each rank, negated where higher is better."""
    runs: int


RankTables = dict[tuple[bytes, str | None], _RankTable]
"""The rank tables that are known, by the group's pending id and the unit."""


class RowMaker:
    """Makes the rows of one snapshot's runs, and ranks each group at most once.

    Serving runs rank only against those with the same unit, so ranks are by group and unit.
    """

    def __init__(
        self, view: Snapshot, require: Level | None = None, tables: RankTables | None = None
    ) -> None:
        """`require` can raise the least level that ranks above what the store's policy says.

        Makers may share their `tables` for as long as the store does not change.
        """
        least = view.authority.policy.rank_from
        self._rank_from = require if require and require.reaches(least) else least
        self._view = view
        self._tables = {} if tables is None else tables
        self._groups: dict[int, Group] = {}
        self._rules: dict[tuple[Group, str | None], ranks.Rules] = {}
        self._fronts: dict[tuple[int, str | None], list[RunRow]] = {}
        self._configurations: dict[bytes, str | None] = {}

    def row(self, run: IndexedRun) -> RunRow:
        """Makes a run's row, which takes ranking its whole group if the run is eligible."""
        group = self.group(run.group_id)
        reasons = self.why_ineligible(run, group)
        value = run.ranked_value
        if reasons or value is None:
            return self.placed_row(run, group, None, reasons)
        cost = -value if group.better(run.unit) == "higher" else value
        return self.placed_row(run, group, self.rank_of(group, run.unit, cost))

    def rank_of(self, group: Group, unit: str | None, cost: float) -> int:
        """Gives the rank of an eligible run by its value, negated where higher is better."""
        return bisect_left(self._table(group, unit).last_costs, cost) + 1

    def placed_row(
        self, run: IndexedRun, group: Group, rank: int | None, reasons: tuple[str, ...] = ()
    ) -> RunRow:
        """Makes the row of a run whose rank, or whose reasons for having none, are known."""
        metric, statistic = group.basis.ranked_on
        is_serving = group.basis.model is not None
        return RunRow(
            digest=run.digest,
            kind=group.basis.run_kind,
            name=run.name,
            status=run.shown_status,
            observed_at=run.observed_at,
            comparison_key=group.key,
            group=group.ref,
            benchmark=group.benchmark,
            metric=metric,
            statistic=statistic,
            unit=run.unit,
            value=run.value,
            interval=_interval(run.low, run.high),
            measured=run.measured,
            measured_interval=_interval(run.measured_low, run.measured_high),
            measured_at=run.measured_at,
            measured_by=run.measured_by,
            better=group.better(run.unit),
            rank=rank,
            evidence=run.level,
            disputed=run.is_barred_as("DISPUTED"),
            ineligible=reasons,
            configuration=self._configuration(run) if is_serving else None,
            metrics=self.metrics(run) if is_serving else {},
        )

    def why_ineligible(self, run: IndexedRun, group: Group) -> tuple[str, ...]:
        """Gives the codes that keep a run out of ranks and records. An eligible run has none."""
        return self.rules_of(group, run.unit).reasons(run)

    def ranked(self, group: Group, unit: str | None) -> Iterator[tuple[int, IndexedRun]]:
        """Yields a group's eligible runs with their ranks, in the order of its leaderboard.

        The cost follows what is taken, not the size of the group.
        """
        for rank, tie in enumerate(self.ties(group, unit), 1):
            for run in self._view.runs.of_tie(tie, group.better(unit)):
                yield rank, run

    def front(self, group: Group, unit: str | None) -> list[RunRow]:
        """Returns the leader and the runner-up, as far as the group has them."""
        if (group.id, unit) not in self._fronts:
            first = ranks.front(self.ranked(group, unit), group.better(unit))
            self._fronts[group.id, unit] = [self.placed_row(run, group, at) for at, run in first]
        return self._fronts[group.id, unit]

    def count_ranked(self, group: Group, unit: str | None) -> int:
        return self._table(group, unit).runs

    def ties(self, group: Group, unit: str | None) -> Iterator[list[ranks.Result]]:
        """Yields the results of each rank in turn, which are quicker to read than whole runs."""
        rules = self.rules_of(group, unit)
        if rules.better is None:
            return iter(())
        results = partial(self._view.runs.results, group, unit, rules)
        return ranks.ties(results(is_measured=True), results(is_measured=False), rules.better)

    def group(self, group_id: int) -> Group:
        if group_id not in self._groups:
            self._groups[group_id] = self._view.groups.with_id(group_id)
        return self._groups[group_id]

    def load_groups(self, group_ids: Iterable[int]) -> None:
        """Reads many groups at once, which is faster than one at a time."""
        self._groups.update((group.id, group) for group in self._view.groups.with_ids(group_ids))

    def metrics(self, serving_run: IndexedRun) -> dict[str, Quantity]:
        """Reads all of a serving run's measurements, of which the index has only the primary."""
        return serving_run.metrics(self._view.manifest)

    def limit_memory(self) -> None:
        """Forgets what has grown large. A long listing calls it after each page."""
        for remembered in (self._tables, self._groups, self._rules, self._configurations):
            if len(remembered) > REMEMBERED_GROUPS:
                remembered.clear()

    def rules_of(self, group: Group, unit: str | None) -> ranks.Rules:
        rules = self._rules.get((group, unit))
        if rules is None:
            metric, better = group.basis.ranked_on[0], group.better(unit)
            rules = self._rules[group, unit] = ranks.rules_for(
                metric, unit, better, group.contender_kinds, self._rank_from
            )
        return rules

    def _table(self, group: Group, unit: str | None) -> _RankTable:
        if (group.pending_id, unit) not in self._tables:
            sign, costs, runs = -1 if group.better(unit) == "higher" else 1, array("d"), 0
            for tie in self.ties(group, unit):
                costs.append(sign * tie[-1][0])
                runs += len(tie)
            self._tables[group.pending_id, unit] = _RankTable(costs, runs)
        return self._tables[group.pending_id, unit]

    def _configuration(self, serving_run: IndexedRun) -> str | None:
        digest, view = serving_run.contender, self._view
        if digest not in self._configurations:
            found = view.manifest(digest_text(digest), "ServingConfiguration")
            stack = found and view.manifest(found["spec"]["stackDigest"], "ServingStackRevision")
            self._configurations[digest] = configuration_summary(found, stack) if found else None
        return self._configurations[digest]


def _interval(low: float | None, high: float | None) -> tuple[float, float] | None:
    return None if low is None or high is None else (low, high)


def sql_limit(limit: int | None) -> int:
    """Gives a user's limit as SQLite takes it, where -1 stands for none."""
    return -1 if limit is None else max(0, min(limit, 2**62))


def reason_text(code: str) -> str:
    """Puts into words why a run does not rank."""
    return _REASON_TEXTS.get(code) or f"its status is {code.removeprefix('STATUS_').lower()}"


def distance_to(row: RunRow, leader: RunRow) -> str:
    """Says how far a ranked run is from the leader: `1.25× the leader's 487.7 µs`."""
    if row.ranked_value is None or not leader.ranked_value:
        return f"the leader has {leader.quantity}"
    return f"{row.ranked_value / leader.ranked_value:.3g}× the leader's {leader.quantity}"
