"""Makes the calls on files and locks that differ between systems. Failures are OSError.

The system releases a lock between processes when its holder dies. POSIX systems use `flock`
directly, because every release of kstore must take the same lock and filelock is slow to import.
Windows uses filelock. A wait of more than a moment is logged.
"""

import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from kstore.core.model.errors import InputError, abridge
from kstore.core.model.limits import MIB
from kstore.core.model.progress import warn

T = TypeVar("T")

_BINARY = getattr(os, "O_BINARY", 0)
_PATIENCE_SECONDS = 5
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_SEEKING = threading.Lock()

_QUIET_SECONDS = 1.0
_SHORT_PAUSES = (0.0005, 0.001, 0.002)


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turns a failure to read a user's file into an InputError that names it."""
    if "\0" in label:
        raise InputError("a file's name cannot hold a NUL character")
    try:
        yield
    except OSError as error:
        name = abridge(str(error.filename or label), 200)
        raise InputError(f"{name}: {error.strerror or error}") from None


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


def read_stream(read: Callable[[int, int], bytes], start: int, end: int) -> Iterator[bytes]:
    """Yields a range in pieces of 1 MiB. `read` takes an offset and a length."""
    for offset in range(start, end, MIB):
        yield read(offset, min(MIB, end - offset))


def create_file(path: str | Path, mode: int | None = None) -> int:
    """Opens a new binary file for writing. Without a mode, it takes its folder's permissions."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
    handle = os.open(path, flags, 0o666 if mode is None else mode)
    if mode is None:
        _follow_folder(handle, os.path.dirname(path) or os.curdir, 0o666)  # noqa: PTH120
    return handle


def open_to_append(path: str, size: int) -> int | None:
    """Opens a binary file of this size, unless it is write-protected, is a link or has one.

    A backup that is made of links shares the file, and must not change with it.
    """
    status = os.lstat(path)
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size == size:
        with suppress(PermissionError):
            return os.open(path, os.O_WRONLY | os.O_APPEND | _BINARY)
    return None


def create_subfolder(path: Path) -> None:
    """Makes a folder with its parent's permissions, unless it exists."""
    with suppress(FileExistsError):
        path.mkdir()
        _follow_folder(path, path.parent, stat.S_ISGID | 0o777)


def _follow_folder(new: int | Path, folder: str | Path, bits: int) -> None:
    """Gives a new file its folder's group and mode, as users who share it differ in both."""
    if sys.platform != "win32":
        # Some file systems have no permissions to set.
        with suppress(OSError):
            wanted, present = os.stat(folder), os.stat(new)  # noqa: PTH116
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
    """Makes a file's content durable."""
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


@contextmanager
def thread_lock(lock: "threading.Lock | threading.RLock", what: str) -> Iterator[None]:
    """Holds a lock between threads, and logs a long wait for it."""
    if not lock.acquire(timeout=_QUIET_SECONDS / 10):
        with _announced_wait(what):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


if sys.platform == "win32":

    @contextmanager
    def file_lock(path: Path, what: str) -> Iterator[None]:
        """Holds the file `path`, which is made if need be. `what` names the thing it guards."""
        from filelock import FileLock

        lock = FileLock(path)
        with _announced_wait(what):
            lock.acquire(poll_interval=0.01)
        try:
            yield
        finally:
            lock.release()

    def folder_lock(folder: Path) -> AbstractContextManager[None]:
        """Windows cannot lock a folder, so a file among the temporary ones stands for it."""
        from hashlib import sha256
        from tempfile import gettempdir

        name = sha256(os.fsencode(os.path.normcase(folder.resolve()))).hexdigest()[:32]
        return file_lock(Path(gettempdir(), f"kstore-{name}.lock"), str(folder))

else:
    import fcntl

    def file_lock(path: Path, what: str) -> AbstractContextManager[None]:
        """Holds the file `path`, which is made if need be. `what` names the thing it guards."""
        try:
            handle = os.open(path, os.O_RDWR)
        except FileNotFoundError:
            try:
                handle = create_file(path)
            except FileExistsError:
                handle = os.open(path, os.O_RDWR)
        return _flocked(handle, what)

    @contextmanager
    def folder_lock(folder: Path) -> Iterator[None]:
        """Excludes other holders of this folder, and leaves no file in it."""
        handle = os.open(folder, os.O_RDONLY)
        with ExitStack() as stack:
            # Some network file systems cannot lock a folder.
            with suppress(OSError):
                stack.enter_context(_flocked(handle, str(folder)))
            yield

    def _took_lock_soon(handle: int) -> bool:
        """Most waits are over sooner than the thread that would announce them could start."""
        for pause in _SHORT_PAUSES:
            with suppress(BlockingIOError):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(pause)
        return False

    @contextmanager
    def _flocked(handle: int, what: str) -> Iterator[None]:
        try:
            if not _took_lock_soon(handle):
                with _announced_wait(what):
                    fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            # A child that was forked meanwhile shares the handle, so closing is not enough.
            with suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)


@contextmanager
def _announced_wait(what: str) -> Iterator[None]:
    """Logs a warning if the block, which waits for the lock on `what`, lasts more than a moment."""
    message = f"Waiting for the lock on {what}, which other work holds"
    timer = threading.Timer(_QUIET_SECONDS, warn, [message])
    timer.daemon = True
    # Some Pythons start no thread once the program is exiting.
    with suppress(RuntimeError):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
