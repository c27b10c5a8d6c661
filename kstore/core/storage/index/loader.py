"""Writes new objects into the index, inside the caller's transaction.

`Loader.insert` adds rows as fast as it can. `Loader.settle` then derives what they mean for each
other and for older rows: editions, comparison keys, words, standing and purges.
"""

import sqlite3
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import groupby
from operator import itemgetter

from kstore.core.evidence.authority import RUNNER_STATEMENTS
from kstore.core.model.canonical import canonical_bytes
from kstore.core.model.digests import digest_bytes, digest_text
from kstore.core.model.kinds import WORKLOAD_KINDS
from kstore.core.model.statement import StatementType
from kstore.core.ranking.groups import (
    GroupBasis,
    WorkloadFacts,
    comparison_key,
    group_id,
    serving_key,
    workload_facts,
)
from kstore.core.storage.entries import Entry
from kstore.core.storage.index import schema
from kstore.core.storage.index.database import size_cache
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.runs import BASIS_COLUMNS, basis_from, basis_row, key_row
from kstore.core.storage.index.schema import (
    KIND_CODES,
    KINDS,
    finds,
    finds_manifest,
    kind_codes,
    name_hash,
    start_of,
)
from kstore.core.storage.index.standing import update_standing
from kstore.core.storage.index.words import index_words
from kstore.core.storage.packs import Block
from kstore.core.storage.snapshot import Snapshot

Placed = tuple[Entry, int, int]
"""An entry, its block's number, and its slot in the block."""

_FEWEST_TO_SIFT = 5000
_MOST_WITH_WORDS = 2000
"""A larger load leaves its words to the first search, and gets the whole cache."""
_OBJECT_ROW = "(?, ?, ?, ?, nullif(?, ''), ?, ?, ?, ?, NULL)"
_RUN_ROW = "(?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?, ?)"
_BLOCK_ROW = "(?, ?, ?, ?, ?, ?, ?, ?)"
_WHEN_MOVED = """
ON CONFLICT (id) DO UPDATE
SET pack = excluded.pack, offset = excluded.offset, objects = objects + excluded.objects
"""
_ROWS_A_STATEMENT = (64, 16, 4, 3, 2, 1)
"""One statement with many rows is twice as fast, and a few sizes spare compiling each anew."""

_KEYLESS_WITH_WORKLOAD = f"""
SELECT w.seq, w.id, w.digest, w.kind, w.block, w.slot, g.id, {BASIS_COLUMNS}
FROM groups g CROSS JOIN objects w ON {finds_manifest("w", "g.workload")}
WHERE {start_of("g.key")} IS NULL AND CASE WHEN g.model IS NULL
    THEN w.kind IN {kind_codes(WORKLOAD_KINDS)} ELSE w.kind IN {kind_codes(["ServingWorkload"])} END
ORDER BY w.seq
"""

_REMEMBERED_GROUPS = 8192
_REMEMBERED_WORKLOADS = 65_536
_FIND = f"SELECT id FROM groups WHERE {finds('pending_id', '?1')}"
_INSERT = f"INSERT INTO groups VALUES (NULL{', ?' * 13})"


class Loader:
    """Adds the rows of one write or one catch-up."""

    def __init__(self, view: Snapshot) -> None:
        self._view, self._db = view, view.db
        self._next_seq = self._first_seq = view.objects.last_seq() + 1
        self._groups = _GroupMaker(view.db)
        self._digest_starts = array("I")
        self._objects_in_block: Counter[int] = Counter()
        self._has_new_statements = False
        self.is_first_load = self._first_seq == 1
        """Whether the index still has no lookups, and only this load's own rows."""
        if self.is_first_load:
            schema.drop_lookups(self._db)

    def next_block_number(self) -> int:
        number: int = self._db.execute("SELECT coalesce(max(id), 0) + 1 FROM blocks").fetchone()[0]
        return number

    def insert(self, placed: Iterable[Placed]) -> None:
        """Adds objects that the index lacks. Nothing may be asked of it until `settle`."""
        # sqlite3 binds bytes, booleans and None five times slower than bytearray, int and str.
        object_cells: list[object] = []
        run_cells: list[object] = []
        blocks, starts, group_of = [], [], self._groups.id_of
        for seq, (entry, block, slot) in enumerate(placed, self._next_seq):
            _, object_id, digest, _, kind, name, source, run, workload, statements, revision = entry
            blocks.append(block)
            starts.append(digest[:4])
            object_cells += (
                seq,
                bytearray(object_id),
                bytearray(digest),
                KIND_CODES.get(kind, kind),
            )
            object_cells += (name or "", name_hash(name or ""), block, slot, +source)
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
        if self._next_seq - self._first_seq > _MOST_WITH_WORDS:
            size_cache(self._db, is_small=False)
        self._digest_starts.frombytes(b"".join(starts))
        self._objects_in_block.update(blocks)
        self._insert_rows("objects", _OBJECT_ROW, object_cells)
        self._insert_rows("runs", _RUN_ROW, run_cells)

    def settle(self, roots_changed: bool = False, *, with_words: bool = True) -> int:
        """Derives all that follows from the new rows, and returns how many are further editions."""
        if self.is_first_load:
            schema.create_lookups(self._db)
        self.count_objects_in_blocks()
        editions = 0
        if self._next_seq > self._first_seq:
            held = f"SELECT 1 FROM objects o WHERE {finds('o.id', 'missing.id')}"
            self._db.execute(f"DELETE FROM missing WHERE EXISTS ({held})")
            editions = _link_editions(self._db, self._possible_editions())
            _find_keys(self._view)
            if with_words and self._next_seq - self._view.words_indexed() <= _MOST_WITH_WORDS:
                index_words(self._view)
        changes_trust = self._has_new_statements or roots_changed
        if changes_trust:
            self._view.forget_trust()
        if self._next_seq > self._first_seq or roots_changed:
            update_standing(self._view, 0 if roots_changed else self._first_seq)
        if changes_trust:
            self._view.purges.follow_statements()
            self._view.forget_trust()
        self._first_seq, self.is_first_load = self._next_seq, False
        self._has_new_statements = False
        return editions

    def move(self, stored: StoredObject, block: int, slot: int) -> None:
        """Points an object at another copy of itself."""
        self._db.execute(
            "UPDATE objects SET block = ?, slot = ? WHERE seq = ?", [block, slot, stored.seq]
        )
        self._objects_in_block[stored.block] -= 1
        self._objects_in_block[block] += 1

    def register_pack(self, name: str) -> int:
        added = self._db.execute("INSERT OR IGNORE INTO packs (name) VALUES (?)", [name])
        if added.rowcount:
            return added.lastrowid or 0
        return int(self._db.execute("SELECT id FROM packs WHERE name = ?", [name]).fetchone()[0])

    def register_blocks(self, blocks: Mapping[int, Block]) -> None:
        """Records where blocks are. A number that is known has moved to another pack."""
        pack_ids = {name: self.register_pack(name) for name in {b.pack for b in blocks.values()}}
        cells: list[object] = []
        for number, (pack, object_type, offset, size, raw_size, checksum, _) in blocks.items():
            cells += (number, pack_ids[pack], int(object_type), offset, size, raw_size)
            cells += (bytearray(checksum), self._objects_in_block.pop(number, 0))
        self._insert_rows("blocks", _BLOCK_ROW, cells, _WHEN_MOVED)

    def count_objects_in_blocks(self) -> None:
        while self._objects_in_block:
            change = self._objects_in_block.popitem()
            self._db.execute("UPDATE blocks SET objects = objects + ?2 WHERE id = ?1", change)

    def _insert_rows(self, table: str, row: str, cells: list[object], ending: str = "") -> None:
        """Inserts rows whose values lie end to end in `cells`."""
        start, width = 0, row.count("?")
        for rows in _ROWS_A_STATEMENT:
            while len(cells) - start >= rows * width:
                end = start + rows * width
                self._db.execute(_insertion(table, row, rows, ending), cells[start:end])
                start = end

    def _possible_editions(self) -> Iterator[int]:
        """Yields the new rows that may repeat a digest.

        In a first load, a row whose digest starts like no earlier one need not be looked up.
        """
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
        mentions = [
            (seq, digest_bytes(statement.subject), digest_bytes(digest))
            for statement in entry.statements
            for digest in statement.mentions
        ]
        seen = first.predicate.get("editions", ()) if first.type in RUNNER_STATEMENTS else ()
        self._db.executemany("INSERT INTO mentions VALUES (?, ?, ?)", mentions)
        self._db.executemany(
            "INSERT OR IGNORE INTO seen VALUES (?, ?)", [(seq, bytes.fromhex(own)) for own in seen]
        )


@cache
def _insertion(table: str, row: str, rows: int, ending: str) -> str:
    # With OR FAIL, SQLite keeps no journal for undoing the one statement.
    return f"INSERT OR FAIL INTO {table} VALUES {', '.join([row] * rows)} {ending}"


class _GroupMaker:
    """Finds or makes the row of each new run's group.

    A workload that has just passed by gives its groups their keys without being read again.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._workloads: dict[bytes, WorkloadFacts] = {}
        self.id_of = lru_cache(_REMEMBERED_GROUPS)(self._find_or_make)

    def note_workload(self, digest: bytes, facts: WorkloadFacts) -> None:
        if len(self._workloads) >= _REMEMBERED_WORKLOADS:
            self._workloads.clear()
        self._workloads[digest] = facts

    def _find_or_make(self, basis: GroupBasis) -> int:
        pending_id = bytearray(group_id(basis))
        found = self._db.execute(_FIND, [pending_id]).fetchone()
        if found is not None:
            return int(found[0])
        workload = None if basis.model else self._workloads.get(digest_bytes(basis.workload))
        keyed = key_row(comparison_key(basis, workload), workload) if workload else (None,) * 4
        return self._db.execute(_INSERT, (pending_id, *keyed, *basis_row(basis))).lastrowid or 0


def _link_editions(db: sqlite3.Connection, suspects: Iterable[int]) -> int:
    """Points those new rows that repeat a digest at its first. Returns how many there were."""
    links = db.execute(
        "SELECT o.seq, n.seq FROM json_each(?) s CROSS JOIN objects n ON n.seq = s.value"
        f" CROSS JOIN objects o ON {finds_manifest('o', 'n.digest')}"
        f" WHERE o.seq < n.seq AND {schema.is_manifest('n')} ORDER BY o.seq DESC",
        [str(list(suspects))],
    )
    first_of = {later: first for first, later in links}
    db.executemany("UPDATE objects SET variant_of = ?2 WHERE seq = ?1", first_of.items())
    db.executemany("DELETE FROM runs WHERE seq = ?", [(seq,) for seq in first_of])
    return len(first_of)


def _find_keys(view: Snapshot) -> None:
    """Gives their comparison keys to the groups whose workloads are now present."""
    view.db.executemany(
        "UPDATE groups SET key = ?, stated_better = ?, benchmark = ?, operation = ? WHERE id = ?",
        _found_keys(view),
    )


def _found_keys(view: Snapshot) -> Iterator[tuple[object, ...]]:
    by_workload = groupby(view.db.execute(_KEYLESS_WITH_WORKLOAD), itemgetter(slice(6)))
    for (seq, object_id, digest, kind, block, slot), rows in by_workload:
        workload = StoredObject(seq, object_id, digest_text(digest), KINDS[kind], None, block, slot)
        spec = view.parsed(workload)["spec"]
        facts = workload_facts(spec)
        for row in rows:
            basis = basis_from(row[7:])
            if basis.model is None:
                key = comparison_key(basis, facts)
            elif model := view.manifest(basis.model, "ModelRevision"):
                key = serving_key(basis, spec, model["spec"])
            else:
                continue
            yield *key_row(key, facts), row[6]
