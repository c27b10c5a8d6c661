"""Decides which of a mirror's objects its seals cover. `sealing.py` makes the seals.

1. Gather the seals, the purges and the statements about keys, from the store and the mirror.
2. Take the mirror's newest seals by roots and sealers. One must not have expired.
3. That one must be no older than a seal that this store has accepted before.
4. Follow each chain back, and read its lists. Under a sealer's seal, add what roots have signed.
5. All that they list must be held here, be on the mirror, or have been purged by a root.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kstore.core.evidence.authority import Authority
from kstore.core.model.digests import HASH_BYTES, ObjectType, short
from kstore.core.model.errors import InputError
from kstore.core.model.kinds import BLOB, STATEMENT
from kstore.core.model.statement import Statement, StatementType
from kstore.core.model.text import count
from kstore.core.model.times import microseconds, now
from kstore.core.storage.entries import Entry
from kstore.core.storage.local import read_roots
from kstore.core.storage.purged import Purged
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.mirror import Inventory
from kstore.core.sync.purge_list import GOVERNING_TYPES, governing_statements
from kstore.core.sync.remotes import changing_remotes, read_remotes
from kstore.core.sync.results import SealError, seal_error
from kstore.core.sync.unpulled import unpulled_statements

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
"""Seals by their digests."""
AcceptedSeals = Mapping[str, Sequence[str]]
"""The digests of the newest seals that a store has accepted, by each mirror's URL."""


class Held(NamedTuple):
    """What the store already has, and so need not fetch or be offered."""

    roots: Sequence[str]
    ids: set[bytes]
    seals: Seals = MappingProxyType({})
    governing: Sequence[Statement] = ()
    """The purges, and the statements that decide who may seal."""
    read_list: Callable[[bytes], bytes | None] = lambda list_id: None

    @classmethod
    def by(cls, repository: Repository) -> "Held":
        def read_list(list_id: bytes) -> bytes | None:
            return repository.read(lambda view: held_list(view, list_id), whole=False)

        def held(view: Snapshot) -> Held:
            ids, governing = view.objects.all_ids(), governing_statements(view)
            governing += view.statements.of_type(StatementType.SEALER)
            return cls(view.root_fingerprints, ids, held_seals(view), governing, read_list)

        return repository.read(held, whole=False)


class Cover(NamedTuple):
    """What a mirror's seals vouch for."""

    seals: list[Seal]
    """The newest seals, whose chains were followed."""
    lacking: set[bytes]
    """The ids that the chains cover and the store lacks."""
    unsealed: int
    """How many other new objects the mirror has."""


def demand_seals(repository: Repository, url: str, dry_run: bool) -> None:
    """Makes every later pull from a mirror a sealed one.

    The demand comes before any check, or a mirror that fails would be believed by a plain pull.
    """
    with repository.guarded():
        pinned_roots(repository)
    if not dry_run and url not in read_remotes(repository).seals:
        with changing_remotes(repository) as remotes:
            remotes.seals.setdefault(url, [])


def pinned_roots(repository: Repository) -> list[str]:
    roots = sorted(key.fingerprint for key in read_roots(repository.files))
    if not roots:
        raise InputError(
            "seals can only be checked against a pinned root; "
            "give `clone` --trust PUBKEY, or run `kstore trust root PUBKEY`"
        )
    return roots


def still_vouch(view: Snapshot, accepted: Sequence[str] | None) -> bool:
    """Tells whether seals were accepted, and each is still held, trusted and not expired."""
    return bool(accepted) and all(
        seal and view.authority.trusts(seal.statement) and not seal.has_expired
        for seal in map(held_seals(view).get, accepted or ())
    )


def check_seals(inventory: Inventory, held: Held, accepted: AcceptedSeals) -> Cover:
    """Takes the five steps. Raises SealError, which names the mirror."""
    try:
        return _check(inventory, held, accepted)
    except SealError as error:
        raise seal_error(inventory.mirror.url, error, inventory.problems) from None


def _check(inventory: Inventory, held: Held, accepted: AcceptedSeals) -> Cover:
    # 1.
    new = unpulled_statements(inventory, held.ids)
    signed = [
        Seal(e.id, e.statements[0]) for e in new if e.statements[0].type == StatementType.SEAL
    ]
    new_seals = {seal.digest: seal for seal in signed}
    new_governing = [entry for entry in new if entry.statements[0].type in GOVERNING_TYPES]
    seals = {**held.seals, **new_seals}
    governing = [*held.governing, *(s for entry in new for s in entry.statements)]
    authority = Authority(held.roots, governing)
    statement_blocks = (block for block in inventory.blocks() if block.type == ObjectType.STATEMENT)
    offered = {object_id for block in statement_blocks for object_id in block.ids}

    # 2.
    on_mirror = [seal for seal in seals.values() if seal.id in offered]
    newest = newest_seals(on_mirror, seals, authority)
    if not newest:
        raise SealError("it has no seal by a root or a sealer that is trusted here")
    live = [seal for seal in newest if not seal.has_expired]
    if not live:
        raise SealError(
            f"its seal {short(newest[0].digest)} expired at {newest[0].expires_at}, so the mirror "
            "is stale, or a maintainer must run `kstore seal` again"
        )

    # 3.
    _refuse_older(live[0], seals, authority, accepted, inventory.mirror.url)

    # 4.
    blobs = {
        block.packed_ids: block for block in inventory.blocks() if block.type == ObjectType.BLOB
    }

    def read_list(list_id: bytes) -> bytes | None:
        return held.read_list(list_id) or (
            inventory.blob(blobs[list_id]) if list_id in blobs else None
        )

    covered: set[bytes] = set()
    by_sealers = [seal for seal in live if not authority.has_root_force(seal.statement)]
    for seal in (*live, *_binding_seals(by_sealers, on_mirror, seals, authority)):
        if seal.id not in covered:
            covered |= covered_by(seal, seals, read_list)
    if by_sealers:
        covered.update(entry.id for entry in new if authority.has_root_force(entry.statements[0]))

    # 5.
    # The store's own filter judges the statements that may be beyond purging.
    permanent = {entry.id for entry in new_governing} | {seal.id for seal in new_seals.values()}
    purged = Purged.of(governing, authority).ids - permanent
    covered = (covered - purged) | _purges_and_their_signers(new_governing, authority)
    lacking = covered - held.ids
    withheld, unsealed = set(lacking), set()
    for block in inventory.blocks():
        ids = set(block.ids)
        withheld -= ids
        unsealed |= ids - covered - held.ids - purged
    if withheld:
        raise SealError(
            f"it withholds {count(len(withheld), 'object')} that its seal covers, "
            f"such as the one with id {min(withheld).hex()[:12]}"
        )
    return Cover(live, lacking, len(unsealed))


def _binding_seals(
    by_sealers: Sequence[Seal], on_mirror: Sequence[Seal], seals: Seals, authority: Authority
) -> list[Seal]:
    """Returns the roots' seals that hold beside those of sealers, even once they have expired.

    A sealer may add to what a root has sealed, but a stolen key must not take from it.
    """
    grants = (grant for seal in by_sealers for grant in authority.sealers[seal.statement.signer])
    named = {grant.predicate["seal"] for grant in grants if "seal" in grant.predicate}
    if withheld := named - seals.keys():
        raise SealError(f"the root's seal {short(min(withheld))} is withheld or damaged")
    known = [*on_mirror, *(seals[digest] for digest in named)] if by_sealers else []
    by_roots = (seal for seal in known if authority.has_root_force(seal.statement))
    return newest_seals(by_roots, seals, authority)


def _purges_and_their_signers(entries: Iterable[Entry], authority: Authority) -> set[bytes]:
    """A root's purge is admitted before it is sealed, with the statements that make that root."""
    trusted = {e.id: e.statements[0].type for e in entries if authority.trusts(e.statements[0])}
    return set(trusted) if StatementType.PURGE in trusted.values() else set()


def _refuse_older(
    offered: Seal, seals: Seals, authority: Authority, accepted: AcceptedSeals, url: str
) -> None:
    """Separate chains are compared by time, and only on one mirror: two may be two projects."""
    earlier = _ancestors([offered], seals)
    for source, digests in accepted.items():
        for seen in (seals[digest] for digest in digests if digest in seals.keys() - earlier):
            is_later = source == url and seen.signed > offered.signed
            if authority.trusts(seen.statement) and (
                is_later or offered.digest in _ancestors([seen], seals)
            ):
                raise SealError(
                    f"its seal {short(offered.digest)} is older than {short(seen.digest)}, which "
                    "this store has seen, so the mirror is stale or was rolled back"
                )


def newest_seals(candidates: Iterable[Seal], seals: Seals, authority: Authority) -> list[Seal]:
    """Returns the trusted seals that no other of them builds on, the latest first."""
    trusted = [seal for seal in candidates if authority.trusts(seal.statement)]
    built_on = _ancestors(trusted, seals)
    tips = (seal for seal in trusted if seal.digest not in built_on)
    return sorted(tips, key=lambda seal: (seal.signed, seal.digest), reverse=True)


def covered_by(tip: Seal, seals: Seals, read_list: Callable[[bytes], bytes | None]) -> set[bytes]:
    """Returns the ids of a chain's seals, of their lists, and of all that those list.

    `read_list` gives the checked content of a blob by its id, if it is there.
    """
    covered: set[bytes] = set()
    for digest in (tip.digest, *sorted(_ancestors([tip], seals))):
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


def _ancestors(starts: Iterable[Seal], seals: Seals) -> set[str]:
    """Returns the digests of all the seals that these build on, trusted or not, here or not."""
    found: set[str] = set()
    waiting = [digest for seal in starts for digest in seal.previous]
    while waiting:
        digest = waiting.pop()
        if digest not in found:
            found.add(digest)
            waiting += seals[digest].previous if digest in seals else ()
    return found


def held_seals(view: Snapshot) -> dict[str, Seal]:
    return {
        found.digest: Seal(view.objects.with_digest(found.digest, STATEMENT)[0].id, found)
        for found in view.statements.of_type(StatementType.SEAL)
    }


def held_list(view: Snapshot, list_id: bytes) -> bytes | None:
    stored = view.objects.with_ids([list_id]).get(list_id)
    return b"".join(view.blob_chunks(stored)) if stored and stored.kind == BLOB else None


def encode_list(ids: Iterable[bytes]) -> bytes:
    return _LIST_MAGIC + b"".join(sorted(ids))


def split_ids(packed: bytes) -> Iterator[bytes]:
    return (packed[at : at + HASH_BYTES] for at in range(0, len(packed), HASH_BYTES))
