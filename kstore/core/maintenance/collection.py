"""Merges all packs that fit together, and clears away what crashes have left."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import attrs

from kstore.core.model.errors import DamagedError, RemoteError
from kstore.core.storage.folder import all_merges
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.unfinished import unfinished_packs, unmark
from kstore.core.sync.mirror import (
    Mirror,
    describe_pack,
    half_written_files,
    is_pack_name,
    orphaned_summaries,
)
from kstore.core.sync.purge_list import purged_by_list, read_purge_list
from kstore.core.sync.push import writable
from kstore.core.sync.results import BadPackError
from kstore.core.sync.transports.base import ListedFile, Transport, WritableTransport

_GRACE_SECONDS = 24 * 3600
"""A file younger than this may belong to a push that is still under way."""


@attrs.frozen(kw_only=True)
class Collected:
    packs_before: int
    packs_after: int
    removed: tuple[str, ...]
    """These leftover files were deleted."""
    kept: tuple[str, ...]
    """These unlisted packs are young, or hold something that the store lacks."""


def collect(repository: Repository) -> Collected:
    folder, files = repository.folder, repository.files
    with repository.exclusive():
        repository.catch_up()
        before = repository.read(lambda view: view.head.packs)
        for packs in all_merges(before):
            folder.merge(packs)
        head = repository.read(lambda view: view.head)
        # The head that no longer lists a pack must be durable before the pack goes.
        files.sync_folder("")
        unlisted = folder.unlisted_packs(head)
        removed = [
            path
            for path in [*folder.temporary_files(), *unlisted]
            if _is_old(repository, path)
            and (path not in unlisted or _is_redundant(repository, path))
        ]
        for path in removed:
            files.remove(path)
        unmark(files, unfinished_packs(files).intersection(pack.name for pack in head.packs))
        unmark(files, (path.rpartition("/")[2] for path in removed))
    return Collected(
        packs_before=len(before),
        packs_after=len(head.packs),
        removed=tuple(removed),
        kept=tuple(path for path in unlisted if path not in removed),
    )


def _is_old(repository: Repository, path: str) -> bool:
    try:
        return time.time() - repository.files.stat(path)[1] > _GRACE_SECONDS
    except FileNotFoundError:
        return False


def _is_redundant(repository: Repository, path: str) -> bool:
    """Tells whether the store has an intact copy of every object in an unlisted pack."""

    def check(view: Snapshot) -> bool:
        pack = view.reader.describe(path.rpartition("/")[2], repository.files.stat(path)[0])
        ids = {object_id for block in view.reader.table(pack) for object_id in block.ids}
        held = view.objects.with_ids(ids)
        one_a_block = {stored.block: stored for stored in held.values()}
        return len(held) == len(ids) and all(map(view.is_intact, one_a_block.values()))

    try:
        return repository.read(check)
    except DamagedError:
        return False


# Finds the packs on a mirror that its head does not list. `gc --remote` clears them.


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
