"""Decides which of a mirror's objects its seals cover.

1. Gather the seals, grants and revocations: those held here, and those on the mirror.
2. Take the mirror's newest seals by maintainers. One must not have expired.
3. That one must be no older than a seal that this store has accepted before.
4. Follow each chain back, and read its lists.
5. All that they list must be held here, or be on the mirror.
"""

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kstore.model.digests import ObjectType, short
from kstore.model.statement import Statement, StatementType
from kstore.model.text import count
from kstore.rules.authority import KEY_STATEMENTS, Authority
from kstore.storage.checking import check_blocks
from kstore.storage.entry import Entry
from kstore.sync.errors import SealError
from kstore.sync.inventory import Inventory
from kstore.sync.remotes import Remotes
from kstore.sync.seals.chains import Seal, Seals, ancestors, covered_by, newest_seals


class Held(NamedTuple):
    """What the store already has, and so need not fetch or be offered."""

    roots: Sequence[str]
    ids: set[bytes]
    seals: Seals = MappingProxyType({})
    key_statements: Sequence[Statement] = ()
    read_list: Callable[[bytes], bytes | None] = lambda list_id: None


class Cover(NamedTuple):
    seals: list[Seal]
    """The newest ones, whose chains these are."""
    lacking: set[bytes]
    """What the chains cover and the store lacks."""
    unsealed: int


def check_seals(inventory: Inventory, held: Held, remotes: Remotes) -> Cover:
    """Raises SealError, which names the mirror."""
    try:
        return _check(inventory, held, remotes)
    except SealError as error:
        summary = f"{inventory.url}: {error}; nothing was taken from it"
        raise SealError("\n  ".join((summary, *inventory.problems.lines))) from None


def _check(inventory: Inventory, held: Held, remotes: Remotes) -> Cover:
    # 1.
    seals, authority = _gather(inventory, held)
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
    _refuse_older(live[0], seals, authority, remotes, inventory.url)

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
    lacking = covered - held.ids
    withheld, unsealed = set(lacking), set()
    for block in inventory.blocks():
        ids = set(block.ids)
        withheld -= ids
        unsealed |= ids - covered - held.ids
    if withheld:
        raise SealError(
            f"it withholds {count(len(withheld), 'object')} that its seal covers, "
            f"such as the one with id {min(withheld).hex()[:12]}"
        )
    return Cover(live, lacking, len(unsealed))


def _gather(inventory: Inventory, held: Held) -> tuple[Seals, Authority]:
    seals, key_statements = dict(held.seals), list(held.key_statements)
    blocks = inventory.fetch(
        lambda block: block.type == ObjectType.STATEMENT and not held.ids.issuperset(block.ids)
    )
    for _, found, damage in check_blocks(blocks, inventory.reader):
        if damage is not None:
            inventory.problems.add(damage)
        for entry in (item for item in found if isinstance(item, Entry)):
            statement = entry.statements[0]
            if statement.type == StatementType.SEAL:
                seals[statement.digest] = Seal(entry.id, statement)
            elif statement.type in KEY_STATEMENTS and statement.signer in held.roots:
                key_statements.append(statement)
    return seals, Authority(held.roots, key_statements)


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
