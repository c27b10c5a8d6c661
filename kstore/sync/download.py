"""Copies parts of a mirror's packs to a temporary file, so that no lock waits on a network."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, Self

from kstore.model.limits import MIB
from kstore.model.progress import Progress
from kstore.storage.pack import HEADER_BYTES, Block, PackRef
from kstore.storage.pack_reader import PackReader
from kstore.sync.mirror import Mirror, PackTable
from kstore.system.disk import read_at

_REQUEST_BYTES = 8 * MIB


class Download:
    """Each pack has a stretch of one sparse file, so `reader` takes the pack's own offsets."""

    def __init__(self, mirror: Mirror, progress: Progress) -> None:
        self._mirror, self._progress = mirror, progress
        self._starts: dict[str, int] = {}
        self._end = 0
        self._fetched: set[tuple[str, tuple[int, int]]] = set()
        self.reader = PackReader(self._read)

    def fetch(self, pack: PackRef, blocks: Sequence[Block]) -> None:
        """Copies those of a pack's blocks that are not here yet. Raises BadPackError."""
        self._copy(pack, [(block.offset, block.size) for block in blocks])

    def fetch_whole(self, table: PackTable) -> None:
        """Copies all of a pack. Raises BadPackError."""
        pack = table.pack
        self._copy(pack, [(0, HEADER_BYTES), *((b.offset, b.size) for b in table.blocks)])
        self._write(pack, pack.size - pack.table_size, table.data)

    def clear(self) -> None:
        """Gives back the room that the copies take."""
        if file := vars(self).pop("_file", None):
            file.close()
        self._starts, self._end, self._fetched = {}, 0, set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    @cached_property
    def _file(self) -> IO[bytes]:
        from tempfile import TemporaryFile

        return TemporaryFile()

    def _copy(self, pack: PackRef, spans: list[tuple[int, int]]) -> None:
        spans = [span for span in spans if (pack.name, span) not in self._fetched]
        done, total = 0, sum(size for _, size in spans)
        for offset, length in joined_spans(spans):
            self._write(pack, offset, self._mirror.read(pack, offset, length))
            done += length
            self._progress("Fetching", done, total)
        self._fetched.update((pack.name, span) for span in spans)

    def _write(self, pack: PackRef, offset: int, data: bytes) -> None:
        if pack.name not in self._starts:
            self._starts[pack.name] = self._end
            self._end += pack.size
        self._file.seek(self._starts[pack.name] + offset)
        self._file.write(data)
        self._file.flush()

    def _read(self, name: str, offset: int, length: int) -> bytes:
        return read_at(self._file.fileno(), self._starts[name] + offset, length)


def joined_spans(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Makes requests of offsets and lengths: it joins neighbours, and splits long ones."""
    joined: list[list[int]] = []
    for offset, size in spans:
        if joined and joined[-1][1] == offset:
            joined[-1][1] += size
        else:
            joined.append([offset, offset + size])
    for start, end in joined:
        for offset in range(start, end, _REQUEST_BYTES):
            yield offset, min(_REQUEST_BYTES, end - offset)
