"""Makes one page on request, for a server."""

from kstore.rules.settings import Settings
from kstore.site import paths
from kstore.site.files import Page
from kstore.site.pages import Site, SiteOptions, Surveys
from kstore.site.routes import page_at
from kstore.storage.snapshot import Snapshot


class LiveSite:
    """Threads may share it: a survey is kept only once it is whole, and never changes."""

    def __init__(self, title: str | None = None, settings: Settings | None = None) -> None:
        self._options = SiteOptions(title, settings or Settings(), live=True)
        self._kept: tuple[object, Surveys] = None, Surveys()

    def page(self, view: Snapshot, path: str, is_partial: bool = False) -> Page | None:
        state, kept = (view.head, view.roots, is_partial), self._kept
        if kept[0] != state:
            self._kept = kept = state, Surveys()
        site = Site(view, self._options._replace(partial=is_partial), kept[1])
        return page_at(site, path if path.rpartition("/")[2] else path + paths.FRONT)
