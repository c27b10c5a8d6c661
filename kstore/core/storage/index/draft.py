"""Indexes the newest inline packs in a program's own memory, on top of the shared index.

A commit to the index takes four syncs, which is too much for each of thousands of small writes. A
*draft* is a transaction on the index that is never committed, on a connection that takes no lock.
SQLite keeps the changed pages in memory and reads the others from the file, so the usual loader and
the usual queries work on it, and other programs see none of its changes.

A draft holds only while the file stays as it was. So each use has a second, ordinary connection
take the read lock, and say whether the file has changed.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from kstore.core.model.errors import StoreError
from kstore.core.model.keys import PublicKey
from kstore.core.storage.checking import KnownBlocks
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import CheckedHead
from kstore.core.storage.index.catching_up import CatchUp, indexed_packs
from kstore.core.storage.index.database import Database, connect_without_locks, roll_back
from kstore.core.storage.index.upkeep import has_current_roots
from kstore.core.storage.local import read_roots
from kstore.core.storage.packs import PackRef
from kstore.core.storage.snapshot import Snapshot, WordsMissingError

T = TypeVar("T")

_REFLECTS = "SELECT * FROM reflects"


class NoDraftError(Exception):
    """The draft cannot do the work. The shared index can, or else has the proper error."""


class Footing(NamedTuple):
    """The head and the roots on which a view rests."""

    checked: CheckedHead
    roots: tuple[PublicKey, ...]

    @classmethod
    def of(cls, folder: PackFolder) -> "Footing":
        return cls(folder.checked_head(), read_roots(folder.files))

    def grew_from(self, earlier: "Footing") -> bool:
        """Tells whether appends are all that has happened to the store since."""
        now = self.checked
        has_grown = now.data.startswith(earlier.checked.data) and not now.is_cut_off
        return has_grown and self.roots == earlier.roots


class _State(NamedTuple):
    view: Snapshot
    footing: Footing
    memo: object
    """The shared index's memo, which is another object once the file has changed."""


class Draft:
    """The draft of one open store. Threads take turns with it."""

    def __init__(self, folder: PackFolder, index: Path, known: KnownBlocks) -> None:
        self._folder, self._index, self._known = folder, index, known
        self._shared = Database(index)
        self._mutex = threading.RLock()
        self._own: tuple[sqlite3.Connection, sqlite3.Connection] | None = None
        """The draft's connection, and the ordinary one for whose file it was opened."""
        self._state: _State | None = None

    def start(self) -> None:
        """Begins anew, if the shared index lacks only inline packs. Needs the store's lock.

        Without that lock, the draft's connection could take a writer's journal for a crashed one's.
        """
        with self._holding_index() as (shared, memo):
            self._state, db = None, self._connection_beside(shared)
            roll_back(db)
            db.execute("BEGIN")
            if db.execute(_REFLECTS).fetchall() != shared.execute(_REFLECTS).fetchall():
                raise sqlite3.DatabaseError("an unfinished query has kept old pages in the cache")
            footing = Footing.of(self._folder)
            view = Snapshot(db, footing.checked.head, footing.roots, self._folder.reader)
            if footing.checked.is_cut_off or not has_current_roots(view, footing.checked):
                raise NoDraftError
            known = indexed_packs(db)
            new = [pack for pack in view.head.packs if pack.name not in known]
            if len(known) + len(new) != len(view.head.packs) or not all(p.content for p in new):
                raise NoDraftError
            for block in list(self._known):
                if block.pack not in footing.checked.inline:
                    self._known.pop(block, None)
            # A search completes the words in the draft, unless a large load has left its own out.
            view.is_writing = view.words_indexed() == view.objects.last_seq()
            self._follow(view, new)
            self._state = _State(view, footing, memo)

    def run(self, work: Callable[[Snapshot, Footing], T]) -> T:
        """Runs `work` on a view of the present head, if that has only grown since the start."""
        with self._mutex:
            if self._state is None:
                raise NoDraftError
            view, earlier, memo = self._state
            with self._holding_index() as (_, present):
                footing = Footing.of(self._folder)
                if present is not memo or not footing.grew_from(earlier):
                    raise NoDraftError
                if new := footing.checked.head.packs[len(view.head.packs) :]:
                    view.head, view.memo = footing.checked.head, {}
                    self._follow(view, new)
                    self._state = _State(view, footing, memo)
                return work(view, footing)

    def close(self) -> None:
        with self._mutex:
            self._close_own()
            self._shared.close()

    def _follow(self, view: Snapshot, packs: Sequence[PackRef]) -> None:
        if packs:
            CatchUp(view, self._known).add(packs)
        if view.damage() or view.purges.work():
            raise NoDraftError

    @contextmanager
    def _holding_index(self) -> Iterator[tuple[sqlite3.Connection, object]]:
        """Keeps writers from the shared index. Any error ends the draft, which may be half done."""
        with self._mutex:
            shared = None
            try:
                if (shared := self._shared.existing()) is None:
                    raise NoDraftError
                shared.execute("BEGIN")
                yield shared, self._shared.memo(shared)
            except (sqlite3.Error, OSError, StoreError, WordsMissingError) as error:
                self._close_own()
                raise NoDraftError from error
            except BaseException:
                self._state = None
                raise
            finally:
                if shared is not None:
                    roll_back(shared)

    def _connection_beside(self, shared: sqlite3.Connection) -> sqlite3.Connection:
        """Keeps the connection from draft to draft, since it has compiled the queries."""
        if self._own is None or self._own[1] is not shared:
            self._close_own()
            self._own = connect_without_locks(self._index), shared
        return self._own[0]

    def _close_own(self) -> None:
        own, self._own, self._state = self._own, None, None
        if own is not None:
            own[0].close()
