"""Adds objects to a store so that all of them become visible at once, or none does."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from itertools import compress, count, repeat

from kstore.core.model.digests import HASH_BYTES, object_id
from kstore.core.storage.entries import Blob, Entry, blob_entry
from kstore.core.storage.files import MemoryFiles
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.index.loader import Loader, Placed
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.pack_writer import PackWriter
from kstore.core.storage.packs import PACKS, Block, PackReader, split_block
from kstore.core.storage.snapshot import Snapshot

_MOST_IN_A_SET = 1 << 18

_Moved = tuple[StoredObject, int, int]
"""A damaged object, and the block and the slot of its new copy."""


class Outcome(Enum):
    """What a transaction did with an object."""

    ADDED = "added"
    """The object is new, or its stored copy was damaged and has been replaced."""
    EXISTING = "existing"
    REPEATED = "repeated"
    """The transaction has been given the object before."""
    PURGED = "purged"
    """A trusted purge keeps the object out."""


class Additions:
    """Decides which objects a store lacks, and hands those to a pack writer."""

    def __init__(self, view: Snapshot, writer: PackWriter) -> None:
        self._view, self.writer = view, writer
        self._seen = IdSet()
        self._intact: dict[int, bool] = {}
        self.placed: list[Placed] = []
        """The new objects that no index has yet."""
        self.moved: list[_Moved] = []

    def add(self, entries: Sequence[Entry]) -> list[Outcome]:
        """Adds manifests and statements."""
        held, outcomes = self._decide(entries)
        self._write(entries, held, outcomes)
        return outcomes

    def add_blob(self, blob: Blob) -> Outcome:
        """Adds a blob, whose content is read only if the store lacks it."""
        return self.add_blobs([blob])[0]

    def add_blobs(self, blobs: Sequence[Blob]) -> list[Outcome]:
        """Adds many blobs faster than one at a time."""
        entries = [blob_entry(blob.id, blob.raw_digest) for blob in blobs]
        held, outcomes = self._decide(entries)
        places = (
            (self.writer.add_blob(blob.id, blob.size, blob.chunks()), 0)
            for blob, outcome in zip(blobs, outcomes, strict=True)
            if outcome is Outcome.ADDED
        )
        self._place(entries, held, outcomes, lambda entry: next(places))
        return outcomes

    def view(self) -> Snapshot:
        """Returns the store as it was before."""
        return self._view

    def _held(self, ids: Iterable[bytes]) -> dict[bytes, StoredObject]:
        return self._view.objects.with_ids(ids)

    def _index(self, placed: list[Placed], moved: list[_Moved]) -> None:
        """Leaves the index to catch up with the pack, once a head lists that."""
        self.placed += placed
        self.moved += moved

    def _decide(self, entries: Sequence[Entry]) -> tuple[dict[bytes, StoredObject], list[Outcome]]:
        """Returns the store's copies of the entries, by id, and the outcome for each entry."""
        ids = [entry.id for entry in entries]
        is_new = self._seen.add_all(ids)
        held = self._held(compress(ids, is_new))
        if not held and all(is_new) and not self._view.purged:
            return held, [Outcome.ADDED] * len(ids)
        return held, [
            self._outcome(entry, held.get(entry.id)) if new else Outcome.REPEATED
            for entry, new in zip(entries, is_new, strict=True)
        ]

    def _outcome(self, entry: Entry, stored: StoredObject | None) -> Outcome:
        if self._view.purged.excludes(entry):
            return Outcome.PURGED
        if stored is None:
            return Outcome.ADDED
        if stored.block not in self._intact:
            self._intact[stored.block] = self._view.is_intact(stored)
        return Outcome.EXISTING if self._intact[stored.block] else Outcome.ADDED

    def _write(
        self, entries: Sequence[Entry], held: dict[bytes, StoredObject], outcomes: list[Outcome]
    ) -> None:
        add = self.writer.add
        self._place(entries, held, outcomes, lambda entry: add(entry.type, entry.id, entry.data))

    def _place(
        self,
        entries: Sequence[Entry],
        held: dict[bytes, StoredObject],
        outcomes: list[Outcome],
        write: Callable[[Entry], tuple[int, int]],
    ) -> None:
        """Writes and indexes the entries that are to be added. `write` gives a block and a slot."""
        placed: list[Placed] = []
        moved: list[_Moved] = []
        for entry, outcome in zip(entries, outcomes, strict=True):
            if outcome is Outcome.ADDED:
                block, slot = write(entry)
                if entry.id in held:
                    moved.append((held[entry.id], block, slot))
                else:
                    placed.append((entry, block, slot))
        self._index(placed, moved)


class Transaction(Additions):
    """Collects the objects of one `Repository.write`, and indexes them as they come."""

    def __init__(self, view: Snapshot, folder: PackFolder | None) -> None:
        """Without a `folder` the transaction is a dry run, whose packs stay in memory."""
        view.is_writing = True
        self._loader = Loader(view)
        self._is_settled = not self._loader.is_first_load
        writer = (folder or _stage_in_memory(view)).writer(self._loader.next_block_number())
        super().__init__(view, writer)
        self.last_older_group = view.groups.last_id()
        """Groups with a higher id were opened by this transaction."""
        self.editions = 0
        """The number of new editions of known digests, as of the last `view()`."""

    def add_block(
        self, block: Block, stored: Iterable[bytes], entries: Sequence[Entry]
    ) -> list[Outcome]:
        """Adds checked entries of a block, and copies the block whole if it can."""
        held, outcomes = self._decide(entries)
        added = outcomes.count(Outcome.ADDED)
        if block.is_full and not held and added * HASH_BYTES == len(block.packed_ids):
            self._loader.insert(
                zip(entries, repeat(self.writer.copy_block(block, stored)), count())
            )
        elif added:
            # A table that lies can list an id twice, so each object is known by its own hash.
            data = {object_id(block.type, d): d for d in split_block(block, b"".join(stored))}
            self._write([e._replace(data=data[e.id]) for e in entries], held, outcomes)
        return outcomes

    def view(self) -> Snapshot:
        """Returns the store as it will be. Each call after more adding starts another pack."""
        self.writer.finish()
        if not self._is_settled:
            self._loader.register_blocks(self.writer.blocks)
            self.editions += self._loader.settle()
            self._is_settled = True
        return self._view

    def _held(self, ids: Iterable[bytes]) -> dict[bytes, StoredObject]:
        self._is_settled = False
        return {} if self._loader.is_first_load else super()._held(ids)

    def _index(self, placed: list[Placed], moved: list[_Moved]) -> None:
        for stored, block, slot in moved:
            self._loader.move(stored, block, slot)
        self._loader.insert(placed)


def _stage_in_memory(view: Snapshot) -> PackFolder:
    """Gives a dry run a place for its packs, which the view then reads beside the store's own."""
    files = MemoryFiles()
    staged, stored = PackFolder(files), view.reader

    def read_range(name: str, offset: int, length: int) -> bytes:
        source = staged if f"{PACKS}/{name}" in files.contents else stored
        return source.read_range(name, offset, length)

    view.reader = PackReader(read_range)
    return staged


class IdSet:
    """A set of object ids that takes a third of the memory of a `set`, once it is large.

    The first ids are in a plain set, which is faster. Of the later ones, those with the same first
    two bytes lie end to end in one bytearray. Ids are hashes, so none matches across two others.
    """

    def __init__(self) -> None:
        self._first: set[bytes] = set()
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)

    def add_all(self, ids: Sequence[bytes]) -> list[bool]:
        """Adds ids, and returns for each whether it is new."""
        distinct = set(ids)
        has_room = len(self._first) + len(ids) <= _MOST_IN_A_SET and not self._buckets
        if has_room and len(distinct) == len(ids) and self._first.isdisjoint(distinct):
            self._first |= distinct
            return [True] * len(ids)
        return [self._add(object_id, has_room) for object_id in ids]

    def _add(self, object_id: bytes, has_room: bool) -> bool:
        if object_id in self._first:
            return False
        if has_room:
            self._first.add(object_id)
            return True
        bucket = self._buckets[object_id[:2]]
        if bucket.find(object_id) >= 0:
            return False
        bucket += object_id
        return True
