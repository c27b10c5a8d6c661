"""Holdings are a small record by which to tell later whether a store has lost any object.

A counter cannot tell, because an old head can be put back and written to. The names of packs cannot
either, because merges change them. But a merge keeps the order of each type's objects, so the ids
of the packs that have gone must open the packs that are new.
"""

from collections.abc import Iterable
from io import BytesIO
from typing import NamedTuple

from blake3 import blake3

from kstore.model.digests import HASH_BYTES, ObjectType
from kstore.model.errors import DamagedError
from kstore.storage.folder import PackFolder
from kstore.storage.pack import PackRef


class PackContent(NamedTuple):
    """This stands for the objects of one pack, in less room than their ids."""

    name: str
    counts: tuple[int, ...]
    """This is the number of objects of each type."""
    checksum: str
    """This is the hash of their ids, type by type."""


Holdings = tuple[PackContent, ...]


class Growth(NamedTuple):
    holdings: Holdings
    """This says what the store holds now."""
    added: dict[ObjectType, bytes] | None
    """This has the new ids of each type, end to end. It is None if an object may have gone."""


def decode_holdings(rows: Iterable[tuple[str, Iterable[int], str]]) -> Holdings:
    """Reads holdings that were saved as JSON. Raises ValueError or TypeError."""
    return tuple(
        PackContent(str(name), tuple(map(int, counts)), str(checksum))
        for name, counts, checksum in rows
    )


def growth_since(earlier: Holdings, folder: PackFolder) -> Growth:
    """Reads only the tables of packs that `earlier` does not name."""
    known = {content.name: content for content in earlier}
    try:
        packs = folder.head().packs
        new = {pack.name: _ids_by_type(pack, folder) for pack in packs if pack.name not in known}
        for pack in packs:
            folder.files.stat(pack.path)
    except (DamagedError, FileNotFoundError):
        return Growth((), None)
    holdings = tuple(known.get(pack.name) or _content(pack.name, new[pack.name]) for pack in packs)
    streams = [BytesIO(b"".join(ids[at] for ids in new.values())) for at in range(len(ObjectType))]
    listed = {pack.name for pack in packs}
    for gone in (content for content in earlier if content.name not in listed):
        found = [s.read(n * HASH_BYTES) for s, n in zip(streams, gone.counts, strict=False)]
        if _content(gone.name, found) != gone:
            return Growth(holdings, None)
    return Growth(holdings, dict(zip(ObjectType, map(BytesIO.read, streams), strict=True)))


def _ids_by_type(pack: PackRef, folder: PackFolder) -> list[bytes]:
    blocks = folder.reader.table(pack)
    return [b"".join(b.packed_ids for b in blocks if b.type == wanted) for wanted in ObjectType]


def _content(name: str, ids_by_type: list[bytes]) -> PackContent:
    counts = tuple(len(ids) // HASH_BYTES for ids in ids_by_type)
    return PackContent(name, counts, blake3(b"".join(ids_by_type)).hexdigest(16))
