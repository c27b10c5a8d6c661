"""Adapts a snapshot to the making of many pages, for a site or for a server.

`CachedView` remembers manifests, `SharedView` hands the snapshot to worker processes, and
`stopping_when` ends work whose result nobody waits for any more.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import NamedTuple

from kstore.core.model.errors import KstoreError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.keys import PublicKey
from kstore.core.storage.files import LocalFiles
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import Head
from kstore.core.storage.index.database import copy_index, uri_of
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.snapshot import Snapshot

_REMEMBERED = 1024

_STEPS_BETWEEN_LOOKS = 1000


class CachedView(Snapshot):
    """A snapshot that remembers manifests, because thousands of pages share a few of them.

    The manifests that it returns are shared, so nobody may change them.
    """

    def __init__(self, view: Snapshot) -> None:
        super().__init__(view.db, view.head, view.roots, view.reader)
        self.cleanup = view.cleanup
        self._parsed = lru_cache(_REMEMBERED)(super().parsed)
        self._manifest = lru_cache(_REMEMBERED)(super().manifest)

    def parsed(self, stored: StoredObject) -> JsonObject:
        return self._parsed(stored)

    def manifest(self, digest: str, *kinds: str) -> JsonObject | None:
        found = self._manifest(digest)
        return found if found and (not kinds or found["kind"] in kinds) else None


class SharedView(NamedTuple):
    """What a worker needs to see the same snapshot, until the read that made it ends."""

    store: Path
    index_copy: Path
    head: Head
    roots: tuple[PublicKey, ...]

    @classmethod
    def of(cls, view: Snapshot, store: Path | None) -> "SharedView | None":
        """Copies the index for workers, or returns None for a store in memory."""
        if store is None:
            return None
        # Workers get a copy, because a writer may put another file in the index's place.
        folder = TemporaryDirectory(prefix="kstore-", ignore_cleanup_errors=True)
        index = Path(view.cleanup.enter_context(folder)) / "index.sqlite"
        copy_index(view.db, index)
        return cls(store, index, view.head, view.roots)

    def view(self) -> Snapshot:
        """Opens the snapshot in a worker."""
        db = sqlite3.connect(uri_of(self.index_copy) + "?immutable=1", uri=True)
        return Snapshot(db, self.head, self.roots, PackFolder(LocalFiles(self.store)).reader)


class AbandonedError(KstoreError):
    """The work was stopped because whoever asked for it has gone."""


def stop_if(abandoned: Event) -> None:
    """Raises AbandonedError if the event is set."""
    if abandoned.is_set():
        raise AbandonedError("the request was abandoned")


@contextmanager
def stopping_when(abandoned: Event, view: Snapshot) -> Iterator[None]:
    """Makes the view's look-ups raise AbandonedError soon after the event is set."""
    stop_if(abandoned)
    view.db.set_progress_handler(abandoned.is_set, _STEPS_BETWEEN_LOOKS)
    try:
        yield
    except sqlite3.Error:
        # Passed on as it is, the interruption would be taken for a damaged index.
        stop_if(abandoned)
        raise
    finally:
        view.db.set_progress_handler(None, 0)
