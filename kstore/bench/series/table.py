"""Builds the series table, which `compare`, `history`, the pages and exported tables all read.

A series is one metric of one benchmark of one project on one testbed, over revisions.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from heapq import merge
from itertools import chain
from typing import NamedTuple

from kstore.bench.noise import middle
from kstore.bench.project import Workspace
from kstore.bench.series.lineage import Base, Lineage, time_order
from kstore.bench.series.revisions import Revision, stored_revisions
from kstore.bench.series.setups import Measure, Placing, Setup, SetupReader
from kstore.bench.series.verdicts import stated_figures
from kstore.core.model.digests import digest_bytes
from kstore.core.model.errors import NoBaseError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import ATTEMPT_LABEL, HARDWARE_LABEL, RUNTIME_LABEL, future_from
from kstore.core.storage.index.observations import Observation
from kstore.core.storage.snapshot import Snapshot

BenchmarkKey = tuple[int, str | None]
"""A key that is equal for all metrics of one benchmark and variant."""

_REMEMBERED_REVISIONS = 128
_FARTHEST_BACK = 10
"""A testbed's recent revisions are looked for among this many times as many."""
_VERSION_LABEL = "benchmark_version"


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
        """The median of the runs, or None if the revision's newest run failed."""
        newest = self.runs[-1]
        if not newest.passed:
            return None
        return float(newest.value or 0) if len(self.runs) == 1 else middle(self.values)


class SeriesRow(NamedTuple):
    """A row of the table is one series. Its cells are by the position of their revision."""

    setup: Setup
    """The setup of the series' last revision."""
    benchmark: BenchmarkKey
    measure: Measure | None
    """A benchmark that has only ever failed has no measure."""
    cells: dict[int, Cell]


class Particulars(NamedTuple):
    """What a run's manifest says beyond its value, which decides what it can be compared with."""

    platform: tuple[str | None, str | None] = (None, None)
    """The hardware, and the runtime down to its minor version."""
    median: float | None = None

    @classmethod
    def of(cls, run: JsonObject) -> "Particulars":
        labels, spec = run["metadata"].get("labels", {}), run["spec"]
        has_figures = "timing" in spec or spec.get("measurements")
        median = stated_figures(spec)[1].get("median") if has_figures else None
        return cls(_platform(labels.get(HARDWARE_LABEL, ""), labels.get(RUNTIME_LABEL, "")), median)


class SeriesTable:
    """The series of one snapshot. The table reads them on demand, and remembers what it read."""

    def __init__(self, view: Snapshot, workspace: Workspace) -> None:
        self.view, self.workspace = view, workspace
        self.reader = SetupReader(view, workspace.settings)
        self._runs: dict[str, list[Observation]] = {}
        self._groups: dict[str, frozenset[int]] = {}
        self._facts: dict[int, Particulars] = {}
        self._placings: dict[Hashable, dict[int, Placing]] = {}
        self._followed: dict[str, set[frozenset[int]]] = {}

    @cached_property
    def projects(self) -> dict[str, Lineage]:
        """The lineage of each project, by its name."""
        found = stored_revisions(self.view)
        return {name: Lineage(found[name], self.workspace) for name in sorted(found)}

    @cached_property
    def revisions(self) -> list[Revision]:
        """All projects' revisions, oldest first."""
        return list(merge(*(own.revisions for own in self.projects.values()), key=time_order))

    def lineage(self, project: str) -> Lineage:
        """Gives a project's lineage, which is empty for kernels of no project."""
        return self.projects.get(project) or Lineage((), self.workspace)

    def runs_of(self, revision: Revision) -> list[Observation]:
        """Lists the runs of all of a revision's variants."""
        for digest in revision.variants:
            known = self._runs.pop(digest, None)
            self._runs[digest] = known or self.view.observations.of_contender(digest)
        found = [run for digest in revision.variants for run in self._runs[digest]]
        while len(self._runs) > _REMEMBERED_REVISIONS:
            del self._runs[next(iter(self._runs))]
        return found

    def groups_of(self, revision: Revision) -> frozenset[int]:
        """Gives the ids of the groups in which a revision has runs."""
        for digest in revision.variants.keys() - self._groups.keys():
            self._groups[digest] = self.view.observations.groups_of(digest)
        own = [self._groups[digest] for digest in revision.variants]
        return own[0] if len(own) == 1 else frozenset().union(*own)

    def manifests(self, runs: Iterable[Observation]) -> dict[int, tuple[str, JsonObject]]:
        """Reads the digest and the manifest of each run, by its `seq`."""
        stored = self.view.observations.run_objects(run.seq for run in runs)
        return {found.seq: (found.digest, self.view.parsed(found)) for found in stored}

    def facts(self, runs: Iterable[Observation]) -> Mapping[int, Particulars]:
        """Gives the facts of these runs by their `seq`, among those that were read before."""
        if unread := {run.seq for run in runs if run.seq not in self._facts}:
            for found in self.view.observations.run_objects(unread):
                self._facts[found.seq] = Particulars.of(self.view.parsed(found))
        return self._facts

    def recent(
        self, past: Sequence[Revision], like: Sequence[Revision], most: int
    ) -> list[Revision]:
        """Takes `most` revisions of each testbed on which one of `like` ran, oldest first.

        `past` has the revisions to take from, nearest first.
        """
        scopes: dict[frozenset[int], set[Hashable]] = {}

        def testbeds(revision: Revision) -> set[Hashable]:
            groups = self.groups_of(revision)
            if groups not in scopes:
                scopes[groups] = {setup.scope for setup in self.reader.setups(groups)}
            return scopes[groups]

        lacking = Counter(dict.fromkeys(set().union(*map(testbeds, like)), most))
        found = []
        for revision in past[: _FARTHEST_BACK * most]:
            if lacking and (useful := testbeds(revision) & lacking.keys()):
                found.append(revision)
                lacking -= Counter(useful)
        return found[::-1]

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

    def base_for(
        self, head: Revision, testbed: str | None = None, base_branch: str | None = None
    ) -> Base:
        """Chooses the nearest base that ran any of the head's benchmarks, or else the nearest.

        Raises NoBaseError if no earlier revision has results.
        """
        lineage = self.lineage(head.project)
        candidates = lineage.bases(head.id, base_branch)
        nearest = next(candidates, None)
        if nearest is None:
            branch = abridge(lineage.base_branch(head.id, base_branch))
            raise NoBaseError(
                f"found no base: no earlier revision on {branch} has results; "
                "pull or import some, or give BASE or --base-branch"
            )
        suited = (c for c in chain([nearest], candidates) if self._overlap(c[0], head, testbed))
        return lineage.explained(*next(suited, nearest), head, base_branch)

    def _overlap(self, base: Revision, head: Revision, testbed: str | None) -> bool:
        placings = self.placings([base, head])
        theirs, ours = (
            (placings[group] for group in self.groups_of(revision) if group in placings)
            for revision in (base, head)
        )
        wanted = {p.benchmark for p in ours if testbed in (None, p.setup.testbed)}
        return any(placing.benchmark in wanted for placing in theirs)

    def rows(
        self,
        revisions: Sequence[Revision],
        runs_of: Callable[[Revision], Iterable[Observation]] | None = None,
        testbed: str | None = None,
    ) -> list[SeriesRow]:
        """Sorts one project's runs into series. `runs_of` and `testbed` may leave some out."""
        placings, future = self.placings(revisions), future_from()
        cells: dict[tuple[BenchmarkKey, Measure | None], dict[int, Cell]] = {}
        last_setups = {}

        def age(run: Observation) -> tuple[bool, int, int]:
            # A run that is dated in the future must not outlast a failure that came after it.
            return run.observed < future, run.observed, run.seq

        for position, revision in enumerate(revisions):
            variants = {digest_bytes(digest): name for digest, name in revision.variants.items()}
            for run in self._of_last_attempts(sorted((runs_of or self.runs_of)(revision), key=age)):
                placing = placings.get(run.group_id)
                if placing and testbed in (None, placing.setup.testbed):
                    setup, benchmark, measure = placing
                    key = (benchmark, variants[run.contender]), measure if run.passed else None
                    cells.setdefault(key, {}).setdefault(position, Cell([])).runs.append(run)
                    last_setups[key] = setup
        by_benchmark: dict[BenchmarkKey, list[SeriesRow]] = {}
        for key, own in cells.items():
            by_benchmark.setdefault(key[0], []).append(SeriesRow(last_setups[key], *key, own))
        return [row for rows in by_benchmark.values() for row in _with_failures(rows, age)]

    def _of_last_attempts(self, runs: list[Observation]) -> list[Observation]:
        """Leaves out what a CI job has measured again. The runs are one revision's, oldest first.

        A job that is run again replaces its results, where other imports add to them.
        """
        newest = {(run.contender, run.group_id): run for run in runs}
        if len(newest) == len(runs):
            return runs
        # The runs of one file share their time, so a few show whether any job stored them.
        if not any(self.attempts({(r.contender, r.observed): r for r in runs}.values()).values()):
            return runs
        attempts = self.attempts(runs)
        last = {key: attempts[run.seq] for key, run in newest.items()}
        return [run for run in runs if last[run.contender, run.group_id] in ("", attempts[run.seq])]

    def attempts(self, runs: Iterable[Observation]) -> dict[int, str]:
        """Gives the label of the CI job that stored each run, or empty text, by the run's `seq`."""
        labels = {
            seq: run["metadata"].get("labels", {}) for seq, (_, run) in self.manifests(runs).items()
        }
        return {seq: own.get(ATTEMPT_LABEL, "") for seq, own in labels.items()}


@lru_cache(64)
def _platform(hardware: str, runtime: str) -> tuple[str | None, str | None]:
    """Runner images take patch releases all the time, so `.NET 8.0.1` is `.NET 8.0`."""
    minor = re.match(r"[^0-9]*[0-9]+(?:\.[0-9]+)?", runtime)
    return " ".join(hardware.split()) or None, minor[0] if minor else runtime or None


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


def benchmark_version(run: JsonObject) -> str | None:
    """Gives the version of the benchmark's own code, which only some tools state."""
    version: str | None = run["metadata"].get("labels", {}).get(_VERSION_LABEL)
    return version


def why_incomparable(base: JsonObject, head: JsonObject) -> str | None:
    """Says why two runs of one series measured different things, if they did."""
    versions = {benchmark_version(base), benchmark_version(head)}
    if len(versions - {None}) > 1:
        return "not comparable: the benchmark's own code changed"
    return None
