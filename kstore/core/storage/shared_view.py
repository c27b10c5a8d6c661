"""Shares a snapshot with worker processes."""

import sqlite3
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kstore.core.model.keys import PublicKey
from kstore.core.storage.files import LocalFiles
from kstore.core.storage.folder import Head, PackFolder
from kstore.core.storage.index.database import copy_index, uri_of
from kstore.core.storage.snapshot import Snapshot


class SharedView(NamedTuple):
    """Holds what a worker needs to see the same snapshot. It is valid until that read ends."""

    store: Path
    index_copy: Path
    head: Head
    roots: tuple[PublicKey, ...]

    @classmethod
    def of(cls, view: Snapshot, store: Path | None) -> "SharedView | None":
        """Returns None for a store in memory."""
        if store is None:
            return None
        # Workers get a copy, because a writer may put another file in the index's place.
        folder = TemporaryDirectory(prefix="kstore-", ignore_cleanup_errors=True)
        index = Path(view.cleanup.enter_context(folder)) / "index.sqlite"
        copy_index(view.db, index)
        return cls(store, index, view.head, view.roots)

    def view(self) -> Snapshot:
        db = sqlite3.connect(uri_of(self.index_copy) + "?immutable=1", uri=True)
        return Snapshot(db, self.head, self.roots, PackFolder(LocalFiles(self.store)).reader)
