"""Turns values and stored bytes into entries. Nothing enters a store by another way."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from hashlib import sha256
from itertools import repeat
from typing import TYPE_CHECKING, Any

import orjson

from kstore.model.digests import ObjectType, digest_bytes, object_id
from kstore.model.errors import FaultyValueError
from kstore.model.json_values import Json, parse_json
from kstore.model.kinds import REVISION_KINDS, RUN_KINDS, STATEMENT, WORKLOAD_KINDS
from kstore.model.limits import KIB
from kstore.model.manifest import check_manifest, check_manifests
from kstore.rules.groups import workload_facts
from kstore.rules.runs import names_its_source, run_facts
from kstore.storage.batches import BlockEntries
from kstore.storage.block_walk import CheckedBlock, Rejected, walk_blocks
from kstore.storage.entry import Entry
from kstore.storage.index.summaries import BlockSummary
from kstore.storage.pack import Block
from kstore.storage.pack_reader import PackReader, split_block

if TYPE_CHECKING:
    from kstore.model.envelope import Envelope

_TASK_BYTES = 512 * KIB
_MANIFEST = ObjectType.MANIFEST
_MANIFEST_TAG = _MANIFEST.tag


def manifest_entry(value: Json) -> Entry:
    """Checks a manifest, which is normalised in place, or raises FaultyValueError."""
    return _entry(value, check_manifest(value), True)


def manifest_entries(values: Sequence[Json], for_index: bool = True) -> list[Entry]:
    """Checks many manifests faster than one by one, but does not say which is faulty."""
    return list(map(_entry, values, check_manifests(values), repeat(for_index)))


def _entry(value: Json, checked: tuple[bytes, bytes], for_index: bool) -> Entry:
    (data, digest), kind = checked, value["kind"]
    may_be_revision = kind in REVISION_KINDS
    fields = (
        _MANIFEST,
        sha256(_MANIFEST_TAG + data).digest(),
        digest,
        data,
        kind,
        value["metadata"]["name"],
        may_be_revision and names_its_source(value),
        run_facts(value) if kind in RUN_KINDS else None,
        workload_facts(value["spec"]) if for_index and kind in WORKLOAD_KINDS else None,
        (),
        may_be_revision and _is_revision(value),
    )
    # This takes a third of the time of calling the class.
    return tuple.__new__(Entry, fields)


def _is_revision(manifest: Json) -> bool:
    labels = manifest["metadata"].get("labels", ())
    return manifest["kind"] == "SourceRevision" or "project" in labels


def statement_entry(value: Json) -> Entry:
    """Checks an envelope and its signature, or raises FaultyValueError."""
    from kstore.model.envelope import check_envelope

    return envelope_entry(check_envelope(value))


def envelope_entry(envelope: "Envelope") -> Entry:
    return Entry(
        ObjectType.STATEMENT,
        object_id(ObjectType.STATEMENT, envelope.data),
        digest_bytes(envelope.digest),
        envelope.data,
        STATEMENT,
        statements=envelope.statements,
    )


class Detail(Enum):
    """Says what the caller needs of each entry. All checks are made either way."""

    ALL = "all"
    FOR_INDEX = "all but its data"
    FOR_AUDIT = "only what the object itself says"


def check_blocks(
    blocks: Iterable[Block], reader: PackReader, workers: int = 0, detail: Detail = Detail.ALL
) -> Iterator[CheckedBlock]:
    """Re-hashes, validates and re-canonicalises every object of the blocks, in order."""
    return walk_blocks(partial(_check_objects, detail), blocks, reader, workers, _TASK_BYTES)


def summarise_blocks(
    blocks: Iterable[Block], reader: PackReader, workers: int
) -> Iterator[tuple[Block, BlockSummary | list[Entry | Rejected], str | None]]:
    """Checks as `check_blocks` does, but gives only the summary of a sound manifest block."""
    return walk_blocks(_summarise, blocks, reader, workers, _TASK_BYTES)


def _summarise(block: Block, stored: bytes) -> BlockSummary | list[Entry | Rejected]:
    sound = _if_all_sound(block, split_block(block, stored), for_index=False)
    return BlockSummary.of(sound) if sound else _check_objects(Detail.FOR_AUDIT, block, stored)


def _check_objects(detail: Detail, block: Block, stored: bytes) -> list[Entry | Rejected]:
    lines = split_block(block, stored)
    for_index = detail is not Detail.FOR_AUDIT
    found: list[Any] = _if_all_sound(block, lines, for_index) or [
        _check_object(block, *pair) for pair in zip(block.ids, lines, strict=True)
    ]
    if detail is not Detail.ALL and Rejected not in map(type, found):
        found = BlockEntries(found)
    return found


def _if_all_sound(block: Block, lines: list[bytes], for_index: bool) -> list[Entry] | None:
    """Checks a block of manifests quickly, and returns None if it needs a closer look."""
    if block.type != _MANIFEST:
        return None
    try:
        # The faster parser is safe here: all that it lets through fails the comparison below.
        entries = manifest_entries(list(map(orjson.loads, lines)), for_index)
    except (orjson.JSONDecodeError, FaultyValueError):
        return None
    is_canonical = [entry.data for entry in entries] == lines
    is_listed = b"".join([entry.id for entry in entries]) == block.packed_ids
    return entries if is_canonical and is_listed else None


def _check_object(block: Block, listed_id: bytes, data: bytes) -> Entry | Rejected:
    try:
        value = parse_json(data)
        entry = manifest_entry(value) if block.type == _MANIFEST else statement_entry(value)
    except FaultyValueError as error:
        reason = f"is invalid: {error.problems[0]}"
    else:
        if entry.data == data and entry.id == listed_id:
            return entry
        reason = "is not in canonical form" if entry.data != data else "is not what the table lists"
    return Rejected(listed_id, f"{block.place}: object {listed_id.hex()[:12]} {reason}")
