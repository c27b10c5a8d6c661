"""An inventory lists what a mirror's packs hold, and fetches chosen blocks from them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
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
    """Reads tables as they are needed. A damaged pack is left out, and named in `problems`."""

    def __init__(self, mirror: Mirror, download: Download, state: MirrorState | None) -> None:
        """With a state, large tables are kept for the next time."""
        self.mirror, self.download, self.reader = mirror, download, download.reader
        self.packs = mirror.head.packs
        self.problems = Problems()
        self._state = state
        self._tables: dict[str, PackTable] = {}
        self._damaged: set[str] = set()

    def following_merges(self, work: Callable[[], T]) -> T:
        """Runs `work`, and again with the new `packs` whenever a merge takes one from under it."""
        while True:
            self.packs = self.mirror.head.packs
            with suppress(_MergedMeanwhileError):
                return work()

    @contextmanager
    def _reading(self, pack: PackRef) -> Iterator[None]:
        """Ends the block early if the pack turns out to be missing or damaged."""
        try:
            yield
        except BadPackError as error:
            self.restart_if_dropped(pack)
            self._damaged.add(pack.name)
            self.problems.add(error)

    def restart_if_dropped(self, pack: PackRef) -> None:
        if self.mirror.has_dropped(pack):
            raise _MergedMeanwhileError

    def blocks_of(self, pack: PackRef) -> list[Block]:
        if pack.name not in self._tables and pack.name not in self._damaged:
            with self._reading(pack):
                self._tables[pack.name] = self.mirror.table(pack, self._state)
        return [] if pack.name in self._damaged else self._tables[pack.name].blocks

    def blocks(self) -> Iterator[Block]:
        self.prefetch_tables(self.packs)
        return (block for pack in self.packs for block in self.blocks_of(pack))

    def prefetch_tables(self, packs: Iterable[PackRef]) -> None:
        self.mirror.prefetch_tables((p for p in packs if p.name not in self._tables), self._state)

    def fetch(self, blocks: Iterable[Block]) -> list[Block]:
        """Returns the blocks that `reader` can now read. They have yet to be checked."""
        packs, fetched = {pack.name: pack for pack in self.packs}, []
        groups = [(name, list(own)) for name, own in groupby(blocks, lambda block: block.pack)]
        self.mirror.transport.prefetch([packs[name].path for name, _ in groups])
        for name, wanted in groups:
            table = self._tables.get(name)
            with self._reading(packs[name]):
                if table and len(wanted) == len(table.blocks):
                    self.download.fetch_whole(table)
                else:
                    self.download.fetch(packs[name], wanted)
                fetched += wanted
        return fetched

    def blob(self, block: Block) -> bytes | None:
        """Returns a blob's content, unless it is damaged."""
        with suppress(DamagedError):
            if block.type == ObjectType.BLOB and self.fetch([block]):
                # It is hashed before it is kept, since a false one could expand to a gigabyte.
                for _ in self.reader.blob_chunks(block):
                    pass
                return b"".join(self.reader.blob_chunks(block))
        return None

    def clear(self) -> None:
        """Lets go of the tables and the blocks that have been read."""
        self._tables.clear()
        self.download.clear()
