"""These methods add, or make the checks that need no store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kstore.store.base import StoreBase

if TYPE_CHECKING:
    from kstore.manifests.adding import Added
    from kstore.manifests.blobs import BlobSource, BlobSources
    from kstore.manifests.sources import Source
    from kstore.manifests.storeless import Digested, Validation


class Adding(StoreBase):
    def add(self, *sources: Source, dry_run: bool = False) -> Added:
        """Stores manifests and signed statements: all of them, durably, or none.

        A source is a mapping, a path, bytes, a stream, or an iterable of those.
        """
        from kstore.manifests.adding import add

        return add(self._repository, sources, dry_run)

    def add_blob(self, *sources: BlobSources, dry_run: bool = False) -> Added:
        """Stores raw samples or logs, as `add --blob` does. A private key is refused.

        Each path, bytes or stream is one blob, also within an iterable.
        """
        from kstore.manifests.adding import add_blobs

        return add_blobs(self._repository, sources, dry_run)

    @staticmethod
    def validate(*sources: Source, workers: int = 0) -> Validation:
        """Makes the checks that `add` makes, and returns every error."""
        from kstore.manifests.storeless import validate

        return validate(sources, workers)

    @staticmethod
    def digest(*sources: Source, workers: int = 0) -> list[Digested]:
        """Returns the digest of each distinct manifest and statement in the sources, in order."""
        from kstore.manifests.storeless import digest

        return digest(sources, workers)

    @staticmethod
    def canon(source: BlobSource | Mapping[str, Any] | Sequence[Any]) -> bytes:
        """Returns the RFC 8785 bytes of a mapping, a list, or JSON in a file, bytes or a stream."""
        from kstore.manifests.storeless import canon

        return canon(source)
