"""Finds the packs on a mirror that its head does not list. `gc --remote` clears them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import attrs

from kstore.model.errors import RemoteError
from kstore.storage.pack import PACKS, PackRef
from kstore.storage.repository import Repository
from kstore.sync.errors import BadPackError
from kstore.sync.mirror import (
    Mirror,
    describe_pack,
    half_written_files,
    is_pack_name,
    orphaned_summaries,
)
from kstore.sync.purge_list import purged_by_list, read_purge_list
from kstore.sync.push import writable
from kstore.sync.transports.base import ListedFile, Transport, WritableTransport

_GRACE_SECONDS = 24 * 3600
"""A younger file may belong to a push that is still under way."""


@attrs.frozen(kw_only=True)
class RemoteCollected:
    remote: str
    removed: tuple[str, ...]
    """These are the leftover files that were deleted."""
    kept: tuple[str, ...]
    """These are the unlisted packs that are young, or may hold something that the mirror lacks."""


class Leftover(NamedTuple):
    file: ListedFile
    pack: PackRef | None
    """This is None if its table cannot be read."""
    extra_ids: set[bytes]
    """These are the objects in it that are neither in a listed pack nor purged."""

    @property
    def path(self) -> str:
        return f"{PACKS}/{self.file.name}"


def is_old(file: ListedFile) -> bool:
    return time.time() - file.modified > _GRACE_SECONDS


def pack_files(transport: Transport) -> list[ListedFile]:
    """Lists the files that are named like packs, oldest first."""
    files = transport.list_files(PACKS) if isinstance(transport, WritableTransport) else []
    return sorted((f for f in files if is_pack_name(f.name)), key=lambda f: f.modified)


def listed_ids(mirror: Mirror, packs: Iterable[PackRef]) -> set[bytes]:
    """Returns the ids in all the tables that can be read."""
    ids: set[bytes] = set()
    for pack in packs:
        with suppress(BadPackError):
            ids.update(i for block in mirror.table(pack).blocks for i in block.ids)
    return ids


def unlisted_packs(repository: Repository, mirror: Mirror) -> list[Leftover]:
    transport, files = mirror.transport, pack_files(mirror.transport)
    # The head is read after the files, so a pack that was listed meanwhile is not among these.
    mirror.refresh()
    listed = {pack.name for pack in mirror.head.packs}
    files = [file for file in files if file.name not in listed]
    if not files:
        return []
    entries = read_purge_list(transport).entries
    known = listed_ids(mirror, mirror.head.packs) | repository.read(
        lambda view: view.purged.ids | purged_by_list(view, entries).ids
    )

    def examined(file: ListedFile) -> Leftover:
        try:
            table = mirror.table(describe_pack(transport, file))
        except BadPackError:
            return Leftover(file, None, set())
        return Leftover(file, table.pack, {i for b in table.blocks for i in b.ids} - known)

    return list(map(examined, files))


def collect_remote(repository: Repository, remote: Transport) -> RemoteCollected:
    mirror, transport = Mirror(remote), writable(remote)
    if transport.merges_itself:
        raise RemoteError(
            f"{mirror.url} lets nothing be deleted; run `kstore gc` where it is stored"
        )
    transport.prepare()
    unlisted = unlisted_packs(repository, mirror)
    removed = [u.path for u in unlisted if is_old(u.file) and u.pack and not u.extra_ids]
    removed += half_written_files(transport, before=time.time() - _GRACE_SECONDS)
    removed += orphaned_summaries(transport, going=set(removed))
    for path in removed:
        transport.remove_file(path)
    transport.flush()
    return RemoteCollected(
        remote=mirror.url,
        removed=tuple(removed),
        kept=tuple(found.path for found in unlisted if found.path not in removed),
    )
