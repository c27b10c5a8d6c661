"""Lets a snapshot remember manifests, because thousands of pages share a few of them."""

from functools import lru_cache

from kstore.model.json_values import JsonObject
from kstore.storage.index.objects import StoredObject
from kstore.storage.snapshot import Snapshot

_REMEMBERED = 1024


class CachedView(Snapshot):
    """The manifests that it returns are shared, so nobody may change them."""

    def __init__(self, view: Snapshot) -> None:
        super().__init__(view.db, *view.sources)
        self.cleanup = view.cleanup
        self._parsed = lru_cache(_REMEMBERED)(super().parsed)
        self._manifest = lru_cache(_REMEMBERED)(super().manifest)

    def parsed(self, stored: StoredObject) -> JsonObject:
        return self._parsed(stored)

    def manifest(self, digest: str, *kinds: str) -> JsonObject | None:
        found = self._manifest(digest)
        return found if found and (not kinds or found["kind"] in kinds) else None
