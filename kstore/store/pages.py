"""Writes the store as web pages."""

from typing import TYPE_CHECKING

from kstore.store.base import StrPath
from kstore.store.syncing import Syncing

if TYPE_CHECKING:
    from kstore.rules.settings import Settings
    from kstore.site.folder import SiteSummary
    from kstore.sync.transports.base import WritableTransport


class Pages(Syncing):
    def site(
        self, directory: StrPath, *, title: str | None = None, lean: bool = False
    ) -> "SiteSummary":
        """Writes the store as static pages, and makes `directory` a mirror too.

        Only files that changed are written. Files that kstore did not write are left alone.
        `lean` writes no page for each imported run, and continues the charts of an earlier build.
        """
        from kstore.site.pages import SiteOptions
        from kstore.site.publishing import write_site
        from kstore.system.workspace import Workspace

        options = SiteOptions(title, Workspace.at().settings, lean)
        return write_site(self._repository, self.path, directory, options)

    def _page_changes(
        self, mirror: "WritableTransport", settings: "Settings"
    ) -> dict[str, bytes | None]:
        """Gives the changes that bring the lean pages beside a mirror up to date."""
        from kstore.site.pages import SiteOptions
        from kstore.site.publishing import page_changes

        options = SiteOptions(settings=settings, lean=True)
        return page_changes(self._repository, self.path, mirror, options)
