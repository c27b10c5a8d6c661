"""Builds the series table, which `compare`, `history`, the pages and exported tables all read.

A series is one metric of one benchmark of one project on one testbed, over revisions.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from typing import NamedTuple

from kstore.bench.project import Workspace
from kstore.bench.series.lineage import Lineage, time_order
from kstore.bench.series.noise import middle
from kstore.bench.series.revisions import Revision, stored_revisions
from kstore.bench.series.setups import Measure, Placing, Setup, SetupReader
from kstore.core.model.digests import digest_bytes
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import future_from
from kstore.core.storage.index.observations import Observation
from kstore.core.storage.snapshot import Snapshot

BenchmarkKey = tuple[int, str | None]
"""This is equal for all metrics of one benchmark and variant."""

_REMEMBERED_REVISIONS = 128


class Cell(NamedTuple):
    """A cell has the runs that one revision has in one series, oldest first."""

    runs: list[Observation]

    @property
    def newest(self) -> Observation:
        return self.runs[-1]

    @property
    def values(self) -> list[float]:
        return [run.value for run in self.runs if run.value is not None]

    @property
    def value(self) -> float | None:
        """This is the median, or None if the revision's newest run failed."""
        newest = self.runs[-1]
        if not newest.passed:
            return None
        return float(newest.value or 0) if len(self.runs) == 1 else middle(self.values)


class SeriesRow(NamedTuple):
    """A row of the table is one series. Its cells are by the position of their revision."""

    setup: Setup
    """This is the setup of the series' last revision."""
    benchmark: BenchmarkKey
    measure: Measure | None
    """A benchmark that has only ever failed has no measure."""
    cells: dict[int, Cell]


class SeriesTable:
    """A table is valid for as long as its snapshot, and remembers what it has read."""

    def __init__(self, view: Snapshot, workspace: Workspace) -> None:
        self.view, self.workspace = view, workspace
        self.reader = SetupReader(view, workspace.settings)
        self._runs: dict[str, list[Observation]] = {}
        self._groups: dict[str, frozenset[int]] = {}
        self._placings: dict[Hashable, dict[int, Placing]] = {}
        self._followed: dict[str, set[frozenset[int]]] = {}

    @cached_property
    def projects(self) -> dict[str, Lineage]:
        found = stored_revisions(self.view)
        return {name: Lineage(found[name], self.workspace) for name in sorted(found)}

    @cached_property
    def revisions(self) -> list[Revision]:
        """These are all projects' revisions, oldest first."""
        return list(merge(*(own.revisions for own in self.projects.values()), key=time_order))

    def lineage(self, project: str) -> Lineage:
        return self.projects.get(project) or Lineage((), self.workspace)

    def runs_of(self, revision: Revision) -> list[Observation]:
        for digest in revision.variants:
            known = self._runs.pop(digest, None)
            self._runs[digest] = known or self.view.observations.of_contender(digest)
        found = [run for digest in revision.variants for run in self._runs[digest]]
        while len(self._runs) > _REMEMBERED_REVISIONS:
            del self._runs[next(iter(self._runs))]
        return found

    def groups_of(self, revision: Revision) -> frozenset[int]:
        for digest in revision.variants.keys() - self._groups.keys():
            self._groups[digest] = self.view.observations.groups_of(digest)
        own = [self._groups[digest] for digest in revision.variants]
        return own[0] if len(own) == 1 else frozenset().union(*own)

    def manifests(self, runs: Iterable[Observation]) -> dict[int, tuple[str, JsonObject]]:
        """Reads the digest and the manifest of each run, by its `seq`."""
        stored = self.view.observations.run_objects(run.seq for run in runs)
        return {found.seq: (found.digest, self.view.parsed(found)) for found in stored}

    def placings(self, revisions: Sequence[Revision]) -> dict[int, Placing]:
        """Says which series each group of one project's revisions belongs to.

        The whole default branch bears on that, so that a part of it is cut into the same series.
        """
        project = revisions[-1].project
        if project not in self._followed:
            self._followed[project] = set(map(self.groups_of, self.lineage(project).followed()))
        together = frozenset({*self._followed[project], *map(self.groups_of, revisions)})
        if together not in self._placings:
            self._placings[together] = self.reader.placings(together)
        return self._placings[together]

    def overlap_with(
        self, head: Revision, testbed: str | None = None
    ) -> Callable[[Revision], bool]:
        """Makes a test of whether a revision ran any of the head's benchmarks."""

        def overlaps(other: Revision) -> bool:
            placings = self.placings([other, head])
            theirs, ours = (
                (placings[group] for group in self.groups_of(revision) if group in placings)
                for revision in (other, head)
            )
            wanted = {p.benchmark for p in ours if testbed in (None, p.setup.testbed)}
            return any(placing.benchmark in wanted for placing in theirs)

        return overlaps

    def rows(
        self,
        revisions: Sequence[Revision],
        runs_of: Callable[[Revision], Iterable[Observation]] | None = None,
    ) -> list[SeriesRow]:
        """Sorts the runs of one project's revisions into series. `runs_of` may leave some out."""
        placings, future = self.placings(revisions), future_from()
        cells: dict[tuple[BenchmarkKey, Measure | None], dict[int, Cell]] = {}
        last_setups = {}

        def age(run: Observation) -> tuple[bool, int, int]:
            # A run that is dated in the future must not outlast a failure that came after it.
            return run.observed < future, run.observed, run.seq

        for position, revision in enumerate(revisions):
            variants = {digest_bytes(digest): name for digest, name in revision.variants.items()}
            for run in sorted((runs_of or self.runs_of)(revision), key=age):
                if placing := placings.get(run.group_id):
                    setup, benchmark, measure = placing
                    key = (benchmark, variants[run.contender]), measure if run.passed else None
                    cells.setdefault(key, {}).setdefault(position, Cell([])).runs.append(run)
                    last_setups[key] = setup
        by_benchmark: dict[BenchmarkKey, list[SeriesRow]] = {}
        for key, own in cells.items():
            by_benchmark.setdefault(key[0], []).append(SeriesRow(last_setups[key], *key, own))
        return [row for rows in by_benchmark.values() for row in _with_failures(rows, age)]


def _with_failures(
    rows: list[SeriesRow], age: Callable[[Observation], tuple[bool, int, int]]
) -> Iterator[SeriesRow]:
    """A failure stands in for each metric that its benchmark had, unless a later run passed."""
    measured = [row for row in rows if row.measure]
    if len(measured) in (0, len(rows)):
        yield from rows
        return
    (failures,) = (row.cells for row in rows if not row.measure)
    passed = sorted({position for row in measured for position in row.cells})
    for row in measured:
        cells = dict(row.cells)
        for position, failure in failures.items():
            own = row.cells.get(position)
            nearest = max((at for at in passed if at <= position), default=passed[0])
            if nearest in row.cells and (own is None or age(failure.newest) > age(own.newest)):
                cells[position] = failure
        yield row._replace(cells=dict(sorted(cells.items())))
