"""Finds the manifests and envelopes in the shapes that people keep them in."""

import re
from collections.abc import Iterable, Iterator

import orjson

from kstore.model.digests import digest_text
from kstore.model.errors import Fault, FaultyValueError, FieldPath, suggest
from kstore.model.json_values import Json, JsonObject, plain_json
from kstore.model.kinds import REVISION_KINDS, RUN_KINDS, WORKLOAD_KINDS, manifest_of
from kstore.model.source_notes import source_note
from kstore.storage.checking import manifest_entry, statement_entry
from kstore.storage.entry import Entry

_RECORD_PARTS = {
    "protocol": ("BenchmarkProtocol",),
    "environment": ("ExecutionEnvironment",),
    "implementation": REVISION_KINDS,
    "workload": WORKLOAD_KINDS,
}
_SUBMISSION_LISTS = ("projects", "operations", "workloads", "implementations", "runs")
_SOURCE_POLICY = ("url", "attribution", "license", "terms", "verified")
UNKNOWN_SHAPE = (
    "expected a manifest (apiVersion, kind, metadata, spec), a list of them, a record, a "
    "submission or a signed statement; for a benchmark tool's output, use `kstore import`"
)


class Unpacker:
    """Yields an entry for each object in a value, and a fault for each thing that is wrong."""

    def __init__(self) -> None:
        # A catalog repeats the same few protocols and environments in every record.
        self._record_parts: dict[bytes, Entry] = {}

    def unpack(self, value: Json, path: FieldPath = ()) -> Iterable[Entry | Fault]:
        if isinstance(value, dict):
            return self._object(value, path)
        if not isinstance(value, list) or path:
            return _unexpected(value, path)
        if not value:
            return [Fault(path, "the list is empty")]
        return (found for at, item in enumerate(value) for found in self.unpack(item, (at,)))

    def _object(self, value: JsonObject, path: FieldPath) -> Iterable[Entry | Fault]:
        if "kind" in value or "apiVersion" in value or "spec" in value:
            return _checked(value, path)
        if "payload" in value or "payloadType" in value:
            return _checked(value, path, is_envelope=True)
        if "table" in value and isinstance(value.get("row"), dict):
            return self._catalog_row(value["table"], value["row"], (*path, "row"))
        if "run" in value:
            return self._record(value, path)
        if value and not value.keys().isdisjoint(_SUBMISSION_LISTS):
            return self._submission(value, path)
        return _unexpected(value, path)

    def _catalog_row(
        self, table: Json, row: JsonObject, path: FieldPath
    ) -> Iterator[Entry | Fault]:
        """The other tables hold what KernelIndex derived, which kstore derives itself."""
        if "manifest" in row:
            found = list(self.unpack(row["manifest"], (*path, "manifest")))
            yield from found
            if found and isinstance(found[0], Entry) and found[0].kind in RUN_KINDS:
                for note in _corrections(digest_text(found[0].digest), row):
                    yield from _checked(note, path)
        elif table == "artifacts":
            for note in _artifact(row):
                yield from _checked(note, path)
        elif table == "sources":
            yield from _checked(_data_source(row), path)

    def _record(self, record: JsonObject, path: FieldPath) -> Iterator[Entry | Fault]:
        """The run comes first. It may leave out the digest of a part that stands beside it."""
        run, parts = record["run"], []
        spec = run.get("spec") if isinstance(run, dict) else None
        for name in {**_RECORD_PARTS, **record}:
            if name in _RECORD_PARTS and name in record:
                found = self._record_part(record[name], (*path, name), _RECORD_PARTS[name])
                if isinstance(spec, dict) and f"{name}Digest" not in spec:
                    # A faulty part is reported once, and not again as a missing digest.
                    digest = found[0].digest if isinstance(found[0], Entry) else bytes(32)
                    spec[f"{name}Digest"] = digest_text(digest)
                parts += found
            elif name not in ("run", *_RECORD_PARTS):
                parts.append(Fault((*path, name), "unknown field" + suggest(name, _RECORD_PARTS)))
        yield from _checked(run, (*path, "run"), RUN_KINDS)
        yield from parts

    def _record_part(
        self, value: Json, path: FieldPath, kinds: tuple[str, ...]
    ) -> list[Entry | Fault]:
        try:
            spelling = orjson.dumps([kinds, value])
        except TypeError:
            return _checked(value, path, kinds)
        if spelling in self._record_parts:
            return [self._record_parts[spelling]]
        found = _checked(value, path, kinds)
        if isinstance(found[0], Entry):
            self._record_parts[spelling] = found[0]
        return found

    def _submission(self, submission: JsonObject, path: FieldPath) -> Iterator[Entry | Fault]:
        for name, items in submission.items():
            if name not in _SUBMISSION_LISTS:
                yield Fault((*path, name), "unknown field" + suggest(name, _SUBMISSION_LISTS))
            elif not isinstance(items, list):
                yield Fault((*path, name), "expected a list")
            else:
                for position, item in enumerate(items):
                    place = (*path, name, position)
                    if isinstance(item, dict) and "manifest" in item:
                        item, place = item["manifest"], (*place, "manifest")
                    yield from self.unpack(item, place)


def _checked(
    value: Json, path: FieldPath, kinds: tuple[str, ...] = (), is_envelope: bool = False
) -> list[Entry | Fault]:
    try:
        entry = statement_entry(value) if is_envelope else manifest_entry(value)
    except FaultyValueError as error:
        return [Fault((*path, *fault.path), fault.message) for fault in error.faults]
    if kinds and entry.kind not in kinds:
        return [Fault((*path, "kind"), f"expected {' or '.join(kinds)} here, not {entry.kind}")]
    return [entry]


def _unexpected(value: Json, path: FieldPath) -> Iterator[Fault]:
    try:
        plain_json(value, path)
    except FaultyValueError as error:
        yield from error.faults
    else:
        yield Fault(path, UNKNOWN_SHAPE)


def _data_source(row: JsonObject) -> JsonObject:
    policy = row["policy"] if isinstance(row.get("policy"), dict) else {}
    fields = {name: row.get(name) for name in ("slug", "name", "kind")}
    fields.update({name: policy.get(name) for name in _SOURCE_POLICY})
    spec = {name: value for name, value in fields.items() if value is not None}
    return manifest_of("DataSource", {"name": row.get("slug")}, spec)


def _artifact(row: JsonObject) -> Iterator[JsonObject]:
    """Notes where the source keeps its copy of a file, and on which terms."""
    digest = str(row.get("contentDigest"))
    if re.fullmatch("sha256:[0-9a-f]{64}", digest) and (row.get("uri") or row.get("license")):
        yield source_note(digest, "artifact", url=row.get("uri"), license=row.get("license"))


def _corrections(run: str, row: JsonObject) -> Iterator[JsonObject]:
    """An export is not signed, so what it retracts or supersedes is noted and has no effect."""
    if row.get("retractedAt"):
        yield source_note(run, "retracted")
    if row.get("supersedesId"):
        yield source_note(run, "supersedes")
