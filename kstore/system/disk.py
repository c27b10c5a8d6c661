"""Makes the calls on files that differ between systems. Failures are OSError."""

import os
import stat
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_BINARY = getattr(os, "O_BINARY", 0)
_PATIENCE_SECONDS = 5
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_SEEKING = threading.Lock()


def create_file(path: Path, mode: int | None = None) -> int:
    """Opens a new binary file for writing. Without a mode, it takes its folder's permissions."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
    handle = os.open(path, flags, 0o666 if mode is None else mode)
    if mode is None:
        _follow_folder(handle, path.parent, 0o666)
    return handle


def create_subfolder(path: Path) -> None:
    """Makes a folder with its parent's permissions, unless it exists."""
    with suppress(FileExistsError):
        path.mkdir()
        _follow_folder(path, path.parent, stat.S_ISGID | 0o777)


def _follow_folder(new: int | Path, folder: Path, bits: int) -> None:
    """Users who share a folder have different umasks and groups, so the folder's own decide."""
    if sys.platform != "win32":
        # Some file systems have no permissions to set.
        with suppress(OSError):
            wanted, present = folder.stat(), os.stat(new)  # noqa: PTH116
            mode = wanted.st_mode & bits
            if wanted.st_mode & stat.S_ISVTX:
                mode &= ~_WRITABLE_BY_OTHERS
            if present.st_gid != wanted.st_gid:
                try:
                    os.chown(new, -1, wanted.st_gid)
                except PermissionError:
                    # The writer's own group then gets only what everyone has.
                    mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
            if stat.S_IMODE(present.st_mode) != mode:
                os.chmod(new, mode)  # noqa: PTH101


def may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def read_at(handle: int, offset: int, length: int) -> bytes:
    """Reads up to `length` bytes from `offset`. Threads may share the handle."""
    if sys.platform != "win32":
        return os.pread(handle, length, offset)
    with _SEEKING:
        position = os.lseek(handle, 0, os.SEEK_CUR)
        try:
            os.lseek(handle, offset, os.SEEK_SET)
            return os.read(handle, length)
        finally:
            os.lseek(handle, position, os.SEEK_SET)


def when_free(call: Callable[[], T]) -> T:
    """Repeats a call that opens, replaces or deletes a file, while another process is in its way.

    Windows refuses to replace or delete a file that is open, and to open one that is going.
    """
    if sys.platform == "win32":
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(PermissionError):
                return call()
            time.sleep(0.005)
    return call()


def flush_to_disk(handle: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync stops at the drive's cache. Some file systems lack the stronger call.
        with suppress(OSError):
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
            return
    os.fsync(handle)


def flush_folder(path: Path) -> None:
    """Makes a folder's entries durable. Windows has no call for it: NTFS journals them in order."""
    if sys.platform != "win32":
        handle = os.open(path, os.O_RDONLY)
        try:
            flush_to_disk(handle)
        finally:
            os.close(handle)
