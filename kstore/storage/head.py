"""The head is the one mutable file of a store or a mirror. `spec/storage.md` has its layout."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import msgpack
from blake3 import blake3

from kstore.model.digests import HASH_BYTES
from kstore.model.errors import DamagedError, NewerFormatError
from kstore.model.limits import MIB
from kstore.storage.pack import FORMAT, PackRef

HEAD = "head"
MAX_HEAD_BYTES = 4 * MIB

_MAGIC = b"KSTHEAD\n"
_BODY_OFFSET = len(_MAGIC) + 4
_STORE_ID_BYTES = 16


class Head(NamedTuple):
    store_id: bytes
    counter: int
    packs: tuple[PackRef, ...]

    @classmethod
    def new(cls) -> "Head":
        return cls(os.urandom(_STORE_ID_BYTES), 0, ())

    def extended(self, packs: Sequence[PackRef]) -> "Head":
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


def encode_head(head: Head) -> bytes:
    packs = [[bytes.fromhex(pack.name), *pack[1:]] for pack in head.packs]
    body: bytes = msgpack.packb([head.store_id, head.counter, packs])
    data = _MAGIC + FORMAT.to_bytes(4) + body
    return data + blake3(data).digest()


def decode_head(data: bytes, where: str) -> Head:
    """Checks and parses a head. `where` names the file in messages."""
    if not data.startswith(_MAGIC):
        raise DamagedError(f"{where} is damaged, or is not a kstore head")
    content, checksum = data[:-HASH_BYTES], data[-HASH_BYTES:]
    # The checksum comes first, so that a changed byte is not taken for a newer format.
    if len(data) > MAX_HEAD_BYTES or blake3(content).digest() != checksum:
        raise DamagedError(f"{where} is damaged: its checksum does not match")
    version = int.from_bytes(content[len(_MAGIC) : _BODY_OFFSET])
    if version > FORMAT:
        raise NewerFormatError(
            f"{where} has format {version}, and this kstore reads up to format {FORMAT}; "
            "upgrade kstore to open it"
        )
    head = _parse_body(content[_BODY_OFFSET:]) if version == FORMAT else None
    if head is None:
        raise DamagedError(f"{where} is damaged: its list of packs is malformed")
    return head


def _parse_body(body: bytes) -> Head | None:
    try:
        store_id, counter, rows = msgpack.unpackb(body)
        packs = tuple(PackRef(name.hex(), *sizes) for name, *sizes in rows)
    except (ValueError, TypeError, AttributeError):
        return None
    well_formed = (
        isinstance(store_id, bytes)
        and len(store_id) == _STORE_ID_BYTES
        and type(counter) is int
        and 0 <= counter < 2**63 - 1
        and all(pack.is_plausible() for pack in packs)
        and len({pack.name for pack in packs}) == len(packs)
    )
    return Head(store_id, counter, packs) if well_formed else None
