"""`history`: gives the series that a user's terms choose, as values over revisions."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs

from kstore.bench.noise import Z_95, bounded_exp, step_noise
from kstore.bench.series.change_points import search_windows
from kstore.bench.series.departures import LEAST_HISTORY
from kstore.bench.series.lineage import Lineage, time_order
from kstore.bench.series.revisions import Revision, lone_revision
from kstore.bench.series.subjects import Subject, SubjectSettings, subjects
from kstore.bench.series.table import SeriesRow, SeriesTable, why_incomparable
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD, HISTORY_WINDOW, Verdict
from kstore.bench.settings import Setting
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import NotFoundError, abridge
from kstore.core.model.json_values import JsonObject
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
        return _series_of(table, revisions, branch, threshold=threshold)
    placings = table.placings(revisions)
    wanted = {placings[group].benchmark for group in selection.groups & placings.keys()}
    related = (group for group, placing in placings.items() if placing.benchmark in wanted)
    by_contender: dict[str, list[Observation]] = {}
    for run in table.view.observations.in_groups(related):
        if selection.runs is None or run.seq in selection.runs:
            by_contender.setdefault(digest_text(run.contender), []).append(run)

    def runs_of(revision: Revision) -> Iterator[Observation]:
        return (run for digest in revision.variants for run in by_contender.get(digest, ()))

    return _series_of(table, revisions, branch, runs_of, threshold, selection.has)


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


def _series_of(
    table: SeriesTable,
    revisions: Sequence[Revision],
    branch: str | None,
    runs_of: Callable[[Revision], Iterable[Observation]] | None = None,
    threshold: Setting = None,
    keep: Callable[[SeriesRow], bool] | None = None,
) -> Iterator[Series]:
    positions = {revision.id: at for at, revision in enumerate(revisions)}
    for trace in traces_of(table, revisions, runs_of, threshold, keep):
        lineage = partial(table.lineage, trace.series.project)
        stretches = find_changes(trace, trace.values, positions, lineage, trace.why_incomparable)
        changes = tuple(change for stretch in stretches for change in stretch.changes)
        yield attrs.evolve(trace.series, branch=branch, changes=changes)


class Trace(NamedTuple):
    """A series whose changes have not been searched for, with what that search needs."""

    series: Series
    threshold: float
    runs: dict[str, Observation]
    """The newest run of each point, by revision."""
    table: SeriesTable

    @property
    def values(self) -> dict[str, float | None]:
        return {point.revision: point.value for point in self.series.points}

    def manifest(self, revision: str) -> JsonObject:
        run = self.runs[revision]
        return self.table.manifests([run])[run.seq][1]

    def why_incomparable(self, previous: str, revision: str) -> str | None:
        return why_incomparable(self.manifest(previous), self.manifest(revision))


def traces_of(
    table: SeriesTable,
    revisions: Sequence[Revision],
    runs_of: Callable[[Revision], Iterable[Observation]] | None = None,
    threshold: Setting = None,
    keep: Callable[[SeriesRow], bool] | None = None,
) -> Iterator[Trace]:
    """Reads the series of one project's revisions, such as those that a lineage follows."""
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
        series = Series(
            **attrs.asdict(subject, recurse=False),
            project=revisions[0].project,
            points=points,
            changes=(),
            groups=tuple(placings[number].setup.group.ref for number in groups),
            noise=_noise(points),
        )
        runs = {revisions[at].id: cell.newest for at, cell in row.cells.items()}
        yield Trace(series, least, runs, table)


class Stretch(NamedTuple):
    """The changes of one window of a search. A search may begin again at the revision `start`."""

    start: str
    opened_by: str
    """The newest revision on which `start` depends."""
    changes: list[Change]


def find_changes(
    trace: Trace,
    values: Mapping[str, float | None],
    positions: Mapping[str, int],
    lineage: Callable[[], Lineage],
    reason_between: Callable[[str, str], str | None],
    is_resumed: bool = False,
) -> Iterator[Stretch]:
    """Decides the change points of a series, for `history` and for the pages.

    `values` are by revision, from the first or, if `is_resumed`, from an earlier `Stretch.start`.
    `positions` numbers all the followed revisions, with or without a value.
    """
    measured = [(at, *point) for at, point in enumerate(values.items()) if point[1] is not None]
    if not measured:
        return
    indexes, revisions, numbers = zip(*measured, strict=True)
    for window in search_windows(numbers, trace.threshold, is_resumed):
        changes = []
        for point in window.changes:
            previous, revision = revisions[point.index - 1 : point.index + 1]
            commits = lineage().commits_between(previous, revision)
            is_next = positions[revision] == positions[previous] + 1
            is_adjacent = is_next and not lineage().has_known_parent(revision)
            reason = reason_between(previous, revision)
            better = "unknown" if reason else trace.series.better
            change = Change(
                index=indexes[point.index],
                revision=revision,
                before=point.before,
                after=point.after,
                verdict=_verdict(point.after > point.before, better),
                previous=previous,
                commits=commits,
                is_range=commits != 1 and not is_adjacent,
                reason=reason,
            )
            changes.append(change)
        yield Stretch(revisions[window.start], revisions[window.opened_by], changes)


def _noise(points: Sequence[Point]) -> float | None:
    logs = [math.log(p.value) for p in points[-HISTORY_WINDOW:] if p.value and p.value > 0]
    return bounded_exp(Z_95 * step_noise(logs)) - 1 if len(logs) >= LEAST_HISTORY else None


def _verdict(rose: bool, better: str) -> Verdict:
    if better == "unknown":
        return Verdict.INCONCLUSIVE
    return Verdict.IMPROVED if rose == (better == "higher") else Verdict.REGRESSED
