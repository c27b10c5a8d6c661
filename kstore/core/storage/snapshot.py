"""Gives one consistent view of a store: a head, the roots, and an index that reflects both."""

import sqlite3
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from kstore.core.evidence.authority import Authority
from kstore.core.model.digests import object_id
from kstore.core.model.errors import DamagedError
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.keys import PublicKey
from kstore.core.storage.head import Head
from kstore.core.storage.index.objects import Objects, StoredObject
from kstore.core.storage.index.runs import Groups, Runs
from kstore.core.storage.index.statements import Statements
from kstore.core.storage.packs import Block, PackReader, checked_objects, split_block
from kstore.core.storage.purged import Purged, Purges

if TYPE_CHECKING:
    from kstore.core.storage.index.observations import Observations
    from kstore.core.storage.index.search import Search


_CACHED_BLOCKS = 256
_MOST_REMEMBERED = 4096
_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

Epoch = tuple[object, ...]
"""Within one epoch, a store only gains manifests and blobs, and its rows keep their numbers."""


class WordsMissingError(Exception):
    """Asks `Repository.read` to complete the word index, and to do the work once more."""


class Snapshot:
    """A view of a store, which is valid only inside `Repository.read` or `Repository.write`."""

    def __init__(
        self, db: sqlite3.Connection, head: Head, roots: tuple[PublicKey, ...], reader: PackReader
    ) -> None:
        self.db, self.head, self.roots, self.reader = db, head, roots, reader
        self.objects, self.runs = Objects(db), Runs(db)
        self.groups, self.statements = Groups(db), Statements(db)
        self.is_writing = False
        self.cleanup = ExitStack()
        """What is to be undone when the read ends."""
        self.memo: dict[str, Any] = {}
        """What `remembered` has kept, perhaps from earlier reads of the same index."""
        self._blocks: dict[int, list[bytes]] = {}

    def through(self, db: sqlite3.Connection) -> "Snapshot":
        """Returns a view of the same head and roots that asks another connection."""
        return Snapshot(db, self.head, self.roots, self.reader)

    def remembered(self, name: str, read: Callable[[_Key], _Value]) -> Callable[[_Key], _Value]:
        """Caches `read` until the index changes, so that a server's later reads need not call it.

        What `read` returns must rest on the store alone, and nobody may change it.
        """
        known: dict[_Key, _Value] = self.memo.setdefault(name, {})

        def recall(key: _Key) -> _Value:
            if key not in known:
                value = read(key)
                if len(known) >= _MOST_REMEMBERED:
                    known.clear()
                known[key] = value
            return known[key]

        return recall

    @property
    def purges(self) -> Purges:
        return Purges(self)

    @cached_property
    def purged(self) -> Purged:
        return self.purges.load()

    @cached_property
    def observations(self) -> "Observations":
        from kstore.core.storage.index.observations import Observations

        return Observations(self.db)

    @property
    def search(self) -> "Search":
        """Returns the search over this view, once the word index is complete."""
        from kstore.core.storage.index.search import Search
        from kstore.core.storage.index.words import index_words

        if self.words_indexed() < self.objects.last_seq():
            if not self.is_writing:
                raise WordsMissingError
            index_words(self)
        return Search(self)

    def words_indexed(self) -> int:
        """Returns the `seq` up to which manifests are in the word index."""
        return int(self.db.execute("SELECT words_through FROM reflects").fetchone()[0])

    def epoch(self) -> Epoch:
        """Returns a value that changes with a statement, a standing, the roots or a new index."""
        return self.db.execute("SELECT epoch FROM reflects").fetchone()[0], self.roots

    @property
    def root_fingerprints(self) -> list[str]:
        return sorted(key.fingerprint for key in self.roots)

    @cached_property
    def authority(self) -> Authority:
        return self.statements.load_authority(self.root_fingerprints)

    def forget_trust(self) -> None:
        """Has `authority` and `purged` worked out again, after statements have been added."""
        vars(self).pop("authority", None)
        vars(self).pop("purged", None)

    def damage(self) -> str | None:
        """Returns what hid objects from the index, if anything did."""
        row = self.db.execute("SELECT damage FROM missing LIMIT 1").fetchone()
        return None if row is None else str(row[0])

    def require_whole(self) -> None:
        """Ranks and listings over a part of the objects would be wrong, so they are refused."""
        if damage := self.damage():
            raise DamagedError(damage)

    def reject_index(self, why: str) -> NoReturn:
        """Has the index built again from the packs, and the work done once more."""
        raise sqlite3.DatabaseError(why)

    def data(self, stored: StoredObject) -> bytes:
        """Returns the stored bytes of a manifest or a statement, checked."""
        lines = self._blocks.pop(stored.block, None)
        if lines is None:
            block = self.objects.block(stored.block)
            try:
                lines = split_block(block, self.reader.stored(block))
            except DamagedError:
                moved = self.reader.find_moved(block, stored.id)
                if moved is None:
                    raise
                lines = checked_objects(moved, self.reader.stored(moved))
                if moved.checksum != block.checksum:
                    return lines[moved.ids.index(stored.id)]
            if len(self._blocks) >= _CACHED_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
        self._blocks[stored.block] = lines
        data = lines[stored.slot] if stored.slot < len(lines) else b""
        if object_id(stored.type, data) != stored.id:
            self.reject_index("the index points at the wrong object")
        return data

    def parsed(self, stored: StoredObject) -> JsonObject:
        value: JsonObject = parse_json(self.data(stored))
        return value

    def blob_chunks(self, stored: StoredObject) -> Iterator[bytes]:
        """Yields a blob's bytes. Damage can raise as late as after the last piece."""
        return self.reader.blob_chunks(self._present_block(stored)._replace(packed_ids=stored.id))

    def is_intact(self, stored: StoredObject) -> bool:
        return self.reader.is_intact(self._present_block(stored))

    def manifest(self, digest: str, *kinds: str) -> JsonObject | None:
        """Returns a manifest's shown edition, if it is present and of one of any `kinds`."""
        stored = self.objects.shown_edition(digest)
        if stored is None or (kinds and stored.kind not in kinds):
            return None
        return self.parsed(stored)

    def _present_block(self, stored: StoredObject) -> Block:
        block = self.objects.block(stored.block)
        return self.reader.find_moved(block, stored.id) or block
