"""Keeps good copies of objects in a temporary file until a repair puts them in order."""

from collections.abc import Callable, Iterable
from functools import partial
from tempfile import TemporaryFile
from typing import Self

from kstore.model.digests import ObjectType
from kstore.storage.checking import check_blocks
from kstore.storage.entry import Entry
from kstore.storage.pack import Block
from kstore.storage.pack_reader import PackReader
from kstore.storage.pack_writer import PackWriter
from kstore.sync.streams import read_stream
from kstore.system.disk import read_at


class RecoveredObjects:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._file = TemporaryFile()  # noqa: SIM115
        self._places: dict[bytes, tuple[ObjectType, int, int]] = {}

    def __contains__(self, object_id: bytes) -> bool:
        return object_id in self._places

    def gather(
        self, blocks: Iterable[Block], reader: PackReader, is_wanted: Callable[[bytes], bool]
    ) -> list[bytes]:
        """Keeps the valid objects that are wanted, and returns their ids in order."""
        kept = []
        for block, found, _ in check_blocks(blocks, reader, self._workers):
            for entry in found:
                if isinstance(entry, Entry) and is_wanted(entry.id):
                    start, is_blob = self._file.tell(), entry.type == ObjectType.BLOB
                    self._file.writelines(reader.blob_chunks(block) if is_blob else [entry.data])
                    self._places[entry.id] = entry.type, start, self._file.tell()
                    kept.append(entry.id)
        self._file.flush()
        return kept

    def write(self, object_id: bytes, writer: PackWriter) -> None:
        object_type, start, end = self._places[object_id]
        chunks = read_stream(partial(read_at, self._file.fileno()), start, end)
        if object_type == ObjectType.BLOB:
            writer.add_blob(object_id, end - start, chunks)
        else:
            writer.add(object_type, object_id, b"".join(chunks))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
