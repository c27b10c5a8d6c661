"""Defines the head file of `spec/storage.md`, which lists the packs of a store or a mirror.

In format 1 the file is only that list. In format 2 it also holds small *inline* packs, and is a row
of *segments*, so that a write can add a pack by appending one. A head is written in format 1
whenever it has no inline pack.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, starmap
from operator import attrgetter
from typing import NamedTuple

import msgpack
from blake3 import blake3

from kstore.core.model.digests import HASH_BYTES
from kstore.core.model.errors import DamagedError, NewerFormatError
from kstore.core.model.limits import MIB
from kstore.core.storage.packs import PACK_MAGIC, PackRef

HEAD = "head"
MAX_HEAD_BYTES = 4 * MIB

CUT_OFF = (
    "ends in the middle of a record. Either the power failed before that record was stored, or the "
    "file was not copied whole and later records are missing"
)

_NEWEST_FORMAT = 2
_MAGIC = b"KSTHEAD\n"
_LIST_START, _SEGMENT_START = (_MAGIC + number.to_bytes(4) for number in (1, 2))
_SEGMENT_HEADER_BYTES = len(_SEGMENT_START) + 8
_ALL_ONES = 2**32 - 1
_SECTOR_BYTES = 512
_STORE_ID_BYTES = 16
_MOST_REMAINS = 256


class Head(NamedTuple):
    """The content of a head file. `counter` grows with each change."""

    store_id: bytes
    counter: int
    packs: tuple[PackRef, ...]

    @classmethod
    def new(cls) -> "Head":
        return cls(os.urandom(_STORE_ID_BYTES), 0, ())

    def extended(self, packs: Sequence[PackRef]) -> "Head":
        """Returns the next head, which also lists `packs`."""
        return Head(self.store_id, self.counter + 1, tuple(dict.fromkeys([*self.packs, *packs])))

    def swapped(self, inputs: Sequence[PackRef], outputs: Sequence[PackRef]) -> "Head | None":
        """Returns this head minus `inputs` plus `outputs`, or None if an input has gone.

        Outputs take the place of the first input, so the order of arrival survives a merge.
        """
        removed = set(inputs)
        if not removed.issubset(self.packs):
            return None
        position = min(map(self.packs.index, removed), default=len(self.packs))
        kept = [pack for pack in self.packs if pack not in removed]
        kept[position:position] = [pack for pack in outputs if pack not in kept]
        return Head(self.store_id, self.counter + 1, tuple(kept))


class CheckedHead(NamedTuple):
    """A head file that has been checked and parsed."""

    head: Head
    data: bytes
    """The file's bytes, without a last segment that is unfinished."""
    inline: dict[str, bytes]
    """The content of each inline pack, by name."""
    hashed: blake3
    """Has taken in `data` if the file is in format 2, so that the next segment costs little."""
    is_cut_off: bool = False

    @property
    def checksum(self) -> bytes:
        return self.data[-HASH_BYTES:]

    def segment_for(self, pack: PackRef) -> bytes:
        """Returns the bytes that add an inline pack, when they follow `data` in format 2."""
        return _segment(self.hashed.copy(), self.head.store_id, self.head.counter + 1, [pack])


def encode_head(head: Head) -> bytes:
    """Returns the bytes of a head file."""
    ends = [end for end, pack in enumerate(head.packs, 1) if pack.content]
    if not ends:
        data: bytes = _LIST_START + msgpack.packb([head.store_id, head.counter, _rows(head.packs)])
        return data + blake3(data).digest()
    hashed, spans = blake3(), zip([0, *ends], [*ends, len(head.packs)], strict=True)
    return b"".join(
        _segment(hashed, head.store_id, head.counter, head.packs[start:end])
        for start, end in spans
        if start < end
    )


def _rows(packs: Sequence[PackRef]) -> list[list[object]]:
    return [[bytes.fromhex(p.name), p.size, p.objects, p.table_size] for p in packs]


def _segment(hashed: blake3, store_id: bytes, counter: int, packs: Sequence[PackRef]) -> bytes:
    """Lists packs of which only the last may be inline, and adds the segment to `hashed`."""
    body: bytes = msgpack.packb([store_id, counter, _rows(packs), packs[-1].content])
    data = _SEGMENT_START + len(body).to_bytes(4) + (len(body) ^ _ALL_ONES).to_bytes(4) + body
    checksum = hashed.update(data).digest()
    hashed.update(checksum)
    return data + checksum


def decode_head(data: bytes, where: str) -> Head:
    """Checks and parses a head. `where` names the file in messages."""
    return check_head(data, where).head


def check_head(data: bytes, where: str, earlier: CheckedHead | None = None) -> CheckedHead:
    """Checks and parses a head, or only the segments that it has gained since `earlier`."""
    if not data.startswith(_MAGIC):
        raise DamagedError(f"{where} is damaged, or is not a kstore head")
    if len(data) > MAX_HEAD_BYTES:
        raise _wrong_checksum(where)
    if data.startswith(_SEGMENT_START):
        has_grown = earlier is not None and data.startswith(earlier.data)
        return _check_segments(data, where, earlier if has_grown else None)
    # The checksum comes first, so that a changed byte is not taken for a newer format.
    if blake3(data[:-HASH_BYTES]).digest() != data[-HASH_BYTES:]:
        raise _wrong_checksum(where)
    version = int.from_bytes(data[len(_MAGIC) : len(_LIST_START)])
    if version > _NEWEST_FORMAT:
        raise NewerFormatError(
            f"{where} has format {version}, and this kstore reads up to format {_NEWEST_FORMAT}; "
            "upgrade kstore to open it"
        )
    head = _parse_body(data[len(_LIST_START) : -HASH_BYTES], version, where)
    return CheckedHead(_without_repeats(head, where), data, {}, blake3())


def _check_segments(data: bytes, where: str, earlier: CheckedHead | None) -> CheckedHead:
    hashed, end = (earlier.hashed.copy(), len(earlier.data)) if earlier else (blake3(), 0)
    parts, inline = ([earlier.head], dict(earlier.inline)) if earlier else ([], {})
    while end < len(data):
        segment = data[end : end + _stated_size(data, end)]
        checksum = hashed.copy().update(segment[:-HASH_BYTES]).digest()
        if segment[-HASH_BYTES:] != checksum:
            if parts and _is_unfinished(data, end):
                break
            raise _wrong_checksum(where)
        parts.append(_parse_segment(segment, where))
        inline.update((pack.name, pack.content) for pack in parts[-1].packs if pack.content)
        hashed.update(segment)
        end += len(segment)
    head = parts[-1]._replace(packs=tuple(chain.from_iterable(part.packs for part in parts)))
    return CheckedHead(_without_repeats(head, where), data[:end], inline, hashed, end < len(data))


def _stated_size(data: bytes, start: int) -> int:
    """Returns the size of the segment at `start`, or 0 if its header is not whole and sound."""
    header = data[start : start + _SEGMENT_HEADER_BYTES]
    length, inverse = int.from_bytes(header[-8:-4]), int.from_bytes(header[-4:])
    is_sound = header[:-8] == _SEGMENT_START and length ^ inverse == _ALL_ONES
    return _SEGMENT_HEADER_BYTES + length + HASH_BYTES if is_sound else 0


def _is_unfinished(data: bytes, start: int) -> bool:
    """Tells an append that is under way, or that a crash has cut off, from damage.

    Such a segment is the last one, and is short or has a sector that was never written.
    """
    if data.find(_SEGMENT_START, start + 1) >= 0:
        return False
    size, stated = len(data) - start, _stated_size(data, start)
    if size < (stated or _SEGMENT_HEADER_BYTES):
        return True
    sectors = range(start - start % _SECTOR_BYTES, len(data), _SECTOR_BYTES)
    pieces = (data[max(sector, start) : sector + _SECTOR_BYTES] for sector in sectors)
    return stated in (0, size) and not all(map(any, pieces))


def _parse_segment(segment: bytes, where: str) -> Head:
    return _parse_body(segment[_SEGMENT_HEADER_BYTES:-HASH_BYTES], 2, where)


def _parse_body(body: bytes, version: int, where: str) -> Head:
    """Reads the list of format 1, or that of one segment of format 2."""
    try:
        store_id, counter, rows, *rest = msgpack.unpackb(body)
        packs = list(starmap(_plausible_pack, rows))
        if len(rest) != version - 1:
            raise ValueError(version)
        for content in rest:
            if type(content) is not bytes or len(content) not in (0, packs[-1].size):
                raise ValueError("the content is not that of the last pack")
            packs[-1] = packs[-1]._replace(content=content)
    except (ValueError, TypeError, AttributeError, IndexError):
        raise _malformed(where) from None
    is_id = isinstance(store_id, bytes) and len(store_id) == _STORE_ID_BYTES
    if not (is_id and type(counter) is int and 0 <= counter < 2**63 - 1):
        raise _malformed(where)
    return Head(store_id, counter, tuple(packs))


@lru_cache(1024, typed=True)
def _plausible_pack(name: bytes, size: int, objects: int, table_size: int) -> PackRef:
    """Reads a row of a head. A write changes few of them, so they are remembered."""
    pack = PackRef(name.hex(), size, objects, table_size)
    if not pack.is_plausible():
        raise ValueError(name)
    return pack


def _without_repeats(head: Head, where: str) -> Head:
    if len(set(map(attrgetter("name"), head.packs))) < len(head.packs):
        raise _malformed(where)
    return head


def _wrong_checksum(where: str) -> DamagedError:
    return DamagedError(f"{where} is damaged: its checksum does not match")


def _malformed(where: str) -> DamagedError:
    return DamagedError(f"{where} is damaged: its list of packs is malformed")


def remains_of_inline_packs(damaged_head: bytes) -> dict[str, bytes]:
    """Returns the bytes of the inline packs by name. One that is intact gets its own name again.

    The segments that cannot be parsed are given together, as one pack that has lost its table.
    """
    if _SEGMENT_START not in damaged_head and PACK_MAGIC not in damaged_head:
        return {}
    packs: list[bytes] = []
    unparsed = []
    for segment in re.split(b"(?=%b)" % re.escape(_SEGMENT_START), damaged_head):
        with suppress(DamagedError):
            if _stated_size(segment, 0) == len(segment) and len(packs) < _MOST_REMAINS:
                packs.append(_parse_segment(segment, HEAD).packs[-1].content)
                continue
        unparsed.append(segment)
    return {blake3(data).hexdigest(): data for data in (*packs, b"".join(unparsed)) if data}
