"""Reads packs by range, from anywhere, and checks all that it returns."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from hashlib import sha256

import zstandard
from blake3 import blake3

from kstore.model.digests import HASH_BYTES, ObjectType, object_id
from kstore.model.errors import DamagedError
from kstore.model.limits import KIB, MIB
from kstore.storage.pack import (
    HEADER_BYTES,
    MAX_PACK_BYTES,
    PACKS,
    TRAILER_BYTES,
    Block,
    PackRef,
    count_objects,
    decode_table,
    table_size_in,
)

ReadRange = Callable[[str, int, int], bytes]
"""Gives up to `length` bytes from `offset` of the pack with a name."""

_STEP_BYTES = 4 * MIB
_WINDOW_BYTES = MIB
_MAX_ZSTD_WINDOW_BYTES = 8 * MIB
# zstd can expand 32,000 times, so it is fed little enough at a time to keep memory small.
_BLOB_FEED_BYTES = KIB


class PackReader:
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
        table_size = table_size_in(trailer)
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
        """A block as it is stored. Damage raises after the last piece."""
        checksum = blake3()
        for chunk in self._chunks(block.pack, block.offset, block.size):
            checksum.update(chunk)
            yield chunk
        if checksum.digest() != block.checksum:
            raise DamagedError(f"{block.place} is damaged: its checksum does not match")

    def stored(self, block: Block) -> bytes:
        return b"".join(self.stored_chunks(block))

    def is_intact(self, block: Block) -> bool:
        try:
            for _ in self.stored_chunks(block):
                pass
        except DamagedError:
            return False
        return True

    def blob_chunks(self, block: Block) -> Iterator[bytes]:
        """Yields a blob's bytes. Damage can raise as late as after the last piece."""
        frame = zstandard.ZstdDecompressor(max_window_size=_MAX_ZSTD_WINDOW_BYTES).decompressobj()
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
        raw = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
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
