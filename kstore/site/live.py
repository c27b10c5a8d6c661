"""One page on request, for a server. It is the page that a build writes at that path."""

import re
from collections.abc import Callable

from kstore.model.digests import DIGEST_PREFIX
from kstore.model.kinds import RUN_KINDS
from kstore.site import paths
from kstore.site.board import Board
from kstore.site.lines import summarise
from kstore.site.overview import Overview
from kstore.site.pages import Page, Site
from kstore.storage.snapshot import Snapshot

_NUMBER = r"([1-9][0-9]{0,8})"
_ENDING = rf"(?:\.{_NUMBER})?\.html"


class LiveSite:
    def __init__(self, title: str | None = None) -> None:
        self._title = title
        self._kept: tuple[object, Overview] | None = None

    def page(self, view: Snapshot, path: str) -> Page | None:
        routes: dict[str, Callable[..., Page | None]] = {
            re.escape(paths.FRONT): lambda site: site.front(self._overview(site)),
            re.escape(paths.KEYS): Site.keys,
            f"({'|'.join(map(re.escape, paths.ASSETS))})": Site.asset,
            r"runs/([0-9a-f]{64})\.html": _run,
            r"groups/(pending-)?([0-9a-f]{64})" + _ENDING: _group,
            r"groups/index" + _ENDING: self._group_list,
            r"revisions/([0-9a-f]{32})-([0-9a-f]{32})\.html": _comparison,
            r"revisions/index" + _ENDING: _revision_list,
            rf"search/{_NUMBER}\.js": self._search_part,
        }
        if not path.rpartition("/")[2]:
            path += paths.FRONT
        for pattern, find in routes.items():
            if match := re.fullmatch(pattern, path):
                page = find(Site(view, self._title), *match.groups())
                return page if page and page.path == path else None
        return None

    def _overview(self, site: Site) -> Overview:
        """It reads every group, so it is kept for as long as the store stays the same."""
        state = site.view.head, site.view.roots
        if self._kept is None or self._kept[0] != state:
            boards = (Board(site.view, group) for group in site.view.groups.select())
            self._kept = state, Overview(map(summarise, boards))
        return self._kept[1]

    def _group_list(self, site: Site, number: str | None) -> Page | None:
        overview = self._overview(site)
        pager = overview.pager(int(number or 1))
        return site.group_list(overview, pager) if pager.exists else None

    def _search_part(self, site: Site, number: str) -> Page | None:
        overview = self._overview(site)
        exists = int(number) <= len(overview.search_parts)
        return site.search_part(overview, int(number)) if exists else None


def _run(site: Site, digest: str) -> Page | None:
    stored = site.view.objects.shown_variant(DIGEST_PREFIX + digest)
    return site.run(stored) if stored and stored.kind in RUN_KINDS else None


def _group(site: Site, pending: str | None, name: str, number: str | None) -> Page | None:
    find = site.view.groups.with_pending_prefix if pending else site.view.groups.with_key_prefix
    found = find(name, 1)
    if not found:
        return None
    board = Board(site.view, found[0])
    pager = board.pager(int(number or 1))
    return site.group(board, pager) if pager.exists else None


def _comparison(site: Site, base: str, head: str) -> Page | None:
    pair = site.timeline.find(base, head)
    return pair and site.comparison(pair)


def _revision_list(site: Site, number: str | None) -> Page | None:
    pager = site.timeline.pager(int(number or 1))
    return site.revision_list(pager) if pager.total and pager.exists else None
