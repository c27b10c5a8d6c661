"""A disk that fails, or loses power, under a store's files."""

import errno
import os
import shutil
import stat
from itertools import count, product
from pathlib import Path

import pytest

from kstore.core.storage.files import LocalFiles
from kstore.core.system import disk

_HEAD = Path("head")
_CALLS = (
    "read",
    "stat",
    "names",
    "create",
    "reopen",
    "append",
    "truncate",
    "sync",
    "close",
    "rename",
    "remove",
    "make_folder",
    "sync_folder",
    "lock",
)

each_failure = pytest.mark.parametrize(
    ("error_code", "stays_down"),
    [(errno.EIO, False), (errno.ENOSPC, True)],
    ids=["io-error", "disk-full"],
)
"""Runs a test with each way in which a `FailingDisk` fails."""


def before_each_call(monkeypatch, hook):
    """Calls `hook(method's name, arguments)` before everything that a store asks of its files."""

    def hooked(name, method):
        def call(self, *arguments):
            hook(name, arguments)
            return method(self, *arguments)

        return call

    for name in _CALLS:
        monkeypatch.setattr(LocalFiles, name, hooked(name, getattr(LocalFiles, name)))


class FailingDisk:
    """Fails the call numbered `number`, and if `stays_down`, every later write."""

    def __init__(self, monkeypatch, number, error_code, stays_down):
        self.has_failed = False
        calls = count(1)

        def hook(name, arguments):
            is_write = name in ("create", "append", "sync", "rename")
            if next(calls) == number or (stays_down and self.has_failed and is_write):
                self.has_failed = True
                if name == "append":
                    os.write(arguments[0], arguments[1][:10])
                if name == "close":
                    os.close(arguments[0])
                raise OSError(error_code, os.strerror(error_code))

        before_each_call(monkeypatch, hook)


class VolatileDisk:
    """Knows what of a store has been flushed, and so what a loss of power could leave of it.

    A file keeps only the bytes that were flushed. A folder keeps either the entries that were
    flushed or all of them, whatever the other folders do. Of bytes that were appended to a flushed
    head, it can also keep a part, or zeros in the place of the first sector or of all.
    """

    def __init__(self, monkeypatch, root, skipped_flush=None):
        self._root = root
        self._contents, self._entries = {}, {}
        self._pins = {}
        self.flushes = 0
        for path in (root, *root.rglob("*")):
            self._note_flush(path)

        def flush(handle):
            inode = os.fstat(handle).st_ino
            for path in (root, *root.rglob("*")):
                if path.stat().st_ino == inode:
                    self.flushes += 1
                    if self.flushes != skipped_flush:
                        self._note_flush(path)

        monkeypatch.setattr(disk, "flush_to_disk", flush)

    def images(self):
        """Each state that a loss of power could leave now, as a set of (name, bytes)."""
        folders = [folder for folder in (self._root, *self._root.rglob("*")) if folder.is_dir()]
        choices = [(self._entries.get(folder, {}), self._listing(folder)) for folder in folders]
        for listings in product(*choices):
            inodes = {name: inode for listing in listings for name, inode in listing.items()}
            files = {name: self._contents.get(inode, b"") for name, inode in inodes.items()}
            for head in self._torn(inodes[_HEAD]):
                yield frozenset({**files, _HEAD: head}.items())

    def close(self):
        for handle in self._pins.values():
            os.close(handle)

    def _torn(self, inode):
        flushed = self._contents.get(inode, b"")
        yield flushed
        if flushed and (new := os.pread(self._pins[inode], 2**22, len(flushed))):
            gap = -len(flushed) % 512 or 512
            for kept in (new[:5], new[:-1], new, bytes(len(new)), bytes(gap) + new[gap:]):
                yield flushed + kept

    def _note_flush(self, path):
        if path.is_dir():
            self._entries[path] = self._listing(path)
        else:
            self._contents[self._pinned(path)] = path.read_bytes()

    def _listing(self, folder):
        # SQLite answers for its own files, which are a cache.
        paths = (
            path
            for path in folder.iterdir()
            if "sqlite" not in path.name and stat.S_ISREG(path.stat().st_mode)
        )
        return {path.relative_to(self._root): self._pinned(path) for path in paths}

    def _pinned(self, path):
        """An open handle keeps the file's inode from being used again."""
        inode = path.stat().st_ino
        if inode not in self._pins:
            self._pins[inode] = os.open(path, os.O_RDONLY)
        return inode


def restore(image, folder: Path):
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in image:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
