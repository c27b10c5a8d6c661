"""Checks what is pushed, before any of it can be seen. Knows nothing of HTTP."""

import os
from contextlib import suppress
from typing import IO

from kstore.model.errors import DamagedError, InputError, NewerFormatError, StoreError
from kstore.storage.block_walk import Rejected
from kstore.storage.checking import Detail, check_blocks
from kstore.storage.head import Head, decode_head
from kstore.storage.pack import PACK_MAGIC, PackRef
from kstore.storage.pack_reader import PackReader
from kstore.storage.repository import Repository
from kstore.sync.protocol import head_tag
from kstore.sync.streams import read_stream
from kstore.sync.transports.folder import FolderTransport
from kstore.system.disk import read_at

_LONGEST_STEP = 2**32
"""A push may skip counters, to pass a rollback, but not use them all up."""


def receive_pack(repository: Repository, name: str, upload: IO[bytes]) -> None:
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
            reasons = (item.reason for item in found if isinstance(item, Rejected))
            if problem := damage or next(reasons, None):
                raise InputError(problem)
    except DamagedError as error:
        raise InputError(str(error)) from None
    mirror = FolderTransport(repository.files)
    mirror.prepare()
    mirror.write_pack(pack, lambda: read_stream(read, 0, pack.size))


def receive_head(repository: Repository, expected_tag: str, data: bytes) -> bool:
    """False if the head is no longer the expected one. Raises InputError unless it only adds."""
    try:
        new = decode_head(data, "the pushed head")
    except (DamagedError, NewerFormatError) as error:
        raise InputError(str(error)) from None
    with repository.exclusive():
        old_bytes = repository.folder.head_bytes()
        if head_tag(old_bytes) != expected_tag:
            return False
        for pack in _added_packs(repository.folder.decode(old_bytes), new):
            _require_received(repository, pack)
        repository.folder.write_head(new)
        # The push is durable now, and the next one merges what this one could not.
        with suppress(OSError, StoreError):
            repository.folder.merge_if_due()
    return True


def _added_packs(old: Head, new: Head) -> tuple[PackRef, ...]:
    kept = len(old.packs)
    if new.store_id != old.store_id or new.packs[:kept] != old.packs:
        raise InputError("a push can only add packs to the end of the head")
    if not 0 < new.counter - old.counter <= _LONGEST_STEP:
        raise InputError("the head's counter must rise, and by no more than 2^32")
    return new.packs[kept:]


def _require_received(repository: Repository, pack: PackRef) -> None:
    with suppress(FileNotFoundError, DamagedError):
        size = repository.files.stat(pack.path)[0]
        if repository.folder.reader.describe(pack.name, size) == pack:
            return
    raise InputError(f"{pack.path} has not been pushed, or is not as the head describes it")
