"""Writes a few objects at a time with a single sync, for a program that does so all day.

1. Decide what the store lacks, and pack that in memory. This reads a `Draft`, and takes no lock.
2. Take the store's lock. Do step 1 again if it had no draft, or others have done more than append.
3. If the head's inline packs, its *tail*, are many, merge them into a file and update the index.
4. Append the pack to the head file, and sync that. Then write a spare of it as an ordinary file.

The shared index is left behind, as after a crash, and any other command catches it up. The tail is
merged once more when the program closes the store or exits, which restores format 1.
Whatever is out of the ordinary goes the usual way, through `Repository.read` and `write`.
"""

import atexit
import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from kstore.core.model.errors import StoreError
from kstore.core.model.limits import KIB
from kstore.core.storage.checking import CheckedBlock, KnownBlocks
from kstore.core.storage.files import MemoryFiles
from kstore.core.storage.head import CheckedHead
from kstore.core.storage.index.draft import Draft, Footing, NoDraftError
from kstore.core.storage.pack_writer import PackWriter
from kstore.core.storage.packs import PackRef
from kstore.core.storage.repository import INDEX, MANY_WRITES, Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.transaction import Additions

T = TypeVar("T")

# The tail is kept short, because every command and every call reads the whole head.
_MOST_PACKS = 64
_MOST_BYTES = 512 * KIB
_LARGEST_PACK_BYTES = 128 * KIB


class _NeedsFileError(Exception):
    """The write is too large for the tail, or has to tell the index of a mended object."""


class _Staged(NamedTuple):
    """The outcome of step 1, and what it rests on."""

    pack: PackRef | None
    """None if the store lacks nothing."""
    blocks: KnownBlocks
    footing: Footing


class Tail:
    """Reads and writes one store as its `Repository` does. Threads may share it."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._folder = repository, repository.folder
        index = Path(repository.files.location, INDEX)
        self._draft = Draft(repository.folder, index, repository.known_blocks)
        self._has_written = False

    def read(self, work: Callable[[Snapshot], T]) -> T:
        """Runs `work` on a fresh view, without catching the shared index up with the tail."""

        def drafted() -> T:
            return self._draft.run(lambda view, footing: work(view))

        with suppress(NoDraftError):
            return drafted()
        if self._index_lacks_tail():
            with suppress(NoDraftError), self._repository.exclusive():
                self._start_draft()
                return drafted()
        return self._repository.read(work)

    def write(self, work: Callable[[Additions], None]) -> None:
        """Runs `work`, perhaps more than once, and makes all that it added durable.

        Its view can lack what other programs are appending at the same moment.
        """
        repository = self._repository
        if repository.path:
            _merge_at_exit(repository.path, os.getpid())
        # A program that writes once is served best by a file, since a tail would have to be merged.
        if self._has_written and repository.shares_index:
            with suppress(NoDraftError, _NeedsFileError):
                self._write_inline(work)
                return
        repository.write(work)
        self._has_written = True

    def close(self) -> None:
        self._draft.close()
        _merge_quietly(self._repository)

    def _index_lacks_tail(self) -> bool:
        repository = self._repository
        with suppress(OSError, StoreError):
            if repository.shares_index and self._folder.checked_head().inline:
                return repository.files.is_writable() and not repository.has_current_index()
        return False

    def _start_draft(self) -> None:
        try:
            self._draft.start()
        except NoDraftError:
            with suppress(StoreError):
                self._repository.catch_up()
            self._draft.start()

    def _write_inline(self, work: Callable[[Additions], None]) -> None:
        stage = partial(self._draft.run, partial(_stage, work))
        staged = None
        with suppress(NoDraftError):
            staged = stage()
        with self._repository.exclusive():
            footing = Footing.of(self._folder)
            if not (staged and footing.grew_from(staged.footing)):
                self._start_draft()
                staged = stage()
                footing = staged.footing
            if staged.pack is None:
                self._folder.sync_head()
            else:
                self._append(staged.pack, staged.blocks, footing.checked)

    def _append(self, pack: PackRef, blocks: KnownBlocks, head: CheckedHead) -> None:
        repository, folder = self._repository, self._folder
        if len(head.inline) >= _MOST_PACKS or sum(map(len, head.inline.values())) >= _MOST_BYTES:
            _merge(repository)
            head = folder.checked_head()
        folder.append(head, pack)
        repository.known_blocks.update(blocks)


def _stage(work: Callable[[Additions], None], view: Snapshot, footing: Footing) -> _Staged:
    files = MemoryFiles()
    additions = Additions(view, PackWriter(files))
    work(additions)
    packs = additions.writer.finish()
    if additions.moved or sum(pack.size for pack in packs) > _LARGEST_PACK_BYTES:
        raise _NeedsFileError
    blocks: KnownBlocks = {}
    for entry, number, _ in additions.placed:
        block = additions.writer.blocks[number]
        blocks.setdefault(block, CheckedBlock(block, [])).objects.append(entry)
    inline = (pack._replace(content=files.read(pack.path)) for pack in packs)
    return _Staged(next(inline, None), blocks, footing)


def _merge(repository: Repository) -> None:
    # The index then numbers the objects as the drafts did, so what programs remember still holds.
    repository.catch_up()
    repository.folder.merge_inline()
    with suppress(OSError, StoreError):
        repository.folder.merge_if_due(MANY_WRITES)
        repository.catch_up()


def _merge_quietly(repository: Repository) -> None:
    """The tail is durable as it is, so a failure costs nothing but the return to format 1."""
    with suppress(OSError, StoreError):
        if repository.folder.checked_head().inline and repository.files.is_writable():
            with repository.exclusive():
                _merge(repository)


@cache
def _merge_at_exit(path: Path, process: int) -> None:
    """Registers once in each process, since a forked worker may not inherit the handler."""

    def merge() -> None:
        with closing(Repository(path)) as repository:
            _merge_quietly(repository)

    atexit.register(merge)
