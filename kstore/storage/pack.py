"""Defines the pack format of `spec/storage.md`: a header, blocks, a table and a trailer."""

from collections.abc import Iterable
from typing import NamedTuple

import msgpack
from blake3 import blake3

from kstore.model.digests import HASH_BYTES, ObjectType
from kstore.model.errors import DamagedError
from kstore.model.limits import KIB, MAX_BLOB_BYTES, MIB

FORMAT = 1
PACKS = "packs"

PACK_MAGIC = b"KSTPACK\n" + FORMAT.to_bytes(4)
NONCE_BYTES = 16
HEADER_BYTES = len(PACK_MAGIC) + NONCE_BYTES
TRAILER_BYTES = 4 + HASH_BYTES

TARGET_BLOCK_BYTES = 32 * KIB
MAX_BLOCK_BYTES = 2 * MIB
MAX_PACK_BYTES = 64 * MIB


def compressed_bound(size: int) -> int:
    """Returns an upper limit on the stored size of a block of `size` bytes."""
    return size + size // 128 + KIB


class PackRef(NamedTuple):
    """Describes a pack as the head lists it."""

    name: str
    """This is the blake3 of the whole file, in hex."""
    size: int
    objects: int
    table_size: int
    """This is the table and the trailer together, so that one range request fetches both."""

    @property
    def path(self) -> str:
        return f"{PACKS}/{self.name}"

    def is_plausible(self) -> bool:
        if len(self.name) != 2 * HASH_BYTES or any(type(number) is not int for number in self[1:]):
            return False
        largest = compressed_bound(MAX_BLOB_BYTES) + KIB if self.objects == 1 else MAX_PACK_BYTES
        return (
            self.objects > 0
            and TRAILER_BYTES + self.objects * HASH_BYTES < self.table_size
            and self.table_size <= TRAILER_BYTES + KIB + self.objects * 4 * HASH_BYTES
            and HEADER_BYTES + self.table_size < self.size <= largest
        )


class Block(NamedTuple):
    """Describes a block, as a row of a pack's table does."""

    pack: str
    type: ObjectType
    offset: int
    size: int
    raw_size: int
    checksum: bytes
    packed_ids: bytes
    """These are the ids of its objects, end to end."""

    @property
    def ids(self) -> list[bytes]:
        packed = self.packed_ids
        return [packed[start : start + HASH_BYTES] for start in range(0, len(packed), HASH_BYTES)]

    @property
    def is_full(self) -> bool:
        """Tells whether to copy the block as it is, as nothing more would be packed with it."""
        return self.type == ObjectType.BLOB or self.raw_size >= TARGET_BLOCK_BYTES

    @property
    def place(self) -> str:
        return f"{PACKS}/{self.pack}: the block at byte {self.offset:,}"


def count_objects(blocks: Iterable[Block]) -> int:
    return sum(len(block.packed_ids) for block in blocks) // HASH_BYTES


def encode_table(blocks: Iterable[Block]) -> bytes:
    """Returns the table and the trailer."""
    rows = [[b.type.value, b.size, b.raw_size, b.checksum, b.packed_ids] for b in blocks]
    table: bytes = msgpack.packb(rows)
    return b"".join([table, len(table).to_bytes(4), blake3(table).digest()])


def table_size_in(trailer: bytes) -> int:
    """Returns the size of the table and the trailer, for a pack that no head describes."""
    return int.from_bytes(trailer[:4]) + TRAILER_BYTES


def decode_table(name: str, pack_size: int, data: bytes) -> list[Block]:
    """Reads the table and the trailer, and checks that the blocks fill the pack exactly."""
    table, trailer = data[:-TRAILER_BYTES], data[-TRAILER_BYTES:]
    if table_size_in(trailer) != len(data) or blake3(table).digest() != trailer[4:]:
        raise DamagedError(f"{PACKS}/{name}: the table is damaged: its checksum does not match")
    malformed = DamagedError(f"{PACKS}/{name}: the table is malformed")
    blocks, offset = [], HEADER_BYTES
    try:
        for type_code, size, raw_size, checksum, ids in msgpack.unpackb(table):
            block = Block(name, ObjectType(type_code), offset, size, raw_size, checksum, ids)
            if not _is_plausible(block):
                raise malformed
            blocks.append(block)
            offset += size
    except (ValueError, TypeError):
        raise malformed from None
    if offset + len(data) != pack_size:
        raise malformed
    return blocks


def _is_plausible(block: Block) -> bool:
    if tuple(map(type, block[3:])) != (int, int, bytes, bytes):
        return False
    objects, leftover = divmod(len(block.packed_ids), HASH_BYTES)
    if block.type == ObjectType.BLOB:
        fits = objects == 1 and 0 <= block.raw_size <= MAX_BLOB_BYTES
    else:
        fits = 0 < objects <= block.raw_size <= MAX_BLOCK_BYTES
    return (
        fits
        and not leftover
        and len(block.checksum) == HASH_BYTES
        and 1 < block.size <= compressed_bound(block.raw_size)
    )
