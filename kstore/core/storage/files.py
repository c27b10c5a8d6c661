"""Reads and writes the files of a store, on disk or in memory.

Names are relative to the store and use `/`. Failures are OSError. A file is replaced in one durable
step, and no file is taken for kstore's own because of its name alone.
"""

import errno
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Protocol

from kstore.core.model.errors import InputError, StoreError
from kstore.core.system import disk

LOCAL = "local"
_LOCK_FILES = {"lock": b"", ".gitignore": b"*\n"}
"""Taking the lock leaves these files in `local/`, with these contents."""
MARK = b"KST"
"""Every head, pack and summary starts with these bytes."""
_TEMPORARY_PREFIX = "tmp-"
_MOST_READ_BLINDLY = 64 * 1024
"""A read allocates all that it asks for, so a longer one first asks how long the file is."""


class Files(Protocol):
    """All the input and output that a store does."""

    @property
    def location(self) -> str:
        """Says where the files are, for messages."""

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """Reads up to `length` bytes from `offset`: fewer if the file ends first."""

    def stat(self, name: str) -> tuple[int, float]:
        """Returns a file's size, and the time of its last change."""

    def names(self, folder: str) -> list[str]: ...

    def is_writable(self) -> bool:
        """Tells whether this process may take the lock and keep an index in `local/`."""

    def create(self, name: str) -> int:
        """Opens a new file for writing, and returns a handle. Fails if the name is taken."""

    def reopen(self, name: str, size: int) -> int | None:
        """Opens a file for appending. Returns None if it must not change, or has another size."""

    def append(self, handle: int, data: bytes) -> None: ...

    def truncate(self, handle: int, size: int) -> None: ...

    def sync(self, handle: int) -> None: ...

    def close(self, handle: int) -> None: ...

    def rename(self, source: str, target: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def make_folder(self, folder: str) -> None:
        """Durably makes a folder and its parents, where they are missing."""

    def sync_folder(self, folder: str) -> None: ...

    def lock(self) -> AbstractContextManager[None]:
        """Excludes every other holder, and is released when its process dies."""


class LocalFiles:
    """The files in a folder on disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)
        # Making a path takes longer than reading a small file, and a few names keep coming back.
        self._path = lru_cache(64)(root.joinpath)
        self._prefix = os.path.join(root, "")  # noqa: PTH118

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        with disk.when_free(lambda: open(self._file(name), "rb")) as file:  # noqa: PTH123
            if length is not None and length > _MOST_READ_BLINDLY:
                length = max(min(length, os.fstat(file.fileno()).st_size - offset), 0)
            file.seek(offset)
            return file.read(length)

    def stat(self, name: str) -> tuple[int, float]:
        status = disk.when_free(lambda: os.stat(self._file(name)))  # noqa: PTH116
        return status.st_size, status.st_mtime

    def names(self, folder: str) -> list[str]:
        return sorted(path.name for path in (self.root / folder).iterdir())

    def is_writable(self) -> bool:
        local = self.root / LOCAL
        needed = [path for path in (local, local / "lock") if path.exists()] or [self.root]
        return all(map(disk.may_write, needed))

    def create(self, name: str) -> int:
        return disk.create_file(self._file(name))

    def reopen(self, name: str, size: int) -> int | None:
        return disk.open_to_append(self._file(name), size)

    def append(self, handle: int, data: bytes) -> None:
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[os.write(handle, remaining) :]

    def truncate(self, handle: int, size: int) -> None:
        os.ftruncate(handle, size)

    def sync(self, handle: int) -> None:
        disk.flush_to_disk(handle)

    def close(self, handle: int) -> None:
        os.close(handle)

    def rename(self, source: str, target: str) -> None:
        disk.when_free(lambda: os.replace(self._file(source), self._file(target)))  # noqa: PTH105

    def remove(self, name: str) -> None:
        disk.when_free(lambda: os.unlink(self._file(name)))  # noqa: PTH108

    def make_folder(self, folder: str) -> None:
        path = self._path(folder)
        if path.exists():
            return
        for missing in reversed([step for step in (path, *path.parents) if not step.exists()]):
            if self.root in missing.parents:
                disk.create_subfolder(missing)
            else:
                missing.mkdir(exist_ok=True)
            disk.flush_folder(missing.parent)

    def sync_folder(self, folder: str) -> None:
        disk.flush_folder(self._path(folder))

    @contextmanager
    def lock(self) -> Iterator[None]:
        disk.create_subfolder(self._path(LOCAL))
        with disk.file_lock(self._path(f"{LOCAL}/lock"), self.location):
            self._ignore_local()
            yield

    def _file(self, name: str) -> str:
        """Spells a file's path as text, which is quicker for names that are new in every write."""
        return self._prefix + name.replace("/", os.sep)

    def _ignore_local(self) -> None:
        """Keeps the lock, the index and the roots out of any git repository around the folder."""
        path = self._path(f"{LOCAL}/.gitignore")
        with suppress(OSError):
            if not path.exists():
                with os.fdopen(disk.create_file(path), "wb") as file:
                    file.write(_LOCK_FILES[path.name])


class MemoryFiles:
    """Files in memory, for `Store.memory()` and dry runs."""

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

    def reopen(self, name: str, size: int) -> None:
        """Replacing a file in memory costs no more."""

    def append(self, handle: int, data: bytes) -> None:
        self._open[handle] += data

    def truncate(self, handle: int, size: int) -> None:
        del self._open[handle][size:]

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


def write_file(files: Files, name: str, data: bytes) -> None:
    write_stream(files, name, [data])


def write_stream(files: Files, name: str, chunks: Iterable[bytes]) -> None:
    """Replaces a file durably, in one step."""
    folder, _, base_name = name.rpartition("/")
    file = NewFile(files, folder)
    try:
        for chunk in chunks:
            file.write(chunk)
        file.publish(base_name)
    except BaseException:
        file.discard()
        raise


def extend_file(files: Files, name: str, size: int, data: bytes) -> bool:
    """Appends durably to a file of `size` bytes, or returns False if `reopen` will not."""
    handle = files.reopen(name, size)
    if handle is None:
        return False
    try:
        files.append(handle, data)
        files.sync(handle)
    except BaseException:
        with suppress(OSError):
            files.truncate(handle, size)
        raise
    finally:
        files.close(handle)
    return True


class NewFile:
    """Writes a file that appears whole and durable under its name, or not at all."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder = files, folder
        self._temporary = _join(folder, _TEMPORARY_PREFIX + os.urandom(8).hex())
        self._handle: int | None = files.create(self._temporary)

    def write(self, data: bytes) -> None:
        self._files.append(self._open_handle(), data)

    def publish(self, name: str) -> None:
        self._files.sync(self._open_handle())
        self._close()
        self._files.rename(self._temporary, _join(self._folder, name))
        self._files.sync_folder(self._folder)

    def discard(self) -> None:
        with suppress(OSError):
            self._close()
        with suppress(OSError):
            self._files.remove(self._temporary)

    def _open_handle(self) -> int:
        if self._handle is None:
            raise ValueError("the file is closed")
        return self._handle

    def _close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            self._files.close(handle)


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


@contextmanager
def system_errors(place: str, kind: type[StoreError] = StoreError) -> Iterator[None]:
    """Turns an OSError into a `kind` that names its file, or else `place`."""
    try:
        yield
    except OSError as error:
        raise kind(f"{error.filename or place}: {error.strerror or error}") from error


def is_temporary_name(name: str) -> bool:
    return re.fullmatch(_TEMPORARY_PREFIX + "[0-9a-f]{16}", name) is not None


def starts_as_ours(content: bytes, mark: bytes = MARK) -> bool:
    """Tells whether a file starts with a mark, or with what a crash can leave of it.

    A name never shows who wrote a file. A crash can cut a file short, or fill it with zeros.
    """
    start = content[: len(mark)]
    return mark.startswith(start) or start == bytes(len(mark))


def is_marked(files: Files, name: str) -> bool:
    """Tells whether a file is a head, a pack or a summary, which may be unfinished."""
    with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
        return starts_as_ours(files.read(name, 0, len(MARK)))
    return False


def is_lock_file(files: Files, name: str) -> bool:
    """Tells whether taking the lock has left this file in `local/`."""
    path, content = f"{LOCAL}/{name}", _LOCK_FILES.get(name)
    # Windows lets nobody read a lock that is held, so an empty file is not opened.
    return content is not None and (not files.stat(path)[0] or files.read(path) == content)


def require_own_local(files: Files) -> None:
    """Refuses a folder whose `local/` is someone else's, since kstore replaces files in there."""
    with suppress(FileNotFoundError):
        names = files.names(LOCAL)
        if names and not any(is_lock_file(files, name) for name in names):
            raise InputError(
                f"{files.location}/{LOCAL} was not made by kstore, which needs that name; "
                "move it, or choose another folder"
            )
