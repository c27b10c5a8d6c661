"""The part of a repair that is the same for a store and for a mirror.

1. Check each pack as a first pull would.
2. Salvage what is valid in a damaged one.
3. Gather the rest from elsewhere: a store takes it from a mirror, and a mirror from a store.
4. Count what is still lacking, and write the objects again in their old order.

`repair.py` and `mirrors.py` say where the objects come from, and put the new packs in the head.
"""

from collections.abc import Callable, Container, Iterable
from functools import partial
from tempfile import TemporaryFile
from typing import NamedTuple, Self

from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import DamagedError
from kstore.core.storage.checking import Detail, Rejected, check_blocks, scan_blocks
from kstore.core.storage.entries import Entry
from kstore.core.storage.pack_writer import PackWriter
from kstore.core.storage.packs import PACKS, Block, PackReader, PackRef
from kstore.core.storage.purged import Purged
from kstore.core.system.disk import read_at, read_stream


def check_pack(pack: PackRef, reader: PackReader, workers: int, purged: Purged) -> int:
    """Returns how many of a pack's objects are purged. Raises DamagedError at the first fault."""
    excluded = 0
    for _, found, damage in check_blocks(reader.table(pack), reader, workers, Detail.FOR_AUDIT):
        if fault := damage or next((i.reason for i in found if isinstance(i, Rejected)), None):
            raise DamagedError(fault)
        if purged:
            excluded += sum(isinstance(item, Entry) and purged.excludes(item) for item in found)
    if not reader.matches_name(pack):
        raise DamagedError(f"{pack.path} is damaged: its checksum does not match its name")
    return excluded


class KnownPack(NamedTuple):
    """What is still known of a pack that may be damaged."""

    name: str
    ref: PackRef | None
    """The pack's entry, or None if neither a head nor its own trailer describes it."""
    table: list[Block] | None
    ids: list[bytes] | None
    """What the pack should hold, by its table or else by a store's index."""

    @classmethod
    def of(cls, name: str, ref: PackRef | None, table: list[Block] | None) -> Self:
        ids = None if table is None else [object_id for b in table for object_id in b.ids]
        return cls(name, ref, table, ids)

    @property
    def path(self) -> str:
        return f"{PACKS}/{self.name}"


class Recovery:
    """Good copies of the objects of damaged packs, which wait in a temporary file."""

    def __init__(self, held: Iterable[bytes], workers: int) -> None:
        self.held = set(held)
        """The objects that need no place: those of sound packs, and those written since."""
        self.expected: set[bytes] = set()
        """The objects that the damaged packs are known to have held."""
        self._workers = workers
        self._salvaged: dict[str, list[bytes]] = {}
        self._shortfalls: dict[str, int] = {}
        """How many objects are missing from each pack of which only a count is known."""
        self._unplaced: list[bytes] = []
        """The gathered objects that belong to no pack whose ids are known."""
        self._file = TemporaryFile()  # noqa: SIM115
        self._places: dict[bytes, tuple[ObjectType, int, int]] = {}

    def salvage(self, pack: KnownPack, reader: PackReader, content: Callable[[], bytes]) -> None:
        """Keeps a damaged pack's valid objects. Without a table, its `content` is searched."""
        blocks = scan_blocks(pack.name, content()) if pack.table is None else pack.table
        self._salvaged[pack.name] = kept = self._keep(blocks, reader, lambda object_id: True)
        self.expected.update(pack.ids or ())
        if pack.ids is None and pack.ref is not None:
            self._shortfalls[pack.name] = pack.ref.objects - len(kept)

    def lacks(self, object_id: bytes) -> bool:
        return object_id not in self.held and object_id not in self._places

    def gather(
        self,
        blocks: Iterable[Block],
        reader: PackReader,
        allowed: Container[bytes] | None,
        fetch: Callable[[Iterable[Block]], list[Block]] = list,
    ) -> list[bytes]:
        """Keeps the lacking objects that are `allowed`, which None means all are. Returns them.

        `fetch` is given the blocks that are needed, and returns those that `reader` can then read.
        """

        def is_wanted(object_id: bytes) -> bool:
            return self.lacks(object_id) and (allowed is None or object_id in allowed)

        kept = self._keep(fetch(b for b in blocks if any(map(is_wanted, b.ids))), reader, is_wanted)
        self._unplaced += (object_id for object_id in kept if object_id not in self.expected)
        return kept

    def lost(self, pack: KnownPack) -> int:
        """Counts the objects that a salvaged pack still lacks, as far as anything can tell."""
        if pack.ids is not None:
            return sum(map(self.lacks, pack.ids))
        # Only the head's counts are left, and no gathered object says which pack it came from.
        unexplained = sum(self._shortfalls.values()) - len(self._unplaced)
        return max(min(self._shortfalls.get(pack.name, 0), unexplained), 0)

    def write(self, pack: KnownPack | None, writer: PackWriter) -> None:
        """Writes what replaces a salvaged pack, or for None what no pack has taken."""
        ids = self._unplaced
        if pack is not None:
            ids = pack.ids or [*self._salvaged[pack.name], *self._unplaced]
        for object_id in ids:
            if object_id in self._places and object_id not in self.held:
                object_type, start, end = self._places[object_id]
                chunks = read_stream(partial(read_at, self._file.fileno()), start, end)
                if object_type == ObjectType.BLOB:
                    writer.add_blob(object_id, end - start, chunks)
                else:
                    writer.add(object_type, object_id, b"".join(chunks))
                self.held.add(object_id)

    def _keep(
        self, blocks: Iterable[Block], reader: PackReader, is_wanted: Callable[[bytes], bool]
    ) -> list[bytes]:
        kept = []
        for block, found, _ in check_blocks(blocks, reader, self._workers):
            for entry in found:
                if isinstance(entry, Entry) and is_wanted(entry.id):
                    start, is_blob = self._file.tell(), entry.type == ObjectType.BLOB
                    self._file.writelines(reader.blob_chunks(block) if is_blob else [entry.data])
                    self._places[entry.id] = entry.type, start, self._file.tell()
                    kept.append(entry.id)
        self._file.flush()
        return kept

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
