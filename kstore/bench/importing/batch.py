"""Makes the runs of one import, one at a time, so that a long history needs little memory."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from attrs import evolve

from kstore.bench.formats import manifests
from kstore.bench.formats.format import Describer
from kstore.bench.formats.home import Home
from kstore.bench.formats.machines import environment_spec, runtime_of, testbed_spec
from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import PASSED, Note, Origin, Result, benchmark_of
from kstore.bench.importing.notices import Code, Notice
from kstore.bench.importing.origin import UNVERSIONED, Provenance, holds_history
from kstore.bench.importing.reading import Reading, Readings
from kstore.core.model.canonical import canonical_bytes
from kstore.core.model.digests import digest_text, short
from kstore.core.model.errors import (
    FaultyValueError,
    InputError,
    InvalidInputError,
    abridge,
    spell_path,
)
from kstore.core.model.json_values import JsonObject, plain_json
from kstore.core.model.kinds import manifest_of
from kstore.core.model.revisions import BRANCH_LABEL, HARDWARE_LABEL, RUNTIME_LABEL
from kstore.core.model.text import count
from kstore.core.model.times import spell_instant
from kstore.core.storage.checking import manifest_entry
from kstore.core.storage.entries import Blob, Entry

SOURCE_FILE_LABEL = "source_file"
_SETUP_FIELDS = ("workloadDigest", "protocolDigest", "environmentDigest")
_UNTITLED = ("package", "procs", "config", "gpu")
_OWN_MESSAGES = ("gab-custom", "hyperfine", "hyperfine2")
"""In these formats a failure's message is the user's or kstore's, and no part of a log."""


class Part(NamedTuple):
    """A manifest that has been checked, with its digest."""

    value: JsonObject
    entry: Entry
    digest: str

    @classmethod
    def of(cls, manifest: JsonObject) -> "Part":
        return cls.of_plain(plain_json(manifest))

    @classmethod
    def of_plain(cls, manifest: JsonObject) -> "Part":
        entry = manifest_entry(manifest)
        return cls(manifest, entry, digest_text(entry.digest))


class PendingRun(NamedTuple):
    """A run, and what has to be stored with it."""

    run: Part
    contender: Part
    """The revision, implementation or serving configuration that was measured."""
    parts: tuple[Part, ...]
    blobs: tuple[Blob, ...]
    file: Blob | None
    is_dated: bool = False
    """True if its time is the file's own, so that every import gives the same digest."""


class _Source(NamedTuple):
    reading: Reading
    blob: Blob | None
    origins: list[Origin]
    is_history: bool


class _Setting(NamedTuple):
    """What the runs of one origin have in common."""

    origin: Origin
    protocol: Part
    environment: Part
    labels: dict[str, str]
    observed_at: str | None
    tool: str


class _NamedMetric(NamedTuple):
    """What the runs of one metric of one benchmark have in common."""

    workload: Part
    title: str


class PendingImport:
    """The runs that an import would add, and what they are filed under.

    `given` holds the caller's own protocol or environment, by kind. With `like`, which is a run's
    spec, every run takes that run's workload and setup.
    """

    def __init__(
        self,
        readings: Readings,
        options: ImportOptions,
        given: Mapping[str, JsonObject],
        like: JsonObject | None = None,
    ) -> None:
        self.revisions: dict[str, None] = {}
        self.projects: dict[str, None] = {}
        self.branches: dict[str, None] = {}
        self.testbeds: dict[str, None] = {}
        self.suites: dict[str | None, None] = {}
        self.variants: dict[str | None, None] = {}
        self.notes: dict[Notice | str, None] = dict.fromkeys(readings.notes)
        self._options, self._given, self._like = options, given, like
        self._home = Home()
        self._checked: dict[str, Part] = {}
        self._benchmarks: dict[Hashable, _NamedMetric] = {}
        self._revision: tuple[Origin, Part] | None = None
        makers = {reading.format.describer for reading in readings.files}
        self._describers = {make: make(readings.companions) for make in makers if make}
        # Asking git can be slow, so it is done before the store is locked.
        self._provenance = Provenance(readings, options)
        self._sources = list(map(self._source, readings.files))

    def runs(self) -> Iterator[PendingRun]:
        seen: Counter[str] = Counter()
        for source in self._sources:
            setting = None
            for result, origin in zip(source.reading.results, source.origins, strict=True):
                try:
                    if setting is None or setting.origin is not origin:
                        setting = self._setting(origin, source)
                    pending = self._pending(result, setting, source)
                except FaultyValueError as error:
                    path, message, _ = error.faults[0]
                    message = f"{abridge(result.name)!r}: {spell_path(path)}: {message}"
                    raise source.reading.file.error(message, result.line) from None
                if result.origin.observed_at is None and result.status == PASSED:
                    seen[pending.run.digest] += 1
                    pending = _as_repetition(pending, seen[pending.run.digest])
                yield pending

    def _source(self, reading: Reading) -> _Source:
        file, is_history = reading.file, holds_history(reading)
        self.notes |= dict.fromkeys(reading.notes)
        if is_history and self._options.revision:
            self.notes[Notice(Code.HISTORY, file.label)] = None
        unknown = sum(r.better == "unknown" and r.status == PASSED for r in reading.results)
        if unknown and not self._like:
            notice = Notice(Code.NO_DIRECTION, file.label, count(unknown, "result"), "better")
            self.notes[notice] = None
        kept = reading.format.kept(file)
        blob = Blob.of(kept, file.label) if kept else None
        return _Source(reading, blob, list(self._provenance.origins(reading)), is_history)

    def _setting(self, origin: Origin, source: _Source) -> _Setting:
        # The file's digest stays out of `spec`, so that a file that grows keeps its old runs.
        labels = {
            RUNTIME_LABEL: runtime_of(origin.machine),
            **origin.labels,
            HARDWARE_LABEL: origin.machine.product,
            BRANCH_LABEL: origin.branch,
            SOURCE_FILE_LABEL: source.blob and source.blob.digest,
        }
        return _Setting(
            origin,
            self._check(self._given.get("BenchmarkProtocol") or manifests.protocol(origin)),
            self._check(self._given.get("ExecutionEnvironment") or self._environment(origin)),
            plain_json(manifests.label_texts(labels)),
            spell_instant(origin.observed_at) if origin.observed_at else None,
            manifests.slug(origin.tool),
        )

    def _pending(self, result: Result, setting: _Setting, source: _Source) -> PendingRun:
        if whole := self._whole_run(result, source):
            return whole
        result = self._publishable(result, source.reading)
        spec = manifests.measured(result)
        own = self._described(result, setting.origin, source.reading)
        benchmark = self._benchmark(result, setting.origin)
        contender, parts, blobs = own or (self._source_revision(setting.origin), (), ())
        setup = (parts[0] if own else benchmark.workload, setting.protocol, setting.environment)
        spec["implementationDigest"] = contender.digest
        for name, part in zip(_SETUP_FIELDS, setup, strict=True):
            spec[name] = self._like[name] if self._like else part.digest
        spec["observedAt"] = setting.observed_at
        spec["sourceNative"] = {"source": setting.tool, "benchmark": abridge(result.name, 200)}
        blobs += attach_samples(spec, result)
        described = run_metadata(result, benchmark.title, contender, setting.labels)
        run = Part.of_plain(manifest_of("BenchmarkRun", described, spec))
        parts = parts[1:] if self._like else (*setup, *parts[1:])
        is_dated = source.is_history and result.origin.observed_at is not None
        return PendingRun(run, contender, parts, blobs, source.blob, is_dated)

    def _publishable(self, result: Result, reading: Reading) -> Result:
        """Leaves out the home folder's path, and what a tool quotes from its log on a failure."""
        home, message = self._home, result.message
        if not (message or home.is_in(result.name, *result.parameters.values())):
            return result
        is_quoted = result.status != PASSED and reading.format.name not in _OWN_MESSAGES
        is_kept = self._options.keep_file or not is_quoted
        return evolve(
            result,
            name=home.hidden(result.name),
            parameters={key: home.hidden(value) for key, value in result.parameters.items()},
            message=home.hidden(message) if is_kept else None,
        )

    def _whole_run(self, result: Result, source: _Source) -> PendingRun | None:
        labels = {SOURCE_FILE_LABEL: source.blob.digest} if source.blob else {}
        try:
            whole = result.whole_run(self._options, labels)
        except InputError as error:
            if isinstance(error, InvalidInputError):
                raise
            raise source.reading.file.error(str(error), result.line) from None
        if not whole:
            return None
        contender, *parts = map(self._check, whole[1:])
        return PendingRun(Part.of(whole[0]), contender, tuple(parts), (), source.blob)

    def _described(
        self, result: Result, origin: Origin, reading: Reading
    ) -> tuple[Part, tuple[Part, ...], tuple[Blob, ...]] | None:
        """Gives the format's own contender, its workload with any further parts, and its blobs."""
        if reading.format.describer is None:
            return None
        describe: Describer = self._describers[reading.format.describer]
        # Its source is its revision, so the checkout's commit says nothing about it.
        origin = evolve(origin, revision=origin.revision if self._options.revision else None)
        found = describe(result, origin, reading.file)
        if isinstance(found, Note):
            self.notes[f"{reading.file.label}: {found.text}"] = None
            return None
        self._file_under(origin, origin.revision or origin.variant or "")
        parts = tuple(map(self._check, (found.workload, *found.others)))
        return self._check(found.contender), parts, tuple(map(Blob.of, found.blobs))

    def _source_revision(self, origin: Origin) -> Part:
        if self._revision is None or self._revision[0] is not origin:
            self._file_under(origin, origin.revision or UNVERSIONED)
            self.notes.update(self._provenance.notices.items())
            if origin.revision == UNVERSIONED:
                self.notes[Notice(Code.UNVERSIONED, UNVERSIONED, option="revision")] = None
            self._revision = origin, self._check(manifests.revision(origin))
        return self._revision[1]

    def _file_under(self, origin: Origin, revision: str) -> None:
        self.revisions[revision] = self.projects[origin.project or ""] = None
        self.suites[origin.suite] = self.variants[origin.variant] = None
        if origin.branch:
            self.branches[origin.branch] = None
        named = (self._given.get("ExecutionEnvironment") or self._environment(origin))["metadata"]
        is_absent = self._like and "ExecutionEnvironment" not in self._given
        title = named.get("title") or named["name"]
        self.testbeds[
            short(self._like["environmentDigest"]) if self._like and is_absent else title
        ] = None

    def _benchmark(self, result: Result, origin: Origin) -> _NamedMetric:
        # Python takes 1 and true for one key, and a manifest does not.
        kinds = tuple(map(type, result.parameters.values()))
        key = (benchmark_of(result), kinds, result.metric, result.better, origin.suite)
        if key not in self._benchmarks:
            workload = self._check(manifests.workload(result, origin))
            self._benchmarks[key] = _NamedMetric(workload, benchmark_title(result))
        return self._benchmarks[key]

    def _environment(self, origin: Origin) -> JsonObject:
        testbed = self._options.testbed
        spec = testbed_spec(testbed) if testbed else environment_spec(origin.machine)
        title = testbed or f"{spec['hardware']['product']} host"
        return manifest_of("ExecutionEnvironment", manifests.metadata(title), spec)

    def _check(self, manifest: JsonObject) -> Part:
        """Thousands of runs share a few parts, so each is validated once."""
        key = repr(manifest)
        if key not in self._checked:
            self._checked[key] = Part.of(manifest)
        return self._checked[key]


def benchmark_title(result: Result) -> str:
    settings = (f"{k}={v}" for k, v in result.parameters.items() if k not in _UNTITLED)
    metric = None if result.metric == "latency" else result.metric
    return " ".join(filter(None, (result.name, *settings, metric)))


def attach_samples(spec: JsonObject, result: Result) -> tuple[Blob, ...]:
    """Has a run's spec refer to its samples, and returns them as a blob if there are several."""
    if len(result.samples) < 2:
        return ()
    samples = canonical_bytes({"unit": result.unit, "samples": list(result.samples)})
    spec["evidence"] = {"rawSamples": manifests.artifact(samples)}
    return (Blob.of(samples),)


def run_metadata(
    result: Result, benchmark: str, contender: Part, labels: dict[str, str]
) -> JsonObject:
    measured = contender.value["metadata"]
    described: JsonObject = {
        "name": f"{manifests.slug(benchmark, 120)}.{manifests.slug(measured['name'], 70)}",
        "title": abridge(f"{benchmark} · {measured['title']}", 200),
    }
    if result.labels:
        labels = plain_json(manifests.label_texts(result.labels)) | labels
    if labels:
        described["labels"] = labels
    if result.message:
        described["description"] = plain_json(abridge(result.message, 2000))
    return described


def _as_repetition(pending: PendingRun, number: int) -> PendingRun:
    """Equal results without a time of their own would be one run, and then count only once."""
    manifest = pending.run.value
    if number == 1 or "sourceNative" not in manifest["spec"]:
        return pending
    manifest["spec"]["sourceNative"]["externalId"] = f"repetition {number}"
    return pending._replace(run=Part.of_plain(manifest))
