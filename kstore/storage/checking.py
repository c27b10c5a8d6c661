"""Turns values and stored bytes into entries. Nothing enters a store by another way."""

from collections.abc import Iterable, Iterator
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson

from kstore.model.digests import ObjectType, digest_bytes, object_id
from kstore.model.errors import FaultyValueError
from kstore.model.json_values import Json, parse_json
from kstore.model.kinds import RUN_KINDS, STATEMENT, WORKLOAD_KINDS
from kstore.model.limits import KIB
from kstore.model.manifest import check_manifest
from kstore.rules.groups import workload_facts
from kstore.rules.runs import names_its_source, run_facts
from kstore.storage.batches import BlockEntries
from kstore.storage.block_walk import CheckedBlock, Rejected, walk_blocks
from kstore.storage.entry import Entry
from kstore.storage.pack import Block
from kstore.storage.pack_reader import PackReader, split_block

if TYPE_CHECKING:
    from kstore.model.envelope import Envelope

_TASK_BYTES = 512 * KIB
_MANIFEST = ObjectType.MANIFEST


def manifest_entry(value: Json, for_index: bool = True) -> Entry:
    """Raises FaultyValueError. `value` is normalised in place."""
    data, digest = check_manifest(value)
    kind = value["kind"]
    return Entry(
        _MANIFEST,
        object_id(_MANIFEST, data),
        digest,
        data,
        kind,
        value["metadata"]["name"],
        names_its_source(value),
        run_facts(value) if kind in RUN_KINDS else None,
        workload_facts(value["spec"]) if for_index and kind in WORKLOAD_KINDS else None,
        (),
        kind == "SourceRevision"
        or (kind == "ImplementationRevision" and "project" in value["metadata"].get("labels", ())),
    )


def statement_entry(value: Json) -> Entry:
    """Raises FaultyValueError."""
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
    """What the caller needs of each entry. All checks are made either way."""

    ALL = "all"
    FOR_INDEX = "all but its data"
    FOR_AUDIT = "only what an audit of the index compares"


def check_blocks(
    blocks: Iterable[Block], reader: PackReader, workers: int = 0, detail: Detail = Detail.ALL
) -> Iterator[CheckedBlock]:
    """Re-hashes, validates and re-canonicalises every object of the blocks, in order."""
    return walk_blocks(partial(_check_objects, detail), blocks, reader, workers, _TASK_BYTES)


def _check_objects(detail: Detail, block: Block, stored: bytes) -> list[Entry | Rejected]:
    objects = zip(block.ids, split_block(block, stored), strict=True)
    for_index = detail is not Detail.FOR_AUDIT
    found: list[Any] = [_check_object(block, i, data, for_index) for i, data in objects]
    if detail is not Detail.ALL and Rejected not in map(type, found):
        found = BlockEntries(found)
    return found


def _check_object(block: Block, listed_id: bytes, data: bytes, for_index: bool) -> Entry | Rejected:
    try:
        # The faster parser is safe here: all that it lets through fails the comparison below.
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = None
    try:
        value = value or parse_json(data)
        entry = (
            manifest_entry(value, for_index) if block.type == _MANIFEST else statement_entry(value)
        )
    except FaultyValueError as error:
        reason = f"is invalid: {error.problems[0]}"
    else:
        if entry.data == data and entry.id == listed_id:
            return entry
        reason = "is not in canonical form" if entry.data != data else "is not what the table lists"
    return Rejected(listed_id, f"{block.place}: object {listed_id.hex()[:12]} {reason}")
