"""Says where newly added runs landed."""

import attrs

from kstore.queries.rows import RowMaker, RunRow
from kstore.storage.index.groups import Group
from kstore.storage.snapshot import Snapshot

_MOST_NEIGHBOURS = 50


@attrs.frozen(kw_only=True)
class Placement:
    run: RunRow
    ranked: int
    """This says how many runs of its group have a rank."""
    leader: RunRow | None
    opens_group: bool
    nearest_group: str | None = None
    """For a new group, this is the ref of the older group that is most like it."""
    differences: tuple[str, ...] = ()
    """These are the fields that keep the run out of that group."""


def placements(view: Snapshot, digests: list[str], last_older_group: int) -> tuple[Placement, ...]:
    maker, found = RowMaker(view), []
    for run in filter(None, (view.runs.with_digest(digest) for digest in digests)):
        group = maker.group(run.group_id)
        opens_group = group.id > last_older_group and run.value is not None
        nearest, fields = _nearest(view, group, last_older_group) if opens_group else (None, ())
        found.append(
            Placement(
                run=maker.row(run),
                ranked=maker.count_ranked(group, run.unit),
                leader=maker.leader(group, run.unit),
                opens_group=opens_group,
                nearest_group=nearest,
                differences=fields,
            )
        )
    return tuple(found)


def _nearest(
    view: Snapshot, group: Group, last_older_group: int
) -> tuple[str | None, tuple[str, ...]]:
    from kstore.queries.diff import why_apart

    def older(candidates: list[Group]) -> list[Group]:
        return [g for g in candidates if g.id <= last_older_group and g.basis.ranked_on[0]]

    neighbours = older(view.groups.with_workload(group.basis.workload, _MOST_NEIGHBOURS))
    neighbours = neighbours or older(view.groups.with_same_setup(group.basis, _MOST_NEIGHBOURS))
    apart = [(g.ref, tuple(why_apart(view, g.basis, group.basis))) for g in neighbours]
    return min(apart, key=lambda pair: len(pair[1]), default=(None, ()))
