"""Keeps the index, and the store's files, in step with the head, the roots and the purges.

Most commands find nothing to do here, so the modules that do the work are loaded on demand.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kstore.core.model.errors import DamagedError
from kstore.core.model.progress import Progress, warn
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import CUT_OFF, HEAD, CheckedHead
from kstore.core.storage.index.database import (
    Database,
    Readers,
    commit,
    has_current_schema,
    is_busy,
    is_unwritable,
    roll_back,
)
from kstore.core.storage.local import read_roots
from kstore.core.storage.purged import Purged, PurgeWork
from kstore.core.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from kstore.core.storage.checking import KnownBlocks


class Upkeep:
    """Changes the index outside a write, while its caller holds writers off."""

    def __init__(
        self, folder: PackFolder, index: Path | None, workers: int, progress: Progress
    ) -> None:
        self._folder, self._index = folder, index
        self._workers, self._progress = workers, progress
        self.database, self.readers = Database(index), Readers(index)
        self.known_blocks: KnownBlocks = {}
        self._warned_of = b""

    def caught_up(self, purged: Purged | None = None) -> Snapshot:
        """Returns a view of the present head. With `purged`, the index is rebuilt without those."""
        try:
            return self._catch_up(purged)
        except sqlite3.DatabaseError as error:
            self.recover(error)
            return self._catch_up(purged)

    def without_purged(self, view: Snapshot) -> Snapshot:
        """Returns a view whose index has no purged object."""
        is_clean = view.purges.work() is not PurgeWork.INDEX_AND_FILES
        return view if is_clean else self.caught_up(view.purged)

    def index_words(self, view: Snapshot) -> None:
        """Completes the word index, or else mends what stopped that, for another attempt."""
        from kstore.core.storage.index.words import index_words

        try:
            with self._changing(view) as changed:
                index_words(changed, self._workers, self._progress)
        except sqlite3.DatabaseError as error:
            if self.database.is_private:
                raise
            self.recover(error)

    def discard(self) -> None:
        """Deletes the index, and closes the connections to it."""
        self.readers.close()
        self.database.discard()

    def recover(self, error: sqlite3.DatabaseError) -> None:
        """Makes sure that another attempt does not fail for the same fault of the index."""
        if is_unwritable(error) and not self.database.is_private:
            self.database.go_private()
        elif not is_busy(error):
            self.discard()

    def erase_purged(self, view: Snapshot) -> None:
        """Removes from the files what the view's index has left out. The view ends with this."""
        from kstore.core.storage.erasing import erase

        if self.database.is_private:
            # The index that this process has given up may have the purged objects too.
            Database(self._index).discard()
        erase(self._folder, view.purged, view.purges.passed_over())
        with self._changing(view) as changed:
            changed.purges.set_work(PurgeWork.NOTHING)

    @contextmanager
    def _changing(self, view: Snapshot) -> Iterator[Snapshot]:
        """Gives the same view, in a transaction that no reader can hold up."""
        db = self.database.begin_alone()
        try:
            yield view.through(db)
            commit(db)
        finally:
            roll_back(db)

    def _catch_up(self, purged: Purged | None) -> Snapshot:
        folder = self._folder
        checked, roots = folder.checked_head(), read_roots(folder.files)
        if purged is not None:
            # Deleted rows would linger in free pages and in the word index.
            self.discard()
        view = Snapshot(self.database.writable(), checked.head, roots, folder.reader)
        if view.damage() and _damage_has_healed(view):
            raise sqlite3.DatabaseError("a damaged pack has been restored")
        if checked.is_cut_off and checked.checksum != self._warned_of:
            self._warned_of = checked.checksum
            warn(f"{folder.files.location}/{HEAD} {CUT_OFF}")
        found, wanted = _stamp_of(view.db), _stamp_for(view, checked)
        if found == wanted:
            return view
        from kstore.core.storage.index.catching_up import CatchUp

        with self._changing(view) as changed:
            if purged is not None:
                changed.purges.save(purged)
                changed.purged = purged
            catch_up = CatchUp(changed, self.known_blocks, self._workers, self._progress)
            catch_up.run(roots_changed=found[1] != wanted[1])
            stamp(changed, checked)
        return changed


def is_current(view: Snapshot, checked: CheckedHead) -> bool:
    """Tells whether the index reflects this head and these roots.

    Only under the lock does it show whether a head that is cut off is just being appended to.
    """
    is_usable = not checked.is_cut_off and has_current_schema(view.db)
    return is_usable and _stamp_of(view.db) == _stamp_for(view, checked)


def has_current_roots(view: Snapshot, checked: CheckedHead) -> bool:
    """Tells whether the index reflects these roots, though perhaps another head."""
    return has_current_schema(view.db) and _stamp_of(view.db)[1] == _stamp_for(view, checked)[1]


def stamp(view: Snapshot, checked: CheckedHead) -> None:
    """Records in the index that it reflects this head and the view's roots."""
    view.db.execute("UPDATE reflects SET head = ?, roots = ?", _stamp_for(view, checked))


def _stamp_for(view: Snapshot, checked: CheckedHead) -> tuple[bytes, str]:
    return checked.checksum, " ".join(view.root_fingerprints)


def _stamp_of(db: sqlite3.Connection) -> tuple[bytes, str]:
    found: tuple[bytes, str] | None = db.execute("SELECT head, roots FROM reflects").fetchone()
    if found is None:
        raise sqlite3.DatabaseError("the index does not say what it reflects")
    return found


def _damage_has_healed(view: Snapshot) -> bool:
    """Tells whether someone has put back a pack that was damaged when the index was built."""
    damaged = view.db.execute("SELECT DISTINCT pack, offset FROM missing").fetchall()
    for pack in view.head.packs:
        offsets = {offset for name, offset in damaged if name == pack.name}
        with suppress(DamagedError):
            table = view.reader.table(pack) if offsets else []
            if None in offsets or any(
                view.reader.is_intact(b) for b in table if b.offset in offsets
            ):
                return True
    return False
