"""`gc` merges a store's packs, and clears away what crashes have left in a store or on a mirror.

No object is ever dropped: an unlisted pack goes only when listed ones hold all that it does.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import attrs

from kstore.core.model.errors import DamagedError, RemoteError
from kstore.core.storage.folder import all_merges
from kstore.core.storage.pack_writer import unfinished_packs, unmark
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.leftovers import (
    describe_pack,
    half_written_files,
    orphaned_summaries,
    unlisted_files,
)
from kstore.core.sync.mirror import Mirror
from kstore.core.sync.purge_list import purged_by_list, read_purge_list
from kstore.core.sync.push import writable
from kstore.core.sync.results import BadPackError
from kstore.core.sync.transports.base import ListedFile, Transport

_GRACE_SECONDS = 24 * 3600
"""A file younger than this may belong to a push that is still under way."""


@attrs.frozen(kw_only=True)
class Collected:
    """What `Store.gc` did."""

    packs_before: int
    packs_after: int
    removed: tuple[str, ...]
    """The leftover files that were deleted."""
    kept: tuple[str, ...]
    """The unlisted packs that are young, or hold something that the store lacks."""


def collect(repository: Repository) -> Collected:
    folder, files = repository.folder, repository.files
    with repository.exclusive():
        repository.catch_up()
        before = repository.read(lambda view: view.head.packs)
        for packs in all_merges(before):
            folder.merge(packs)
        folder.merge_inline()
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


@attrs.frozen(kw_only=True)
class RemoteCollected:
    """What `Store.gc_remote` did."""

    remote: str
    removed: tuple[str, ...]
    """The leftover files that were deleted."""
    kept: tuple[str, ...]
    """The unlisted packs that are young, or may hold something that the mirror lacks."""


def collect_remote(repository: Repository, remote: Transport) -> RemoteCollected:
    mirror, transport = Mirror(remote), writable(remote)
    if transport.merges_itself:
        raise RemoteError(
            f"{mirror.url} lets nothing be deleted; run `kstore gc` where it is stored"
        )
    transport.prepare()
    unlisted = unlisted_packs(repository, mirror)
    removed = [u.path for u in unlisted if u.is_old and u.pack and not u.extra_ids]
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


class Leftover(NamedTuple):
    """A pack on a mirror that the head does not list."""

    file: ListedFile
    pack: PackRef | None
    """None if its table cannot be read."""
    extra_ids: set[bytes]
    """The objects in it that are neither in a listed pack nor purged."""

    @property
    def path(self) -> str:
        return f"{PACKS}/{self.file.name}"

    @property
    def is_old(self) -> bool:
        return time.time() - self.file.modified > _GRACE_SECONDS


def unlisted_packs(repository: Repository, mirror: Mirror) -> list[Leftover]:
    transport, files = mirror.transport, unlisted_files(mirror)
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


def listed_ids(mirror: Mirror, packs: Iterable[PackRef]) -> set[bytes]:
    """Returns the ids in all the tables that can be read."""
    ids: set[bytes] = set()
    for pack in packs:
        with suppress(BadPackError):
            ids.update(i for block in mirror.table(pack).blocks for i in block.ids)
    return ids
