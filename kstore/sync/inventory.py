"""All that a mirror's tables list at one moment, and the fetching of chosen objects from it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from kstore.model.digests import ObjectType
from kstore.model.errors import DamagedError
from kstore.storage.pack import Block, PackRef
from kstore.sync.download import Download
from kstore.sync.errors import BadPackError
from kstore.sync.mirror import Mirror, PackTable
from kstore.sync.mirror_state import MirrorState
from kstore.sync.results import Problems

T = TypeVar("T")


class _MergedMeanwhileError(Exception):
    pass


class Inventory:
    """A damaged pack is left out, and named in `problems`."""

    def __init__(self, mirror: Mirror, download: Download, state: MirrorState | None) -> None:
        self.url, self.head, self.reader = mirror.url, mirror.head, download.reader
        self.problems = Problems()
        self._mirror, self._download = mirror, download
        self._tables: dict[PackRef, PackTable] = {}
        for pack in self.head.packs:
            try:
                self._tables[pack] = mirror.table(pack, state)
            except BadPackError as error:
                self._leave_out(pack, error)

    def blocks(self) -> Iterator[Block]:
        return (block for table in self._tables.values() for block in table.blocks)

    def fetch(self, is_wanted: Callable[[Block], bool]) -> list[Block]:
        """The blocks that `reader` can now read. They have yet to be checked."""
        fetched = []
        for table in list(self._tables.values()):
            blocks = list(filter(is_wanted, table.blocks))
            try:
                if blocks:
                    self._download.fetch(table, blocks)
                fetched += blocks
            except BadPackError as error:
                self._leave_out(table.pack, error)
        return fetched

    def blob(self, block: Block) -> bytes | None:
        """A blob's content, unless it is damaged."""
        with suppress(DamagedError):
            if block.type == ObjectType.BLOB and self.fetch(lambda other: other is block):
                # Hashed before it is kept, since a false one could expand to a gigabyte.
                for _ in self.reader.blob_chunks(block):
                    pass
                return b"".join(self.reader.blob_chunks(block))
        return None

    def _leave_out(self, pack: PackRef, error: BadPackError) -> None:
        if self._mirror.has_dropped(pack):
            raise _MergedMeanwhileError
        self._tables.pop(pack, None)
        self.problems.add(error)


def with_offer(
    mirror: Mirror, download: Download, state: MirrorState | None, work: Callable[[Inventory], T]
) -> T:
    """Runs `work` again whenever a merge takes a pack from under it."""
    while True:
        with suppress(_MergedMeanwhileError):
            return work(Inventory(mirror, download, state))
