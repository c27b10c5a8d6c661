"""Finds statements in the index. Their signatures were checked when they were indexed."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import lru_cache

from kstore.core.evidence.authority import AUTHORITY_STATEMENTS, Authority, key_statements
from kstore.core.model.digests import digest_bytes, digest_text
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.index.schema import finds

_SELECT = """
SELECT o.digest, t.type, t.signer, m.subject, t.seq
FROM statements t JOIN objects o USING (seq) JOIN mentions m USING (seq)
"""
_ABOUT_ROOTS = (StatementType.DELEGATION, StatementType.RETIREMENT)
_REMEMBERED = 256


class Statements:
    """Looks up signed statements."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # An envelope has a row for each subject, and its predicate can grow with their number.
        self._predicate = lru_cache(_REMEMBERED)(self._read_predicate)

    def mentioning(self, digest: str) -> list[Statement]:
        return self._select(f"WHERE {finds('m.digest', '?1')}", [digest_bytes(digest)])

    def names(self, envelope: str, subject: bytes) -> bool:
        """Tells whether the envelope with this digest has the subject."""
        return any(found.digest == envelope for found in self.mentioning(digest_text(subject)))

    def having_seen(self, edition: bytes) -> list[Statement]:
        """Lists one statement for each envelope whose signer vouched while it saw this edition."""
        first = "SELECT min(rowid) FROM mentions WHERE seq = seen.seq"
        clause = f"WHERE m.rowid IN (SELECT ({first}) FROM seen WHERE id = ?)"
        return self._select(clause, [edition])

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
        found = [
            Statement(
                digest_text(digest),
                StatementType(name),
                signer,
                digest_text(subject),
                self._predicate(seq, digest),
            )
            for digest, name, signer, subject, seq in self._db.execute(_SELECT + clause, values)
        ]
        return sorted(found, key=lambda s: (s.predicate["signedAt"], s.digest, s.subject))

    def _read_predicate(self, seq: int, digest: bytes) -> JsonObject:
        """The digest only keys the cache, since a write that is undone frees its numbers."""
        query = "SELECT predicate FROM statements WHERE seq = ?"
        predicate: JsonObject = parse_json(self._db.execute(query, [seq]).fetchone()[0])
        return predicate
