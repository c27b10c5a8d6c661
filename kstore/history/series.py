"""Sorts revisions' runs into series: one metric of one benchmark, followed over revisions."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from kstore.history.revisions import Revision
from kstore.model.digests import digest_bytes, short
from kstore.model.json_values import JsonObject
from kstore.rules.direction import RATE_ENDINGS, RATE_UNITS, TIME_UNITS
from kstore.rules.noise import middle
from kstore.rules.runs import NO_METRIC
from kstore.rules.series import (
    MIGRATED_FAMILY,
    UNSTATED_STATISTIC,
    UNSTATED_TOOL,
    Identity,
    join,
    stem,
)
from kstore.storage.index.groups import Group
from kstore.storage.index.observations import Observation
from kstore.storage.snapshot import Snapshot

_Measure = tuple[str, str, str] | None
"""The metric, the statistic and the unit. None for a benchmark's failures."""


@attrs.frozen(kw_only=True)
class Subject:
    """What a series measures. A benchmark that only ever failed has no metric."""

    benchmark: str
    label: str
    """The benchmark, and whatever tells it from its namesakes in the same report."""
    parameters: Mapping[str, str | float | bool] = attrs.field(hash=False)
    suite: str | None
    variant: str | None
    testbed: str
    metric: str | None
    statistic: str | None
    unit: str | None
    better: str

    @property
    def is_timing(self) -> bool:
        """Whether a faster host would change it."""
        unit = self.unit or ""
        return unit in TIME_UNITS or unit in RATE_UNITS or unit.endswith(RATE_ENDINGS)


class Setup(NamedTuple):
    """What the manifests that a group refers to say."""

    group: Group
    identity: Identity
    title: str
    parameters: JsonObject
    suite: str | None
    tool: str
    testbed: str


class Cell(NamedTuple):
    """The runs that one revision has in one series, oldest first."""

    runs: list[Observation]

    @property
    def values(self) -> list[float]:
        return [run.value for run in self.runs if run.value is not None]

    @property
    def value(self) -> float | None:
        """The median. None for failures."""
        return middle(self.values) if self.runs[-1].passed else None


class Line(NamedTuple):
    """A series. Its cells are by the position of their revision."""

    setup: Setup
    """That of its last revision."""
    benchmark: tuple[int, str | None]
    """Equal for all metrics of one benchmark and variant."""
    measure: _Measure
    cells: dict[int, Cell]


class SeriesReader:
    def __init__(self, view: Snapshot) -> None:
        self._view = view
        self._setups: dict[int, Setup] = {}
        self._manifests: dict[str | None, JsonObject | None] = {None: None}
        self._runs: dict[str, list[Observation]] = {}
        self._measured: dict[frozenset[str], dict[Hashable, str]] = {}

    def runs_of(self, revision: Revision) -> list[Observation]:
        for digest in revision.variants.keys() - self._runs.keys():
            self._runs[digest] = self._view.observations.of_contender(digest)
        return [run for digest in revision.variants for run in self._runs[digest]]

    def setups(self, runs: Iterable[Observation]) -> dict[int, Setup]:
        """By group."""
        wanted = {run.group_id for run in runs}
        for group in self._view.observations.groups_with_ids(wanted - self._setups.keys()):
            self._setups[group.id] = self._setup(group)
        return {number: self._setups[number] for number in sorted(wanted & self._setups.keys())}

    def environments(self, revision: Revision) -> set[str | None]:
        setups = self.setups(self.runs_of(revision)).values()
        return {setup.group.basis.environment for setup in setups}

    def overlap_with(
        self, head: Revision, testbed: str | None = None
    ) -> Callable[[Revision], bool]:
        """Tells whether a revision ran any of the head's benchmarks in the same environment."""
        wanted = {key for key, name in self._benchmarks(head).items() if testbed in (None, name)}
        return lambda other: not wanted.isdisjoint(self._benchmarks(other))

    def _benchmarks(self, revision: Revision) -> dict[Hashable, str]:
        """The testbed of each."""
        digests = frozenset(revision.variants)
        if digests not in self._measured:
            setups = self.setups(self.runs_of(revision)).values()
            self._measured[digests] = {
                (setup.identity.scope, stem(setup.identity.name)): setup.testbed for setup in setups
            }
        return self._measured[digests]

    def manifest(self, digest: str | None) -> JsonObject | None:
        if digest is not None and digest not in self._manifests:
            self._manifests[digest] = self._view.manifest(digest)
        return self._manifests[digest]

    def lines(self, columns: Sequence[tuple[Revision, Sequence[Observation]]]) -> list[Line]:
        setups = self.setups(run for _, runs in columns for run in runs)
        positions: dict[int, set[int]] = {number: set() for number in setups}
        placed = []
        for position, (revision, runs) in enumerate(columns):
            variants = {digest_bytes(digest): name for digest, name in revision.variants.items()}
            for run in sorted(run for run in runs if run.group_id in setups):
                positions[run.group_id].add(position)
                placed.append((position, variants[run.contender], run))
        numbers = _benchmark_numbers(setups, positions)
        measures = _measures(setups, numbers)
        cells: dict[tuple[tuple[int, str | None], _Measure], dict[int, Cell]] = {}
        last_groups = {}
        for position, variant, run in placed:
            key = (numbers[run.group_id], variant), measures[run.group_id] if run.passed else None
            cells.setdefault(key, {}).setdefault(position, Cell([])).runs.append(run)
            last_groups[key] = run.group_id
        return [Line(setups[last_groups[key]], *key, own) for key, own in cells.items()]

    def _setup(self, group: Group) -> Setup:
        basis = group.basis
        workload, protocol, environment = (
            self.manifest(digest) or {"kind": None, "spec": {}, "metadata": {}}
            for digest in (basis.workload, basis.protocol, basis.environment)
        )
        is_protocol = protocol["kind"] == "BenchmarkProtocol"
        tool = protocol["spec"]["harness"]["name"] if is_protocol else UNSTATED_TOOL
        migrated = protocol["spec"].get("comparability", {}).get("family") == MIGRATED_FAMILY
        named = workload["spec"] if workload["kind"] == "NamedWorkload" else {}
        parameters, suite = named.get("parameters", {}), named.get("suite")
        # These have tuples for keys, so that no parameter can pose as one of them.
        stated = {
            "suite": suite,
            "tool": None if tool == UNSTATED_TOOL else tool,
            "protocol": None if migrated else basis.protocol,
        }
        facets = {*parameters.items(), *(((k,), v) for k, v in stated.items() if v is not None)}
        name = named.get("name", basis.workload)
        return Setup(
            group,
            Identity(basis.environment, name, frozenset(facets), migrated),
            named.get("name") or _title(workload, basis.workload),
            parameters,
            suite,
            tool,
            _title(environment, basis.environment or ""),
        )


def subjects(lines: Sequence[Line]) -> list[Subject]:
    namesakes: dict[str, dict[object, dict[str, object]]] = {}
    for line in lines:
        namesakes.setdefault(line.setup.title, {}).setdefault(line.benchmark, _traits(line))
    labels = {
        benchmark: f"{title} [{', '.join(words)}]" if words else title
        for title, members in namesakes.items()
        for benchmark, words in zip(members, _telling(list(members.values())), strict=True)
    }
    return [_subject(line, labels[line.benchmark]) for line in lines]


def _subject(line: Line, label: str) -> Subject:
    setup = line.setup
    metric, statistic, unit = line.measure or (None, None, None)
    return Subject(
        benchmark=setup.group.benchmark or setup.title,
        label=label,
        parameters=setup.parameters,
        suite=setup.suite,
        variant=line.benchmark[1],
        testbed=setup.testbed,
        metric=metric,
        statistic=statistic,
        unit=unit,
        better=setup.group.better(unit) or "unknown",
    )


def _traits(line: Line) -> dict[str, object]:
    setup = line.setup
    general = {"suite": setup.suite, "variant": line.benchmark[1], "testbed": setup.testbed}
    return {**general, "tool": setup.tool, **setup.parameters}


def _telling(namesakes: list[dict[str, object]]) -> list[list[str]]:
    """For each benchmark of one name, the traits in which they are not all alike."""
    keys = dict.fromkeys(key for traits in namesakes for key in traits)
    differing = [key for key in keys if len({traits.get(key) for traits in namesakes}) > 1]
    return [
        [f"{key}={traits[key]}" for key in differing if traits.get(key) is not None]
        for traits in namesakes
    ]


def _title(manifest: JsonObject, digest: str) -> str:
    title: str = manifest["metadata"].get("title") or manifest["metadata"].get("name")
    return title or short(digest)


def _benchmark_numbers(
    setups: Mapping[int, Setup], positions: Mapping[int, set[int]]
) -> dict[int, int]:
    seen_at: dict[Identity, set[int]] = {}
    for number, setup in setups.items():
        seen_at.setdefault(setup.identity, set()).update(positions[number])
    joined = join(seen_at)
    return {number: joined[setup.identity] for number, setup in setups.items()}


def _measures(setups: Mapping[int, Setup], numbers: Mapping[int, int]) -> dict[int, _Measure]:
    """By group. A value whose statistic is not stated continues the one series that states it."""
    measures: dict[int, _Measure] = dict.fromkeys(setups)
    stated: dict[tuple[int, str, str], set[str]] = {}
    for number, setup in setups.items():
        if setup.group.basis.measure != NO_METRIC:
            metric, statistic, unit = setup.group.basis.measure.split(":")
            measures[number] = metric, statistic, unit
            known = stated.setdefault((numbers[number], metric, unit), set())
            known.update({statistic} - {UNSTATED_STATISTIC})
    for number, measure in measures.items():
        if measure and measure[1] == UNSTATED_STATISTIC:
            known = stated[numbers[number], measure[0], measure[2]]
            measures[number] = (measure[0], min(known), measure[2]) if len(known) == 1 else measure
    return measures
