"""Removes purged objects from a store's files. Every step can be cut off and done again.

1. Clean the files that no head lists: unlisted packs, packs set aside, and temporary files.
2. Write each listed pack that holds a purged object again without it, and then the head.
3. Delete the packs that were replaced. After a crash they are unlisted, and step 1 finds them.
"""

from collections.abc import Collection
from contextlib import suppress

from kstore.model.digests import ObjectType
from kstore.model.errors import DamagedError
from kstore.storage.checking import check_blocks
from kstore.storage.entry import Entry
from kstore.storage.folder import SET_ASIDE, PackFolder
from kstore.storage.pack import PACKS, Block
from kstore.storage.pack_reader import PackReader
from kstore.storage.purged import Purged
from kstore.storage.salvage import scan_blocks


def erase(folder: PackFolder, purged: Purged, listed: Collection[bytes]) -> None:
    """Needs the store's lock. `listed` has the ids of the purged objects in listed packs."""
    files, head = folder.files, folder.head()
    # The head that no longer lists a pack must be durable before the pack goes.
    files.sync_folder("")
    for path in [*folder.unlisted_packs(head), *folder.set_aside_packs()]:
        with suppress(FileNotFoundError):
            _clean(folder, path, purged, is_suspect=bool(listed))
    if listed:
        for path in folder.temporary_files():
            with suppress(FileNotFoundError):
                files.remove(path)
        holders = [
            pack
            for pack in head.packs
            if any(i in listed for block in folder.reader.table(pack) for i in block.ids)
        ]
        folder.merge(*([pack] for pack in holders), without=listed)
        for pack in holders:
            # A merge tolerates a pack that it could not delete, and a purge must not.
            with suppress(FileNotFoundError):
                files.remove(pack.path)
    for place in (PACKS, SET_ASIDE):
        with suppress(FileNotFoundError):
            files.sync_folder(place)


def _clean(folder: PackFolder, path: str, purged: Purged, is_suspect: bool) -> None:
    """Replaces an unlisted pack by one that has only its readable objects that are not purged.

    With `is_suspect`, bytes that cannot be read count as purged.
    """
    place, _, name = path.rpartition("/")
    reader = PackReader(lambda _, offset, length: folder.files.read(path, offset, length))
    try:
        blocks, is_readable = reader.table(reader.describe(name, folder.files.stat(path)[0])), True
    except DamagedError:
        blocks, is_readable = list(scan_blocks(name, folder.files.read(path))), False
    unwanted = False
    for block, found, damage in check_blocks(blocks, reader):
        is_readable = is_readable and damage is None
        unwanted = unwanted or any(
            purged.excludes(item) if isinstance(item, Entry) else item.id in purged.ids
            for item in found
        )
        unwanted = unwanted or (damage is not None and not purged.ids.isdisjoint(block.ids))
    if unwanted or (is_suspect and not is_readable):
        for kept in _copy_the_rest(folder, blocks, reader, purged):
            if place != PACKS:
                folder.files.rename(f"{PACKS}/{kept}", f"{place}/{kept}")
        folder.files.sync_folder(place)
        folder.files.remove(path)


def _copy_the_rest(
    folder: PackFolder, blocks: list[Block], reader: PackReader, purged: Purged
) -> list[str]:
    """Returns the names of the new packs, which no head lists."""
    writer = folder.writer()
    with writer.abandoned_on_error():
        for block, found, _ in check_blocks(blocks, reader):
            for entry in found:
                if not isinstance(entry, Entry) or purged.excludes(entry):
                    continue
                if entry.type == ObjectType.BLOB:
                    writer.copy_block(block, reader.stored_chunks(block))
                else:
                    writer.add(entry.type, entry.id, entry.data)
        return [pack.name for pack in writer.finish()]
