"""Finds the objects that hold a given text, such as a token that has leaked."""

import json
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kstore.model.digests import ObjectType
from kstore.model.identity import identity_bytes
from kstore.model.json_values import parse_json
from kstore.storage.entry import Entry
from kstore.storage.folder import PackFolder
from kstore.storage.index.objects import StoredObject
from kstore.storage.purged import EVERY_VARIANT, ONE_VARIANT
from kstore.storage.snapshot import Snapshot
from kstore.storage.unlisted import UnlistedPack

_LONGEST_ESCAPE = len(r"\ud83d\ude00")


class TextSearch:
    """Gives each object that holds a text, with the scope of the purge that removes the text."""

    def __init__(self, text: str) -> None:
        self._in_utf8 = re.compile(b"".join(map(_spellings, text))).search
        # Windows tools write UTF-16. Without its last byte, ASCII is found in either byte order.
        self._utf16 = text.encode("utf-16-le")[:-1]
        self._overlap = _LONGEST_ESCAPE * len(text)

    def in_store(self, view: Snapshot) -> Iterator[tuple[StoredObject, str]]:
        for stored in view.objects.every():
            is_blob = stored.type == ObjectType.BLOB
            chunks = view.blob_chunks(stored) if is_blob else [view.data(stored)]
            if scope := self._scope(stored.type, chunks):
                yield stored, scope

    def in_unlisted_packs(self, folder: PackFolder) -> Iterator[tuple[Entry, str]]:
        """Searches the packs that a crash, a repair or an older head has left out of the store."""
        for path in folder.leftover_packs(folder.head()):
            with suppress(FileNotFoundError):
                pack = UnlistedPack(folder.files, path)
                for block, entry in pack.entries():
                    is_blob = entry.type == ObjectType.BLOB
                    chunks = pack.reader.blob_chunks(block) if is_blob else [entry.data]
                    if scope := self._scope(entry.type, chunks):
                        yield entry, scope

    def _scope(self, object_type: ObjectType, chunks: Iterable[bytes]) -> str | None:
        if object_type == ObjectType.BLOB:
            return ONE_VARIANT if self._is_in(chunks) else None
        (data,) = chunks
        if object_type == ObjectType.STATEMENT:
            return ONE_VARIANT if self._in_utf8(b64decode(parse_json(data)["payload"])) else None
        if not self._in_utf8(data):
            return None
        return EVERY_VARIANT if self._in_utf8(identity_bytes(data)) else ONE_VARIANT

    def _is_in(self, chunks: Iterable[bytes]) -> bool:
        window = b""
        for chunk in chunks:
            window = window[-self._overlap :] + chunk
            if self._in_utf8(window) or self._utf16 in window:
                return True
        return False


def _spellings(character: str) -> bytes:
    """Returns a pattern for a character as it is, and in each escape that JSON has for it."""
    if character.isascii() and character.isalnum():
        return character.encode()
    units = character.encode("utf-16-be").hex(" ", 2).split()
    numbered = "".join(rf"\\u(?i:{unit})" for unit in units)
    named = r"\/" if character == "/" else json.dumps(character, ensure_ascii=False)[1:-1]
    others = map(re.escape, dict.fromkeys([named, character]))
    return f"(?:{'|'.join([numbered, *others])})".encode()
