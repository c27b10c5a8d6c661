"""Checks what is pushed, before any of it can be seen. Knows nothing of HTTP."""

import os
from collections.abc import Iterable
from contextlib import suppress
from threading import Event
from typing import IO

from kstore.core.model.errors import DamagedError, InputError, NewerFormatError, StoreError
from kstore.core.storage.checking import Detail, Rejected, check_blocks, scan_blocks
from kstore.core.storage.head import Head, decode_head
from kstore.core.storage.pack_writer import unmark
from kstore.core.storage.packs import PACK_MAGIC, Block, PackReader, PackRef
from kstore.core.storage.page_views import stop_if
from kstore.core.storage.repository import Repository
from kstore.core.sync.transports.base import head_tag
from kstore.core.sync.transports.folder import FolderTransport
from kstore.core.system.disk import read_at, read_stream

_LONGEST_STEP = 2**32
"""A push may skip counters, to pass a rollback, but not use them all up."""


def receive_pack(repository: Repository, name: str, upload: IO[bytes], abandoned: Event) -> None:
    """Stores a pack, unlisted, if every object in it is valid. Raises InputError otherwise."""

    def read(offset: int, length: int) -> bytes:
        return read_at(upload.fileno(), offset, length)

    reader = PackReader(lambda name, offset, length: read(offset, length))
    try:
        pack = reader.describe(name, os.fstat(upload.fileno()).st_size)
        if read(0, len(PACK_MAGIC)) != PACK_MAGIC or not reader.matches_name(pack):
            raise InputError(f"{pack.path} is of another format, or does not match its name")
        for _, found, damage in check_blocks(
            reader.table(pack), reader, repository.workers, Detail.FOR_AUDIT
        ):
            stop_if(abandoned)
            reasons = (item.reason for item in found if isinstance(item, Rejected))
            if problem := damage or next(reasons, None):
                raise InputError(problem)
    except DamagedError as error:
        raise InputError(str(error)) from None
    mirror = FolderTransport(repository.files)
    mirror.prepare()
    mirror.write_pack(pack, lambda: read_stream(read, 0, pack.size))


def receive_head(repository: Repository, expected_tag: str, data: bytes, abandoned: Event) -> bool:
    """Lists pushed packs, or returns False if the head is no longer the expected one.

    Raises InputError unless the new head only adds packs, or replaces damaged ones.
    """
    try:
        new = decode_head(data, "the pushed head")
    except (DamagedError, NewerFormatError) as error:
        raise InputError(str(error)) from None
    folder = repository.folder
    with repository.exclusive():
        stop_if(abandoned)
        old_bytes = folder.head_bytes()
        if head_tag(old_bytes) != expected_tag:
            return False
        old = folder.checked_head(old_bytes).head
        added, dropped = _changed_packs(old, new)
        for pack in added:
            _require_received(repository, pack)
        _require_replaced(repository, dropped, new)
        folder.write_head(new)
        unmark(repository.files, (pack.name for pack in added))
        for pack in dropped:
            with suppress(OSError):
                repository.files.remove(pack.path)
        # The push is durable now, and the next one merges what this one could not.
        with suppress(OSError, StoreError):
            folder.merge_if_due()
        # This erases what the store's roots have purged, whether it came now or earlier.
        repository.catch_up()
    return True


def _changed_packs(old: Head, new: Head) -> tuple[list[PackRef], list[PackRef]]:
    """Returns the packs that the new head adds, and those that it drops."""
    before, after = set(old.packs), set(new.packs)
    kept = [pack for pack in old.packs if pack in after]
    dropped = [pack for pack in old.packs if pack not in after]
    # Only a replacement goes among the old packs, since their order decides which variant shows.
    start = [pack for pack in new.packs if pack in before] if dropped else new.packs[: len(kept)]
    if new.store_id != old.store_id or list(start) != kept:
        raise InputError("a push can only add packs to the end of the head")
    if not 0 < new.counter - old.counter <= _LONGEST_STEP:
        raise InputError("the head's counter must rise, and by no more than 2^32")
    return [pack for pack in new.packs if pack not in before], dropped


def _require_received(repository: Repository, pack: PackRef) -> None:
    with suppress(FileNotFoundError, DamagedError):
        size = repository.files.stat(pack.path)[0]
        if repository.folder.reader.describe(pack.name, size) == pack:
            return
    raise InputError(f"{pack.path} has not been pushed, or is not as the head describes it")


def _require_replaced(repository: Repository, dropped: list[PackRef], new: Head) -> None:
    """A pack may go only if it is damaged, and all that it is known to hold stays listed."""
    reader, lacking = repository.folder.reader, set()
    for pack in dropped:
        with suppress(DamagedError):
            if reader.matches_name(pack):
                raise InputError(f"a push can only add packs, and {pack.path} is not damaged")
        lacking |= _known_ids(repository, pack)
    for pack in new.packs if lacking else ():
        with suppress(DamagedError):
            lacking.difference_update(*(block.ids for block in reader.table(pack)))
    if lacking:
        raise InputError(f"the new head lacks {len(lacking):,} objects of the packs that it drops")


def _known_ids(repository: Repository, pack: PackRef) -> set[bytes]:
    blocks: Iterable[Block] = ()
    try:
        blocks = repository.folder.reader.table(pack)
    except DamagedError:
        with suppress(FileNotFoundError):
            blocks = scan_blocks(pack.name, repository.files.read(pack.path))
    return {object_id for block in blocks for object_id in block.ids}
