"""Decides which of a mirror's objects its seals cover.

1. Gather the seals, the purges and the statements about keys, from the store and the mirror.
2. Take the mirror's newest seals by maintainers. One must not have expired.
3. That one must be no older than a seal that this store has accepted before.
4. Follow each chain back, and read its lists.
5. All that they list must be held here, be on the mirror, or have been purged by a root.
"""

from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kstore.model.digests import ObjectType, short
from kstore.model.errors import InputError
from kstore.model.kinds import BLOB, STATEMENT
from kstore.model.statement import Statement, StatementType
from kstore.model.text import count
from kstore.rules.authority import Authority
from kstore.storage.checking import check_blocks
from kstore.storage.entry import Entry
from kstore.storage.purged import Purged
from kstore.storage.repository import Repository
from kstore.storage.roots import read_roots
from kstore.storage.snapshot import Snapshot
from kstore.sync.errors import SealError
from kstore.sync.inventory import Inventory
from kstore.sync.purge_list import GOVERNING_TYPES
from kstore.sync.remotes import Remotes
from kstore.sync.results import seal_error
from kstore.sync.seals.chains import Seal, Seals, ancestors, covered_by, newest_seals


class Held(NamedTuple):
    """This is what the store already has, and so need not fetch or be offered."""

    roots: Sequence[str]
    ids: set[bytes]
    seals: Seals = MappingProxyType({})
    governing: Sequence[Statement] = ()
    """These are the purges, and the statements that decide who is a root."""
    read_list: Callable[[bytes], bytes | None] = lambda list_id: None


class Cover(NamedTuple):
    seals: list[Seal]
    """These are the newest seals, whose chains were followed."""
    lacking: set[bytes]
    """These are the ids that the chains cover and the store lacks."""
    unsealed: int


def pinned_roots(repository: Repository) -> list[str]:
    roots = sorted(key.fingerprint for key in read_roots(repository.files))
    if not roots:
        raise InputError(
            "seals can only be checked against a pinned root; "
            "give `clone` --trust PUBKEY, or run `kstore trust root PUBKEY`"
        )
    return roots


def held_seals(view: Snapshot) -> dict[str, Seal]:
    return {
        found.digest: Seal(view.objects.with_digest(found.digest, STATEMENT)[0].id, found)
        for found in view.statements.of_type(StatementType.SEAL)
    }


def held_list(view: Snapshot, list_id: bytes) -> bytes | None:
    stored = view.objects.with_ids([list_id]).get(list_id)
    return b"".join(view.blob_chunks(stored)) if stored and stored.kind == BLOB else None


def check_seals(inventory: Inventory, held: Held, remotes: Remotes) -> Cover:
    """Raises SealError, which names the mirror."""
    try:
        return _check(inventory, held, remotes)
    except SealError as error:
        raise seal_error(inventory.mirror.url, error, inventory.problems) from None


def _check(inventory: Inventory, held: Held, remotes: Remotes) -> Cover:
    # 1.
    new_seals, new_governing = _gather(inventory, held)
    seals = {**held.seals, **new_seals}
    governing = [*held.governing, *(s for entry in new_governing for s in entry.statements)]
    authority = Authority(held.roots, governing)
    statement_blocks = (block for block in inventory.blocks() if block.type == ObjectType.STATEMENT)
    offered = {object_id for block in statement_blocks for object_id in block.ids}

    # 2.
    newest = newest_seals((s for s in seals.values() if s.id in offered), seals, authority)
    if not newest:
        raise SealError("it has no seal by a root that is pinned here and not revoked")
    live = [seal for seal in newest if not seal.has_expired]
    if not live:
        raise SealError(
            f"its seal {short(newest[0].digest)} expired at {newest[0].expires_at}, so the mirror "
            "is stale, or a maintainer must run `kstore seal` again"
        )

    # 3.
    _refuse_older(live[0], seals, authority, remotes, inventory.mirror.url)

    # 4.
    blobs = {
        block.packed_ids: block for block in inventory.blocks() if block.type == ObjectType.BLOB
    }

    def read_list(list_id: bytes) -> bytes | None:
        return held.read_list(list_id) or (
            inventory.blob(blobs[list_id]) if list_id in blobs else None
        )

    covered: set[bytes] = set()
    for seal in live:
        if seal.id not in covered:
            covered |= covered_by(seal, seals, read_list)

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


def _gather(inventory: Inventory, held: Held) -> tuple[Seals, list[Entry]]:
    """Returns the seals and the governing statements that the mirror has and the store lacks."""
    seals, governing = {}, []
    blocks = inventory.fetch(
        block
        for block in inventory.blocks()
        if block.type == ObjectType.STATEMENT and not held.ids.issuperset(block.ids)
    )
    for _, found, damage in check_blocks(blocks, inventory.reader):
        if damage is not None:
            inventory.problems.add(damage)
        for entry in (e for e in found if isinstance(e, Entry) and e.id not in held.ids):
            statement = entry.statements[0]
            if statement.type == StatementType.SEAL:
                seals[statement.digest] = Seal(entry.id, statement)
            elif statement.type in GOVERNING_TYPES:
                governing.append(entry)
    return seals, governing


def _purges_and_their_signers(entries: Iterable[Entry], authority: Authority) -> set[bytes]:
    """A root's purge is admitted before it is sealed, with the statements that make that root."""
    trusted = {e.id: e.statements[0].type for e in entries if authority.trusts(e.statements[0])}
    return set(trusted) if StatementType.PURGE in trusted.values() else set()


def _refuse_older(
    offered: Seal, seals: Seals, authority: Authority, remotes: Remotes, url: str
) -> None:
    """Separate chains are compared by time, and only on one mirror: two may be two projects."""
    earlier = ancestors([offered], seals)
    for source, digests in remotes.seals.items():
        for seen in (seals[digest] for digest in digests if digest in seals.keys() - earlier):
            is_later = source == url and seen.signed > offered.signed
            if authority.trusts(seen.statement) and (
                is_later or offered.digest in ancestors([seen], seals)
            ):
                raise SealError(
                    f"its seal {short(offered.digest)} is older than {short(seen.digest)}, which "
                    "this store has seen, so the mirror is stale or was rolled back"
                )
