"""Keeps a store's files in memory, for `Store.memory()` and dry runs."""

import errno
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count


class MemoryFiles:
    location = "memory"

    def __init__(self) -> None:
        self.contents: dict[str, bytearray] = {}
        self._open: dict[int, bytearray] = {}
        self._handles = count()
        self._lock = threading.Lock()

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        return bytes(self._file(name)[offset : None if length is None else offset + length])

    def stat(self, name: str) -> tuple[int, float]:
        return len(self._file(name)), time.time()

    def names(self, folder: str) -> list[str]:
        paths = (name.rpartition("/") for name in list(self.contents))
        return sorted(name for parent, _, name in paths if parent == folder)

    def is_writable(self) -> bool:
        return True

    def create(self, name: str) -> int:
        if name in self.contents:
            raise FileExistsError(errno.EEXIST, "File exists", name)
        handle = next(self._handles)
        self._open[handle] = self.contents[name] = bytearray()
        return handle

    def append(self, handle: int, data: bytes) -> None:
        self._open[handle] += data

    def sync(self, handle: int) -> None:
        """Memory has nothing to flush."""

    def close(self, handle: int) -> None:
        del self._open[handle]

    def rename(self, source: str, target: str) -> None:
        self.contents[target] = self._file(source)
        del self.contents[source]

    def remove(self, name: str) -> None:
        self._file(name)
        del self.contents[name]

    def make_folder(self, folder: str) -> None:
        """Folders exist only as parts of names."""

    def sync_folder(self, folder: str) -> None:
        """Memory has nothing to flush."""

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._lock:
            yield

    def _file(self, name: str) -> bytearray:
        try:
            return self.contents[name]
        except KeyError:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", name) from None
