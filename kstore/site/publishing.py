"""Writes a store's pages into a folder, or beside a mirror on any writable transport."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import attrs

from kstore.model.digests import short
from kstore.model.errors import InputError, RemoteError
from kstore.model.text import count
from kstore.model.units import format_number
from kstore.site import paths
from kstore.site.build import SiteBuild
from kstore.site.files import Page, is_ours, may_replace
from kstore.site.folder import SiteFolder, SiteSummary
from kstore.site.pages import Site, SiteOptions
from kstore.site.projects.earlier import LARGEST_FILE, HistoryFiles, StaleHistoryError
from kstore.site.projects.histories import HistoryState
from kstore.storage.partial import held_contenders, partial_mirrors
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot
from kstore.sync.mirror import Mirror
from kstore.sync.push import push, writable
from kstore.sync.recent.summaries import UnusableSummaryError, read_summaries
from kstore.sync.transports import normal_url, open_transport
from kstore.sync.transports.base import WritableTransport
from kstore.system.processes import shell_line

_GITHUB_PAGES_LIMIT = 10**9
_WARN_FROM = 0.8


def write_site(
    repository: Repository,
    store: Path | None,
    directory: str | os.PathLike[str],
    options: SiteOptions,
) -> SiteSummary:
    options = options._replace(partial=bool(partial_mirrors(repository)))

    def write(view: Snapshot) -> SiteSummary:
        files = HistoryFiles(mirror)
        try:
            build = SiteBuild(Site(view, options), files, repository, store)
        except StaleHistoryError as error:
            raise InputError(
                f"this store holds only recent results, and the charts in {folder.path} must be "
                f"made again from all of them ({error}); run a plain `kstore pull` first"
            ) from None
        summary = folder.write(build.pages(), build.kept)
        lacking = _lacking(view, mirror, files, options.partial)
        return attrs.evolve(summary, warnings=(*lacking, *_too_large(summary.bytes, options.lean)))

    with repository.guarded():
        folder = SiteFolder.at(directory, store=store)
        with folder.claimed(), open_transport(normal_url(folder.path)) as transport:
            mirror = writable(transport)
            push(repository, mirror)
            return repository.read(write)


def page_changes(
    repository: Repository, store: Path | None, mirror: WritableTransport, options: SiteOptions
) -> dict[str, bytes | None]:
    """Gives the files to write beside the mirror, and None for each to delete.

    Raises StaleHistoryError if the store has to pull all of the mirror first.
    """
    is_partial = bool(partial_mirrors(repository))

    def changes(view: Snapshot) -> dict[str, bytes | None]:
        files = HistoryFiles(mirror)
        absent = _absent_contenders(view, mirror) if is_partial else set()
        if not absent.issubset(HistoryState.read(files).revisions):
            raise StaleHistoryError("the mirror has results that neither pages nor store have")
        site = Site(view, options._replace(partial=bool(absent)))
        build = SiteBuild(site, files, repository, store)
        if not site.histories().is_complete:
            raise StaleHistoryError("the pages lack older revisions")
        # What the store lacks are revisions, and a lean site ranks none of those.
        site.options = options
        return _differences(mirror, build.pages(), build.kept)

    return repository.read(changes)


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


def _absent_contenders(view: Snapshot, transport: WritableTransport) -> set[str]:
    """Finds the starts of the digests of what the mirror has results of, and the store has not."""
    mirror = Mirror(transport)
    try:
        summaries = read_summaries(mirror, mirror.head.packs)
    except UnusableSummaryError as error:
        raise StaleHistoryError(f"{error} has no usable summary") from None
    measured = {contender for summary in summaries for contender, _ in summary.first_observed}
    return set(map(short, measured - held_contenders(view)))


def _lacking(
    view: Snapshot, transport: WritableTransport, files: HistoryFiles, is_partial: bool
) -> list[str]:
    mirror = Mirror(transport)
    advice = f"`kstore pull {shell_line([transport.url])}` and build again"
    if sum(pack.objects for pack in mirror.head.packs) <= view.objects.count():
        return []
    with suppress(StaleHistoryError):
        if is_partial and _absent_contenders(view, transport) <= set(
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
