"""Removes purged objects from a store's files. Every step can be cut off and done again.

1. Clean the files that no head lists: unlisted packs, packs set aside, and temporary files.
2. Write each listed pack that holds a purged object again without it, and then the head.
3. Delete the packs that were replaced. After a crash they are unlisted, and step 1 finds them.
"""

from collections.abc import Collection
from contextlib import suppress

from kstore.core.model.digests import ObjectType
from kstore.core.storage.checking import UnlistedPack
from kstore.core.storage.entries import Entry
from kstore.core.storage.files import is_marked
from kstore.core.storage.folder import SET_ASIDE, PackFolder
from kstore.core.storage.pack_writer import unfinished_packs, unmark
from kstore.core.storage.packs import PACKS
from kstore.core.storage.purged import Purged


def erase(folder: PackFolder, purged: Purged, listed: Collection[bytes]) -> None:
    """Does the three steps, under the lock. `listed` has the purged ids in listed packs."""
    files, head = folder.files, folder.head()
    # The head that no longer lists a pack must be durable before the pack goes.
    files.sync_folder("")
    for path in folder.leftover_packs(head):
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
    place, pack = path.rpartition("/")[0], UnlistedPack(folder.files, path)
    if not (place == SET_ASIDE or pack.blocks or is_marked(folder.files, path)):
        return
    must_go = is_suspect and not pack.has_table
    for block, found, damage in pack.checked():
        valid = {entry.id for entry in found if isinstance(entry, Entry)}
        must_go = (
            must_go
            or (is_suspect and damage is not None)
            or any(isinstance(entry, Entry) and purged.excludes(entry) for entry in found)
            or not purged.ids.isdisjoint(set(block.ids) - valid)
        )
    if not must_go:
        return
    writer = folder.writer()
    with writer.abandoned_on_error():
        for block, entry in pack.entries():
            if purged.excludes(entry):
                continue
            if entry.type == ObjectType.BLOB:
                writer.copy_block(block, pack.reader.stored_chunks(block))
            else:
                writer.add(entry.type, entry.id, entry.data)
        rest = writer.finish()
    if place == SET_ASIDE:
        for new in rest:
            folder.files.rename(new.path, f"{place}/{new.name}")
        folder.files.sync_folder(place)
    if pack.name not in unfinished_packs(folder.files):
        unmark(folder.files, (new.name for new in rest))
    folder.files.remove(path)
