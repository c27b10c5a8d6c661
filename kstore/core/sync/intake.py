"""Checks the blocks that a pull has fetched, and adds their valid objects to the store."""

from collections.abc import Set
from functools import partial

from kstore.core.model.digests import ObjectType, digest_text
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.model.limits import MIB
from kstore.core.storage.checking import Detail, Rejected, check_blocks
from kstore.core.storage.entries import Blob, Entry
from kstore.core.storage.packs import Block, PackReader
from kstore.core.storage.repository import Repository
from kstore.core.storage.transaction import Outcome, Transaction
from kstore.core.sync.mirror import Inventory
from kstore.core.sync.plan import PullStep
from kstore.core.sync.results import Problems, seal_error

_MOST_WASTED_BYTES = 128 * MIB
"""A small pack can expand to terabytes of rubbish, so checking stops after this much of it."""


def admit(
    repository: Repository, inventory: Inventory, step: PullStep, transaction: Transaction
) -> tuple[int, Problems]:
    """Returns how many objects were new, and what was refused."""
    added, wasted, problems = 0, 0, Problems()
    awaited = set(step.sealed_ids or ())
    checked = check_blocks(step.blocks, inventory.reader, repository.workers, Detail.FOR_INDEX)
    for done, (block, found, damage) in enumerate(checked, 1):
        if wasted > _MOST_WASTED_BYTES:
            problems.add(f"{block.place} and those after it were not read: too much before was bad")
            break
        known_problems = problems.total
        if damage is not None:
            problems.add(damage)
        entries = _admissible(found, step, problems)
        wasted += block.raw_size if problems.total > known_problems else 0
        added += _add(transaction, block, entries, inventory.reader).count(Outcome.ADDED)
        if awaited:
            awaited.difference_update(entry.id for entry in entries)
        repository.progress("Checking", done, len(step.blocks))
    # A run must not get in while the retraction that was sealed with it is unreadable.
    if awaited and any(transaction.view().objects.lacking(awaited)):
        problems.extend(inventory.problems)
        raise seal_error(inventory.mirror.url, "sealed objects are damaged there", problems)
    return added, problems


def _admissible(found: list[Entry | Rejected], step: PullStep, problems: Problems) -> list[Entry]:
    entries = []
    for item in found:
        if step.sealed_ids is not None and item.id not in step.sealed_ids:
            continue
        if isinstance(item, Rejected):
            problems.add(item.reason)
        elif step.contenders is None or _concerns(item, step.contenders):
            entries.append(item)
    return entries


def _concerns(entry: Entry, contenders: Set[str]) -> bool:
    if entry.kind in REVISION_KINDS:
        return digest_text(entry.digest) in contenders
    return entry.run is None or entry.run.contender in contenders


def _add(
    transaction: Transaction, block: Block, entries: list[Entry], reader: PackReader
) -> list[Outcome]:
    if block.type != ObjectType.BLOB:
        return transaction.add_block(block, reader.stored_chunks(block), entries)
    content = partial(reader.blob_chunks, block)
    return [
        transaction.add_blob(Blob(entry.id, entry.digest, block.raw_size, block.place, content))
        for entry in entries
    ]
