"""Lists a group's runs by rank, and finds its records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from kstore.core.evidence.policy import Level
from kstore.core.model.direction import direction
from kstore.core.model.errors import InputError, abridge
from kstore.core.ranking import ranks
from kstore.core.ranking.rows import RowMaker, RunRow, sql_limit
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.snapshot import Snapshot

_Reasons = Callable[[IndexedRun], tuple[str, ...]]


def leaderboard(
    view: Snapshot,
    group: Group,
    require: Level | None = None,
    metric: str | None = None,
    limit: int | None = None,
    where: Sequence[str] = (),
    pareto: bool = False,
) -> list[RunRow]:
    """Returns the ranked runs, best first, then the others with their reasons, newest first.

    With a `limit` that the ranked runs fill, the time does not grow with the group.
    """
    maker, most = RowMaker(view, require), None if limit is None else sql_limit(limit)
    if where or pareto:
        if not group.basis.model:
            raise InputError(
                "bounds and the Pareto frontier are for serving groups, and this is none"
            )
        if metric is None:
            # The first metric may have no direction, and then no run would be left.
            metrics = maker.metrics(view.runs.any_in_group(group.id)).items()
            metric = next((n for n, (_, u) in metrics if direction(n.split(":")[0], u)), None)
    elif most is not None and metric is None:
        boards = (maker.ranked(group, unit) for unit in view.runs.units(group))
        top = list(islice(chain.from_iterable(boards), most))
        if len(top) == most:
            return [maker.placed_row(run, group, rank) for rank, run in top]
    rows: Iterable[RunRow] = _all_rows(view, maker, group, metric, where)
    if pareto:
        from kstore.core.ranking.serving import pareto_frontier  # It loads `decimal`.

        rows = pareto_frontier((row for row in rows if row.rank), lambda row: row.metrics)
    return list(islice(rows, most))


def record_holders(view: Snapshot, group: Group) -> list[IndexedRun]:
    """Returns the runs that were the group's best when they were observed, oldest first."""
    maker, by_unit = RowMaker(view), defaultdict(list)
    for run in view.runs.in_group(group.id):
        if not maker.why_ineligible(run, group):
            by_unit[run.unit].append(run)
    return [
        run
        for unit, eligible in by_unit.items()
        for run in ranks.records(eligible, group.better(unit) or "lower")
    ]


def ranks_at_least(view: Snapshot, group: Group, runs: int) -> bool:
    """Tells whether a group ranks so many runs, without reading all of a larger one."""
    maker = RowMaker(view)
    ties = chain.from_iterable(maker.ties(group, unit) for unit in view.runs.units(group))
    return any(islice(chain.from_iterable(ties), runs - 1, None))


def _all_rows(
    view: Snapshot, maker: RowMaker, group: Group, metric: str | None, where: Sequence[str]
) -> Iterator[RunRow]:
    outside_bounds = _bounds_check(view, maker, group, where) if where else lambda run: ()
    members = list(view.runs.in_group(group.id))
    if metric is not None:
        group, members = _on_metric(maker, group, members, metric)
    by_unit, unranked = defaultdict(list), []
    for run in members:
        if reasons := maker.why_ineligible(run, group) or outside_bounds(run):
            unranked.append((run, group, reasons))
        else:
            by_unit[run.unit or ""].append(run)
    for unit, eligible in sorted(by_unit.items()):
        for rank, run in ranks.ranked(eligible, group.better(unit) or "lower"):
            yield maker.placed_row(run, group, rank)
    if failed := view.groups.unmeasured_beside(group):
        beside = view.runs.in_group(failed.id)
        unranked += [(run, failed, maker.why_ineligible(run, failed)) for run in beside]
    unranked.sort(key=lambda item: (-item[0].observed, item[0].raw_digest))
    for run, own_group, reasons in unranked:
        yield maker.placed_row(run, own_group, None, reasons)


def _bounds_check(view: Snapshot, maker: RowMaker, group: Group, where: Sequence[str]) -> _Reasons:
    from kstore.core.ranking.serving import GroupBounds  # It loads `decimal`.

    bounds = GroupBounds(group.basis, view.manifest(group.basis.workload, "ServingWorkload"), where)
    return lambda run: bounds.unmet(lambda: maker.metrics(run))


def _on_metric(
    maker: RowMaker, group: Group, members: list[IndexedRun], metric: str
) -> tuple[Group, list[IndexedRun]]:
    """Returns the group and its runs as if the chosen metric were the primary one."""
    is_serving = group.basis.model is not None
    offered = (
        group.basis.measure.split(",")
        if is_serving
        else ["·".join(map(str, group.basis.ranked_on))]
    )
    wanted = metric.replace(":", "·")
    chosen = next((name for name in offered if wanted in (name, name.partition("·")[0])), None)
    if chosen is None:
        choices = ", ".join(name.replace("·", ":") for name in offered)
        raise InputError(f"this group cannot be ranked on {abridge(metric)!r}; it has {choices}")
    if not is_serving:
        return group, members
    remeasured = [_with_primary(maker, run, chosen.replace("·", ":")) for run in members]
    return group._replace(basis=group.basis._replace(measure=chosen)), remeasured


def _with_primary(maker: RowMaker, run: IndexedRun, metric: str) -> IndexedRun:
    value, unit = maker.metrics(run)[metric]
    if not run.is_measured:
        return run._replace(value=value, unit=unit)
    claimed = maker.metrics(run._replace(witnesses=None))[metric]
    return run._replace(
        value=claimed.value if claimed.unit == unit else None, measured=value, unit=unit
    )
