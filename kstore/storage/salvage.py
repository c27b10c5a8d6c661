"""Finds the blocks of a pack whose table is lost, by the zstd frames that they are made of."""

from collections.abc import Iterator
from hashlib import sha256

import zstandard
from blake3 import blake3

from kstore.model.digests import ObjectType, object_id
from kstore.model.limits import KIB, MAX_BLOB_BYTES, MIB
from kstore.storage.pack import MAX_BLOCK_BYTES, Block

_TAGS = frozenset(ObjectType)


def scan_blocks(name: str, data: bytes) -> Iterator[Block]:
    """A frame has its own checksum, so one that expands is as it was written."""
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
