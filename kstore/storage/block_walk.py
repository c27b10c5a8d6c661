"""Reads blocks in order and puts each through a check, in workers if there are many."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from kstore.model.digests import ObjectType
from kstore.model.errors import DamagedError
from kstore.model.limits import KIB, MIB
from kstore.storage.entry import Entry, blob_entry
from kstore.storage.pack import Block
from kstore.storage.pack_reader import PackReader, checked_objects
from kstore.system.workers import ordered_map


class Rejected(NamedTuple):
    """Says why an object in a pack cannot be accepted."""

    id: bytes
    reason: str


class CheckedBlock(NamedTuple):
    block: Block
    objects: list[Entry | Rejected]
    """There is one item for each id of the block, or none if the block is damaged."""
    damage: str | None = None


Check = Callable[[Block, bytes], Any]
"""Takes a block of manifests or statements as it is stored, and gives `objects`. Raises
DamagedError.
"""

_Task = list[tuple[Block, bytes] | CheckedBlock]


def walk_blocks(
    check: Check, blocks: Iterable[Block], reader: PackReader, workers: int, task_bytes: int
) -> Iterator[CheckedBlock]:
    """Blobs are streamed and hashed here. A worker gets `task_bytes` of other objects at a time."""
    tasks = _tasks(blocks, reader, task_bytes)
    for checked in ordered_map(partial(_check_task, check), tasks, workers):
        yield from checked


def hash_blocks(
    blocks: Iterable[Block], reader: PackReader, workers: int
) -> Iterator[tuple[Block, str | None]]:
    """Yields each block with the damage, if any, that hashes alone can find."""
    for block, _, damage in walk_blocks(_check_ids, blocks, reader, workers, 4 * MIB):
        yield block, damage


def _check_ids(block: Block, stored: bytes) -> list[Entry | Rejected]:
    checked_objects(block, stored)
    return []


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


def _check_task(check: Check, task: _Task) -> list[CheckedBlock]:
    return [item if isinstance(item, CheckedBlock) else _check_block(check, *item) for item in task]


def _check_block(check: Check, block: Block, stored: bytes) -> CheckedBlock:
    try:
        return CheckedBlock(block, check(block, stored))
    except DamagedError as error:
        return CheckedBlock(block, [], str(error))
