"""Finds statements in the index. Their signatures were checked when they were indexed."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache

from kstore.model.digests import digest_bytes, digest_text
from kstore.model.json_values import parse_json
from kstore.model.statement import Statement, StatementType
from kstore.rules.authority import KEY_STATEMENTS, Authority
from kstore.storage.index.schema import finds

_SELECT = """
SELECT o.digest, t.type, t.signer, m.subject, t.predicate
FROM statements t JOIN objects o USING (seq) JOIN mentions m USING (seq)
"""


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
        clause = "WHERE t.type = ? AND json_extract(CAST(t.predicate AS TEXT), '$.name') = ?"
        return self._select(clause, [StatementType.REF, name.encode(errors="replace").decode()])

    def load_authority(self, roots: Iterable[str]) -> Authority:
        roots = list(roots)
        signed = (self.of_type(name, root) for root in roots for name in KEY_STATEMENTS)
        return Authority(roots, (statement for found in signed for statement in found))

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
