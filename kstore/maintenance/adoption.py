"""Finds and adopts packs that the head has forgotten, as it does after a merge conflict in git."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from kstore.model.digests import ObjectType
from kstore.storage.blobs import Blob
from kstore.storage.entry import Entry
from kstore.storage.folder import PackFolder
from kstore.storage.pack import Block
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot
from kstore.storage.transaction import Outcome, Transaction
from kstore.storage.unfinished import unfinished_packs
from kstore.storage.unlisted import UnlistedPack


def forgotten_packs(repository: Repository) -> dict[str, int]:
    """Counts, by path, the objects that the store lacks and a forgotten pack holds."""
    counts = {}
    for path in _candidates(repository.folder):
        with suppress(FileNotFoundError):
            pack = UnlistedPack(repository.files, path)
            counts[path] = repository.read(partial(_count_lacking, pack), whole=False)
    # A write that was under way may have listed its pack since.
    still = _candidates(repository.folder) if counts else []
    return {path: number for path, number in counts.items() if number and path in still}


def adopt_forgotten_packs(repository: Repository) -> int:
    """Adds their objects to the store, and returns how many. `gc` later removes the files."""
    return sum(
        repository.write(partial(_adopt, UnlistedPack(repository.files, path)))
        for path in forgotten_packs(repository)
    )


def _candidates(folder: PackFolder) -> list[str]:
    unfinished = unfinished_packs(folder.files)
    unlisted = folder.unlisted_packs(folder.head())
    unfinished |= unfinished_packs(folder.files)
    return [path for path in unlisted if path.rpartition("/")[2] not in unfinished]


def _lacking(pack: UnlistedPack, view: Snapshot) -> Iterator[tuple[Block, Entry]]:
    for block, entry in pack.entries(lambda block: any(view.objects.lacking(block.ids))):
        if any(view.objects.lacking([entry.id])) and not view.purged.excludes(entry):
            yield block, entry


def _count_lacking(pack: UnlistedPack, view: Snapshot) -> int:
    return len({entry.id for _, entry in _lacking(pack, view)})


def _adopt(pack: UnlistedPack, transaction: Transaction) -> int:
    outcomes = []
    for block, entry in _lacking(pack, transaction.view()):
        if entry.type == ObjectType.BLOB:
            content = partial(pack.reader.blob_chunks, block)
            blob = Blob(entry.id, entry.digest, block.raw_size, block.place, content)
            outcomes.append(transaction.add_blob(blob))
        else:
            outcomes += transaction.add([entry])
    return outcomes.count(Outcome.ADDED)
