"""Parses pieces of input, and checks each manifest and statement that they hold.

Worker processes share this work. A piece is parsed into values, each value is unpacked from the
shape that people keep it in, and each fault is given its file and line.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import orjson

from kstore.core.manifests.pieces import Piece, Syntax
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import (
    Fault,
    FaultyValueError,
    FieldPath,
    Problem,
    spell_path,
    suggest,
)
from kstore.core.model.json_places import line_of
from kstore.core.model.json_values import Json, JsonObject, parse_json, plain_json
from kstore.core.model.kinds import REVISION_KINDS, RUN_KINDS, WORKLOAD_KINDS, manifest_of
from kstore.core.model.schemas.own import SUBMISSION_FORMAT
from kstore.core.model.source_notes import source_note
from kstore.core.storage.checking import manifest_entries, manifest_entry, statement_entry
from kstore.core.storage.entries import Entry, Parcel, in_blocks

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
_WRITTEN_BY_SUBMIT = "`kstore submit` wrote this file, so take it with `kstore add --submission`"

_LINES_AT_ONCE = 48
_MOST_LOCATED_FAULTS = 100
"""Finding a line costs a pass over the document, so a document reports no more than this."""


class CatalogRow(NamedTuple):
    """A run's row in a catalog export, whose rows refer to each other by ids of their own."""

    digest: str
    id: str
    supersedes: str | None


class Checked(NamedTuple):
    """The valid entries of some pieces, and what is wrong with the rest."""

    parcels: list[Parcel]
    problems: list[Problem]
    rows: Sequence[CatalogRow] = ()


def check_pieces(pieces: Iterable[Piece | Problem], most_problems: int, compress: bool) -> Checked:
    """Checks pieces up to `most_problems`. With `compress`, full blocks come ready to write."""
    entries: list[Entry] = []
    problems: list[Problem] = []
    unpacker = _Unpacker()
    for found in chain.from_iterable(_check_piece(piece, unpacker) for piece in pieces):
        if isinstance(found, Entry):
            entries.append(found)
        else:
            problems.append(found)
            if len(problems) >= most_problems:
                break
    if not entries:
        return Checked([], problems)
    parcels = list(in_blocks(entries)) if compress else [Parcel(entries)]
    return Checked(parcels, problems, unpacker.rows)


def supersession_notes(rows: Sequence[CatalogRow]) -> list[Entry]:
    """Notes each run that a row supersedes. If that run's row is not given, notes the other."""
    digests = {row.id: row.digest for row in rows}
    notes = (
        source_note(digests[row.supersedes], "superseded")
        if row.supersedes in digests
        else source_note(row.digest, "supersedes")
        for row in rows
        if row.supersedes
    )
    return list(map(manifest_entry, notes))


def _check_piece(piece: Piece | Problem, unpacker: "_Unpacker") -> Iterator[Entry | Problem]:
    if isinstance(piece, Problem):
        yield piece
    elif piece.syntax is Syntax.YAML:
        yield from _check_yaml(piece, unpacker)
    elif piece.syntax is Syntax.JSON:
        yield from _check_json(piece.data, piece, piece.first_line, unpacker)
    else:
        lines = piece.data.split(b"\n")
        for start in range(0, len(lines), _LINES_AT_ONCE):
            part = lines[start : start + _LINES_AT_ONCE]
            yield from _if_all_manifests(part) or _check_lines(part, piece, start, unpacker)


def _if_all_manifests(lines: list[bytes]) -> list[Entry] | None:
    """Checks lines quickly if each holds one valid manifest, as most do."""
    try:
        values = [parse_json(line) for line in lines[:1] if line]
        if values and isinstance(values[0], dict) and "kind" in values[0]:
            return manifest_entries([*values, *map(parse_json, filter(None, lines[1:]))])
    except FaultyValueError:
        pass
    return None


def _check_lines(
    lines: list[bytes], piece: Piece, start: int, unpacker: "_Unpacker"
) -> Iterator[Entry | Problem]:
    for number, line in enumerate(lines, piece.first_line + start):
        if line and not line.isspace():
            # Files joined with `cat` have a byte order mark at each seam.
            yield from _check_json(line.removeprefix(b"\xef\xbb\xbf"), piece, number, unpacker)


def _check_json(
    data: bytes, piece: Piece, first_line: int, unpacker: "_Unpacker"
) -> Iterable[Entry | Problem]:
    try:
        found = _until_too_faulty(unpacker.unpack(parse_json(data)))
    except FaultyValueError as error:
        found = list(error.faults)
    if len(found) == 1 and isinstance(found[0], Entry):
        return (found[0],)
    faults = [item for item in found if isinstance(item, Fault)]
    entries = [item for item in found if isinstance(item, Entry)]
    if not faults:
        return entries
    return [*entries, *locate_json_faults(faults, piece._replace(first_line=first_line, data=data))]


def _until_too_faulty(items: Iterable[Entry | Fault]) -> list[Entry | Fault]:
    found, faults = [], 0
    for item in items:
        found.append(item)
        faults += isinstance(item, Fault)
        if faults == _MOST_LOCATED_FAULTS:
            break
    return found


def _check_yaml(piece: Piece, unpacker: "_Unpacker") -> Iterator[Entry | Problem]:
    # The YAML parser is slow to load, and bulk input is JSON.
    from kstore.core.manifests.yaml_documents import yaml_documents

    is_empty = True
    try:
        for document in yaml_documents(piece.data.decode()):
            is_empty = False
            for found in unpacker.unpack(document.value):
                if isinstance(found, Entry):
                    yield found
                else:
                    yield from _located([found], piece, document.line_of)
    except FaultyValueError as error:
        yield from _located(error.faults, piece, lambda path: 1)
    else:
        if is_empty:
            yield Problem(piece.label, 1, "", "the file is empty apart from comments")


def locate_json_faults(faults: Iterable[Fault], piece: Piece) -> Iterator[Problem]:
    """Gives the faults of one JSON document their file and line."""
    text = piece.data.decode(errors="replace")
    return _located(faults, piece, lambda path: line_of(text, path) if "\n" in text else 1)


def _located(
    faults: Iterable[Fault], piece: Piece, find_line: Callable[[FieldPath], int]
) -> Iterator[Problem]:
    for fault in faults:
        line = piece.first_line - 1 + (fault.line or find_line(fault.path))
        if piece.syntax is Syntax.VALUES:
            yield Problem(f"item {line}", None, spell_path(fault.path), fault.message)
        else:
            yield Problem(piece.label, line, spell_path(fault.path), fault.message)


class _Unpacker:
    """Finds the objects in a value: a manifest, a list, a record, a submission or a catalog row."""

    def __init__(self) -> None:
        # A catalog repeats the same few protocols and environments in every record.
        self._record_parts: dict[bytes, Entry] = {}
        self.rows: list[CatalogRow] = []

    def unpack(self, value: Json, path: FieldPath = ()) -> Iterable[Entry | Fault]:
        """Yields an entry for each object, and a fault for each thing that is wrong."""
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
        """Reads a row of a catalog export. Tables of what kstore derives itself are skipped."""
        if "manifest" in row:
            found = list(self.unpack(row["manifest"], (*path, "manifest")))
            yield from found
            if found and isinstance(found[0], Entry) and found[0].kind in RUN_KINDS:
                digest, replaced = digest_text(found[0].digest), row.get("supersedesId")
                self.rows.append(CatalogRow(digest, str(row.get("id")), replaced and str(replaced)))
                if row.get("retractedAt"):
                    yield from _checked(source_note(digest, "retracted"), path)
        elif table == "artifacts":
            for note in _artifact(row):
                yield from _checked(note, path)
        elif table == "sources":
            yield from _checked(_data_source(row), path)

    def _record(self, record: JsonObject, path: FieldPath) -> Iterator[Entry | Fault]:
        """Yields the run and then its parts, whose digests the run may leave out."""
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
        is_sent = isinstance(value, dict) and value.get("format") == SUBMISSION_FORMAT
        yield Fault(path, _WRITTEN_BY_SUBMIT if is_sent else UNKNOWN_SHAPE)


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
