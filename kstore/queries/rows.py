"""Run rows: what every listing says about a run."""

from collections.abc import Iterable

import attrs

from kstore.model.digests import short
from kstore.model.units import format_quantity
from kstore.rules.direction import Better
from kstore.rules.levels import Level
from kstore.rules.ranking import ineligibility, ranks
from kstore.storage.index.groups import Group
from kstore.storage.index.runs import IndexedRun
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class RunRow:
    """For a manifest that is not a run, only `digest`, `kind` and `name` are set."""

    digest: str
    kind: str
    name: str
    status: str | None = None
    observed_at: str | None = None
    comparison_key: str | None = None
    """None while the run's workload is absent."""
    group: str | None = None
    """The group's ref, which exists even then."""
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

    @property
    def quantity(self) -> str:
        """The value for people: `609.7 µs`."""
        return "" if self.value is None else format_quantity(self.value, self.unit or "")

    @property
    def short_group(self) -> str:
        """Enough of the group's ref to give to `rank`."""
        return short((self.group or "").rpartition("/")[2])


class RowMaker:
    """Makes rows, and works out each group's ranks once."""

    def __init__(self, view: Snapshot) -> None:
        self.leaders: dict[tuple[int, str | None], IndexedRun | None] = {}
        """By group and unit, as `leaderboard.leader` finds them."""
        self._view = view
        self._groups: dict[int, Group] = {}
        self._ranks: dict[tuple[int, str | None], dict[float, int]] = {}
        self._counts: dict[tuple[int, str | None], int] = {}

    def group(self, group_id: int) -> Group:
        if group_id not in self._groups:
            self._groups[group_id] = self._view.groups.with_id(group_id)
        return self._groups[group_id]

    def ranks(self, group: Group, unit: str | None) -> dict[float, int]:
        """The rank of each eligible value, best first."""
        if (group.id, unit) not in self._ranks:
            better = None if group.wrong_reference else group.better(unit)
            results = self._view.runs.eligible_results(group, unit) if better else []
            self._ranks[group.id, unit] = ranks(results, better or "lower")
            self._counts[group.id, unit] = len(results)
        return self._ranks[group.id, unit]

    def count_ranked(self, group: Group, unit: str | None) -> int:
        self.ranks(group, unit)
        return self._counts[group.id, unit]

    def row(self, run: IndexedRun) -> RunRow:
        group = self.group(run.group_id)
        reasons = why_ineligible(run, group)
        rank = None if reasons or run.value is None else self.ranks(group, run.unit)[run.value]
        return make_row(run, group, reasons, rank)

    def rows(self, found: Iterable[IndexedRun]) -> list[RunRow]:
        return [self.row(run) for run in found]


def why_ineligible(run: IndexedRun, group: Group) -> tuple[str, ...]:
    return ineligibility(run, group.better(run.unit), run.has_wrong_reference(group))


def make_row(run: IndexedRun, group: Group, reasons: tuple[str, ...], rank: int | None) -> RunRow:
    metric, statistic = group.basis.ranked_on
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
    )


def sql_limit(limit: int | None) -> int:
    return -1 if limit is None else max(0, min(limit, 2**62))
