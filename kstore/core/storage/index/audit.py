"""Compares the index with what the packs say.

Workers derive what the index should say of each block, in the shape in which SQLite returns it, so
that the auditing process only fetches rows and compares two lists.
"""

import marshal
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kstore.core.model.digests import digest_text
from kstore.core.ranking.groups import group_id
from kstore.core.storage.entries import Entry
from kstore.core.storage.index.runs import BASIS_COLUMNS, basis_from
from kstore.core.storage.index.schema import finds_manifest, kind_code, name_hash
from kstore.core.storage.index.standing import standing_is_current
from kstore.core.storage.snapshot import Snapshot

_OBJECT_ROWS = """
SELECT id, digest, kind, name, name_hash, names_source FROM objects WHERE seq BETWEEN ?1 AND ?2
"""
_RUN_ROWS = """
SELECT seq - ?1, g.pending_id, contender, status, observed_at, observed, value, unit, low, high,
    source_native, has_raw_evidence
FROM runs r LEFT JOIN groups g ON g.id = r.grp WHERE seq BETWEEN ?1 AND ?2
"""

_group_id = lru_cache(1024)(group_id)

INDEX_FAULTS = (sqlite3.DatabaseError, AttributeError, IndexError, TypeError)
"""What reading an index can raise when its cells hold values of the wrong type or size."""

_EDITION_SLOTS = """
SELECT seq - ?1 FROM objects WHERE seq BETWEEN ?1 AND ?2 AND variant_of IS NOT NULL
"""


class BlockSummary(NamedTuple):
    """The rows that a block's objects should have. Runs and revisions come with their slots."""

    objects: list[tuple[Any, ...]]
    runs: list[tuple[Any, ...]]
    revisions: list[int]

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "BlockSummary":
        runs = ((slot, entry.run) for slot, entry in enumerate(entries) if entry.run)
        return cls(
            [
                (object_id, digest, kind_code(kind), name, name_hash(name or ""), names_source)
                for _, object_id, digest, _, kind, name, names_source, _, _, _, _ in entries
            ],
            [(slot, _group_id(r[0]), bytes.fromhex(r[1][7:]), *r[2:]) for slot, r in runs],
            [slot for slot, entry in enumerate(entries) if entry.is_revision],
        )

    def only(self, slot: int) -> "BlockSummary":
        """Returns the summary of one of the objects, as if it were a block of its own."""
        runs = [(0, *row[1:]) for row in self.runs if row[0] == slot]
        return BlockSummary([self.objects[slot]], runs, [0] if slot in self.revisions else [])

    def __reduce__(self) -> tuple[Any, ...]:
        # For plain values, marshal takes a third of pickle's time.
        return _unmarshalled, (marshal.dumps(tuple(self), 2),)


def _unmarshalled(data: bytes) -> BlockSummary:
    return BlockSummary(*marshal.loads(data))


class IndexAudit:
    """Audits an index: give `compare` each of the store's blocks, and then ask `agrees`."""

    def __init__(self, view: Snapshot) -> None:
        self._view, self._db = view, view.db
        self._matched = bytearray(view.objects.last_seq() + 1)
        self._revisions: set[int] = set()
        self._differs = False
        self._next_seq = 1

    def compare(self, summary: BlockSummary, statements: Sequence[Entry] = ()) -> None:
        """Compares one block with the index. A block of statements also gives its entries."""
        # Rows nearly always lie in the order of the packs, which saves looking each one up.
        if self._differs or self._match_from(self._next_seq, summary, statements):
            return
        try:
            held = self._view.objects.with_ids(row[0] for row in summary.objects)
        except INDEX_FAULTS:
            held = {}
        self._differs = not all(
            row[0] in held
            and self._match_from(held[row[0]].seq, summary.only(slot), statements[slot : slot + 1])
            for slot, row in enumerate(summary.objects)
        )

    def agrees(self) -> bool:
        view = self._view
        try:
            return (
                not self._differs
                and self._matched.count(1) == view.objects.count()
                and self._revisions
                == {seq for (seq,) in self._db.execute("SELECT * FROM revisions")}
                and standing_is_current(view, view.authority)
                and view.purges.are_current()
            )
        except INDEX_FAULTS:
            return False

    def _match_from(self, first: int, summary: BlockSummary, statements: Sequence[Entry]) -> bool:
        """Tells whether the rows from `first` on are those of the summary."""
        end = first + len(summary.objects)
        span = first, end - 1
        if self._db.execute(_OBJECT_ROWS, span).fetchall() != summary.objects:
            return False
        runs = self._db.execute(_RUN_ROWS, span).fetchall()
        if runs != summary.runs:
            # Only the first edition of a run has a row.
            editions = {slot for (slot,) in self._db.execute(_EDITION_SLOTS, span)}
            if runs != [row for row in summary.runs if row[0] not in editions]:
                return False
        for seq, entry in enumerate(statements, first):
            signed = sorted(entry.statements, key=lambda statement: statement.subject)
            if self._view.statements.in_envelope(seq) != signed:
                return False
        self._revisions.update([first + slot for slot in summary.revisions])
        self._matched[first:end] = b"\1" * len(summary.objects)
        self._next_seq = end
        return True


def is_consistent(view: Snapshot) -> bool:
    """Tells whether the index agrees with itself, which can be found out without the packs."""
    of_groups = f"SELECT g.pending_id, {BASIS_COLUMNS} FROM groups g"
    edition_runs = (
        "SELECT 1 FROM objects o CROSS JOIN runs USING (seq) WHERE o.variant_of IS NOT NULL"
    )
    return (
        view.db.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"
        and view.db.execute(edition_runs).fetchone() is None
        and all(row[0] == group_id(basis_from(row[1:])) for row in view.db.execute(of_groups))
    )


def dangling_references(view: Snapshot) -> list[tuple[str, str, int]]:
    """Returns each digest that runs name and the store lacks, its field, and how many runs."""
    is_absent = "NOT EXISTS (SELECT 1 FROM objects o WHERE {})"
    contender_field = (
        "CASE WHEN g.model IS NULL THEN 'implementationDigest' ELSE 'configurationDigest' END"
    )
    found = view.db.execute(
        f"SELECT r.contender, (SELECT {contender_field} FROM groups g WHERE g.id = r.grp), count(*)"
        f" FROM runs r WHERE {is_absent.format(finds_manifest('o', 'r.contender'))} GROUP BY 1, 2"
    ).fetchall()
    runs_of_group = "(SELECT count(*) FROM runs WHERE grp = g.id)"
    for column in ("workload", "protocol", "environment", "model"):
        found += view.db.execute(
            f"SELECT g.{column}, '{column}Digest', sum({runs_of_group})"
            f" FROM groups g WHERE g.{column} IS NOT NULL"
            f" AND {is_absent.format(finds_manifest('o', f'g.{column}'))} GROUP BY 1"
        ).fetchall()
    return [(digest_text(digest), field, runs) for digest, field, runs in found]
