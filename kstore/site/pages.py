"""Makes each kind of page."""

from functools import cached_property
from typing import NamedTuple

from kstore.evidence.trusted_keys import TrustedKey, trusted_keys
from kstore.queries.dossier import dossier
from kstore.queries.dossier_text import RunText
from kstore.queries.rows import RowMaker
from kstore.site import paths
from kstore.site.board import Board
from kstore.site.captions import GroupCaption, group_caption
from kstore.site.overview import Overview
from kstore.site.ownership import first_line
from kstore.site.paging import Pager
from kstore.site.rendering import asset, render
from kstore.site.run_page import beside_leader, record_json
from kstore.site.timeline import Pair, Timeline
from kstore.storage.cached_view import CachedView
from kstore.storage.index.objects import StoredObject
from kstore.storage.snapshot import Snapshot

_DEFAULT_TITLE = "Benchmark results"
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


class Page(NamedTuple):
    path: str
    body: bytes

    @classmethod
    def of(cls, path: str, text: str) -> "Page":
        return cls(path, first_line(path) + text.encode())

    @property
    def content_type(self) -> str:
        return _CONTENT_TYPES[self.path.rpartition(".")[2]] + "; charset=utf-8"


class Site:
    """A page depends on the objects, the roots and the title alone: never on the time."""

    def __init__(self, view: Snapshot, title: str | None = None) -> None:
        self.view, self.title = CachedView(view), title or _DEFAULT_TITLE
        self.timeline = Timeline(self.view)
        self._maker = RowMaker(self.view)
        self._captions: dict[str | None, GroupCaption] = {}

    def front(self, overview: Overview) -> Page:
        return self._html(paths.FRONT, "front", overview=overview)

    def group_list(self, overview: Overview, pager: Pager) -> Page:
        return self._html(pager.path, "group_list", lines=pager.cut(overview.groups), pager=pager)

    def search_part(self, overview: Overview, number: int) -> Page:
        return Page.of(paths.search_part(number), overview.search_parts[number - 1])

    def group(self, board: Board, pager: Pager) -> Page:
        chart = board.chart(self.timeline.trunk) if pager.number == 1 else None
        return self._html(pager.path, "group", board=board, pager=pager, chart=chart)

    def run(self, stored: StoredObject) -> Page:
        found = dossier(self.view, stored, self._maker)
        row = found.row
        assert row is not None
        if row.group not in self._captions:
            self._captions[row.group] = group_caption(self.view, row)
        return self._html(
            paths.run(found.digest),
            "run",
            dossier=found,
            row=row,
            text=RunText(found),
            caption=self._captions[row.group],
            sides=beside_leader(self.view, found),
            record=record_json(found),
        )

    def comparison(self, pair: Pair) -> Page:
        return self._html(
            pair.path,
            "comparison",
            pair=pair,
            pairs=self.timeline.pairs(pair.head),
            comparison=self.timeline.compare(pair),
        )

    def revision_list(self, pager: Pager) -> Page:
        return self._html(pager.path, "revision_list", pager=pager)

    def keys(self) -> Page:
        return self._html(paths.KEYS, "keys", keys=trusted_keys(self.view))

    def asset(self, path: str) -> Page:
        return Page.of(path, asset(path))

    @cached_property
    def _roots(self) -> list[TrustedKey]:
        return [key for key in trusted_keys(self.view) if key.role == "root"]

    def _html(self, path: str, template: str, **values: object) -> Page:
        values.update(
            root=paths.root_from(path),
            site_title=self.title,
            roots=self._roots,
            timeline=self.timeline,
        )
        return Page.of(path, render(template, values))
