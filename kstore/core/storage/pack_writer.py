"""Streams objects into packs, and starts a new pack whenever one is full.

A pack is marked as unfinished until a head lists it. The mark tells what a write under way or a
crash has left from a pack that a head once listed, whose objects are lost unless it is adopted. A
mark is only a hint, so it is not synced.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

import zstandard
from blake3 import blake3

from kstore.core.model.digests import ObjectType
from kstore.core.model.limits import MIB
from kstore.core.storage.files import LOCAL, Files, NewFile
from kstore.core.storage.packs import (
    MAX_PACK_BYTES,
    NONCE_BYTES,
    PACK_MAGIC,
    PACKS,
    TARGET_BLOCK_BYTES,
    TRAILER_BYTES,
    Block,
    PackRef,
    compressed_bound,
    count_objects,
    encode_table,
)

_COMPRESSION_LEVEL = 3
_ROW_BYTES = 64
"""A row of a pack's table takes fewer bytes than this, without its ids."""

_compressors = threading.local()

_UNFINISHED = "unfinished-"


class PackWriter:
    """Writes packs. Objects of one type keep their order, and blocks are numbered as they open."""

    def __init__(
        self, files: Files, first_number: int = 0, pack_bytes: int = MAX_PACK_BYTES
    ) -> None:
        self.packs: list[PackRef] = []
        """The packs that are finished, which no head lists yet."""
        self.blocks: dict[int, Block] = {}
        """The blocks of those packs, by number."""
        self._files = files
        self._pack_bytes = pack_bytes
        self._numbers = count(first_number)
        self._open_blocks: dict[ObjectType, _OpenBlock] = {}
        self._pack: _OpenPack | None = None

    def add(self, object_type: ObjectType, object_id: bytes, data: bytes) -> tuple[int, int]:
        """Adds a manifest or a statement. Returns its block's number and its slot there."""
        block = self._open_blocks.get(object_type)
        if block is None:
            block = self._open_blocks[object_type] = _OpenBlock(next(self._numbers))
        block.ids.append(object_id)
        block.objects.append(data)
        block.size += len(data) + 1
        if block.size >= TARGET_BLOCK_BYTES:
            self._close_block(object_type)
        return block.number, len(block.ids) - 1

    def add_blob(self, object_id: bytes, size: int, chunks: Iterable[bytes]) -> int:
        """Adds a blob as a block of its own, and returns the block's number."""
        number = next(self._numbers)
        shape = Block("", ObjectType.BLOB, 0, compressed_bound(size), size, b"", object_id)
        self._write_block(number, shape, self._compressed_blob(size, chunks))
        return number

    def copy_block(self, block: Block, stored: Iterable[bytes]) -> int:
        """Adds another pack's block without expanding it, and returns its number here."""
        self._close_block(block.type)
        number = next(self._numbers)
        self._write_block(number, block, stored)
        return number

    def finish(self) -> list[PackRef]:
        """Makes all that was added durable. More can be added afterwards."""
        for object_type in list(self._open_blocks):
            self._close_block(object_type)
        self._close_pack()
        return self.packs

    def abandon(self) -> None:
        """Removes all that was written, which no head may list."""
        if self._pack is not None:
            self._pack.file.discard()
        for pack in self.packs:
            with suppress(OSError):
                self._files.remove(pack.path)
                unmark(self._files, [pack.name])

    @contextmanager
    def abandoned_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.abandon()
            raise

    def _compressed_blob(self, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
        if size <= TARGET_BLOCK_BYTES:
            # Making a compressor takes longer than compressing so little.
            yield ObjectType.BLOB.tag + _own_compressor().compress(b"".join(chunks))
            return
        frame = _new_compressor().compressobj(size)
        yield ObjectType.BLOB.tag
        yield from map(frame.compress, chunks)
        yield frame.flush()

    def _close_block(self, object_type: ObjectType) -> None:
        block = self._open_blocks.pop(object_type, None)
        if block is not None:
            shape, stored = compressed_block(object_type, block.ids, block.objects)
            self._write_block(block.number, shape, [stored])

    def _write_block(self, number: int, shape: Block, stored: Iterable[bytes]) -> None:
        """Writes a block to the open pack. `shape.size` is at least the size of `stored`."""
        row_size = _ROW_BYTES + len(shape.packed_ids)
        pack = self._pack
        if pack is None or pack.size + pack.table_bound + shape.size + row_size > self._pack_bytes:
            self._close_pack()
            pack = self._pack = _OpenPack(self._files)
        offset, checksum = pack.size, blake3()
        for chunk in stored:
            checksum.update(chunk)
            pack.write(chunk)
        _, object_type, _, _, raw_size, _, ids = shape
        size = pack.size - offset
        pack.blocks[number] = Block("", object_type, offset, size, raw_size, checksum.digest(), ids)
        pack.table_bound += row_size

    def _close_pack(self) -> None:
        pack = self._pack
        if pack is None:
            return
        finished = pack.finish()
        self.packs.append(finished)
        mark_unfinished(self._files, finished.name)
        pack.file.publish(finished.name)
        self._pack = None
        for number, block in pack.blocks.items():
            self.blocks[number] = Block(finished.name, *block[1:])


class _OpenBlock:
    """The objects of a block that is not full yet."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.ids: list[bytes] = []
        self.objects: list[bytes] = []
        self.size = 0


class _OpenPack:
    """A pack that is still a temporary file."""

    def __init__(self, files: Files) -> None:
        self.file = NewFile(files, PACKS)
        self.blocks: dict[int, Block] = {}
        self.size = 0
        self.table_bound = TRAILER_BYTES + _ROW_BYTES
        self._checksum = blake3()
        self._buffer = bytearray()
        self.write(PACK_MAGIC + os.urandom(NONCE_BYTES))

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self._buffer += data
        if len(self._buffer) >= MIB:
            self._flush()

    def finish(self) -> PackRef:
        table = encode_table(self.blocks.values())
        for start in range(0, len(table), MIB):
            self.write(table[start : start + MIB])
        self._flush()
        objects = count_objects(self.blocks.values())
        return PackRef(self._checksum.hexdigest(), self.size, objects, len(table))

    def _flush(self) -> None:
        data = bytes(self._buffer)
        self._checksum.update(data)
        self.file.write(data)
        self._buffer.clear()


def compressed_block(
    object_type: ObjectType, ids: list[bytes], objects: list[bytes]
) -> tuple[Block, bytes]:
    """Compresses manifests or statements into a block, which has no place or checksum yet."""
    raw = b"\n".join([*objects, b""])
    stored = object_type.tag + _own_compressor().compress(raw)
    return Block("", object_type, 0, len(stored), len(raw), b"", b"".join(ids)), stored


def _own_compressor() -> zstandard.ZstdCompressor:
    """Returns the thread's compressor, for whole frames."""
    if not hasattr(_compressors, "own"):
        _compressors.own = _new_compressor()
    own: zstandard.ZstdCompressor = _compressors.own
    return own


def _new_compressor() -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(_COMPRESSION_LEVEL, write_checksum=True)


def mark_unfinished(files: Files, pack_name: str) -> None:
    """Marks a pack, which must happen before the pack gets its name."""
    with suppress(OSError):
        files.close(files.create(f"{LOCAL}/{_UNFINISHED}{pack_name}"))


def unmark(files: Files, pack_names: Iterable[str]) -> None:
    """Removes the marks of packs that have been listed or deleted."""
    for name in pack_names:
        with suppress(OSError):
            files.remove(f"{LOCAL}/{_UNFINISHED}{name}")


def unfinished_packs(files: Files) -> set[str]:
    """Returns the names of the marked packs."""
    with suppress(FileNotFoundError):
        return {
            n.removeprefix(_UNFINISHED) for n in files.names(LOCAL) if n.startswith(_UNFINISHED)
        }
    return set()
