"""The store as web pages."""

from functools import cached_property
from typing import TYPE_CHECKING

from kstore.store.base import StrPath
from kstore.store.syncing import Syncing

if TYPE_CHECKING:
    from kstore.site.folder import SiteSummary
    from kstore.site.live import LiveSite
    from kstore.storage.snapshot import Snapshot


class Pages(Syncing):
    def site(self, directory: StrPath, *, title: str | None = None) -> "SiteSummary":
        """Writes the store as static pages, and makes `directory` a mirror too.

        Only files that changed are written. Files that kstore did not write are left alone.
        """
        from kstore.site.build import all_pages
        from kstore.site.folder import SiteFolder
        from kstore.site.pages import Site

        repository = self._repository

        def write(view: "Snapshot") -> "SiteSummary":
            site = Site(view, title)
            return folder.write(all_pages(site, self.path, repository.workers, repository.progress))

        with repository.guarded():
            folder = SiteFolder.at(directory, store=self.path)
            with folder.claimed():
                self.push(folder.path)
                return repository.read(write)

    def _page(self, path: str) -> tuple[bytes, str] | None:
        """A live page's body and content type. `path` has no leading slash."""
        page = self._repository.read(lambda view: self._live_site.page(view, path))
        return None if page is None else (page.body, page.content_type)

    @cached_property
    def _live_site(self) -> "LiveSite":
        from kstore.site.live import LiveSite

        return LiveSite()
