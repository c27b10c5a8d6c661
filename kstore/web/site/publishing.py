"""Writes a store's pages into a folder, or beside a mirror on any writable transport.

Only the files that changed are written, and never one that kstore did not make.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import attrs

from kstore.bench.settings import Settings
from kstore.core.model.digests import short
from kstore.core.model.errors import InputError, RemoteError
from kstore.core.model.text import count, shell_line
from kstore.core.model.units import format_number
from kstore.core.storage.files import LOCAL, LocalFiles, is_lock_file
from kstore.core.storage.local import held_contenders, partial_mirrors
from kstore.core.storage.packs import PACKS
from kstore.core.storage.repository import INDEX, STORE_FOLDER, Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.mirror import Mirror
from kstore.core.sync.push import push, writable
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.base import WritableTransport
from kstore.core.system.disk import folder_lock
from kstore.web.site import paths
from kstore.web.site.build import SiteBuild
from kstore.web.site.files import Page, first_line, is_ours, may_replace
from kstore.web.site.pages import Site, SiteOptions
from kstore.web.site.projects.histories import HistoryState
from kstore.web.site.projects.index import StaleHistoryError
from kstore.web.site.projects.published import LARGEST_FILE, HistoryFiles

_UNFINISHED = ".kstore-unfinished-"
_GITHUB_PAGES_LIMIT = 10**9
_WARN_FROM = 0.8


@attrs.frozen(kw_only=True)
class SiteSummary:
    """What `Store.site` wrote."""

    directory: str
    front_page: str
    """The path of the page to open in a browser."""
    files: int
    """The number of pages and of the files that they load, without the mirror's."""
    written: int
    """How many of those files were new or had changed."""
    removed: int
    """How many files of an earlier build were no longer needed."""
    bytes: int = 0
    """The size of the pages and the mirror's packs together."""
    warnings: tuple[str, ...] = ()
    """Reasons why the site may be incomplete, or too large for its host."""


def write_site(
    repository: Repository, directory: str | os.PathLike[str], options: SiteOptions
) -> SiteSummary:
    """Pushes the store to a folder, and writes its pages beside the mirror."""
    options = options._replace(partial=bool(partial_mirrors(repository)))

    def write(view: Snapshot) -> SiteSummary:
        files = HistoryFiles(mirror)
        try:
            build = SiteBuild(Site(view, options), files, repository)
        except StaleHistoryError as error:
            raise InputError(
                f"this store holds only recent results, and the charts in {folder.path} must be "
                f"made again from all of them ({error}); run a plain `kstore pull` first"
            ) from None
        summary = folder.write(build.pages(), build.kept)
        lacking = _lacking(view, mirror, files, options.partial)
        return attrs.evolve(summary, warnings=(*lacking, *_too_large(summary.bytes, options.lean)))

    with repository.guarded():
        folder = _SiteFolder.at(directory, store=repository.path)
        with folder.claimed(), open_transport(normal_url(folder.path)) as transport:
            mirror = writable(transport)
            push(repository, mirror)
            return repository.read(write)


def _lacking(
    view: Snapshot, transport: WritableTransport, files: HistoryFiles, is_partial: bool
) -> list[str]:
    mirror = Mirror(transport)
    advice = f"`kstore pull {shell_line([transport.url])}` and build again"
    if sum(pack.objects for pack in mirror.head.packs) <= view.objects.count():
        return []
    with suppress(StaleHistoryError):
        if is_partial and _absent_contenders(view, files) <= set(
            HistoryState.read(files).revisions
        ):
            return []
    listed = {
        i for pack in mirror.head.packs for block in mirror.table(pack).blocks for i in block.ids
    }
    if lacking := len(listed - view.objects.all_ids()):
        return [
            f"the folder's mirror holds {count(lacking, 'object')} that this store lacks, so "
            f"the pages may say less than a clone does; run {advice}"
        ]
    return []


def _too_large(size: int, lean: bool) -> list[str]:
    if size < _WARN_FROM * _GITHUB_PAGES_LIMIT:
        return []
    advice = "" if lean else "; --lean writes no page for each imported run"
    return [
        f"the site and its mirror take {format_number(size / 10**6)} MB, and GitHub Pages "
        f"publishes at most 1 GB{advice}"
    ]


def page_changes(
    repository: Repository, mirror: WritableTransport, settings: Settings
) -> dict[str, bytes | None] | None:
    """Gives the files of lean pages to write beside the mirror, with None for each to delete.

    The result is None if the store has to pull all of the mirror first.
    """
    options = SiteOptions(settings=settings, lean=True)
    is_partial = bool(partial_mirrors(repository))

    def changes(view: Snapshot) -> dict[str, bytes | None]:
        files = HistoryFiles(mirror)
        absent = _absent_contenders(view, files) if is_partial else set()
        if not absent.issubset(HistoryState.read(files).revisions):
            raise StaleHistoryError("the mirror has results that neither pages nor store have")
        site = Site(view, options._replace(partial=bool(absent)))
        build = SiteBuild(site, files, repository)
        if not site.histories().is_complete:
            raise StaleHistoryError("the pages lack older revisions")
        # What the store lacks are revisions, and a lean site ranks none of those.
        site.options = options
        return _differences(mirror, build.pages(), build.kept)

    try:
        return repository.read(changes)
    except StaleHistoryError:
        return None


def _differences(
    mirror: WritableTransport, pages: Iterable[Page], kept: set[str]
) -> dict[str, bytes | None]:
    wanted = dict(pages)
    # A mirror has a head, so an empty list comes from a bucket that may not be listed.
    names = [file.name for file in mirror.list_files("")] or wanted
    present = [name for name in names if name in wanted]
    present += (f"{name}/{file.name}" for name in paths.FOLDERS for file in mirror.list_files(name))
    present = [path for path in present if path not in kept]
    mirror.prefetch(present)
    old = {path: mirror.read_file(path, LARGEST_FILE) or b"" for path in present}
    for path in wanted:
        if not may_replace(path, old.get(path)):
            raise RemoteError(
                f"{mirror.url}: {path} was not written by kstore, and the pages need that name; "
                "move the file, or give the mirror a folder of its own"
            )
    stale = (path for path in old if path not in wanted and is_ours(path, old[path]))
    return {**{p: body for p, body in wanted.items() if old.get(p) != body}, **dict.fromkeys(stale)}


def _absent_contenders(view: Snapshot, files: HistoryFiles) -> set[str]:
    """Finds the starts of the digests of what the mirror has results of, and the store has not."""
    measured = {contender for summary in files.summaries for contender, _ in summary.first_observed}
    return set(map(short, measured - held_contenders(view)))


class _SiteFolder:
    """A site's folder. Syncing its pages would take minutes, so the next build mends any loss."""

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
