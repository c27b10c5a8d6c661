"""Reads what comparison groups measured, and decides which of them continue each other."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from kstore.bench.formats.equivalents import Stated, restated
from kstore.bench.formats.home import without_path
from kstore.bench.formats.machines import DESCRIBED_LABEL, UNKNOWN, environment_spec
from kstore.bench.formats.results import Machine
from kstore.bench.series.identities import Identity, join
from kstore.bench.settings import Settings
from kstore.core.model.digests import short
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import manifest_of
from kstore.core.model.manifest import manifest_digest
from kstore.core.model.revisions import (
    MIGRATED_FAMILY,
    UNSTATED_STATISTIC,
    UNSTATED_TOOL,
    renamed,
    stem,
)
from kstore.core.ranking.groups import NO_METRIC
from kstore.core.storage.index.runs import Group
from kstore.core.storage.snapshot import Snapshot

Measure = tuple[str, str, str]
"""A measure is a metric, a statistic and a unit."""


class Setup(NamedTuple):
    """A setup is what the manifests that a group refers to say."""

    group: Group
    stated: Stated
    title: str
    testbed: str
    scope: Hashable
    """A key that is equal for environments that count as one testbed."""
    old_name: str | None = None
    """The name that its runs have, if the settings rename it."""
    is_described: bool = False
    """Whether `record` described the machine, which it once left unknown."""


class Placing(NamedTuple):
    """The series to which a group's runs belong."""

    setup: Setup
    benchmark: int
    measure: Measure | None
    """A group of failed runs has no measure."""


class SetupReader:
    """Reads and remembers groups' setups. `unused_renames` has those that it had to undo."""

    def __init__(self, view: Snapshot, settings: Settings) -> None:
        self._view, self._settings = view, settings
        self._setups: dict[int, Setup] = {}
        self.unused_renames: set[str] = set()
        self._manifests: dict[str | None, JsonObject | None] = {None: None}

    def manifest(self, digest: str | None) -> JsonObject | None:
        if digest is not None and digest not in self._manifests:
            self._manifests[digest] = self._view.manifest(digest)
        return self._manifests[digest]

    def setups(self, group_ids: Collection[int]) -> list[Setup]:
        """Gives the setups of these groups, apart from those of serving runs."""
        for group in self._view.observations.groups_with_ids(set(group_ids) - self._setups.keys()):
            self._setups[group.id] = self._setup(group)
        return [self._setups[number] for number in sorted(group_ids) if number in self._setups]

    def placings(self, measured_together: Iterable[frozenset[int]]) -> dict[int, Placing]:
        """Places each group in a series, given the set of groups of each revision."""
        seen_at: dict[int, set[int]] = {}
        for position, group_ids in enumerate(measured_together):
            for number in group_ids:
                seen_at.setdefault(number, set()).add(position)
        setups = self._on_described_machines(self.setups(seen_at))
        setups = _restated(self._without_clashes(setups, seen_at), seen_at)
        identities = [_identity(setup) for setup in setups]
        revisions_of: dict[Identity, set[int]] = {}
        for setup, identity in zip(setups, identities, strict=True):
            # Go may leave the count out of a failure's name, which is no second count.
            is_failure = setup.stated.measure == NO_METRIC
            own = revisions_of.setdefault(identity, set())
            own.update(() if is_failure else seen_at[setup.group.id])
        numbers = join(revisions_of)
        found = [
            Placing(setup, numbers[identity], _measure(setup.stated.measure))
            for setup, identity in zip(setups, identities, strict=True)
        ]
        return {placing.setup.group.id: placing for placing in _with_statistics(found)}

    def _on_described_machines(self, setups: list[Setup]) -> list[Setup]:
        """Has what was recorded on an unknown machine continue on the first that was described."""
        if not any(setup.is_described for setup in setups):
            return setups
        spec = environment_spec(Machine())
        unknown = manifest_digest(manifest_of("ExecutionEnvironment", {"name": UNKNOWN}, spec))
        return [self._continued(setup) if setup.scope == unknown else setup for setup in setups]

    def _continued(self, setup: Setup) -> Setup:
        """Asks the whole store, so that the answer is the same whichever revisions are in view."""
        basis = setup.group.basis
        alike = self._view.groups.with_workload(basis.workload)
        others = self.setups([g.id for g in alike if g.basis.protocol == basis.protocol])
        described = {other.group.id: other for other in others if other.is_described}
        first = min(self._view.observations.in_groups(described), default=None)
        later = described[first.group_id] if first else setup
        return setup._replace(scope=later.scope, testbed=later.testbed)

    def _without_clashes(self, setups: list[Setup], seen_at: Mapping[int, set[int]]) -> list[Setup]:
        """Undoes each rename that would merge two benchmarks which one revision ran."""
        if not self._settings.renamed:
            return setups
        names: dict[Hashable, set[str | None]] = {}
        for setup in setups:
            for position in seen_at[setup.group.id]:
                names.setdefault((_identity(setup), position), set()).add(setup.old_name)
        clashing = {stem(name) for own in names.values() if len(own) > 1 for name in own if name}
        self.unused_renames |= clashing
        return [
            setup._replace(stated=setup.stated._replace(name=name), title=name, old_name=None)
            if (name := setup.old_name) and stem(name) in clashing
            else setup
            for setup in setups
        ]

    def _setup(self, group: Group) -> Setup:
        basis = group.basis
        workload, protocol, environment = (
            self.manifest(digest) or {"kind": None, "spec": {}, "metadata": {}}
            for digest in (basis.workload, basis.protocol, basis.environment)
        )
        is_protocol = protocol["kind"] == "BenchmarkProtocol"
        migrated = protocol["spec"].get("comparability", {}).get("family") == MIGRATED_FAMILY
        named = workload["spec"] if workload["kind"] == "NamedWorkload" else {}
        name = renamed(named["name"], self._settings.renamed) if named else basis.workload
        stated = Stated(
            tool=protocol["spec"]["harness"]["name"] if is_protocol else UNSTATED_TOOL,
            protocol=None if migrated else basis.protocol,
            migrated=migrated,
            name=name,
            suite=named.get("suite"),
            parameters=named.get("parameters", {}),
            measure=basis.measure,
        )
        renames, testbed = self._settings.renamed_testbeds, _title(environment, basis.environment)
        testbed = renames.get(testbed, testbed)
        is_named = testbed in renames.values()
        scope = ("named", testbed) if is_named else _as_now_stored(environment, basis.environment)
        title = name if named else _title(workload, name)
        old_name = named["name"] if named and name != named["name"] else None
        is_described = DESCRIBED_LABEL in environment["metadata"].get("labels", {})
        return Setup(group, stated, title, testbed, scope, old_name, is_described)


def _as_now_stored(environment: JsonObject, digest: str | None) -> str | None:
    """Gives the digest that an import gives today to an environment that was stored with a path."""
    spec = environment["spec"]
    stated = spec.get("software", {}).get("libraries", {})
    libraries = {name: without_path(version) for name, version in stated.items()}
    if libraries == stated:
        return digest
    software = spec["software"] | {"libraries": libraries}
    return manifest_digest(environment | {"spec": spec | {"software": software}})


def _restated(setups: list[Setup], seen_at: Mapping[int, set[int]]) -> list[Setup]:
    by_scope: dict[Hashable, list[Setup]] = {}
    for setup in setups:
        by_scope.setdefault(setup.scope, []).append(setup)
    found = []
    for own in by_scope.values():
        given = [s.stated._replace(revisions=frozenset(seen_at[s.group.id])) for s in own]
        for setup, stated in zip(own, restated(given), strict=True):
            title = setup.title if stated.name == setup.stated.name else stated.name
            found.append(setup._replace(stated=stated, title=title))
    return found


def _identity(setup: Setup) -> Identity:
    stated = setup.stated
    # These have tuples for keys, so that no parameter can pose as one of them.
    general = {
        ("suite",): stated.suite,
        ("tool",): None if stated.tool == UNSTATED_TOOL else stated.tool,
        ("protocol",): stated.protocol,
    }
    facets = {*stated.parameters.items(), *(item for item in general.items() if item[1])}
    return Identity(setup.scope, stated.name, frozenset(facets), stated.migrated)


def _measure(text: str) -> Measure | None:
    if text == NO_METRIC:
        return None
    metric, statistic, unit = text.split(":")
    return metric, statistic, unit


def _with_statistics(placings: list[Placing]) -> Iterable[Placing]:
    """A value whose statistic is not stated continues the one series that states it."""
    stated: dict[Hashable, set[str]] = {}
    for _, benchmark, measure in placings:
        if measure and measure[1] != UNSTATED_STATISTIC:
            stated.setdefault((benchmark, measure[::2]), set()).add(measure[1])
    for placing in placings:
        _, benchmark, measure = placing
        if measure and measure[1] == UNSTATED_STATISTIC:
            known = stated.get((benchmark, measure[::2]), ())
            if len(known) == 1:
                placing = placing._replace(measure=(measure[0], min(known), measure[2]))
        yield placing


def _title(manifest: JsonObject, digest: str | None) -> str:
    title: str = manifest["metadata"].get("title") or manifest["metadata"].get("name")
    return title or short(digest or "")
