"""A group's leaderboard and its records."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

from kstore.model.errors import InputError, abridge
from kstore.queries.rows import RowMaker, RunRow, make_row, sql_limit, why_ineligible
from kstore.rules.levels import Level
from kstore.rules.ranking import ranks, records
from kstore.rules.runs import metric_name
from kstore.storage.index.groups import Group
from kstore.storage.index.runs import IndexedRun
from kstore.storage.snapshot import Snapshot

BELOW_REQUIRED = "BELOW_REQUIRED_EVIDENCE"


def leaderboard(
    view: Snapshot,
    group: Group,
    require: Level | None = None,
    metric: str | None = None,
    limit: int | None = None,
) -> list[RunRow]:
    """The ranked runs, best first, then the others with their reasons, newest first."""
    members = list(view.runs.in_group(group.id))
    if metric is not None:
        group, members = _on_metric(view, group, members, metric)
    by_unit: dict[str, list[IndexedRun]] = defaultdict(list)
    unranked = []
    for run in members:
        reasons = why_ineligible(run, group)
        if not reasons and require and not run.level.reaches(require):
            reasons = (BELOW_REQUIRED,)
        if reasons:
            unranked.append((run, group, reasons))
        else:
            by_unit[run.unit or ""].append(run)
    if failed := view.groups.unmeasured_beside(group):
        unranked += [
            (run, failed, why_ineligible(run, failed)) for run in view.runs.in_group(failed.id)
        ]
    unranked.sort(key=lambda item: (-item[0].observed, item[0].raw_digest))
    ranked = (row for unit in sorted(by_unit) for row in _ranked(by_unit[unit], group))
    rows = chain(ranked, (make_row(*item, rank=None) for item in unranked))
    return list(islice(rows, None if limit is None else sql_limit(limit)))


def tie_order(run: IndexedRun) -> tuple[int, int, bytes]:
    return -run.strength, -run.observed, run.raw_digest


def _ranked(eligible: list[IndexedRun], group: Group) -> Iterator[RunRow]:
    better = group.better(eligible[0].unit) or "lower"
    rank_of = ranks(
        [(run.value or 0, run.low, run.high, run.source_native) for run in eligible], better
    )
    for run in sorted(eligible, key=lambda run: (rank_of[run.value or 0], *tie_order(run))):
        yield make_row(run, group, (), rank_of[run.value or 0])


def _on_metric(
    view: Snapshot, group: Group, members: list[IndexedRun], metric: str
) -> tuple[Group, list[IndexedRun]]:
    """The group and its runs as if the chosen metric were the primary one."""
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
    remeasured = []
    for run in members:
        manifest = view.manifest(run.digest)
        assert manifest is not None
        found = next(m for m in manifest["spec"]["measurements"] if metric_name(m) == chosen)
        remeasured.append(run._replace(value=found["value"], unit=found["unit"]))
    return group._replace(basis=group.basis._replace(measure=chosen)), remeasured


def record_holders(view: Snapshot, group: Group) -> list[IndexedRun]:
    """The runs that were the group's best when they were observed, oldest first."""
    by_unit = defaultdict(list)
    for run in view.runs.in_group(group.id):
        if run.value is not None and not why_ineligible(run, group):
            by_unit[run.unit].append((run.observed, run.value, run.raw_digest, run))
    return [
        run
        for unit, entries in by_unit.items()
        for run in records(entries, group.better(unit) or "lower")
    ]


def leader(view: Snapshot, maker: RowMaker, group: Group, unit: str | None) -> IndexedRun | None:
    """The first run of the leaderboard, found without building it."""
    if (group.id, unit) not in maker.leaders:
        maker.leaders[group.id, unit] = _find_leader(view, maker, group, unit)
    return maker.leaders[group.id, unit]


def _find_leader(
    view: Snapshot, maker: RowMaker, group: Group, unit: str | None
) -> IndexedRun | None:
    best = [value for value, rank in maker.ranks(group, unit).items() if rank == 1]
    if not best:
        return None
    tied = view.runs.with_value(group.id, min(best), max(best))
    return min(
        (run for run in tied if run.unit == unit and not why_ineligible(run, group)), key=tie_order
    )
