"""Follows chains of seals, and reads the lists of objects that they cover, without I/O."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from kstore.model.digests import HASH_BYTES, short
from kstore.model.instants import microseconds, now
from kstore.model.statement import Statement
from kstore.rules.authority import Authority
from kstore.sync.errors import SealError

_LIST_MAGIC = b"KSTSEAL\n" + (1).to_bytes(4)


class Seal(NamedTuple):
    id: bytes
    statement: Statement

    @property
    def digest(self) -> str:
        return self.statement.digest

    @property
    def list_id(self) -> bytes:
        return bytes.fromhex(self.statement.predicate["list"])

    @property
    def previous(self) -> list[str]:
        return list(self.statement.predicate["previous"])

    @property
    def signed(self) -> int:
        return microseconds(self.statement.predicate["signedAt"])

    @property
    def expires_at(self) -> str:
        return str(self.statement.predicate["expiresAt"])

    @property
    def has_expired(self) -> bool:
        return microseconds(self.expires_at) <= microseconds(now())


Seals = Mapping[str, Seal]
"""This holds seals by their digests."""


def encode_list(ids: Iterable[bytes]) -> bytes:
    return _LIST_MAGIC + b"".join(sorted(ids))


def split_ids(packed: bytes) -> Iterator[bytes]:
    return (packed[at : at + HASH_BYTES] for at in range(0, len(packed), HASH_BYTES))


def ancestors(starts: Iterable[Seal], seals: Seals) -> set[str]:
    """Returns the digests of all the seals that these build on, trusted or not, here or not."""
    found: set[str] = set()
    waiting = [digest for seal in starts for digest in seal.previous]
    while waiting:
        digest = waiting.pop()
        if digest not in found:
            found.add(digest)
            waiting += seals[digest].previous if digest in seals else ()
    return found


def newest_seals(candidates: Iterable[Seal], seals: Seals, authority: Authority) -> list[Seal]:
    """Returns the maintainers' seals that no other of them builds on, the latest first."""
    trusted = [seal for seal in candidates if authority.trusts(seal.statement)]
    built_on = ancestors(trusted, seals)
    tips = (seal for seal in trusted if seal.digest not in built_on)
    return sorted(tips, key=lambda seal: (seal.signed, seal.digest), reverse=True)


def covered_by(tip: Seal, seals: Seals, read_list: Callable[[bytes], bytes | None]) -> set[bytes]:
    """Returns the ids of a chain's seals, of their lists, and of all that those list.

    `read_list` gives the checked content of a blob by its id, if it is there.
    """
    covered: set[bytes] = set()
    for digest in (tip.digest, *sorted(ancestors([tip], seals))):
        if digest not in seals:
            raise SealError(f"the earlier seal {short(digest)} is withheld or damaged")
        seal = seals[digest]
        data = read_list(seal.list_id)
        if data is None:
            raise SealError(f"the list of seal {short(digest)} is withheld or damaged")
        if not data.startswith(_LIST_MAGIC) or (len(data) - len(_LIST_MAGIC)) % HASH_BYTES:
            raise SealError(f"the list of seal {short(digest)} is malformed, or of a newer format")
        covered.update((seal.id, seal.list_id), split_ids(data[len(_LIST_MAGIC) :]))
    return covered
