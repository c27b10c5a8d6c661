"""Merges all packs that fit together, and clears away what crashes have left."""

import time

import attrs

from kstore.model.errors import DamagedError
from kstore.storage.merging import all_merges
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot
from kstore.storage.unfinished import unfinished_packs, unmark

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
