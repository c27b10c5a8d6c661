"""Writes pages to a folder: only those that changed, and never over a user's file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import attrs

from kstore.model.errors import InputError
from kstore.site import paths
from kstore.site.files import Page, first_line, is_ours, may_replace
from kstore.storage.files import LOCAL, LocalFiles, is_lock_file
from kstore.storage.location import STORE_FOLDER
from kstore.storage.pack import PACKS
from kstore.storage.repository import INDEX
from kstore.system.locks import folder_lock

_UNFINISHED = ".kstore-unfinished-"


@attrs.frozen(kw_only=True)
class SiteSummary:
    directory: str
    front_page: str
    files: int
    """This counts the pages and what they load, without the mirror."""
    written: int
    removed: int
    bytes: int = 0
    """This is the size of the pages and the mirror's packs together."""
    warnings: tuple[str, ...] = ()


class SiteFolder:
    """Pages are not synced to disk, which would take minutes: the next build mends any loss."""

    def __init__(self, path: Path) -> None:
        self.path, self._files = path, LocalFiles(path)
        self._temporary = _UNFINISHED + os.urandom(8).hex()

    @classmethod
    def at(cls, directory: str | os.PathLike[str], store: Path | None) -> Self:
        """Refuses, before anything is written, a folder that is no place for a site."""
        path = Path(directory)
        if not os.fspath(directory) or "\0" in str(path):
            raise InputError("the site's folder needs a name, without a NUL character")
        if "://" in os.fspath(directory):
            raise InputError("a site is written to a folder, not to a URL; upload it from there")
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; name a folder for the site")
        folder = cls(path.absolute())
        if folder._overlaps_a_store(store):
            raise InputError(
                f"{path} holds a store or is inside one, and a store's {LOCAL}/ must not be "
                "published; choose a folder of its own for the site"
            )
        for name in (paths.FRONT, paths.SEARCH, paths.KEYS, *paths.ASSETS):
            folder._require_replaceable(name, folder._read(name))
        return folder

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes other builds in this folder wait, and leaves no `local/` to be published."""
        self._files.make_folder(PACKS)
        with folder_lock(self.path):
            yield
            with suppress(OSError):
                names = self._files.names(LOCAL)
                if all(is_lock_file(self._files, name) for name in names):
                    for name in names:
                        self._files.remove(f"{LOCAL}/{name}")
                    (self.path / LOCAL).rmdir()

    def write(self, pages: Iterable[Page], kept: set[str]) -> SiteSummary:
        """The `kept` files of an earlier build stay as they are."""
        for folder in paths.FOLDERS:
            self._files.make_folder(folder)
        current, written = set(kept), 0
        packs = (f"{PACKS}/{name}" for name in self._files.names(PACKS))
        size = sum(self._files.stat(path)[0] for path in (*kept, *packs))
        for path, body in pages:
            current.add(path)
            size += len(body)
            present = self._read(path)
            if present != body:
                self._require_replaceable(path, present)
                self._replace(path, body)
                written += 1
        return SiteSummary(
            directory=self._files.location,
            front_page=str(self.path / paths.FRONT),
            files=len(current),
            written=written,
            removed=self._remove_stale(current),
            bytes=size,
        )

    def _overlaps_a_store(self, own_store: Path | None) -> bool:
        site, own = Path(os.path.realpath(self.path)), own_store and own_store.resolve()
        if own and (own.is_relative_to(site) or site.is_relative_to(own)):
            return True
        # A site is a mirror, so it gets an index as soon as someone opens it as a store.
        is_store = (site / INDEX).exists() and not self._is_ours(paths.STYLE)
        return is_store or (site / STORE_FOLDER / LOCAL).exists()

    def _read(self, path: str, length: int | None = None) -> bytes:
        try:
            return self._files.read(path, 0, length)
        except FileNotFoundError:
            return b""

    def _require_replaceable(self, path: str, present: bytes) -> None:
        if not may_replace(path, present):
            raise InputError(
                f"{self._files.location}/{path} was not written by kstore, and the site needs "
                "that name; move the file, or choose another folder"
            )

    def _replace(self, path: str, body: bytes) -> None:
        """Replaces the file in one step, so that a web server never sends half a page."""
        handle = self._files.create(self._temporary)
        try:
            try:
                self._files.append(handle, body)
            finally:
                self._files.close(handle)
            self._files.rename(self._temporary, path)
        except BaseException:
            with suppress(OSError):
                self._files.remove(self._temporary)
            raise

    def _remove_stale(self, current: set[str]) -> int:
        listed = (f"{f}/{name}" for f in paths.FOLDERS for name in self._files.names(f))
        stale = [path for path in listed if path not in current and self._is_ours(path)]
        unfinished = [name for name in self._files.names("") if name.startswith(_UNFINISHED)]
        for path in stale + unfinished:
            self._files.remove(path)
        return len(stale)

    def _is_ours(self, path: str) -> bool:
        with suppress(OSError):
            return is_ours(path, self._read(path, len(first_line(path))))
        return False
