"""Finds statements in the index. Their signatures were checked when they were indexed."""

import sqlite3
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING

from kstore.core.evidence.authority import AUTHORITY_STATEMENTS, Authority, key_statements
from kstore.core.model.digests import digest_bytes, digest_text, short
from kstore.core.model.json_values import parse_json
from kstore.core.model.kinds import STATEMENT
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.schema import finds, prefix_range, starts_with
from kstore.core.storage.purged import Purged, is_permanent

if TYPE_CHECKING:
    from kstore.core.storage.snapshot import Snapshot


_SELECT = """
SELECT o.digest, t.type, t.signer, m.subject, t.predicate
FROM statements t JOIN objects o USING (seq) JOIN mentions m USING (seq)
"""
_ABOUT_ROOTS = (StatementType.DELEGATION, StatementType.RETIREMENT)


class Statements:
    """Looks up signed statements."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def mentioning(self, digest: str) -> list[Statement]:
        return self._select(f"WHERE {finds('m.digest', '?1')}", [digest_bytes(digest)])

    def of_type(self, statement_type: StatementType, signer: str | None = None) -> list[Statement]:
        clause = "WHERE t.type = ? AND m.digest = m.subject"
        if signer is None:
            return self._select(clause, [statement_type])
        return self._select(f"{clause} AND t.signer = ?", [statement_type, signer])

    def in_envelope(self, seq: int) -> list[Statement]:
        return self._select("WHERE t.seq = ? AND m.digest = m.subject", [seq])

    def ref_updates(self, name: str) -> list[Statement]:
        """Lists every update of the ref, trusted or not."""
        return self._select("WHERE t.ref_name = ?", [name.encode(errors="replace").decode()])

    def ref_update(self, name: str, digest: str) -> list[Statement]:
        """Gives the update of the ref that has this digest, if the store holds it."""
        clause = f"WHERE {finds('o.digest', '?1')} AND +t.ref_name = ?2"
        return self._select(clause, [digest_bytes(digest), name])

    def current_ref_updates(self, name: str) -> list[Statement]:
        """Gives the ref's trusted updates that no trusted one replaces, lowest digest first."""
        clause = "WHERE t.seq IN (SELECT seq FROM current_refs WHERE name = ?)"
        found = self._select(clause, [name.encode(errors="replace").decode()])
        return sorted(found, key=lambda update: update.digest)

    def ref_names(self) -> list[str]:
        """Gives the names that have a trusted update, even if that deletes the ref."""
        query = "SELECT DISTINCT name FROM current_refs ORDER BY name"
        return [name for (name,) in self._db.execute(query)]

    def signed_by(self, signer: str) -> list[Statement]:
        """Lists one statement for each envelope that the key has signed."""
        return self._select("WHERE t.signer = ? AND m.digest = m.subject GROUP BY t.seq", [signer])

    def signers(self, statement_type: StatementType) -> set[str]:
        """Gives the keys that have signed this type of statement, at one look-up for each key."""
        query = "SELECT min(signer) FROM statements WHERE type = ? AND signer > ?"
        found, last = set(), ""
        while last := self._db.execute(query, [statement_type, last]).fetchone()[0]:
            found.add(last)
        return found

    def load_authority(self, pinned: Iterable[str]) -> Authority:
        """Reads only what the pinned keys and their possible successors have signed."""
        pinned = set(pinned)
        statements: list[Statement] = []
        read, waiting = set(pinned), list(pinned)
        while waiting:
            signer = waiting.pop()
            signed = [s for name in AUTHORITY_STATEMENTS for s in self.of_type(name, signer)]
            statements += signed
            about_roots = key_statements(s for s in signed if s.type in _ABOUT_ROOTS)
            named = {found.key for found in about_roots if found.names_a_root} - read
            read |= named
            waiting += named
        # A policy replaces older ones through a void one too, whoever signed that.
        others = self.signers(StatementType.POLICY) - read if pinned else ()
        statements += (s for signer in others for s in self.of_type(StatementType.POLICY, signer))
        return Authority(pinned, statements)

    def _select(self, clause: str, values: Sequence[object]) -> list[Statement]:
        # An envelope has a row for each subject, and its predicate is parsed for one of them.
        parse = cache(parse_json)
        found = [
            Statement(
                digest_text(digest),
                StatementType(name),
                signer,
                digest_text(subject),
                parse(predicate),
            )
            for digest, name, signer, subject, predicate in self._db.execute(
                _SELECT + clause, values
            )
        ]
        return sorted(found, key=lambda s: (s.predicate["signedAt"], s.digest, s.subject))


# Keeps in the index what trusted purges name, and what remains to be done about them.


class PurgeWork(IntEnum):
    """Says what may still hold purged objects."""

    NOTHING = 0
    FILES = 1
    INDEX_AND_FILES = 2


class Purges:
    """Reads and writes the index's record of purges."""

    def __init__(self, view: "Snapshot") -> None:
        self._view, self._db = view, view.db

    def load(self) -> Purged:
        rows = self._db.execute("SELECT hash, is_digest FROM purged").fetchall()
        if not rows:
            return Purged()
        return Purged(
            frozenset(found for found, is_digest in rows if not is_digest),
            frozenset(found for found, is_digest in rows if is_digest),
            frozenset(self._view.authority.roots),
        )

    def save(self, purged: Purged) -> None:
        self._db.execute("DELETE FROM purged")
        rows = [*((i, 0) for i in purged.ids), *((digest, 1) for digest in purged.digests)]
        self._db.executemany("INSERT INTO purged VALUES (?, ?)", rows)
        self.set_work(PurgeWork.FILES)

    def follow_statements(self) -> None:
        """Works out again what is purged, after statements have arrived or roots have changed."""
        purged, known = self._by_statements(), self.load()
        if (purged.ids, purged.digests) != (known.ids, known.digests):
            was_stale = self.work() is PurgeWork.INDEX_AND_FILES
            self.save(purged)
            # What a purge that is now void kept out of the index has to be indexed after all.
            if was_stale or self.passed_over() or self._held(purged):
                self.set_work(PurgeWork.INDEX_AND_FILES)

    def are_current(self) -> bool:
        """Tells whether the record is what the statements say."""
        return self._by_statements().fingerprint == self.load().fingerprint

    def pass_over(self, ids: Iterable[bytes]) -> None:
        """Notes purged objects that are in a listed pack, and were left out of the index."""
        added = self._db.executemany("INSERT INTO passed_over VALUES (?)", zip(ids))
        if added.rowcount > 0 and not self.work():
            self.set_work(PurgeWork.FILES)

    def passed_over(self) -> set[bytes]:
        return {object_id for (object_id,) in self._db.execute("SELECT id FROM passed_over")}

    def work(self) -> PurgeWork:
        return PurgeWork(
            self._db.execute("SELECT max(purge_work) FROM reflects").fetchone()[0] or 0
        )

    def set_work(self, work: PurgeWork) -> None:
        self._db.execute("UPDATE reflects SET purge_work = ?", [work.value])
        if not work:
            self._db.execute("DELETE FROM passed_over")

    def explain(self, hex_prefix: str) -> str | None:
        """Says why an object is absent, if its digest starts so and a trusted purge removed it."""
        rows = self._db.execute(
            "SELECT t.seq, m.digest FROM mentions m JOIN statements t USING (seq)"
            f" WHERE {starts_with('m.digest')} AND +t.type = ?",
            [*prefix_range(hex_prefix), StatementType.PURGE],
        )
        for seq, digest in rows.fetchall():
            purge = self._view.statements.in_envelope(seq)[0]
            if self._view.authority.trusts(purge):
                return f"{short(digest.hex())} was purged: {purge.predicate['reason']}"
        return None

    def _by_statements(self) -> Purged:
        view = self._view
        query = "SELECT DISTINCT signer FROM statements WHERE type = ?"
        by_roots = [
            statement
            for (signer,) in self._db.execute(query, [StatementType.PURGE]).fetchall()
            if signer in view.authority.roots
            for statement in view.statements.of_type(StatementType.PURGE, signer)
        ]
        return Purged.of(by_roots, view.authority) if by_roots else Purged()

    def _held(self, purged: Purged) -> bool:
        """Tells whether the index has an object that it should not."""
        objects = self._view.objects
        found = [
            *objects.with_ids(purged.ids).values(),
            *(stored for d in purged.digests for stored in objects.all_with_digest(digest_text(d))),
        ]
        return not all(map(self.is_permanent, found))

    def is_permanent(self, stored: StoredObject) -> bool:
        """Tells whether an object is one of the statements that no purge can remove."""
        if stored.kind != STATEMENT:
            return False
        statement = self._view.statements.in_envelope(stored.seq)[0]
        return is_permanent(statement, frozenset(self._view.authority.roots))
