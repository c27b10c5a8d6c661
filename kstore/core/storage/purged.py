"""Knows what trusted purges remove, and what remains to be done about them.

`Purged` is the one filter on every way into a store. `Purges` keeps it in the index.
"""

from collections.abc import Iterable
from enum import IntEnum
from hashlib import sha256
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from kstore.core.evidence.authority import Authority
from kstore.core.model.digests import digest_bytes, digest_text, short
from kstore.core.model.kinds import STATEMENT
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.entries import Entry
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.schema import prefix_range, starts_with

if TYPE_CHECKING:
    from kstore.core.storage.snapshot import Snapshot


EVERY_EDITION, ONE_EDITION = "digest", "variant"
"""The values of a purge's `scope`."""

_PERMANENT_TYPES = (
    StatementType.DELEGATION,
    StatementType.RETIREMENT,
    StatementType.REVOCATION,
    StatementType.PURGE,
    StatementType.SEAL,
)


class Purged(NamedTuple):
    """What a store keeps out. The value is false if that is nothing."""

    ids: frozenset[bytes] = frozenset()
    digests: frozenset[bytes] = frozenset()
    """The digests of which every edition is kept out, even one that the signer never saw."""
    permanent: frozenset[tuple[StatementType, str]] = frozenset()
    """The types and signers of the statements that stay, whatever names them."""

    @classmethod
    def of(cls, statements: Iterable[Statement], authority: Authority) -> "Purged":
        """Collects what the trusted purges among the statements name."""
        purges = [s for s in statements if s.type == StatementType.PURGE and authority.trusts(s)]
        predicates = {purge.digest: purge.predicate for purge in purges}.values()
        return cls(
            frozenset(bytes.fromhex(i) for predicate in predicates for i in predicate["objects"]),
            frozenset(
                digest_bytes(p.subject) for p in purges if p.predicate["scope"] == EVERY_EDITION
            ),
            _permanent(authority),
        )

    def __bool__(self) -> bool:
        return bool(self.ids or self.digests)

    def excludes(self, entry: Entry) -> bool:
        """Tells whether an object must stay out of the store."""
        is_named = entry.id in self.ids or entry.digest in self.digests
        return is_named and not any(
            (s.type, s.signer) in self.permanent for s in entry.statements[:1]
        )

    @property
    def fingerprint(self) -> str:
        """Returns a hash that changes when the ids or the digests do."""
        return sha256(b"".join([*sorted(self.ids), b"\n", *sorted(self.digests)])).hexdigest()


def is_permanent(statement: Statement, authority: Authority) -> bool:
    """Tells whether a statement is safe from purges, so that no thief purges his revocation."""
    return (statement.type, statement.signer) in _permanent(authority)


def _permanent(authority: Authority) -> frozenset[tuple[StatementType, str]]:
    by_roots = product(_PERMANENT_TYPES, authority.roots)
    return frozenset((*by_roots, *product([StatementType.SEAL], authority.sealers)))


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
            _permanent(self._view.authority),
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

    def is_permanent(self, stored: StoredObject) -> bool:
        """Tells whether an object is one of the statements that no purge can remove."""
        if stored.kind != STATEMENT:
            return False
        statement = self._view.statements.in_envelope(stored.seq)[0]
        return is_permanent(statement, self._view.authority)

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
