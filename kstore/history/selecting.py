"""Finds the series that a user's terms choose, for `history`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kstore.history.lineage import time_order
from kstore.history.revisions import Revision, lone_revision
from kstore.history.series import Series, series_of
from kstore.history.table import SeriesRow, SeriesTable
from kstore.model.digests import digest_text
from kstore.model.errors import NotFoundError, abridge
from kstore.rules.name_patterns import Setting
from kstore.rules.query import parse_query
from kstore.rules.series import renamed, stem
from kstore.storage.index.observations import Observation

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
"""These filters choose runs within a series. The others choose whole series."""


class _Selection(NamedTuple):
    groups: set[int] | None
    runs: set[int] | None
    """Each is None where the terms leave nothing out."""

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
    """Without `branch`, it follows each project's default branch."""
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
