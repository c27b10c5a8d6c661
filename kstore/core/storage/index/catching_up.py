"""Brings the index up to a head, whether packs were added, merged, or never seen at all."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count
from typing import TYPE_CHECKING

from kstore.core.model.digests import HASH_BYTES
from kstore.core.model.errors import DamagedError
from kstore.core.model.progress import Progress, no_progress
from kstore.core.storage.entries import Entry
from kstore.core.storage.index.loader import Loader, Placed
from kstore.core.storage.packs import Block, PackRef
from kstore.core.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from kstore.core.storage.checking import CheckedBlock, KnownBlocks

_IDS_A_STEP = 1000
"""Each blob is a block of its own, so the index is asked and told about many blocks at once."""


class CatchUp:
    """One pass over the packs that the index does not know, inside the caller's transaction."""

    def __init__(
        self,
        view: Snapshot,
        known: "KnownBlocks",
        workers: int = 0,
        progress: Progress = no_progress,
    ) -> None:
        self._view, self._db, self._known_blocks = view, view.db, known
        self._workers, self._progress = workers, progress
        self._loader = Loader(view)
        self._numbers = count(self._loader.next_block_number())
        self._number_at: dict[tuple[str, int], int] = {}
        self._blocks: dict[int, Block] = {}
        self._inserted: set[bytes] = set()
        self._gone_by_checksum: dict[bytes, int] = {}
        self._gone_blocks: dict[int, int] = {}
        """The number of objects in each block whose pack has gone, and that has no new place."""

    def run(self, roots_changed: bool) -> None:
        """Indexes the new packs and forgets the gone ones. A DatabaseError asks for a rebuild."""
        known, packs = indexed_packs(self._db), self._view.head.packs
        gone = {name: known[name] for name in known.keys() - {pack.name for pack in packs}}
        for pack_id in sorted(gone.values()):
            for number, checksum, objects in self._db.execute(
                "SELECT id, checksum, objects FROM blocks WHERE pack = ? ORDER BY id DESC",
                [pack_id],
            ):
                self._gone_by_checksum[checksum] = number
                self._gone_blocks[number] = objects
        self._index_packs([pack for pack in packs if pack.name not in known])
        self._forget_gone_packs(gone)
        self._loader.settle(roots_changed)

    def add(self, packs: Sequence[PackRef]) -> None:
        """Indexes in a draft the packs that the head has gained. Their words wait for a search."""
        self._index_packs(packs, remember=True)
        self._loader.settle(with_words=False)

    def _index_packs(self, packs: Sequence[PackRef], remember: bool = False) -> None:
        unplaced = [block for pack in packs for block in self._follow_moves(pack)]
        unread = [block for step in _steps(unplaced) for block in self._claim_held_objects(step)]
        if unread:
            self._index_blocks(unread, remember)
        self._loader.register_blocks(self._blocks)

    def _follow_moves(self, pack: PackRef) -> Iterator[Block]:
        """Numbers a pack's blocks, and yields all but those that a merge has moved here whole."""
        try:
            table = self._view.reader.table(pack)
        except DamagedError as error:
            self._loader.register_pack(pack.name)
            self._db.execute(
                "INSERT INTO missing VALUES (NULL, ?, NULL, ?)", [pack.name, str(error)]
            )
            return
        for block in table:
            number = self._gone_by_checksum.pop(block.checksum, None) or next(self._numbers)
            self._blocks[number] = block
            self._number_at[block.pack, block.offset] = number
            if self._gone_blocks.pop(number, 0) * HASH_BYTES != len(block.packed_ids):
                yield block

    def _claim_held_objects(self, blocks: list[Block]) -> Iterator[Block]:
        """Repoints objects that a merge has packed anew, and yields the blocks with new objects."""
        if self._loader.is_first_load:
            yield from blocks
            return
        held = self._view.objects.with_ids(i for block in blocks for i in block.ids)
        self._inserted.update(held)
        for block in blocks:
            ids = block.ids
            for slot, object_id in enumerate(ids):
                stored = held.pop(object_id, None)
                if stored is not None and stored.block in self._gone_blocks:
                    self._loader.move(stored, self._number_at[block.pack, block.offset], slot)
            if not self._inserted.issuperset(ids):
                yield block

    def _index_blocks(self, blocks: list[Block], remember: bool) -> None:
        purged = self._view.purged
        placed: list[Placed] = []
        for done, (block, found, damage) in enumerate(self._checked(blocks, remember), 1):
            # With a right checksum the block was written malformed, and never held an object.
            if damage is not None and not self._view.reader.is_intact(block):
                rows = [
                    (i, block.pack, block.offset, damage)
                    for i in block.ids
                    if i not in self._inserted
                ]
                self._db.executemany("INSERT INTO missing VALUES (?, ?, ?, ?)", rows)
            for slot, entry in enumerate(found):
                if not isinstance(entry, Entry) or entry.id in self._inserted:
                    continue
                if purged and purged.excludes(entry):
                    self._view.purges.pass_over([entry.id])
                else:
                    self._inserted.add(entry.id)
                    placed.append((entry, self._number_at[block.pack, block.offset], slot))
            if len(placed) >= _IDS_A_STEP or done == len(blocks):
                self._loader.insert(placed)
                placed = []
            self._progress("Indexing", done, len(blocks))

    def _checked(self, blocks: list[Block], remember: bool) -> Iterator["CheckedBlock"]:
        # Following a merge reads no object, and is spared the validators.
        from kstore.core.storage.checking import Detail, check_blocks

        known = list(map(self._known_blocks.get, blocks))
        unknown = [block for block, found in zip(blocks, known, strict=True) if found is None]
        checked = check_blocks(unknown, self._view.reader, self._workers, Detail.FOR_INDEX)
        with closing(checked):
            for found in (own or next(checked) for own in known):
                if remember and found.damage is None:
                    self._known_blocks[found.block] = found
                yield found

    def _forget_gone_packs(self, gone: dict[str, int]) -> None:
        self._loader.count_objects_in_blocks()
        for name, pack_id in gone.items():
            if self._db.execute(
                "SELECT 1 FROM blocks WHERE pack = ? AND objects", [pack_id]
            ).fetchone():
                raise sqlite3.DatabaseError("the index has objects that the head no longer lists")
            self._db.execute("DELETE FROM blocks WHERE pack = ?", [pack_id])
            self._db.execute("DELETE FROM packs WHERE id = ?", [pack_id])
            self._db.execute("DELETE FROM missing WHERE pack = ?", [name])


def indexed_packs(db: sqlite3.Connection) -> dict[str, int]:
    """Returns the number of each pack that the index knows, by name."""
    return dict(db.execute("SELECT name, id FROM packs").fetchall())


def _steps(blocks: list[Block]) -> Iterator[list[Block]]:
    """Cuts a list of blocks into pieces of about `_IDS_A_STEP` objects."""
    start = size = 0
    for end, block in enumerate(blocks, 1):
        size += len(block.packed_ids)
        if size >= _IDS_A_STEP * HASH_BYTES or end == len(blocks):
            yield blocks[start:end]
            start, size = end, 0
