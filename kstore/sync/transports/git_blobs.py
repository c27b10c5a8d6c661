"""Keeps git blobs in a scratch file, so that any range of one can be read by its id."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from kstore.sync.streams import read_stream
from kstore.system.disk import read_at
from kstore.system.git import GitError

_LONGEST_HEADER = 128


class BlobFile:
    def __init__(self, path: Path) -> None:
        self.object_format = "sha1"
        self._file = path.open("w+b")
        self._places: dict[str, tuple[int, int]] = {}
        """Maps each blob's id to its offset and its size."""

    def __contains__(self, blob: str) -> bool:
        return blob in self._places

    def size(self, blob: str) -> int:
        return self._places[blob][1]

    def read(self, blob: str, offset: int, length: int) -> bytes:
        start, size = self._places[blob]
        return self._read(start + offset, max(min(length, size - offset), 0))

    def chunks(self, blob: str) -> Iterator[bytes]:
        return read_stream(partial(self.read, blob), 0, self.size(blob))

    def add(self, chunks: Iterable[bytes]) -> str:
        """Keeps a file's bytes, and returns the id that git will give them."""
        start = self._file.seek(0, os.SEEK_END)
        self._file.writelines(chunks)
        self._file.flush()
        end = self._file.tell()
        digest = hashlib.new(
            self.object_format, b"blob %d\0" % (end - start), usedforsecurity=False
        )
        for chunk in read_stream(self._read, start, end):
            digest.update(chunk)
        self._places[digest.hexdigest()] = start, end - start
        return digest.hexdigest()

    @contextmanager
    def receiving(self) -> Iterator[IO[bytes]]:
        """Gives the file for `git cat-file --batch` to append to, and then notes what it wrote."""
        position = self._file.seek(0, os.SEEK_END)
        yield self._file
        while header := self._read(position, _LONGEST_HEADER).partition(b"\n")[0]:
            blob, *facts = header.decode().split()
            if facts[0] != "blob":
                raise GitError(f"the host did not send the file {blob}")
            start, size = position + len(header) + 1, int(facts[1])
            self._places[blob] = start, size
            position = start + size + 1

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int, length: int) -> bytes:
        return read_at(self._file.fileno(), offset, length)
