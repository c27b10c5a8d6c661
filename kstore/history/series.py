"""Gives the table's series as values over revisions, with the points where they changed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import attrs

from kstore.history.mismatch import why_incomparable
from kstore.history.revisions import Revision
from kstore.history.subjects import Subject, SubjectSettings, subjects
from kstore.history.table import SeriesRow, SeriesTable
from kstore.model.commits import short_revision
from kstore.rules.baselines import LEAST_HISTORY
from kstore.rules.change_points import change_points
from kstore.rules.name_patterns import Setting
from kstore.rules.noise import Z_95, bounded_exp, step_noise
from kstore.rules.verdicts import DEFAULT_THRESHOLD, HISTORY_WINDOW, Verdict
from kstore.storage.index.observations import Observation


@attrs.frozen
class Point:
    revision: str
    time: str
    value: float | None
    """This is the median of the revision's runs, or None if the benchmark failed."""
    status: str
    runs: int


@attrs.frozen(kw_only=True)
class Change:
    """A change is a move to a new level that lasted."""

    index: int
    """This is the position in `points` of the first value at the new level."""
    revision: str
    before: float
    after: float
    verdict: Verdict
    previous: str = ""
    """This is the last revision with a value at the old level."""
    commits: int | None = None
    """The change lies in this many commits up to `revision`, if that is known."""
    is_range: bool = False
    """This is true if commits without a value are known to lie after `previous`."""
    reason: str | None = None
    """This says why the two levels cannot be compared, if they cannot."""

    @property
    def place(self) -> str:
        """This names the commit that made the change, or the range that has it."""
        ends = (self.previous, self.revision) if self.is_range else (self.revision,)
        return "..".join(map(short_revision, ends))


@attrs.frozen(kw_only=True)
class Series(Subject):
    project: str
    points: tuple[Point, ...]
    """These are oldest first."""
    changes: tuple[Change, ...]
    branch: str | None = None
    groups: tuple[str, ...] = ()
    """These are the refs of the comparison groups that its runs are in, oldest first."""
    noise: float | None = None
    """About 95% of its recent values lie within this share of their level."""


def series_of(
    table: SeriesTable,
    revisions: Sequence[Revision],
    branch: str | None = None,
    runs_of: Callable[[Revision], Iterable[Observation]] | None = None,
    threshold: Setting = None,
    keep: Callable[[SeriesRow], bool] | None = None,
) -> Iterator[Series]:
    """Makes the series of one project's revisions, such as those that a lineage follows."""
    if not revisions:
        return
    settings = SubjectSettings(table.workspace.settings, threshold)
    rows, placings = list(filter(keep, table.rows(revisions, runs_of))), table.placings(revisions)
    for row, subject in zip(rows, subjects(rows), strict=True):
        own = settings.of(subject)
        subject = attrs.evolve(subject, better=own.better or subject.better)
        least = DEFAULT_THRESHOLD if own.threshold is None else own.threshold
        points = tuple(
            Point(revisions[at].id, revisions[at].time, c.value, c.newest.status, len(c.runs))
            for at, c in row.cells.items()
        )
        groups = dict.fromkeys(run.group_id for cell in row.cells.values() for run in cell.runs)
        yield Series(
            **attrs.asdict(subject, recurse=False),
            project=revisions[0].project,
            points=points,
            changes=tuple(_changes(table, revisions, row, points, subject.better, least)),
            branch=branch,
            groups=tuple(placings[number].setup.group.ref for number in groups),
            noise=_noise(points),
        )


def _changes(
    table: SeriesTable,
    revisions: Sequence[Revision],
    row: SeriesRow,
    points: Sequence[Point],
    better: str,
    threshold: float,
) -> Iterator[Change]:
    values = {index: point.value for index, point in enumerate(points) if point.value is not None}
    indexes, positions = list(values), list(row.cells)
    lineage = table.lineage(revisions[0].project)
    for change in change_points(list(values.values()), threshold):
        last, first = (positions[at] for at in indexes[change.index - 1 : change.index + 1])
        commits = lineage.commits_between(revisions[last], revisions[first])
        runs = [row.cells[last].newest, row.cells[first].newest]
        manifests = table.manifests(runs)
        reason = why_incomparable(*(manifests[run.seq][1] for run in runs))
        is_adjacent = first == last + 1 and not lineage.has_known_parent(revisions[first])
        yield Change(
            index=indexes[change.index],
            revision=revisions[first].id,
            before=change.before,
            after=change.after,
            verdict=_verdict(change.after > change.before, "unknown" if reason else better),
            previous=revisions[last].id,
            commits=commits,
            is_range=commits != 1 and not is_adjacent,
            reason=reason,
        )


def _noise(points: Sequence[Point]) -> float | None:
    logs = [math.log(p.value) for p in points[-HISTORY_WINDOW:] if p.value and p.value > 0]
    return bounded_exp(Z_95 * step_noise(logs)) - 1 if len(logs) >= LEAST_HISTORY else None


def _verdict(rose: bool, better: str) -> Verdict:
    if better == "unknown":
        return Verdict.INCONCLUSIVE
    return Verdict.IMPROVED if rose == (better == "higher") else Verdict.REGRESSED
