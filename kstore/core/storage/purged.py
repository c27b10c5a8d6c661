"""Knows what trusted purges remove. This is the one filter on every way into a store."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from kstore.core.evidence.authority import Authority
from kstore.core.model.digests import digest_bytes
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.entries import Entry

EVERY_VARIANT, ONE_VARIANT = "digest", "variant"
"""These are the values of a purge's `scope`."""

_PERMANENT_TYPES = (
    StatementType.DELEGATION,
    StatementType.RETIREMENT,
    StatementType.REVOCATION,
    StatementType.PURGE,
    StatementType.SEAL,
)


def is_permanent(statement: Statement, roots: frozenset[str]) -> bool:
    """Tells whether a statement is safe from purges, so that no thief purges his revocation."""
    return statement.type in _PERMANENT_TYPES and statement.signer in roots


class Purged(NamedTuple):
    """Holds what a store keeps out. It is false if that is nothing."""

    ids: frozenset[bytes] = frozenset()
    digests: frozenset[bytes] = frozenset()
    """Every variant of these is kept out, even one that the purge's signer never saw."""
    roots: frozenset[str] = frozenset()
    """These are the keys that are or were roots."""

    @classmethod
    def of(cls, statements: Iterable[Statement], authority: Authority) -> "Purged":
        """Ignores all but the purges that the authority trusts."""
        purges = [s for s in statements if s.type == StatementType.PURGE and authority.trusts(s)]
        predicates = {purge.digest: purge.predicate for purge in purges}.values()
        return cls(
            frozenset(bytes.fromhex(i) for predicate in predicates for i in predicate["objects"]),
            frozenset(
                digest_bytes(p.subject) for p in purges if p.predicate["scope"] == EVERY_VARIANT
            ),
            frozenset(authority.roots),
        )

    def __bool__(self) -> bool:
        return bool(self.ids or self.digests)

    def excludes(self, entry: Entry) -> bool:
        is_named = entry.id in self.ids or entry.digest in self.digests
        return is_named and not any(is_permanent(s, self.roots) for s in entry.statements[:1])

    @property
    def fingerprint(self) -> str:
        """Returns a hash that changes when the ids or the digests do."""
        return sha256(b"".join([*sorted(self.ids), b"\n", *sorted(self.digests)])).hexdigest()
