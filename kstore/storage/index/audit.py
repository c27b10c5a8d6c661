"""Compares the index with what the packs say."""

import sqlite3
from functools import lru_cache

from kstore.model.digests import digest_text
from kstore.rules.runs import GroupBasis
from kstore.storage.entry import Entry
from kstore.storage.index import groups
from kstore.storage.index.schema import KIND_CODES, finds_manifest, name_hash
from kstore.storage.index.standing import standing_is_current
from kstore.storage.snapshot import Snapshot

_OBJECTS = "SELECT id, digest, kind, name, name_hash, names_source, variant_of FROM objects"
_RUNS = """
SELECT seq, grp, contender, status, observed_at, observed, value, unit, low, high, source_native,
    has_raw_evidence
FROM runs
"""
_BASIS = f"SELECT {groups.BASIS_COLUMNS} FROM groups g WHERE id = ?"
_REMEMBERED_GROUPS = 8192
_IN_RANGE = " WHERE seq BETWEEN ? AND ?"


class IndexAudit:
    """Give `compare` the valid objects of each of the store's blocks, then ask `agrees`."""

    def __init__(self, view: Snapshot) -> None:
        self._view, self._db = view, view.db
        self._matched = bytearray(view.objects.last_seq() + 1)
        self._differs = False
        self._next_seq = 1
        self._basis_of = lru_cache(_REMEMBERED_GROUPS)(self._read_basis)

    def compare(self, entries: list[Entry]) -> None:
        # Rows nearly always lie in the order of the packs, which saves looking each one up.
        if self._differs or self._match_from(self._next_seq, entries):
            return
        held = self._view.objects.with_ids(entry.id for entry in entries)
        self._differs = not all(
            e.id in held and self._match_from(held[e.id].seq, [e]) for e in entries
        )

    def agrees(self) -> bool:
        try:
            return self._agrees()
        except sqlite3.DatabaseError:
            return False

    def _agrees(self) -> bool:
        rows = self._db.execute("SELECT count(*) FROM objects").fetchone()[0]
        return (
            not self._differs
            and self._matched.count(1) == rows
            and self._db.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"
            and standing_is_current(self._view, self._view.authority)
        )

    def _match_from(self, first: int, entries: list[Entry]) -> bool:
        """Whether the rows from `first` on are those of the entries."""
        end = first + len(entries)
        rows = self._db.execute(_OBJECTS + _IN_RANGE, (first, end - 1)).fetchall()
        expected = [
            (id_, digest, KIND_CODES[kind], name, name_hash(name or ""), names_source)
            for _, id_, digest, _, kind, name, names_source, _, _, _, _ in entries
        ]
        if [row[:-1] for row in rows] != expected:
            return False
        runs = {
            row[0]: (self._basis_of(row[1]), digest_text(row[2]), *row[3:])
            for row in self._db.execute(_RUNS + _IN_RANGE, (first, end - 1))
        }
        for seq, entry, row in zip(range(first, end), entries, rows, strict=True):
            is_variant = row[-1] is not None
            if runs.get(seq) != (None if is_variant else entry.run):
                return False
            if entry.statements and not self._has_statements(seq, entry):
                return False
        self._matched[first:end] = b"\1" * len(entries)
        self._next_seq = end
        return True

    def _read_basis(self, group_id: int) -> GroupBasis | None:
        row = self._db.execute(_BASIS, [group_id]).fetchone()
        return None if row is None else groups.basis_from(row)

    def _has_statements(self, seq: int, entry: Entry) -> bool:
        signed = sorted(entry.statements, key=lambda statement: statement.subject)
        return self._view.statements.in_envelope(seq) == signed


def dangling_references(view: Snapshot) -> list[tuple[str, str, int]]:
    """Each digest that runs name and the store lacks, with the field and the number of runs."""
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
