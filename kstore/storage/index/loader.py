"""Writes new objects into the index, inside the caller's transaction."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING

from kstore.model.canonical import canonical_bytes
from kstore.model.digests import digest_bytes
from kstore.model.statement import StatementType
from kstore.storage.entry import Entry
from kstore.storage.index import objects, schema
from kstore.storage.index.derived import find_keys, link_variants
from kstore.storage.index.group_maker import GroupMaker
from kstore.storage.index.schema import KIND_CODES, finds, name_hash
from kstore.storage.index.standing import update_standing
from kstore.storage.index.word_index import index_words
from kstore.storage.pack import Block

if TYPE_CHECKING:
    from kstore.storage.snapshot import Snapshot

Placed = tuple[Entry, int, int]
"""This holds an entry, its block's number, and its slot in the block."""

_FEWEST_TO_SIFT = 5000
_MOST_WITH_WORDS = 2000
"""A larger load leaves its words to the first search."""
_OBJECT_ROW = "(?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"
_RUN_ROW = "(?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?, ?)"
_ROWS_A_STATEMENT = (64, 16, 4, 1)
"""One statement with many rows is twice as fast, and a few sizes spare compiling each anew."""


class Loader:
    def __init__(self, view: "Snapshot") -> None:
        self._view, self._db = view, view.db
        self._next_seq = self._first_seq = view.objects.last_seq() + 1
        self._groups = GroupMaker(view.db)
        self._digest_starts = array("I")
        self._objects_in_block: Counter[int] = Counter()
        self._has_new_statements = False
        self.is_first_load = self._first_seq == 1
        """While this holds, the index has no lookups, and only this load's own rows."""
        if self.is_first_load:
            schema.drop_lookups(self._db)

    def next_block_number(self) -> int:
        number: int = self._db.execute("SELECT coalesce(max(id), 0) + 1 FROM blocks").fetchone()[0]
        return number

    def insert(self, placed: Iterable[Placed]) -> None:
        # sqlite3 binds bytes, booleans and None five times slower than bytearray, int and str.
        object_cells: list[object] = []
        run_cells: list[object] = []
        blocks, starts, group_of = [], [], self._groups.id_of
        for seq, (entry, block, slot) in enumerate(placed, self._next_seq):
            _, object_id, digest, _, kind, name, source, run, workload, statements, revision = entry
            blocks.append(block)
            starts.append(digest[:4])
            object_cells += (seq, bytearray(object_id), bytearray(digest), KIND_CODES[kind])
            object_cells += (name, name_hash(name or ""), block, slot, +source)
            if run is not None:
                basis, contender, status, at, observed, value, unit, low, high, native, raw = run
                run_cells += (seq, group_of(basis), bytearray.fromhex(contender[7:]), status, at)
                run_cells += (observed, value, unit, "" if low is None else low)
                run_cells += ("" if high is None else high, +native, +raw)
            elif workload is not None:
                self._groups.note_workload(digest, workload)
            elif revision:
                self._db.execute("INSERT INTO revisions VALUES (?)", [seq])
            elif statements:
                self._insert_statement(seq, entry)
        self._next_seq += len(blocks)
        self._digest_starts.frombytes(b"".join(starts))
        self._objects_in_block.update(blocks)
        self._insert_rows("objects", _OBJECT_ROW, object_cells)
        self._insert_rows("runs", _RUN_ROW, run_cells)

    def move(self, stored: objects.StoredObject, block: int, slot: int) -> None:
        """Points an object at another copy of itself."""
        self._db.execute(
            "UPDATE objects SET block = ?, slot = ? WHERE seq = ?", [block, slot, stored.seq]
        )
        self._objects_in_block[stored.block] -= 1
        self._objects_in_block[block] += 1

    def register_pack(self, name: str) -> int:
        self._db.execute("INSERT OR IGNORE INTO packs (name) VALUES (?)", [name])
        pack_id: int = self._db.execute("SELECT id FROM packs WHERE name = ?", [name]).fetchone()[0]
        return pack_id

    def register_blocks(self, blocks: Mapping[int, Block]) -> None:
        """Records where blocks are. A number that is known has moved to another pack."""
        pack_ids = {name: self.register_pack(name) for name in {b.pack for b in blocks.values()}}
        self._db.executemany(
            "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, 0)"
            " ON CONFLICT (id) DO UPDATE SET pack = excluded.pack, offset = excluded.offset",
            [
                (number, pack_ids[b.pack], b.type, b.offset, b.size, b.raw_size, b.checksum)
                for number, b in blocks.items()
            ],
        )

    def count_objects_in_blocks(self) -> None:
        self._db.executemany(
            "UPDATE blocks SET objects = objects + ? WHERE id = ?",
            [(change, number) for number, change in self._objects_in_block.items()],
        )
        self._objects_in_block.clear()

    def settle(self, roots_changed: bool = False) -> int:
        """Derives all that follows from the new rows. Returns how many are further variants."""
        if self.is_first_load:
            schema.create_lookups(self._db)
        self.count_objects_in_blocks()
        variants = 0
        if self._next_seq > self._first_seq:
            held = f"SELECT 1 FROM objects o WHERE {finds('o.id', 'missing.id')}"
            self._db.execute(f"DELETE FROM missing WHERE EXISTS ({held})")
            variants = link_variants(self._db, self._possible_variants())
            find_keys(self._view)
            if self._next_seq - self._view.words_indexed() <= _MOST_WITH_WORDS:
                index_words(self._view)
        if self._next_seq > self._first_seq or roots_changed:
            update_standing(
                self._view, self._view.root_fingerprints, 0 if roots_changed else self._first_seq
            )
        if self._has_new_statements or roots_changed:
            self._view.forget_trust()
            self._view.purges.follow_statements()
            self._view.forget_trust()
        self._first_seq, self.is_first_load = self._next_seq, False
        self._has_new_statements = False
        return variants

    def _insert_rows(self, table: str, row: str, cells: list[object]) -> None:
        """Inserts rows whose values lie end to end in `cells`."""
        start, width = 0, row.count("?")
        for rows in _ROWS_A_STATEMENT:
            while len(cells) - start >= rows * width:
                end = start + rows * width
                self._db.execute(_insertion(table, row, rows), cells[start:end])
                start = end

    def _possible_variants(self) -> Iterator[int]:
        """In a first load, a row whose digest starts like no earlier one need not be looked up."""
        if not self.is_first_load or len(self._digest_starts) < _FEWEST_TO_SIFT:
            yield from range(self._first_seq, self._next_seq)
            return
        taken = bytearray(1 << 24)
        for seq, start in enumerate(self._digest_starts, 1):
            if taken[start >> 8]:
                yield seq
            taken[start >> 8] = 1

    def _insert_statement(self, seq: int, entry: Entry) -> None:
        self._has_new_statements = True
        first = entry.statements[0]
        ref_name = first.predicate["name"] if first.type == StatementType.REF else None
        row = [seq, first.type, first.signer, canonical_bytes(first.predicate), ref_name]
        self._db.execute("INSERT INTO statements VALUES (?, ?, ?, ?, ?)", row)
        self._db.executemany(
            "INSERT INTO mentions VALUES (?, ?, ?)",
            [
                (seq, digest_bytes(statement.subject), digest_bytes(digest))
                for statement in entry.statements
                for digest in statement.mentions
            ],
        )


@cache
def _insertion(table: str, row: str, rows: int) -> str:
    # With OR FAIL, SQLite keeps no journal for undoing the one statement.
    return f"INSERT OR FAIL INTO {table} VALUES {', '.join([row] * rows)}"
