"""Finds the objects that hold a given text, such as a token that has leaked."""

from base64 import b64decode
from collections.abc import Iterable, Iterator

from kstore.model.canonical import canonical_bytes
from kstore.model.digests import ObjectType
from kstore.model.identity import identity_bytes
from kstore.storage.index.objects import StoredObject
from kstore.storage.snapshot import Snapshot


def objects_containing(view: Snapshot, text: str) -> Iterator[tuple[StoredObject, bool]]:
    """Yields each such object, and whether it is a manifest with the text in its metadata alone."""
    spellings = {text.encode(), canonical_bytes(text)[1:-1]}
    for stored in view.objects.every():
        if stored.type == ObjectType.BLOB:
            # An imported file is kept as it came, and Windows tools write UTF-16.
            if _holds(view.blob_chunks(stored), {*spellings, text.encode("utf-16-le")[:-1]}):
                yield stored, False
        elif stored.type == ObjectType.STATEMENT:
            if _holds([b64decode(view.parsed(stored)["payload"])], spellings):
                yield stored, False
        elif _holds([data := view.data(stored)], spellings):
            yield stored, not _holds([identity_bytes(data)], spellings)


def _holds(chunks: Iterable[bytes], spellings: set[bytes]) -> bool:
    overlap, window = max(map(len, spellings)), b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(spelling in window for spelling in spellings):
            return True
    return False
