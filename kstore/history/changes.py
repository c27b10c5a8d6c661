"""Benchmarks' values over revisions, with the points where they changed."""

from collections.abc import Iterable, Iterator, Sequence

import attrs

from kstore.history.lineage import is_on, trunk_of
from kstore.history.revisions import Revision, list_revisions, lone_revision
from kstore.history.series import Line, SeriesReader, Subject, subjects
from kstore.model.digests import digest_text
from kstore.model.errors import NotFoundError, abridge
from kstore.model.instants import microseconds
from kstore.rules.change_points import change_points
from kstore.rules.name_patterns import ByName, Setting, names_of, parse_threshold
from kstore.rules.query import parse_query
from kstore.rules.series import stem
from kstore.rules.verdicts import DEFAULT_THRESHOLD, Verdict
from kstore.storage.index.observations import Observation
from kstore.storage.snapshot import Snapshot

_MOST_HINTS = 3
_ABOUT_SERIES = ("text", "op", "gpu", "source", "metric", "kind")
"""Filters that choose series. The others choose runs within them."""


@attrs.frozen
class Point:
    revision: str
    time: str
    value: float | None
    """The median of the revision's runs. None if the benchmark failed."""
    status: str
    runs: int


@attrs.frozen(kw_only=True)
class Change:
    """A move to a new level that lasted."""

    index: int
    """The position in `points` of the first value at the new level."""
    revision: str
    before: float
    after: float
    verdict: Verdict


@attrs.frozen(kw_only=True)
class Series(Subject):
    project: str
    points: tuple[Point, ...]
    """Oldest first."""
    changes: tuple[Change, ...]


def history(
    view: Snapshot,
    terms: Iterable[str] = (),
    *,
    project: str | None = None,
    branch: str | None = None,
    threshold: Setting = None,
) -> list[Series]:
    """Without `branch`, a project's main branch, or all its revisions if it has none."""
    given = list(terms)
    thresholds = ByName(threshold, parse_threshold)
    chosen, runs = _matching(view, given)
    found: list[Series] = []
    reader = SeriesReader(view)
    projects = _by_project(view, runs, branch)
    for name, columns in projects.items():
        if columns and project in (None, name):
            revisions = [revision for revision, _ in columns]
            found += _series(reader.lines(columns), chosen, revisions, thresholds)
    if not found and project and projects and project not in projects:
        raise _none_there(f"in the project {abridge(project)!r}", projects)
    if not found and branch and projects:
        branches = (name for revision in list_revisions(view) for name in revision.branches)
        raise _none_there(f"on the branch {abridge(branch)!r}", branches)
    if not found and (given or project or branch):
        asked = " ".join(given or filter(None, (project, branch)))
        raise NotFoundError(f"no benchmark matches {abridge(asked)!r}; {_next_step(view, given)}")
    return sorted(found, key=lambda series: (series.project, series.label, not series.is_timing))


def _none_there(place: str, known: Iterable[str]) -> NotFoundError:
    names = abridge(", ".join(sorted(set(known) - {""})), 200)
    return NotFoundError(f"no such results {place}" + (f"; there are: {names}" if names else ""))


def _next_step(view: Snapshot, terms: list[str]) -> str:
    """Terms match whole words, and `Decode` is no word of `BenchmarkDecodeSmall`."""
    names = set(map(stem, view.observations.benchmark_names().values()))
    parts = [term.strip("*").casefold() for term in terms if term not in names]
    close = sorted(name for name in names if any(part in name.casefold() for part in parts))
    if not close:
        return "search with `kstore query`"
    return f"did you mean {' or '.join(repr(abridge(name)) for name in close[:_MOST_HINTS])}?"


def _matching(view: Snapshot, terms: list[str]) -> tuple[set[int], list[Observation]]:
    """The groups that the terms choose, and the runs of all groups that might continue them."""
    names = view.observations.benchmark_names()
    # A benchmark's whole name means that benchmark, and not all that contain its words.
    known = {*names.values(), *map(stem, names.values())}
    exact = {term for term in terms if term in known}
    query = parse_query(term for term in terms if term not in exact)
    chosen = {run.group_id for run in view.search.matching_runs(query, -1)}
    if exact:
        chosen = {
            g for g in chosen & names.keys() if not exact.isdisjoint((names[g], stem(names[g])))
        }
    stems = {stem(names[group]) for group in chosen & names.keys()}
    related = {group for group, name in names.items() if stem(name) in stems}
    runs = view.observations.in_groups(chosen | related)
    if about_runs := [term for term in query if term.filter not in _ABOUT_SERIES]:
        kept = {run.seq for run in view.search.matching_runs(about_runs, -1)}
        runs = [run for run in runs if run.seq in kept]
    return chosen, runs


def _by_project(
    view: Snapshot, runs: list[Observation], branch: str | None
) -> dict[str, list[tuple[Revision, list[Observation]]]]:
    by_contender: dict[str, list[Observation]] = {}
    for run in runs:
        by_contender.setdefault(digest_text(run.contender), []).append(run)
    revisions = list_revisions(view)
    strays = by_contender.keys() - {digest for r in revisions for digest in r.variants}
    lone = (lone_revision(view, digest) for digest in sorted(strays))
    revisions += sorted(lone, key=lambda revision: microseconds(revision.time))
    projects: dict[str, list[tuple[Revision, list[Observation]]]] = {}
    for revision in revisions:
        own = [run for digest in revision.variants for run in by_contender.get(digest, ())]
        if own:
            projects.setdefault(revision.project, []).append((revision, own))
    for name, columns in projects.items():
        if wanted := branch or trunk_of(revision for revision, _ in columns):
            projects[name] = [column for column in columns if is_on(column[0], [wanted])]
    return projects


def _series(
    lines: Sequence[Line], chosen: set[int], revisions: list[Revision], thresholds: ByName[float]
) -> Iterator[Series]:
    failures = {line.benchmark: line.cells for line in lines if line.measure is None}
    measured = {line.benchmark for line in lines if line.measure}
    shown = [
        line
        for line in lines
        if (line.measure or line.benchmark not in measured)
        and any(run.group_id in chosen for cell in line.cells.values() for run in cell.runs)
    ]
    for line, subject in zip(shown, subjects(shown), strict=True):
        cells = failures.get(line.benchmark, {}) | line.cells
        points = tuple(
            Point(revisions[at].id, revisions[at].time, c.value, c.runs[-1].status, len(c.runs))
            for at, c in sorted(cells.items())
        )
        least = thresholds.get(*names_of(subject.benchmark, subject.metric, subject.unit))
        yield Series(
            **attrs.asdict(subject, recurse=False),
            project=revisions[0].project,
            points=points,
            changes=_changes(points, subject.better, DEFAULT_THRESHOLD if least is None else least),
        )


def _changes(points: Sequence[Point], better: str, threshold: float) -> tuple[Change, ...]:
    values = {at: point.value for at, point in enumerate(points) if point.value is not None}
    positions = list(values)
    return tuple(
        Change(
            index=positions[change.index],
            revision=points[positions[change.index]].revision,
            before=change.before,
            after=change.after,
            verdict=_verdict(change.after > change.before, better),
        )
        for change in change_points(list(values.values()), threshold)
    )


def _verdict(rose: bool, better: str) -> Verdict:
    if better == "unknown":
        return Verdict.INCONCLUSIVE
    return Verdict.IMPROVED if rose == (better == "higher") else Verdict.REGRESSED
