"""Lends a snapshot to worker processes."""

import sqlite3
from pathlib import Path
from typing import NamedTuple

from kstore.model.keys import PublicKey
from kstore.storage.files import LocalFiles
from kstore.storage.folder import PackFolder
from kstore.storage.head import Head
from kstore.storage.repository import INDEX
from kstore.storage.snapshot import Snapshot


class SharedView(NamedTuple):
    """Valid for as long as the lender's read lasts."""

    store: Path
    head: Head
    roots: tuple[PublicKey, ...]

    @classmethod
    def of(cls, view: Snapshot, store: Path | None) -> "SharedView | None":
        """None if only this process can see the index."""
        _, _, index_file = view.db.execute("PRAGMA database_list").fetchone()
        return cls(store, view.head, view.roots) if store and index_file else None

    def view(self) -> Snapshot:
        # The lender's read keeps writers out of the index. A lock of our own would queue behind
        # a waiting writer, which waits for the lender, which waits for us.
        db = sqlite3.connect((self.store / INDEX).as_uri() + "?immutable=1", uri=True)
        return Snapshot(db, self.head, self.roots, PackFolder(LocalFiles(self.store)).reader)
