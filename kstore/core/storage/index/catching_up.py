"""Brings the index up to a head, whether packs were added, merged, or never seen at all."""

import sqlite3
from collections.abc import Iterator
from itertools import count

from kstore.core.model.errors import DamagedError
from kstore.core.model.progress import Progress
from kstore.core.storage.entries import Entry
from kstore.core.storage.index.loader import Loader, Placed
from kstore.core.storage.packs import Block, PackRef
from kstore.core.storage.snapshot import Snapshot


class CatchUp:
    """One pass over the packs that the index does not know, inside the caller's transaction."""

    def __init__(self, view: Snapshot, workers: int, progress: Progress) -> None:
        self._view, self._db = view, view.db
        self._workers, self._progress = workers, progress
        self._loader = Loader(view)
        self._numbers = count(self._loader.next_block_number())
        self._number_at: dict[tuple[str, int], int] = {}
        self._blocks: dict[int, Block] = {}
        self._inserted: set[bytes] = set()
        self._known = dict(self._db.execute("SELECT name, id FROM packs").fetchall())
        listed = {pack.name for pack in view.head.packs}
        self._gone_packs = [(i, name) for name, i in self._known.items() if name not in listed]
        self._gone_by_checksum: dict[bytes, int] = {}
        self._gone_blocks: set[int] = set()
        for pack_id, _ in self._gone_packs:
            for number, checksum in self._db.execute(
                "SELECT id, checksum FROM blocks WHERE pack = ? ORDER BY id DESC", [pack_id]
            ):
                self._gone_by_checksum[checksum] = number
                self._gone_blocks.add(number)

    def run(self, roots_changed: bool) -> None:
        """Indexes the new packs and forgets the gone ones. A DatabaseError asks for a rebuild."""
        unread = [
            block
            for pack in self._view.head.packs
            if pack.name not in self._known
            for block in self._follow_moves(pack)
        ]
        if unread:
            self._index_blocks(unread)
        self._loader.register_blocks(self._blocks)
        self._forget_gone_packs()
        self._loader.settle(roots_changed)

    def _follow_moves(self, pack: PackRef) -> Iterator[Block]:
        """Repoints what a merge moved into this pack, and yields the blocks with new objects."""
        self._loader.register_pack(pack.name)
        try:
            table = self._view.reader.table(pack)
        except DamagedError as error:
            self._db.execute(
                "INSERT INTO missing VALUES (NULL, ?, NULL, ?)", [pack.name, str(error)]
            )
            return
        for block in table:
            number = self._gone_by_checksum.pop(block.checksum, None)
            if number is not None:
                self._gone_blocks.remove(number)
            else:
                number = next(self._numbers)
            self._blocks[number] = block
            self._number_at[block.pack, block.offset] = number
            if self._loader.is_first_load or not self._claim_held_objects(block, number):
                yield block

    def _claim_held_objects(self, block: Block, number: int) -> bool:
        """Tells whether the index already has every object of the block."""
        ids = block.ids
        row = self._db.execute("SELECT objects FROM blocks WHERE id = ?", [number]).fetchone()
        if row is not None and row[0] == len(ids):
            return True
        held = self._view.objects.with_ids(ids)
        self._inserted.update(held)
        for slot, object_id in enumerate(ids):
            stored = held.pop(object_id, None)
            if stored is not None and stored.block in self._gone_blocks:
                self._loader.move(stored, number, slot)
        return self._inserted.issuperset(ids)

    def _index_blocks(self, blocks: list[Block]) -> None:
        # Following a merge reads no object, and is spared the validators.
        from kstore.core.storage.checking import Detail, check_blocks

        purged = self._view.purged
        checked = check_blocks(blocks, self._view.reader, self._workers, Detail.FOR_INDEX)
        for done, (block, found, damage) in enumerate(checked, 1):
            # With a right checksum the block was written malformed, and never held an object.
            if damage is not None and not self._view.reader.is_intact(block):
                rows = [
                    (i, block.pack, block.offset, damage)
                    for i in block.ids
                    if i not in self._inserted
                ]
                self._db.executemany("INSERT INTO missing VALUES (?, ?, ?, ?)", rows)
            placed: list[Placed] = []
            for slot, entry in enumerate(found):
                if not isinstance(entry, Entry) or entry.id in self._inserted:
                    continue
                if purged and purged.excludes(entry):
                    self._view.purges.pass_over([entry.id])
                else:
                    self._inserted.add(entry.id)
                    placed.append((entry, self._number_at[block.pack, block.offset], slot))
            self._loader.insert(placed)
            self._progress("Indexing", done, len(blocks))

    def _forget_gone_packs(self) -> None:
        self._loader.count_objects_in_blocks()
        for pack_id, name in self._gone_packs:
            if self._db.execute(
                "SELECT 1 FROM blocks WHERE pack = ? AND objects", [pack_id]
            ).fetchone():
                raise sqlite3.DatabaseError("the index has objects that the head no longer lists")
            self._db.execute("DELETE FROM blocks WHERE pack = ?", [pack_id])
            self._db.execute("DELETE FROM packs WHERE id = ?", [pack_id])
            self._db.execute("DELETE FROM missing WHERE pack = ?", [name])
