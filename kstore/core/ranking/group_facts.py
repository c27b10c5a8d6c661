"""Reads what a group measures: its operation, hardware, dtypes and axes, and its title."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import attrs

from kstore.core.model.digests import short
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import WORKLOAD_KINDS
from kstore.core.model.manifest_text import flatten, title_of
from kstore.core.model.spellings import UNKNOWN, architecture_names
from kstore.core.model.text import count
from kstore.core.model.workloads import (
    AxisValue,
    InputCase,
    Shape,
    cases_of,
    constant_axes,
    dtypes_in,
)
from kstore.core.storage.index.runs import Group
from kstore.core.storage.snapshot import Snapshot

_REMEMBERED = 4096
_Fact = TypeVar("_Fact")


@attrs.frozen(kw_only=True)
class GroupFacts:
    """What a group measures, and on which hardware."""

    group: str
    """The group's ref."""
    title: str
    """The operation's title, the benchmark's name, or the served model and its scenario."""
    operation: str
    """The operation's family, the benchmark's suite, or the served model."""
    gpu: str | None
    """The hardware's product name, which may be a processor or a testbed."""
    gpu_count: int | None
    architecture: str | None
    dtypes: tuple[str, ...]
    """The dtypes of the input tensors, in their usual spelling."""
    axes: Mapping[str, AxisValue] = attrs.field(hash=False)
    """The axes or parameters that have one value in all cases, constant axes included."""
    shapes: Mapping[str, Shape] = attrs.field(hash=False)
    """The input tensors that have one shape in all cases."""
    cases: int
    """The number of cases, which is above 1 only for a suite."""
    harness: str
    measure: str
    """The statistic and the metric that rank, such as `median latency`."""

    @property
    def hardware(self) -> str:
        """The hardware's name, with the number of GPUs if there are several."""
        several = f" × {self.gpu_count}" if (self.gpu_count or 1) > 1 else ""
        return (self.gpu or "") + several

    @property
    def sizes(self) -> str:
        """The axes, as in `hidden_size=4096, suite of 14 cases`."""
        suite = [f"suite of {count(self.cases, 'case')}"] * (self.cases > 1)
        return ", ".join([*(f"{name}={value}" for name, value in self.axes.items()), *suite])

    @property
    def heading(self) -> str:
        """The title, sizes, dtypes and hardware on one line."""
        parts = (self.title, self.sizes, " ".join(self.dtypes), self.hardware)
        return " · ".join(filter(None, parts))


class _GroupInputs(NamedTuple):
    """The part of a group's facts that is enough to tell whether its sizes fit."""

    title: str
    operation: str
    cases: list[InputCase]
    fixed: Mapping[str, int]
    dtypes: list[str]


class FactsReader:
    """Reads the facts of groups, and remembers the manifests that they share."""

    def __init__(self, view: Snapshot, *, lasting: bool = False) -> None:
        """With `lasting`, later reads of the store reuse the facts, so hand out only copies."""
        remembered = view.remembered if lasting else _for_this_reader
        self._view = view
        self._member_of = lru_cache(_REMEMBERED)(lambda n: view.runs.any_in_group(n).digest)
        self.manifest = lru_cache(_REMEMBERED)(self._read_manifest)
        self.inputs = remembered("inputs", self._read_inputs)
        self.facts = remembered("facts", self._read_facts)
        self.hardware = remembered("hardware", self._read_hardware)
        self._traits = remembered("traits", lambda group: dict(self._read_traits(group)))

    def spec(self, digest: str | None, *kinds: str) -> JsonObject:
        """Reads a manifest's spec, which is empty if the manifest is absent."""
        spec: JsonObject = (self.manifest(digest, *kinds) or {}).get("spec", {})
        return spec

    def _read_hardware(self, group: Group) -> JsonObject:
        """Returns an environment's `hardware`, or a serving topology in the same terms."""
        if not group.basis.model:
            environment = self.spec(group.basis.environment, "ExecutionEnvironment")
            hardware: JsonObject = environment.get("hardware", {})
            return hardware
        topology = self._member(group)["topology"]
        total = int(topology["acceleratorsPerNode"] * topology["nodeCount"])
        return {
            "vendor": topology.get("acceleratorVendor", ""),
            "product": topology["acceleratorModel"],
            "count": total,
        }

    def distinctions(self, groups: Sequence[Group]) -> list[str]:
        """Finds what tells each group from the others of the same heading, if there are any."""
        alike: dict[Hashable, list[int]] = {}
        for position, group in enumerate(groups):
            alike.setdefault(self.facts(group).heading, []).append(position)
        found = [""] * len(groups)
        for positions in alike.values():
            if len(positions) > 1:
                traits = {at: self._traits(groups[at]) for at in positions}
                for at, words in _told_apart(traits).items():
                    found[at] = ", ".join(words)
        return found

    def _read_manifest(self, digest: str | None, *kinds: str) -> JsonObject | None:
        return self._view.manifest(digest, *kinds) if digest else None

    def _read_facts(self, group: Group) -> GroupFacts:
        inputs, hardware = self.inputs(group), self.hardware(group)
        first, *others = inputs.cases
        metric, statistic = group.basis.ranked_on
        architecture = architecture_names(hardware)[0]
        return GroupFacts(
            group=group.ref,
            title=inputs.title,
            operation=inputs.operation,
            gpu=None if hardware.get("product", UNKNOWN) == UNKNOWN else hardware["product"],
            gpu_count=hardware.get("count"),
            architecture=None if architecture == UNKNOWN else architecture,
            dtypes=tuple(inputs.dtypes),
            axes={k: v for k, v in first.axes.items() if all(c.axes.get(k) == v for c in others)},
            shapes={
                k: v for k, v in first.shapes.items() if all(c.shapes.get(k) == v for c in others)
            },
            cases=len(inputs.cases),
            harness=self._harness(group),
            measure=f"{statistic} {metric}" if metric else "no measurement",
        )

    def _read_inputs(self, group: Group) -> _GroupInputs:
        return self._serving_inputs(group) if group.basis.model else self._benchmark_inputs(group)

    def _benchmark_inputs(self, group: Group) -> _GroupInputs:
        workload = self.manifest(group.basis.workload, *WORKLOAD_KINDS)
        if workload is None:
            stated = self._member(group).get("sourceNative", {}).get("benchmark")
            title = stated or f"Workload {short(group.basis.workload)}"
            return _GroupInputs(title, "", [InputCase({}, {})], {}, [])
        spec = workload["spec"]
        operation = self.manifest(spec.get("operationSpecDigest"), "OperationSpec")
        declared = operation["spec"] if operation else {}
        return _GroupInputs(
            spec.get("name") or title_of(operation or workload),
            declared.get("family") or spec.get("suite", ""),
            cases_of(spec, declared),
            constant_axes(declared),
            dtypes_in(spec) or dtypes_in(declared),
        )

    def _serving_inputs(self, group: Group) -> _GroupInputs:
        """Titles a serving group by its scenario, since several benchmarks can share a workload."""
        model = self.spec(group.basis.model, "ModelRevision").get("model", "")
        if native := self._member(group).get("sourceNative"):
            title = f"{native['benchmark']} · {native['scenario'].capitalize()}"
        else:
            workload = self.manifest(group.basis.workload, "ServingWorkload")
            scenario = title_of(workload) if workload else f"Workload {short(group.basis.workload)}"
            title = scenario if model in scenario else f"{model} · {scenario}"
        return _GroupInputs(title, model, [InputCase({}, {})], {}, [])

    def _member(self, group: Group) -> JsonObject:
        return self.spec(self._member_of(group.id))

    def _harness(self, group: Group) -> str:
        protocol = self.spec(group.basis.protocol, "BenchmarkProtocol")
        harness = (self._member(group) if group.basis.model else protocol).get("harness", {})
        return " ".join(filter(None, map(harness.get, ("name", "version"))))

    def _read_traits(self, group: Group) -> Iterator[tuple[str, str]]:
        """Returns each trait's name and its words, with the most telling first."""
        basis, facts = group.basis, self.facts(group)
        yield "harness", facts.harness
        yield "measure", facts.measure
        if basis.model:
            run = self._member(group)
            stated = {name: run.get(name) for name in ("qualityPolicy", "placement")}
            setup = {**stated, **run["topology"], "model": facts.operation}
        else:
            environment = self.spec(basis.environment, "ExecutionEnvironment")
            setup = {
                **environment.get("software", {}),
                **self.hardware(group),
                **environment.get("settings", {}),
                **self.spec(basis.protocol, "BenchmarkProtocol").get("measurement", {}),
            }
        yield from ((label, f"{label} {text}") for label, text in flatten(setup))
        yield "operation", facts.operation
        workload = self.manifest(basis.workload)
        yield "workload", f"workload {workload['metadata']['name']}" if workload else ""
        yield "group", f"group {short(group.ref.rpartition('/')[2])}"


def _for_this_reader(name: str, read: Callable[[Group], _Fact]) -> Callable[[Group], _Fact]:
    return lru_cache(_REMEMBERED)(read)


def _told_apart(traits: Mapping[int, Mapping[str, str]]) -> dict[int, list[str]]:
    """Parts the groups by the first trait in which they differ, and then each part further."""
    last = ("operation", "workload", "group")
    labels = dict.fromkeys(label for own in traits.values() for label in own if label not in last)
    found: dict[int, list[str]] = {at: [] for at in traits}
    undecided = [list(traits)]
    for label in (*labels, *last):
        remaining = []
        for alike in undecided:
            parts: dict[str, list[int]] = {}
            for at in alike:
                parts.setdefault(traits[at].get(label) or f"no {label} stated", []).append(at)
            for words, part in parts.items():
                for at in part if len(parts) > 1 else ():
                    found[at].append(words)
            remaining += [part for part in parts.values() if len(part) > 1]
        undecided = remaining
    return found
