"""`history`: gives the series that a user's terms choose, as values over revisions."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from kstore.bench.series.change_points import change_points
from kstore.bench.series.departures import LEAST_HISTORY
from kstore.bench.series.lineage import time_order
from kstore.bench.series.noise import Z_95, bounded_exp, step_noise
from kstore.bench.series.revisions import Revision, lone_revision
from kstore.bench.series.subjects import Subject, SubjectSettings, subjects
from kstore.bench.series.table import SeriesRow, SeriesTable, why_incomparable
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD, HISTORY_WINDOW, Verdict
from kstore.bench.settings import Setting
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import NotFoundError, abridge
from kstore.core.model.revisions import renamed, short_revision, stem
from kstore.core.model.terms import parse_query
from kstore.core.storage.index.observations import Observation

_MOST_HINTS = 3
_ABOUT_RUNS = (
    "label",
    "status",
    "evidence",
    "disputed",
    "observed",
    "latency",
    "revision",
    "project",
)
"""The filters that choose runs within a series. The others choose whole series."""


@attrs.frozen
class Point:
    """One revision's result in a series."""

    revision: str
    time: str
    value: float | None
    """The median of the revision's runs, or None if the benchmark failed."""
    status: str
    """The status of the revision's newest run."""
    runs: int


@attrs.frozen(kw_only=True)
class Change:
    """A change is a move to a new level that lasted."""

    index: int
    """The position in `points` of the first value at the new level."""
    revision: str
    before: float
    """The median of the old level."""
    after: float
    """The median of the new level."""
    verdict: Verdict
    previous: str = ""
    """The last revision with a value at the old level."""
    commits: int | None = None
    """The number of commits up to `revision` in which the change lies, if that is known."""
    is_range: bool = False
    """Whether commits without a value are known to lie after `previous`."""
    reason: str | None = None
    """Why the two levels cannot be compared, if they cannot."""

    @property
    def place(self) -> str:
        """The commit that made the change, or the range that has it."""
        ends = (self.previous, self.revision) if self.is_range else (self.revision,)
        return "..".join(map(short_revision, ends))


@attrs.frozen(kw_only=True)
class Series(Subject):
    """One metric of one benchmark over a project's revisions, with its change points."""

    project: str
    points: tuple[Point, ...]
    """The results, oldest first."""
    changes: tuple[Change, ...]
    branch: str | None = None
    groups: tuple[str, ...] = ()
    """The refs of the comparison groups that its runs are in, oldest first."""
    noise: float | None = None
    """The share of their level within which about 95% of its recent values lie."""


class _Selection(NamedTuple):
    groups: set[int] | None
    runs: set[int] | None
    """The chosen runs. Like `groups`, it is None where the terms leave nothing out."""

    def has(self, row: SeriesRow) -> bool:
        own = (run.group_id for cell in row.cells.values() for run in cell.runs)
        return self.groups is None or not self.groups.isdisjoint(own)


def history(
    table: SeriesTable,
    terms: Iterable[str] = (),
    *,
    project: str | None = None,
    branch: str | None = None,
    threshold: Setting = None,
) -> list[Series]:
    """Gives the matching series on `branch`, or else on each project's default branch."""
    given = list(terms)
    selection = _select(table, given)
    found = [
        series
        for name, its_branch, revisions in _followed(table, selection, branch)
        if project in (None, name)
        for series in _selected_series(table, revisions, its_branch, selection, threshold)
    ]
    if found or not (given or project or branch or table.projects):
        return sorted(found, key=lambda s: (s.project, s.label, not s.is_timing))
    if project and table.projects and project not in table.projects:
        raise _none_there(f"in the project {abridge(project)!r}", table.projects)
    chosen = selection.groups
    own = (r for r in table.revisions if project in (None, r.project))
    elsewhere = [r for r in own if chosen is None or not chosen.isdisjoint(table.groups_of(r))]
    if elsewhere and (branch or selection.runs is None):
        name = branch or table.lineage(elsewhere[-1].project).default_branch
        branches = (name for revision in elsewhere for name in revision.branches)
        raise _none_there(f"on the branch {abridge(name)!r}", branches)
    asked = " ".join(given or filter(None, (project, branch)))
    raise NotFoundError(f"no benchmark matches {abridge(asked)!r}; {_next_step(table, given)}")


def _select(table: SeriesTable, terms: list[str]) -> _Selection:
    if not terms:
        return _Selection(None, None)
    view, renames = table.view, table.workspace.settings.renamed
    spellings = {
        group: {name, stem(name), (new := renamed(name, renames)), stem(new)}
        for group, name in view.observations.benchmark_names().items()
    }
    # A benchmark's whole name means that benchmark, and not all that contain its words.
    exact = set(terms) & set().union(*spellings.values())
    query = parse_query(term for term in terms if term not in exact)
    groups = {group for group, names in spellings.items() if names & exact}
    if query or not exact:
        matching = {run.group_id for run in view.search.matching_runs(query, -1)}
        groups = groups & matching if exact else matching
    about_runs = [term for term in query if term.filter in _ABOUT_RUNS]
    runs = {run.seq for run in view.search.matching_runs(about_runs, -1)} if about_runs else None
    return _Selection(groups, runs)


def _followed(
    table: SeriesTable, selection: _Selection, branch: str | None
) -> Iterator[tuple[str, str | None, list[Revision]]]:
    """Yields each project with its branch and revisions. Kernels of no project come last."""
    for name, lineage in table.projects.items():
        followed = branch or lineage.default_branch
        if not branch and not lineage.followed() and len(lineage.branches) == 1:
            (followed,) = lineage.branches
        if followed in (*lineage.branches, lineage.default_branch) or not lineage.branches:
            yield name, followed, lineage.followed(followed)
    owned = {stored.digest for stored in table.view.objects.revision_manifests()}
    strays = set(table.view.observations.contenders(selection.groups)) - owned
    lone = (lone_revision(table.view, digest) for digest in sorted(strays))
    yield "", None, sorted(lone, key=time_order)


def _selected_series(
    table: SeriesTable,
    revisions: list[Revision],
    branch: str | None,
    selection: _Selection,
    threshold: Setting,
) -> Iterator[Series]:
    if selection.groups is None or not revisions:
        return series_of(table, revisions, branch, threshold=threshold)
    placings = table.placings(revisions)
    wanted = {placings[group].benchmark for group in selection.groups & placings.keys()}
    related = (group for group, placing in placings.items() if placing.benchmark in wanted)
    by_contender: dict[str, list[Observation]] = {}
    for run in table.view.observations.in_groups(related):
        if selection.runs is None or run.seq in selection.runs:
            by_contender.setdefault(digest_text(run.contender), []).append(run)

    def runs_of(revision: Revision) -> Iterator[Observation]:
        return (run for digest in revision.variants for run in by_contender.get(digest, ()))

    return series_of(table, revisions, branch, runs_of, threshold, selection.has)


def _none_there(place: str, known: Iterable[str]) -> NotFoundError:
    names = abridge(", ".join(sorted(set(known) - {""})), 200)
    return NotFoundError(f"no such results {place}" + (f"; there are: {names}" if names else ""))


def _next_step(table: SeriesTable, terms: list[str]) -> str:
    """Terms match whole words, and `Decode` is no word of `BenchmarkDecodeSmall`."""
    names = set(map(stem, table.view.observations.benchmark_names().values()))
    parts = [term.strip("*").casefold() for term in terms if term not in names]
    close = sorted(name for name in names if any(part in name.casefold() for part in parts))
    if not close:
        return "search with `kstore query`"
    return f"did you mean {' or '.join(repr(abridge(name)) for name in close[:_MOST_HINTS])}?"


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
