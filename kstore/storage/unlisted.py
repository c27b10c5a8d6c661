"""Reads a pack that no head describes, as far as it can be read."""

from collections.abc import Callable, Iterable, Iterator

from kstore.model.errors import DamagedError
from kstore.storage.block_walk import CheckedBlock
from kstore.storage.entry import Entry
from kstore.storage.files import Files
from kstore.storage.pack import Block
from kstore.storage.pack_reader import PackReader
from kstore.storage.salvage import scan_blocks


class UnlistedPack:
    """Holds the readable blocks of one file.

    Making it raises FileNotFoundError if that has gone.
    """

    def __init__(self, files: Files, path: str) -> None:
        self.reader = PackReader(lambda name, offset, length: files.read(path, offset, length))
        self.name = name = path.rpartition("/")[2]
        try:
            self.blocks = self.reader.table(self.reader.describe(name, files.stat(path)[0]))
            self.has_table = True
        except DamagedError:
            self.blocks = list(scan_blocks(name, files.read(path)))
            self.has_table = False

    def checked(self) -> Iterator[CheckedBlock]:
        return self._check(self.blocks)

    def entries(
        self, is_wanted: Callable[[Block], bool] | None = None
    ) -> Iterator[tuple[Block, Entry]]:
        """Yields the valid objects of the wanted blocks, which by default are all."""
        for block, found, _ in self._check(filter(is_wanted, self.blocks)):
            yield from ((block, entry) for entry in found if isinstance(entry, Entry))

    def _check(self, blocks: Iterable[Block]) -> Iterator[CheckedBlock]:
        from kstore.storage.checking import check_blocks

        return check_blocks(blocks, self.reader)
