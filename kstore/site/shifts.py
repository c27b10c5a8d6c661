"""The change points of a group's history."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from kstore.history.revisions import Revision
from kstore.model.instants import microseconds
from kstore.queries.rows import RunRow
from kstore.rules.change_points import change_points

_LATEST_STEPS = 2000
"""The search takes more than linear time, so it leaves out what is older."""


class Shift(NamedTuple):
    """The first run at a new level, and the medians of the two levels."""

    row: RunRow
    before: float
    after: float


def shifts(history: Sequence[RunRow], revisions: Mapping[str, Revision]) -> list[Shift]:
    """`revisions` is by run. With any, a step is a revision, as in `kstore history`; else a run."""
    by_revision: dict[Revision, list[RunRow]] = {}
    for row in history:
        if row.digest in revisions:
            by_revision.setdefault(revisions[row.digest], []).append(row)
    in_order = sorted(by_revision, key=lambda revision: microseconds(revision.time))
    steps = [by_revision[revision] for revision in in_order] or [[row] for row in history]
    steps = steps[-_LATEST_STEPS:]
    values = [median(row.value or 0.0 for row in step) for step in steps]
    return [Shift(steps[at.index][0], at.before, at.after) for at in change_points(values)]
