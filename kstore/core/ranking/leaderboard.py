"""Builds a group's leaderboard, and finds its records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from kstore.core.evidence.policy import Level
from kstore.core.model.direction import direction
from kstore.core.model.errors import InputError, abridge
from kstore.core.ranking.ranks import ranks, records
from kstore.core.ranking.rows import RowMaker, RunRow, ranked_runs, sql_limit
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.snapshot import Snapshot


def leaderboard(
    view: Snapshot,
    group: Group,
    require: Level | None = None,
    metric: str | None = None,
    limit: int | None = None,
    where: Iterable[str] = (),
    pareto: bool = False,
) -> list[RunRow]:
    """Returns the ranked runs, best first, then the others with their reasons, newest first.

    With a `limit` that the ranked runs fill, the time does not grow with the group.
    """
    maker, bounds = RowMaker(view, require), list(where)
    if (bounds or pareto) and not group.basis.model:
        raise InputError("bounds and the Pareto frontier are for serving groups, and this is none")
    if (bounds or pareto) and metric is None:
        # The first metric may have no direction, and then no run would be left.
        metrics = maker.metrics(view.runs.any_in_group(group.id))
        metric = next((n for n, (_, u) in metrics.items() if direction(n.split(":")[0], u)), None)
    if limit is not None and metric is None and not bounds and not pareto:
        units = view.runs.units(group)
        ranked = chain.from_iterable(ranked_runs(view, group, u, maker.rank_from) for u in units)
        top = list(islice(ranked, sql_limit(limit)))
        if len(top) == sql_limit(limit):
            return [maker.row(run, rank) for rank, run in top]
    rows = _all_rows(view, maker, group, metric, _bounds_check(view, maker, group, bounds))
    if pareto:
        from kstore.core.ranking.serving import pareto_frontier

        rows = iter(pareto_frontier((row for row in rows if row.rank), lambda row: row.metrics))
    return list(islice(rows, None if limit is None else sql_limit(limit)))


def _all_rows(
    view: Snapshot,
    maker: RowMaker,
    group: Group,
    metric: str | None,
    outside_bounds: Callable[[IndexedRun], tuple[str, ...]],
) -> Iterator[RunRow]:
    members = list(view.runs.in_group(group.id))
    if metric is not None:
        group, members = _on_metric(maker, group, members, metric)
    by_unit: dict[str, list[IndexedRun]] = defaultdict(list)
    unranked = []
    for run in members:
        if reasons := maker.why_ineligible(run, group) or outside_bounds(run):
            unranked.append((run, group, reasons))
        else:
            by_unit[run.unit or ""].append(run)
    for unit in sorted(by_unit):
        yield from _ranked(maker, by_unit[unit], group)
    if failed := view.groups.unmeasured_beside(group):
        beside = view.runs.in_group(failed.id)
        unranked += [(run, failed, maker.why_ineligible(run, failed)) for run in beside]
    unranked.sort(key=lambda item: (-item[0].observed, item[0].raw_digest))
    yield from (maker.make(*item, rank=None) for item in unranked)


def _ranked(maker: RowMaker, eligible: list[IndexedRun], group: Group) -> Iterator[RunRow]:
    better = group.better(eligible[0].unit) or "lower"
    rank_of = ranks(
        [(run.value or 0, run.low, run.high, run.source_native) for run in eligible], better
    )

    def place(run: IndexedRun) -> tuple[int, int, int, bytes]:
        return rank_of[run.value or 0], -run.strength, -run.observed, run.raw_digest

    for run in sorted(eligible, key=place):
        yield maker.make(run, group, (), rank_of[run.value or 0])


def _bounds_check(
    view: Snapshot, maker: RowMaker, group: Group, where: list[str]
) -> Callable[[IndexedRun], tuple[str, ...]]:
    if not where:
        return lambda run: ()
    from kstore.core.ranking.serving import parse_bound, unmet

    workload = view.manifest(group.basis.workload, "ServingWorkload")
    enforced = workload["spec"].get("slo", []) if workload else []
    known = [f"{limit['metric']}:{limit['statistic']}" for limit in enforced]
    known += group.basis.measure.replace("·", ":").split(",")
    bounds = [parse_bound(text, known) for text in where]

    def outside_bounds(run: IndexedRun) -> tuple[str, ...]:
        measured = maker.metrics(run)
        reasons = (unmet(bound, measured, enforced) for bound in bounds)
        return tuple(dict.fromkeys(filter(None, reasons)))

    return outside_bounds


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
    measured = (maker.metrics(run)[chosen.replace("·", ":")] for run in members)
    remeasured = [
        run._replace(value=value, unit=unit)
        for run, (value, unit) in zip(members, measured, strict=True)
    ]
    return group._replace(basis=group.basis._replace(measure=chosen)), remeasured


def record_holders(view: Snapshot, group: Group) -> list[IndexedRun]:
    """Returns the runs that were the group's best when they were observed, oldest first."""
    maker, by_unit = RowMaker(view), defaultdict(list)
    for run in view.runs.in_group(group.id):
        if run.value is not None and not maker.why_ineligible(run, group):
            by_unit[run.unit].append((run.observed, run.value, run.raw_digest, run))
    return [
        run
        for unit, entries in by_unit.items()
        for run in records(entries, group.better(unit) or "lower")
    ]
