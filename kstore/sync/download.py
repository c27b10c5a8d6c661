"""Parts of a mirror's packs, copied to a temporary file so that no lock waits on a network."""

import os
from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile
from typing import Self

from kstore.model.limits import MIB
from kstore.model.progress import Progress
from kstore.storage.pack import HEADER_BYTES, Block
from kstore.storage.pack_reader import PackReader
from kstore.sync.mirror import Mirror, PackTable

_REQUEST_BYTES = 8 * MIB


class Download:
    """Each pack has a stretch of one sparse file, so `reader` takes the pack's own offsets."""

    def __init__(self, mirror: Mirror, progress: Progress) -> None:
        self._mirror, self._progress = mirror, progress
        self._file = TemporaryFile()  # noqa: SIM115
        self._starts: dict[str, int] = {}
        self._end = 0
        self._fetched: set[tuple[str, int]] = set()
        self.reader = PackReader(self._read)

    def fetch(self, table: PackTable, blocks: Sequence[Block]) -> None:
        """Given every block, it copies the whole pack. Raises BadPackError."""
        pack = table.pack
        if pack.name not in self._starts:
            self._starts[pack.name] = self._end
            self._end += pack.size
            self._write(pack.name, pack.size - pack.table_size, table.data)
        spans = [(b.offset, b.size) for b in blocks if (b.pack, b.offset) not in self._fetched]
        if len(blocks) == len(table.blocks):
            spans.insert(0, (0, HEADER_BYTES))
        done, total = 0, sum(size for _, size in spans)
        for offset, length in _requests(spans):
            self._write(pack.name, offset, self._mirror.read(pack, offset, length))
            done += length
            self._progress("Fetching", done, total)
        self._fetched.update((block.pack, block.offset) for block in blocks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def _write(self, name: str, offset: int, data: bytes) -> None:
        self._file.seek(self._starts[name] + offset)
        self._file.write(data)
        self._file.flush()

    def _read(self, name: str, offset: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, self._starts[name] + offset)


def _requests(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Joins neighbouring spans, and splits long ones."""
    joined: list[list[int]] = []
    for offset, size in spans:
        if joined and joined[-1][1] == offset:
            joined[-1][1] += size
        else:
            joined.append([offset, offset + size])
    for start, end in joined:
        for offset in range(start, end, _REQUEST_BYTES):
            yield offset, min(_REQUEST_BYTES, end - offset)
