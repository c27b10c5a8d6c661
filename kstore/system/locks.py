"""Takes locks between processes, which the system releases when their holder dies.

POSIX systems use `flock` directly: released versions of kstore take the same lock, and filelock
is slow to import. Windows uses filelock. A wait of more than a moment is logged.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from kstore.model.text import terminal_text
from kstore.system.disk import create_file

_QUIET_SECONDS = 1.0


@contextmanager
def announced_wait(what: str) -> Iterator[None]:
    """Logs a warning if the block, which waits for the lock on `what`, lasts more than a moment."""

    def announce() -> None:
        import logging

        message = "Waiting for the lock on %s, which other work holds"
        logging.getLogger("kstore").warning(message, terminal_text(what))

    timer = threading.Timer(_QUIET_SECONDS, announce)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def thread_lock(lock: "threading.Lock | threading.RLock", what: str) -> Iterator[None]:
    """Holds a lock between threads, and logs a long wait for it."""
    if not lock.acquire(timeout=_QUIET_SECONDS / 10):
        with announced_wait(what):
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
        with announced_wait(what):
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

    @contextmanager
    def _flocked(handle: int, what: str) -> Iterator[None]:
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                with announced_wait(what):
                    fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            # A child that was forked meanwhile shares the handle, so closing is not enough.
            with suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)
