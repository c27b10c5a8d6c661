"""Opens a store, and owns the order of its locks and writes.

A write holds the store's lock throughout: packs, then the head, then the index. A crash between the
last two leaves the index behind, and the next command catches it up. A read takes no lock unless it
finds the index behind, and no write waits for it.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kstore.core.model.errors import DamagedError, InputError, StoreError
from kstore.core.model.progress import Progress, no_progress
from kstore.core.storage.files import (
    LOCAL,
    Files,
    LocalFiles,
    MemoryFiles,
    require_own_local,
    system_errors,
)
from kstore.core.storage.folder import FEWEST_TO_MERGE, PackFolder
from kstore.core.storage.head import HEAD
from kstore.core.storage.index.database import (
    Database,
    beside_readers,
    commit,
    is_busy,
    is_unwritable,
    roll_back,
    size_cache,
)
from kstore.core.storage.index.upkeep import Upkeep, is_current, stamp
from kstore.core.storage.local import read_roots
from kstore.core.storage.packs import PACKS
from kstore.core.storage.snapshot import Snapshot, WordsMissingError
from kstore.core.system.disk import thread_lock

if TYPE_CHECKING:
    from kstore.core.storage.tail import Tail
    from kstore.core.storage.transaction import Transaction


T = TypeVar("T")

STORE_FOLDER = ".kstore"
INDEX = f"{LOCAL}/index.sqlite"

_MANY_OBJECTS = 1000
_MANY_BLOCKS = 128
"""So many blocks take long to copy, which a merge of a few packs is not worth."""
MANY_WRITES = 32
"""A program that has written this often will write again, so it merges packs in larger steps,
and keeps a small cache."""


class _ThreadState(threading.local):
    reading: Snapshot | None = None
    postpones_purges = False


class Repository:
    """Reads and writes one store, which threads may share.

    Work given to `read` and `write` may be run again.
    """

    def __init__(
        self, path: Path | None, workers: int = 0, progress: Progress | None = None
    ) -> None:
        """Opens the store whose head file is in `path`, or for None makes one in memory."""
        self.path = path
        self.files: Files = MemoryFiles() if path is None else LocalFiles(path)
        self.folder = PackFolder(self.files)
        if path is None:
            self.folder.create()
        self.workers = workers
        self.progress = progress or no_progress
        self._upkeep = Upkeep(self.folder, path and path / INDEX, workers, self.progress)
        self.known_blocks = self._upkeep.known_blocks
        self._database, self._readers = self._upkeep.database, self._upkeep.readers
        self._mutex = threading.RLock()
        self._thread = _ThreadState()
        self._locked = False
        self._closed = False
        self._writes = 0

    @cached_property
    def tail(self) -> "Tail":
        """The quicker way to write and read for a program that adds a few objects at a time."""
        from kstore.core.storage.tail import Tail

        # Threads can get here together, and must all get the one that `close` will find.
        shared: Tail = vars(self).setdefault("tail", Tail(self))
        return shared

    @property
    def shares_index(self) -> bool:
        return not self._database.is_private

    def has_current_index(self) -> bool:
        """Tells whether a read would need no lock."""
        with self._own_errors(), ExitStack() as stack:
            view = self._begin_if_current(self._for_reading(stack), self.folder.head_bytes())
            if view is not None:
                roll_back(view.db)
            return view is not None

    def close(self) -> None:
        with self._mutex:
            if "tail" in vars(self):
                self.tail.close()
            self._closed = True
            self._database.close()
            self._readers.close()

    def read(self, work: Callable[[Snapshot], T], *, whole: bool = True) -> T:
        """Runs `work` on a fresh view. Unless `whole` is off, damage that hides objects raises."""
        with self._own_errors():
            if self._thread.reading is not None:
                return work(self._thread.reading)
            rebuilt = False
            while True:
                head_bytes = self.folder.head_bytes()
                try:
                    with self._view(head_bytes) as view:
                        if whole:
                            view.require_whole()
                        return work(view)
                except WordsMissingError:
                    with self.steady():
                        self._upkeep.index_words(self._caught_up())
                except DamagedError:
                    # A purge or a repair may have taken a pack away, and so changed the head.
                    if self.folder.head_bytes() == head_bytes:
                        raise
                except sqlite3.DatabaseError as error:
                    if not is_busy(error):
                        if rebuilt:
                            raise
                        rebuilt = True
                        self.drop_index()

    def write(self, work: Callable[["Transaction"], T], *, dry_run: bool = False) -> T:
        """Runs `work`, and makes all that it added durable before returning."""
        with self.steady() if dry_run else self.exclusive():
            try:
                return self._write(work, dry_run)
            except sqlite3.DatabaseError as error:
                if is_unwritable(error) and self._database.is_private:
                    raise
                self._upkeep.recover(error)
                return self._write(work, dry_run)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Excludes other threads' writes, and turns the system's errors into ours."""
        with thread_lock(self._mutex, self.files.location), self._own_errors():
            yield

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Excludes every other writer, in any process. May be nested."""
        with self.guarded():
            if self._locked:
                yield
                return
            with self.files.lock():
                self._locked = True
                try:
                    yield
                finally:
                    self._locked = False

    @contextmanager
    def steady(self) -> Iterator[None]:
        """Holds writers off. A read-only store cannot be locked, and gets an index of its own."""
        with self.guarded():
            if self._locked or self.files.is_writable():
                with self.exclusive():
                    yield
                return
            if not self._database.is_private:
                self._database.go_private()
            yield

    def catch_up(self) -> None:
        """Follows a changed head or changed roots now. Raises if purged objects cannot go."""
        with self.steady():
            self._caught_up(must_erase=True)

    @contextmanager
    def postponing_purges(self) -> Iterator[None]:
        """Erases nothing until the end, since a later write may revoke the signer of a purge."""
        before, self._thread.postpones_purges = self._thread.postpones_purges, True
        try:
            yield
        finally:
            self._thread.postpones_purges = before
        if self.read(lambda view: view.purges.work(), whole=False) and not before:
            self.catch_up()

    def drop_index(self) -> None:
        """Deletes the index, which the next read builds again."""
        with self.steady():
            self._upkeep.discard()

    @contextmanager
    def _view(self, head_bytes: bytes) -> Iterator[Snapshot]:
        """Holds a read transaction open, after catching the index up if it is behind."""
        with ExitStack() as stack:
            view = self._begin_if_current(self._for_reading(stack), head_bytes)
            if view is None:
                with self.steady():
                    view = self._caught_up().through(self._for_reading(stack).writable())
                    # Begun under the lock, so that no writer can get in between.
                    stack.callback(roll_back, view.db)
                    view.db.execute("BEGIN")
                    view.damage()
            else:
                stack.callback(roll_back, view.db)
            stack.enter_context(view.cleanup)
            stack.callback(setattr, self._thread, "reading", None)
            self._thread.reading = view
            yield view

    def _for_reading(self, stack: ExitStack) -> Database:
        """Borrows a connection. A private index has only one, so its readers hold writers off."""
        if self._database.is_private:
            stack.enter_context(self.guarded())
            return self._database
        return stack.enter_context(self._readers.borrowed())

    def _begin_if_current(self, database: Database, head_bytes: bytes) -> Snapshot | None:
        """Begins a read without the lock, or returns None if the index needs work first."""
        checked, roots = self.folder.checked_head(head_bytes), read_roots(self.files)
        db = None
        try:
            if db := database.existing():
                view = Snapshot(db, checked.head, roots, self.folder.reader)
                db.execute("BEGIN")
                if (
                    is_current(view, checked)
                    and not view.damage()
                    and (self._thread.postpones_purges or not view.purges.work())
                ):
                    view.memo = database.memo(db)
                    return view
        except sqlite3.DatabaseError:
            # Under the lock, a busy index is free again, and a damaged one is replaced.
            pass
        if db is not None:
            roll_back(db)
        if database is not self._database:
            database.close()
        return None

    def _write(self, work: Callable[["Transaction"], T], dry_run: bool) -> T:
        # Commands that only read are spared the loader, and all that it imports.
        from kstore.core.storage.transaction import Transaction

        view = self._caught_up()
        if self._writes >= MANY_WRITES:
            size_cache(view.db, is_small=True)
        with beside_readers(view.db):
            transaction = Transaction(view, None if dry_run else self.folder)
            with transaction.writer.abandoned_on_error():
                result = work(transaction)
                transaction.view()
            if dry_run:
                return result
            if not transaction.writer.packs:
                # "Existing" also promises durability, and an earlier write may have failed here.
                self.folder.sync_head()
                return result
            checked = self.folder.publish(transaction.writer)
            is_settled = False
            # The objects are durable now. What follows is upkeep, which the next command redoes.
            with suppress(OSError, sqlite3.Error, StoreError):
                stamp(view, checked)
                has_purges = view.purges.work()
                commit(view.db)
                is_settled = not has_purges
        self._writes += 1
        can_wait = self._writes > MANY_WRITES or len(transaction.writer.blocks) > _MANY_BLOCKS
        fewest = MANY_WRITES if can_wait else FEWEST_TO_MERGE
        with suppress(OSError, sqlite3.Error, StoreError):
            is_behind = self.folder.merge_if_due(fewest) or not is_settled
            if is_behind:
                view = self._caught_up()
            if is_behind or sum(p.objects for p in transaction.writer.packs) > _MANY_OBJECTS:
                # Emptied after all larger work, the cache does not grow with the index.
                view.db.execute("PRAGMA shrink_memory")
        return result

    def _caught_up(self, must_erase: bool = False) -> Snapshot:
        """Returns a view without purged objects, even if a file has some. Call it in `steady`."""
        view = self._upkeep.caught_up()
        if not view.purges.work() or (self._thread.postpones_purges and not must_erase):
            return view
        view = self._upkeep.without_purged(view)
        if not self._locked:
            return view
        try:
            self._upkeep.erase_purged(view)
        except (OSError, DamagedError):
            if must_erase:
                raise
        return self._upkeep.caught_up()

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        with system_errors(self.files.location):
            if self._closed:
                raise StoreError(f"the store at {self.files.location} is closed")
            try:
                yield
            except sqlite3.Error as error:
                raise StoreError(f"{self.files.location}/{INDEX}: {error}") from error


def create_store(path: Path, workers: int = 0, progress: Progress | None = None) -> Repository:
    """Makes a folder a store, unless it is one already, and opens it."""
    with _looking_at(path):
        root = _existing_root(path)
        if root is None:
            root = path.resolve()
            files = LocalFiles(root)
            require_own_local(files)
            files.make_folder(LOCAL)
            with files.lock():
                if not PackFolder(files).exists():
                    PackFolder(files).create()
        PackFolder(LocalFiles(root)).head()
    return open_store(root, workers, progress)


def open_store(path: Path, workers: int = 0, progress: Progress | None = None) -> Repository:
    """Opens the store that is the folder `path`, or its `.kstore`."""
    with _looking_at(path):
        root = _existing_root(path)
        if root is None:
            raise StoreError(f"{path} is not a store; make one with `kstore init`")
        repository = Repository(root, workers, progress)
        # A newer format is refused here. A damaged store opens, so that it can be repaired.
        with suppress(DamagedError):
            repository.folder.head()
    return repository


def find_store(start: Path) -> Path:
    """Returns the folder of the nearest store at or above `start`."""
    with _looking_at(start):
        start = start.resolve()
        for folder in (start, *start.parents):
            if (folder / STORE_FOLDER).is_dir():
                return folder / STORE_FOLDER
            if _is_store(folder):
                return folder
    raise StoreError(
        f"there is no store at or above {start}; make one with `kstore init`, "
        "or name one with --store or KSTORE_DIR"
    )


def _is_store(folder: Path) -> bool:
    """Counts a store that lost its head or its packs, lest one above answer in its place."""
    if (folder / HEAD).is_file():
        return (folder / PACKS).is_dir() or (folder / LOCAL).is_dir()
    with suppress(PermissionError):
        return bool(PackFolder(LocalFiles(folder)).pack_names())
    return False


def _existing_root(path: Path) -> Path | None:
    roots = (path.resolve(), path.resolve() / STORE_FOLDER)
    return next((root for root in roots if PackFolder(LocalFiles(root)).exists()), None)


@contextmanager
def _looking_at(path: Path) -> Iterator[None]:
    if "\0" in str(path):
        raise InputError("a folder's name cannot hold a NUL character")
    with system_errors(str(path)):
        yield
