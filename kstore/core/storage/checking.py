"""Turns values and stored bytes into entries. Nothing enters a store by another way.

A user's values go through `manifest_entry` or `statement_entry`. Blocks, from a mirror or from the
store itself, go through `check_blocks`. `UnlistedPack` salvages a file that no head describes.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from hashlib import sha256
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson
import zstandard
from blake3 import blake3

from kstore.core.model.digests import ObjectType, digest_bytes, object_id
from kstore.core.model.errors import DamagedError, FaultyValueError
from kstore.core.model.json_values import Json, parse_json
from kstore.core.model.kinds import REVISION_KINDS, RUN_KINDS, STATEMENT, WORKLOAD_KINDS
from kstore.core.model.limits import KIB, MAX_BLOB_BYTES, MIB
from kstore.core.model.manifest import check_manifest, check_manifests
from kstore.core.ranking.groups import names_its_source, run_facts, workload_facts
from kstore.core.storage.entries import BlockEntries, Entry, blob_entry
from kstore.core.storage.files import Files
from kstore.core.storage.index.audit import BlockSummary
from kstore.core.storage.packs import (
    MAX_BLOCK_BYTES,
    Block,
    PackReader,
    checked_objects,
    split_block,
)
from kstore.core.system.workers import ordered_map

if TYPE_CHECKING:
    from kstore.core.model.envelope import Envelope


_TASK_BYTES = 512 * KIB
_MANIFEST = ObjectType.MANIFEST
_MANIFEST_TAG = _MANIFEST.tag

_TAGS = frozenset(ObjectType)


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
    # Signatures need the cryptography package, which is slow to load.
    from kstore.core.model.envelope import check_envelope

    return envelope_entry(check_envelope(value))


def envelope_entry(envelope: "Envelope") -> Entry:
    """Returns the entry of an envelope that has been checked."""
    return Entry(
        ObjectType.STATEMENT,
        object_id(ObjectType.STATEMENT, envelope.data),
        digest_bytes(envelope.digest),
        envelope.data,
        STATEMENT,
        statements=envelope.statements,
    )


class Rejected(NamedTuple):
    """Says why an object in a pack cannot be accepted."""

    id: bytes
    reason: str


class CheckedBlock(NamedTuple):
    """A block with its objects, or with the damage that hides them."""

    block: Block
    objects: list[Entry | Rejected]
    """One item for each id of the block, or none if the block is damaged."""
    damage: str | None = None


KnownBlocks = dict[Block, CheckedBlock]
"""The blocks of the tail that a program has checked already, or has made of checked entries."""


class Detail(Enum):
    """Says what the caller needs of each entry. All checks are made either way."""

    ALL = "all"
    FOR_INDEX = "all but its data"
    FOR_AUDIT = "only what the object itself says"


def check_blocks(
    blocks: Iterable[Block], reader: PackReader, workers: int = 0, detail: Detail = Detail.ALL
) -> Generator[CheckedBlock, None, None]:
    """Re-hashes, validates and re-canonicalises every object of the blocks, in order."""
    return _walk_blocks(partial(_check_objects, detail), blocks, reader, workers, _TASK_BYTES)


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


def summarise_blocks(
    blocks: Iterable[Block], reader: PackReader, workers: int
) -> Iterator[tuple[Block, BlockSummary | list[Entry | Rejected], str | None]]:
    """Checks as `check_blocks` does, but gives only the summary of a sound manifest block."""
    return _walk_blocks(_summarise, blocks, reader, workers, _TASK_BYTES)


def _summarise(block: Block, stored: bytes) -> BlockSummary | list[Entry | Rejected]:
    sound = _if_all_sound(block, split_block(block, stored), for_index=False)
    return BlockSummary.of(sound) if sound else _check_objects(Detail.FOR_AUDIT, block, stored)


def hash_blocks(
    blocks: Iterable[Block], reader: PackReader, workers: int
) -> Iterator[tuple[Block, str | None]]:
    """Yields each block with the damage, if any, that hashes alone can find."""
    for block, _, damage in _walk_blocks(_check_ids, blocks, reader, workers, 4 * MIB):
        yield block, damage


def _check_ids(block: Block, stored: bytes) -> list[Entry | Rejected]:
    checked_objects(block, stored)
    return []


_Check = Callable[[Block, bytes], Any]
"""Gives the `objects` of a stored block of manifests or statements, or raises DamagedError."""

_Task = list[tuple[Block, bytes] | CheckedBlock]


def _walk_blocks(
    check: _Check, blocks: Iterable[Block], reader: PackReader, workers: int, task_bytes: int
) -> Generator[CheckedBlock, None, None]:
    """Puts blocks through a check in order, `task_bytes` to a worker. Blobs are hashed here."""
    tasks = _tasks(blocks, reader, task_bytes)
    for checked in ordered_map(partial(_check_task, check), tasks, workers):
        yield from checked


def _tasks(blocks: Iterable[Block], reader: PackReader, task_bytes: int) -> Iterator[_Task]:
    task: _Task = []
    size = 0
    for block in blocks:
        try:
            if block.type == ObjectType.BLOB:
                task.append(CheckedBlock(block, [_check_blob(block, reader)]))
            else:
                task.append((block, reader.stored(block)))
        except DamagedError as error:
            task.append(CheckedBlock(block, [], str(error)))
        size += block.raw_size + KIB
        if size >= task_bytes:
            yield task
            task, size = [], 0
    if task:
        yield task


def _check_blob(block: Block, reader: PackReader) -> Entry:
    digest = sha256()
    for chunk in reader.blob_chunks(block):
        digest.update(chunk)
    return blob_entry(block.packed_ids, digest.digest())


def _check_task(check: _Check, task: _Task) -> list[CheckedBlock]:
    return [item if isinstance(item, CheckedBlock) else _check_block(check, *item) for item in task]


def _check_block(check: _Check, block: Block, stored: bytes) -> CheckedBlock:
    try:
        return CheckedBlock(block, check(block, stored))
    except DamagedError as error:
        return CheckedBlock(block, [], str(error))


class UnlistedPack:
    """The readable blocks of a pack that no head describes, even if its table is lost.

    Opening a file that has gone raises FileNotFoundError.
    """

    def __init__(self, files: Files, path: str) -> None:
        self.reader = PackReader(lambda name, offset, length: files.read(path, offset, length))
        self.name = name = path.rpartition("/")[2]
        try:
            self.blocks = self.reader.table(self.reader.describe(name, files.stat(path)[0]))
            self.has_table = True
        except DamagedError:
            self.blocks = list(scan_blocks(name, files.read(path)))
            self.has_table = False

    def checked(self) -> Iterator[CheckedBlock]:
        return check_blocks(self.blocks, self.reader)

    def entries(
        self, is_wanted: Callable[[Block], bool] | None = None
    ) -> Iterator[tuple[Block, Entry]]:
        """Yields the valid objects of the wanted blocks, which by default are all."""
        for block, found, _ in check_blocks(filter(is_wanted, self.blocks), self.reader):
            yield from ((block, entry) for entry in found if isinstance(entry, Entry))


def scan_blocks(name: str, data: bytes) -> Iterator[Block]:
    """Finds the blocks of a pack whose table is lost, by the zstd frames that they are made of.

    A frame has its own checksum, so one that expands is as it was written.
    """
    position = 1
    while (frame := data.find(zstandard.FRAME_HEADER, position)) >= 0:
        block = _block_at(name, data, frame - 1) if data[frame - 1] in _TAGS else None
        position = frame + (1 if block is None else block.size)
        if block is not None:
            yield block


def _block_at(name: str, data: bytes, offset: int) -> Block | None:
    object_type = ObjectType(data[offset])
    is_blob = object_type == ObjectType.BLOB
    frame = zstandard.ZstdDecompressor(max_window_size=8 * MIB).decompressobj()
    blob_id, lines, raw_size, end = sha256(object_type.tag), bytearray(), 0, offset + 1
    while not frame.eof:
        piece = data[end : end + KIB]
        try:
            raw = frame.decompress(piece)
        except zstandard.ZstdError:
            return None
        end, raw_size = end + len(piece), raw_size + len(raw)
        if not piece or raw_size > (MAX_BLOB_BYTES if is_blob else MAX_BLOCK_BYTES):
            return None
        if is_blob:
            blob_id.update(raw)
        else:
            lines += raw
    stored = memoryview(data)[offset : end - len(frame.unused_data)]
    ids = [object_id(object_type, line) for line in bytes(lines).split(b"\n")[:-1]]
    packed_ids = blob_id.digest() if is_blob else b"".join(ids)
    return Block(
        name, object_type, offset, len(stored), raw_size, blake3(stored).digest(), packed_ids
    )
