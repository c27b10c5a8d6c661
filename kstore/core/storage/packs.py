"""Defines the pack format of `spec/storage.md`, and reads packs from anywhere by range.

A pack is a header, blocks, a table and a trailer. All that is read is checked against a hash.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgpack
import zstandard
from blake3 import blake3

from kstore.core.model.digests import HASH_BYTES, ObjectType, object_id
from kstore.core.model.errors import DamagedError
from kstore.core.model.limits import KIB, MAX_BLOB_BYTES, MIB

PACKS = "packs"

PACK_MAGIC = b"KSTPACK\n" + (1).to_bytes(4)
NONCE_BYTES = 16
HEADER_BYTES = len(PACK_MAGIC) + NONCE_BYTES
TRAILER_BYTES = 4 + HASH_BYTES

TARGET_BLOCK_BYTES = 32 * KIB
MAX_BLOCK_BYTES = 2 * MIB
MAX_PACK_BYTES = 64 * MIB

ReadRange = Callable[[str, int, int], bytes]
"""Gives up to `length` bytes from `offset` of the pack with a name."""

_TYPES = {object_type.value: object_type for object_type in ObjectType}
_BLOB = ObjectType.BLOB
_USUAL_ROW_BYTES = 44
_STEP_BYTES = 4 * MIB
_WINDOW_BYTES = MIB
_MAX_ZSTD_WINDOW_BYTES = 8 * MIB
# zstd can expand 32,000 times, so it is fed little enough at a time to keep memory small.
_BLOB_FEED_BYTES = KIB


def _blob_decompressor() -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(max_window_size=_MAX_ZSTD_WINDOW_BYTES)


class _Coders(threading.local):
    """Making a decompressor takes longer than expanding a small block, so each thread keeps one."""

    def __init__(self) -> None:
        self.decompressor, self.for_blobs = zstandard.ZstdDecompressor(), _blob_decompressor()


_CODERS = _Coders()


class PackRef(NamedTuple):
    """A pack as the head file lists it."""

    name: str
    """The blake3 of the whole file, in hex."""
    size: int
    objects: int
    table_size: int
    """The size of the table and the trailer together, so that one range request fetches both."""
    content: bytes = b""
    """The whole pack if it is inline: the head file holds it, and its own file is a spare."""

    @property
    def path(self) -> str:
        return f"{PACKS}/{self.name}"

    @property
    def blocks(self) -> int:
        """About how many blocks the pack has, going by the size of its table."""
        return (self.table_size - self.objects * HASH_BYTES) // _USUAL_ROW_BYTES

    def is_plausible(self) -> bool:
        """Tells whether a pack could have these sizes, which a stranger may have written."""
        numbers = self.size, self.objects, self.table_size
        if len(self.name) != 2 * HASH_BYTES or any(type(number) is not int for number in numbers):
            return False
        largest = compressed_bound(MAX_BLOB_BYTES) + KIB if self.objects == 1 else MAX_PACK_BYTES
        return (
            self.objects > 0
            and TRAILER_BYTES + self.objects * HASH_BYTES < self.table_size
            and self.table_size <= TRAILER_BYTES + KIB + self.objects * 4 * HASH_BYTES
            and HEADER_BYTES + self.table_size < self.size <= largest
        )


class Block(NamedTuple):
    """A block as a row of a pack's table describes it."""

    pack: str
    type: ObjectType
    offset: int
    size: int
    raw_size: int
    checksum: bytes
    packed_ids: bytes
    """The ids of its objects, end to end."""

    @property
    def ids(self) -> list[bytes]:
        packed = self.packed_ids
        if len(packed) == HASH_BYTES:
            return [packed]
        return [packed[start : start + HASH_BYTES] for start in range(0, len(packed), HASH_BYTES)]

    @property
    def is_full(self) -> bool:
        """Tells whether to copy the block as it is, as nothing more would be packed with it."""
        return self.type == _BLOB or self.raw_size >= TARGET_BLOCK_BYTES

    @property
    def place(self) -> str:
        return f"{PACKS}/{self.pack}: the block at byte {self.offset:,}"

    def wrong_checksum(self) -> DamagedError:
        return DamagedError(f"{self.place} is damaged: its checksum does not match")


class PackReader:
    """Reads the tables and blocks of packs, and raises DamagedError at a wrong byte."""

    def __init__(self, read_range: ReadRange) -> None:
        self.read_range = read_range

    def find_moved(self, block: Block, object_id: bytes) -> Block | None:
        """Returns the block that has an object now, if a merge has taken its pack away."""
        return None

    def reading_ahead(self) -> "PackReader":
        """Returns a reader for one pass over whole local packs, which opens them far less often."""
        read_window = lru_cache(1)(self.read_range)

        def read_range(name: str, offset: int, length: int) -> bytes:
            start = offset % _WINDOW_BYTES
            if start + length > _WINDOW_BYTES:
                return self.read_range(name, offset, length)
            return read_window(name, offset - start, _WINDOW_BYTES)[start : start + length]

        return PackReader(read_range)

    def table(self, pack: PackRef) -> list[Block]:
        data = self.read_range(pack.name, pack.size - pack.table_size, pack.table_size)
        blocks = decode_table(pack.name, pack.size, data)
        if count_objects(blocks) != pack.objects:
            raise DamagedError(f"{pack.path}: the table and the head count different objects")
        return blocks

    def describe(self, name: str, size: int) -> PackRef:
        """Returns the head's entry for a pack, worked out from the file alone."""
        trailer = self.read_range(name, max(size - TRAILER_BYTES, 0), TRAILER_BYTES)
        table_size = _table_size_in(trailer)
        if table_size > min(size - HEADER_BYTES, MAX_PACK_BYTES):
            raise DamagedError(f"{PACKS}/{name}: the trailer is damaged")
        blocks = decode_table(name, size, self.read_range(name, size - table_size, table_size))
        pack = PackRef(name, size, count_objects(blocks), table_size)
        if not pack.is_plausible():
            raise DamagedError(f"{pack.path}: the pack is empty or too large")
        return pack

    def matches_name(self, pack: PackRef) -> bool:
        """Tells whether every byte of the file is as it was written, with none after them."""
        checksum = blake3()
        for chunk in self._chunks(pack.name, 0, pack.size):
            checksum.update(chunk)
        return checksum.hexdigest() == pack.name

    def stored_chunks(self, block: Block) -> Iterator[bytes]:
        """Yields a block as it is stored. Damage can raise as late as after the last piece."""
        if block.size <= _STEP_BYTES:
            yield self.stored(block)
            return
        checksum = blake3()
        for chunk in self._chunks(block.pack, block.offset, block.size):
            checksum.update(chunk)
            yield chunk
        if checksum.digest() != block.checksum:
            raise block.wrong_checksum()

    def stored(self, block: Block) -> bytes:
        data = self.read_range(block.pack, block.offset, block.size)
        if blake3(data).digest() != block.checksum:
            raise block.wrong_checksum()
        return data

    def is_intact(self, block: Block) -> bool:
        try:
            for _ in self.stored_chunks(block):
                pass
        except DamagedError:
            return False
        return True

    def blob_chunks(self, block: Block) -> Iterator[bytes]:
        """Yields a blob's bytes. Damage can raise as late as after the last piece."""
        if block.raw_size > TARGET_BLOCK_BYTES:
            yield from self._expanded(block, _blob_decompressor())
        else:
            # The thread's own decompressor must be free again before the caller goes on.
            yield from list(self._expanded(block, _CODERS.for_blobs))

    def _expanded(self, block: Block, decompressor: zstandard.ZstdDecompressor) -> Iterator[bytes]:
        frame = decompressor.decompressobj()
        identity, size, start = sha256(ObjectType.BLOB.tag), 0, len(ObjectType.BLOB.tag)
        for chunk in self.stored_chunks(block):
            for offset in range(start, len(chunk), _BLOB_FEED_BYTES):
                try:
                    data = frame.decompress(chunk[offset : offset + _BLOB_FEED_BYTES])
                except zstandard.ZstdError:
                    raise DamagedError(f"{block.place} is damaged: it does not expand") from None
                size += len(data)
                if size > block.raw_size:
                    raise DamagedError(f"{block.place} expands past its stated size")
                identity.update(data)
                yield data
            start = 0
        if not frame.eof or size != block.raw_size or identity.digest() != block.packed_ids:
            raise DamagedError(f"{block.place} does not hold the blob that the table lists")

    def _chunks(self, name: str, offset: int, length: int) -> Iterator[bytes]:
        for start in range(0, length, _STEP_BYTES):
            yield self.read_range(name, offset + start, min(_STEP_BYTES, length - start))


def split_block(block: Block, stored: bytes) -> list[bytes]:
    """Returns the manifests or statements of a block. Their ids are not checked here."""
    frame = stored[1:]
    try:
        # The frame's own claim decides how much is allocated, so it is checked first.
        if stored[:1] != block.type.tag or zstandard.frame_content_size(frame) != block.raw_size:
            raise DamagedError(f"{block.place} is not of the type and size that the table lists")
        raw = _CODERS.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        raise DamagedError(f"{block.place} is damaged: it does not expand") from None
    *objects, rest = raw.split(b"\n")
    if rest or (block.packed_ids and len(objects) * HASH_BYTES != len(block.packed_ids)):
        raise DamagedError(f"{block.place} does not hold the objects that the table lists")
    return objects


def checked_objects(block: Block, stored: bytes) -> list[bytes]:
    """Returns the manifests or statements of a block, each hashed against the table."""
    objects = split_block(block, stored)
    if b"".join([object_id(block.type, data) for data in objects]) != block.packed_ids:
        raise DamagedError(f"{block.place} does not hold the objects that the table lists")
    return objects


def encode_table(blocks: Iterable[Block]) -> bytes:
    """Returns the table and the trailer."""
    rows = [(int(b.type), b.size, b.raw_size, b.checksum, b.packed_ids) for b in blocks]
    table: bytes = msgpack.packb(rows)
    return b"".join([table, len(table).to_bytes(4), blake3(table).digest()])


def decode_table(name: str, pack_size: int, data: bytes) -> list[Block]:
    """Reads the table and the trailer, and checks that the blocks fill the pack exactly."""
    table, trailer = data[:-TRAILER_BYTES], data[-TRAILER_BYTES:]
    if _table_size_in(trailer) != len(data) or blake3(table).digest() != trailer[4:]:
        raise DamagedError(f"{PACKS}/{name}: the table is damaged: its checksum does not match")
    blocks, offset = [], HEADER_BYTES
    try:
        for type_code, size, raw_size, checksum, ids in msgpack.unpackb(table):
            block = Block(name, _TYPES[type_code], offset, size, raw_size, checksum, ids)
            if not _is_plausible(block):
                raise ValueError(block)
            blocks.append(block)
            offset += size
        if offset + len(data) != pack_size:
            raise ValueError(offset)
    except (ValueError, TypeError, KeyError):
        raise DamagedError(f"{PACKS}/{name}: the table is malformed") from None
    return blocks


def compressed_bound(size: int) -> int:
    """Returns an upper limit on the stored size of a block of `size` bytes."""
    return size + size // 128 + KIB


def count_objects(blocks: Iterable[Block]) -> int:
    return sum(len(block.packed_ids) for block in blocks) // HASH_BYTES


def _table_size_in(trailer: bytes) -> int:
    """Returns the size of the table and the trailer, for a pack that no head describes."""
    return int.from_bytes(trailer[:4]) + TRAILER_BYTES


def _is_plausible(block: Block) -> bool:
    _, object_type, _, size, raw_size, checksum, ids = block
    if not (type(size) is type(raw_size) is int and type(checksum) is type(ids) is bytes):
        return False
    objects, leftover = divmod(len(ids), HASH_BYTES)
    if object_type == _BLOB:
        fits = objects == 1 and 0 <= raw_size <= MAX_BLOB_BYTES
    else:
        fits = 0 < objects <= raw_size <= MAX_BLOCK_BYTES
    is_sized = len(checksum) == HASH_BYTES and 1 < size <= compressed_bound(raw_size)
    return fits and not leftover and is_sized
