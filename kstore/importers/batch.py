"""Everything that one import would add to a store."""

from collections.abc import Mapping
from typing import NamedTuple

from attrs import evolve

from kstore.importers import kernel_manifests, manifests
from kstore.importers.formats.traces import TraceResult
from kstore.importers.machines import environment_spec, testbed_spec
from kstore.importers.options import ImportOptions
from kstore.importers.provenance import UNVERSIONED, Provenance, holds_history
from kstore.importers.reading import Reading, Readings
from kstore.importers.results import PASSED, Origin, Result
from kstore.importers.trace_sets import TraceSet
from kstore.model.canonical import canonical_bytes
from kstore.model.digests import digest_text
from kstore.model.errors import FaultyValueError, abridge, spell_path
from kstore.model.instants import spell_instant
from kstore.model.json_values import JsonObject, plain_json
from kstore.model.kinds import manifest_of
from kstore.model.text import count
from kstore.rules.series import BRANCH_LABEL
from kstore.storage.blobs import Blob
from kstore.storage.checking import manifest_entry
from kstore.storage.entry import Entry

SOURCE_FILE_LABEL = "source_file"
HARDWARE_LABEL = "hardware"
_UNTITLED = ("package", "procs", "config", "gpu")


class Part(NamedTuple):
    """A checked manifest."""

    value: JsonObject
    entry: Entry

    @classmethod
    def of(cls, manifest: JsonObject) -> "Part":
        value = plain_json(manifest)
        return cls(value, manifest_entry(value))

    @property
    def digest(self) -> str:
        return digest_text(self.entry.digest)


class PendingRun(NamedTuple):
    """A run, and what has to be stored with it."""

    run: Part
    parts: tuple[Part, ...]
    """The first is the revision or implementation."""
    blobs: tuple[Blob, ...]
    """The first is the imported file."""


class PendingImport:
    """`given` holds the caller's own protocol or environment, by kind."""

    def __init__(
        self, readings: Readings, options: ImportOptions, given: Mapping[str, JsonObject]
    ) -> None:
        self.drafts: list[PendingRun] = []
        self.revisions: dict[str, None] = {}
        self.projects: dict[str, None] = {}
        self.branches: dict[str, None] = {}
        self.testbeds: dict[str, None] = {}
        self.notes = list(readings.notes)
        self._options, self._given = options, given
        self._provenance = Provenance(readings, options)
        self._traces = TraceSet(readings.companions)
        self._checked: dict[str, Part] = {}
        for reading in readings.files:
            self._add_file(reading)
        self.notes += getattr(self._provenance, "notes", [])

    def _add_file(self, reading: Reading) -> None:
        file, is_history = reading.file, holds_history(reading)
        if is_history and self._options.get("revision"):
            self.notes.append(f"{file.label} holds several revisions, so it keeps their ids")
        if reading.format.name == "kernelbench-baseline" and not self._options.get("variant"):
            self.notes.append(
                f"{file.label} does not say whether it is eager or compiled; --variant does"
            )
        source = Blob.of(reading.format.kept(file), file.label)
        self.notes += reading.notes
        for result, origin in zip(reading.results, self._provenance.origins(reading), strict=True):
            try:
                self.drafts.append(self._draft(result, origin, reading, source))
            except FaultyValueError as error:
                path, message, _ = error.faults[0]
                raise file.error(
                    f"{abridge(result.name)!r}: {spell_path(path)}: {message}"
                ) from None
        unknown = sum(r.better == "unknown" and r.status == PASSED for r in reading.results)
        if unknown:
            self.notes.append(
                f"{file.label}: {count(unknown, 'result')} of unknown direction will not be ranked "
                "or gated; --better sets one"
            )

    def _draft(self, result: Result, origin: Origin, reading: Reading, source: Blob) -> PendingRun:
        if whole := result.whole_run(self._options, {SOURCE_FILE_LABEL: source.digest}):
            return PendingRun(Part.of(whole[0]), tuple(map(self._check, whole[1:])), (source,))
        spec = manifests.measured(result)
        blobs: list[bytes] = []
        kernel_parts = isinstance(result, TraceResult) and self._kernel(
            result, origin, reading, blobs
        )
        contender, workload, *more = kernel_parts or self._named(result, origin)
        protocol = self._check(self._given.get("BenchmarkProtocol") or manifests.protocol(origin))
        environment = self._check(self._environment(origin))
        named = environment.value["metadata"]
        self.testbeds[named.get("title") or named["name"]] = None
        self.projects[origin.project or ""] = None
        if origin.branch:
            self.branches[origin.branch] = None
        parts = {
            "implementation": contender,
            "workload": workload,
            "protocol": protocol,
            "environment": environment,
        }
        spec |= {f"{role}Digest": part.digest for role, part in parts.items()}
        spec["observedAt"] = origin.observed_at and spell_instant(origin.observed_at)
        spec["sourceNative"] = {
            "source": manifests.slug(origin.tool),
            "benchmark": abridge(result.name, 200),
        }
        if isinstance(result, TraceResult):
            spec |= kernel_manifests.observed_correctness(result.trace)
        if len(result.samples) > 1:
            blobs.append(canonical_bytes({"unit": result.unit, "samples": list(result.samples)}))
            spec["evidence"] = {"rawSamples": kernel_manifests.artifact(blobs[-1])}
        # The file's digest stays out of `spec`, so that a file that grows keeps its old runs.
        described = _run_metadata(result, origin, contender, {SOURCE_FILE_LABEL: source.digest})
        run = Part.of(manifest_of("BenchmarkRun", described, spec))
        return PendingRun(run, (*parts.values(), *more), (source, *map(Blob.of, blobs)))

    def _named(self, result: Result, origin: Origin) -> list[Part]:
        self.revisions[origin.revision or UNVERSIONED] = None
        if origin.revision == UNVERSIONED:
            self.notes.append(
                f"no revision is known, so it is called {UNVERSIONED!r}; --revision sets one"
            )
        return [
            self._check(manifests.revision(origin)),
            self._check(manifests.workload(result, origin)),
        ]

    def _kernel(
        self, result: TraceResult, origin: Origin, reading: Reading, blobs: list[bytes]
    ) -> list[Part] | None:
        with reading.file.naming_faults():
            definition = self._traces.definition(result.trace, reading.file)
            solution = self._traces.solution(result.trace, reading.file)
        if definition is None or solution is None:
            self.notes.append(
                f"{reading.file.label}: without their definition and solution files, traces are "
                "known by name only; import those files with it"
            )
            return None
        origin = evolve(origin, revision=origin.revision if self._options.get("revision") else None)
        self.revisions[origin.revision or origin.variant or ""] = None
        with definition.file.naming_faults():
            operation = self._check(kernel_manifests.operation(definition.node))
            digest = operation.digest
            workload = kernel_manifests.workload_case(result.trace, definition.node, digest)
        with solution.file.naming_faults():
            contender = kernel_manifests.implementation(
                solution.node, definition.node, digest, origin
            )
            blobs.append(kernel_manifests.solution_source(solution.node))
        blobs.append(kernel_manifests.reference_source(definition.node))
        return [self._check(contender), self._check(workload), operation]

    def _environment(self, origin: Origin) -> JsonObject:
        if "ExecutionEnvironment" in self._given:
            return self._given["ExecutionEnvironment"]
        testbed = self._options.get("testbed")
        spec = testbed_spec(testbed) if testbed else environment_spec(origin.machine)
        title = testbed or f"{spec['hardware']['product']} host"
        return manifest_of("ExecutionEnvironment", manifests.metadata(title), spec)

    def _check(self, manifest: JsonObject) -> Part:
        """Thousands of runs share a few parts, so each is validated once."""
        key = repr(manifest)
        if key not in self._checked:
            self._checked[key] = Part.of(manifest)
        return self._checked[key]


def _run_metadata(
    result: Result, origin: Origin, contender: Part, labels: Mapping[str, str]
) -> JsonObject:
    metric = None if result.metric == "latency" else result.metric
    words = [result.name, *(f"{k}={v}" for k, v in result.parameters.items() if k not in _UNTITLED)]
    benchmark = " ".join(filter(None, (*words, metric)))
    measured = contender.value["metadata"]
    host = origin.machine.product
    described = manifests.metadata(
        f"{benchmark} · {measured['title']}",
        {**origin.labels, HARDWARE_LABEL: host, BRANCH_LABEL: origin.branch, **labels},
        name=f"{manifests.slug(benchmark, 120)}.{manifests.slug(measured['name'], 70)}",
    )
    return described | manifests.present(description=abridge(result.message or "", 2000))
