"""Finds objects in the index."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kstore.core.model.digests import ObjectType, digest_bytes, digest_text
from kstore.core.model.kinds import BLOB, STATEMENT
from kstore.core.model.source_notes import NOTE_NAMES
from kstore.core.storage.index.schema import (
    KIND_CODES,
    PREFIX_BYTES,
    finds,
    finds_manifest,
    is_manifest,
    kind_code,
    kind_named,
    name_hash,
    prefix_range,
    start_of,
    starts_with,
)
from kstore.core.storage.packs import Block

_IDS_A_QUERY = 500
_HOLDS = f"SELECT 1 FROM objects WHERE {finds('id', '?1')}"
_SELECT = "SELECT o.seq, o.id, o.digest, o.kind, o.name, o.block, o.slot FROM objects o"


class StoredObject(NamedTuple):
    """An object's row. `seq` is its order of arrival, and `block` and `slot` its place."""

    seq: int
    id: bytes
    digest: str
    kind: str
    name: str | None
    block: int
    slot: int

    @property
    def type(self) -> ObjectType:
        others = {STATEMENT: ObjectType.STATEMENT, BLOB: ObjectType.BLOB}
        return others.get(self.kind, ObjectType.MANIFEST)


class Objects:
    """Looks up the objects that a store holds."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def select(self, clause: str, values: Sequence[object] = ()) -> list[StoredObject]:
        """Returns the objects that `clause` picks, which continues `... FROM objects o`."""
        return [
            StoredObject(seq, object_id, digest_text(digest), kind_named(kind), name, block, slot)
            for seq, object_id, digest, kind, name, block, slot in self._db.execute(
                f"{_SELECT} {clause}", values
            )
        ]

    def shown_edition(self, digest: str) -> StoredObject | None:
        """Returns a manifest's edition that a relabelling or a seal chose, or else its first."""
        found = self.select(
            "WHERE o.seq = (SELECT coalesce(p.variant, f.seq) FROM objects f"
            f" LEFT JOIN preferred p USING (seq) WHERE {finds_manifest('f', '?1')})",
            [digest_bytes(digest)],
        )
        return found[0] if found else None

    def with_digest(self, digest: str, kind: str) -> list[StoredObject]:
        """Returns a manifest's editions in order of arrival, or the one statement or blob."""
        # Without the plus, SQLite compiles this anew for each kind that a partial index may serve.
        clause = f"WHERE {finds('o.digest', '?1')} AND +o.kind = ?2 ORDER BY o.seq"
        return self.select(clause, [bytearray(digest_bytes(digest)), kind_code(kind)])

    def with_undecided_editions(self) -> list[StoredObject]:
        """Returns the first edition of each manifest that has others, with none of them chosen."""
        return self.select(
            "WHERE o.seq IN (SELECT variant_of FROM objects WHERE variant_of IS NOT NULL)"
            " AND o.seq NOT IN (SELECT seq FROM preferred) ORDER BY o.seq"
        )

    def all_with_digest(self, digest: str) -> list[StoredObject]:
        """Returns every object with this digest, of any kind."""
        clause = f"WHERE {finds('o.digest', '?1')} ORDER BY o.seq"
        return self.select(clause, [digest_bytes(digest)])

    def with_id_prefix(self, hex_prefix: str) -> list[StoredObject]:
        return self.select(f"WHERE {starts_with('o.id')}", prefix_range(hex_prefix))

    def every(self) -> Iterator[StoredObject]:
        """Yields all objects, in order of arrival."""
        seq = 0
        while page := self.select("WHERE o.seq > ? ORDER BY o.seq LIMIT 2000", [seq]):
            yield from page
            seq = page[-1].seq

    def with_prefix(self, hex_prefix: str, limit: int) -> list[StoredObject]:
        clause = f"WHERE {starts_with('o.digest')} AND o.variant_of IS NULL LIMIT ?"
        return self.select(clause, [*prefix_range(hex_prefix), limit])

    def with_name(self, name: str) -> list[StoredObject]:
        return self.select(
            "WHERE o.name_hash = ? AND o.name = ? ORDER BY o.seq", [name_hash(name), name]
        )

    def with_ids(self, ids: Iterable[bytes]) -> dict[bytes, StoredObject]:
        """Returns the objects with these ids that the store holds, by id."""
        wanted = set(ids)
        # sqlite3 binds a bytearray five times faster than bytes.
        starts = list(map(bytearray, {object_id[:PREFIX_BYTES] for object_id in wanted}))
        found = {}
        for position in range(0, len(starts), _IDS_A_QUERY):
            batch = starts[position : position + _IDS_A_QUERY]
            clause = f"WHERE {start_of('o.id')} IN ({', '.join('?' * len(batch))})"
            found.update({row.id: row for row in self.select(clause, batch) if row.id in wanted})
        return found

    def manifests_after(self, seq: int, limit: int) -> list[StoredObject]:
        """Returns one page of all editions of all manifests, in order of arrival."""
        clause = f"WHERE o.seq > ? AND {is_manifest('o')} ORDER BY o.seq LIMIT ?"
        return self.select(clause, [seq, limit])

    def revision_manifests(self) -> list[StoredObject]:
        """Returns every edition of SourceRevisions, and of implementations labelled `project`."""
        return self.select("WHERE o.seq IN (SELECT seq FROM revisions) ORDER BY o.seq")

    def sorted_ids(self) -> Iterator[bytes]:
        return (row[0] for row in self._db.execute("SELECT id FROM objects ORDER BY id"))

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM objects").fetchone()[0])

    def last_seq(self) -> int:
        seq: int = self._db.execute("SELECT coalesce(max(seq), 0) FROM objects").fetchone()[0]
        return seq

    def last(self, up_to: int = 2**62) -> tuple[int, bytes]:
        """Returns the `seq` and the id of the last object, of those up to a `seq`."""
        query = "SELECT seq, id FROM objects WHERE seq <= ? ORDER BY seq DESC LIMIT 1"
        found: tuple[int, bytes] = self._db.execute(query, [up_to]).fetchone()
        return found

    def count_by_kind(self) -> tuple[dict[str, int], int]:
        """Returns the distinct digests of each kind, and the number of further editions."""
        rows = self._db.execute(
            "SELECT kind, count(*), count(variant_of) FROM objects"
            " WHERE NOT (kind = ? AND name GLOB ?) GROUP BY kind",
            [KIND_CODES["DataSource"], NOTE_NAMES],
        ).fetchall()
        digests = {kind_named(kind): total - further for kind, total, further in rows}
        return digests, sum(further for _, _, further in rows)

    def has_statements_or_blobs(self) -> bool:
        query = "SELECT 1 FROM blocks WHERE type != ? AND objects LIMIT 1"
        return self._db.execute(query, [ObjectType.MANIFEST]).fetchone() is not None

    def block(self, number: int) -> Block:
        """Returns a block's row, without its ids."""
        row = self._db.execute(
            "SELECT p.name, b.type, b.offset, b.size, b.raw_size, b.checksum"
            " FROM blocks b JOIN packs p ON p.id = b.pack WHERE b.id = ?",
            [number],
        ).fetchone()
        if row is None:
            raise sqlite3.DatabaseError("an object's block is not in the index")
        return Block(row[0], ObjectType(row[1]), row[2], row[3], row[4], row[5], b"")

    def lacking(self, ids: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the ids that the store lacks, lazily, so that `any` usually costs one lookup."""
        return (
            object_id
            for object_id in ids
            if self._db.execute(_HOLDS, [object_id]).fetchone() is None
        )

    def all_ids(self) -> set[bytes]:
        return {object_id for (object_id,) in self._db.execute("SELECT id FROM objects")}
