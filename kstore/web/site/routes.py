"""Holds the one table of routes, from which both a build and a server take their pages."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from kstore.bench.settings import Settings
from kstore.core.model.digests import DIGEST_PREFIX
from kstore.core.model.kinds import RUN_KINDS
from kstore.core.storage.snapshot import Snapshot
from kstore.web.site import paths
from kstore.web.site.board import is_large
from kstore.web.site.files import Page, data_script
from kstore.web.site.pages import Site, SiteOptions, Surveys
from kstore.web.site.paths import all_pagers
from kstore.web.site.projects.index import Project
from kstore.web.site.projects.verdicts import RevisionPair
from kstore.web.site.rendering import asset

_ENDING = r"(?:\.([1-9][0-9]{0,8}))?\.html"
_NAME = "([0-9a-f]{32})"
_IN_HEX = "((?:[0-9a-f]{2})+)"


class LiveSite:
    """Makes one page on request, for a server.

    Threads may share it, because a survey is kept only once it is whole, and never changes.
    """

    def __init__(self, title: str | None = None, settings: Settings | None = None) -> None:
        self._options = SiteOptions(title, settings or Settings(), live=True)
        self._kept: tuple[object, Surveys] = None, Surveys()

    def page(self, view: Snapshot, path: str, is_partial: bool = False) -> Page | None:
        state, kept = (view.head, view.roots, is_partial), self._kept
        if kept[0] != state:
            self._kept = kept = state, Surveys()
        site = Site(view, self._options._replace(partial=is_partial), kept[1])
        return page_at(site, path if path.rpartition("/")[2] else path + paths.FRONT)


def page_at(site: Site, path: str) -> Page | None:
    for route in _ROUTES:
        if match := re.fullmatch(route.pattern, path):
            page = route.find(site, *match.groups())
            return page if page and page.path == path else None
    return None


def built_paths(site: Site) -> Iterator[str]:
    """What a page loads comes before the page, so that a visitor during a build finds it."""
    return (path for route in _ROUTES for path in route.built(site))


class _Route(NamedTuple):
    pattern: str
    find: Callable[..., Page | None]
    """Makes the page from the site and the pattern's groups."""
    built: Callable[[Site], Iterable[str]] = lambda site: ()
    """Lists the paths that a build writes, unless its workers do or only a server has them."""


def _run(site: Site, digest: str) -> Page | None:
    stored = site.view.objects.shown_edition(DIGEST_PREFIX + digest)
    return site.run(stored) if stored and stored.kind in RUN_KINDS else None


def _group(site: Site, pending: str, name: str, whole: str, number: str | None) -> Page | None:
    find = site.view.groups.with_pending_prefix if pending else site.view.groups.with_key_prefix
    for group in find(name, 1):
        if site.options.live and not (whole or number) and is_large(site.view, group):
            board = site.board(group, only_leaders=True)
        else:
            board = site.board(group)
        pager = board.pager(int(number or 1))
        if pager.exists:
            return site.group(paths.whole_group(group.ref) if whole else pager.path, board, pager)
    return None


def _group_list(site: Site, number: str | None) -> Page | None:
    pager = site.overview().pager(int(number or 1))
    return site.group_list(pager) if pager.exists else None


def _suite(site: Site, name: str) -> Page | None:
    found = (item for item in site.overview().suites.items() if paths.name_of(item[0]) == name)
    return next((site.suite(*item) for item in found), None)


def _revision_list(site: Site, number: str | None) -> Page | None:
    pager = site.revision_pager(int(number or 1))
    return site.revision_list(pager) if site.has_revisions and pager.exists else None


def _revision_lists(site: Site) -> Iterable[str]:
    return (pager.path for pager in all_pagers(site.revision_pager) if site.has_revisions)


def _project(site: Site, name: str) -> Project | None:
    return next((p for p in site.histories().projects if paths.name_of(p.index.name) == name), None)


def _project_route(ending: str, template: str, path_of: Callable[[str], str]) -> _Route:
    def find(site: Site, name: str) -> Page | None:
        project = _project(site, name)
        if project is None:
            return None
        return site.of_project(path_of(project.index.name), template, project)

    def built(site: Site) -> Iterable[str]:
        return (path_of(project.index.name) for project in site.histories().projects)

    return _Route(rf"projects/{_NAME}{ending}\.html", find, built)


def _pair_in(
    project: Project, base: str, head: str, spelled: Callable[[str], str]
) -> RevisionPair | None:
    lines = {spelled(line.id): line for line in project.index.revisions}
    if base not in lines or head not in lines:
        return None
    is_chosen = lines[head].base == lines[base].id
    return RevisionPair(project.index.name, lines[base].id, lines[head].id, is_chosen)


def _pair_page(site: Site, base: str, head: str) -> Page | None:
    for project in site.histories().projects:
        if pair := _pair_in(project, base, head, partial(paths.name_of, project.index.name)):
            return site.of_project(paths.pair(*pair[:3]), "comparison", project, pair)
    return None


def _pair_pages(site: Site) -> Iterable[str]:
    indexes = (project.index for project in site.histories().projects if not site.options.lean)
    return (paths.pair(own.name, line.base, line.head) for own in indexes for line in own.verdicts)


def _live_verdicts(site: Site, name: str, base: str, head: str) -> Page | None:
    project = _project(site, name)
    pair = project and _pair_in(project, base, head, lambda text: text.encode().hex())
    if not (project and pair):
        return None
    script = data_script(site.judged(pair).as_data(project.by_key))
    return Page.of(f"{paths.HISTORY_DATA}/{name}-{base}-{head}.js", script)


def _one(path: str, make: Callable[[Site], Page]) -> _Route:
    return _Route(re.escape(path), make, lambda site: [path])


_ROUTES = (
    _Route(
        f"({'|'.join(map(re.escape, paths.ASSETS))})",
        lambda site, path: Page.of(path, asset(path)),
        lambda site: paths.ASSETS,
    ),
    _Route(r"runs/([0-9a-f]{64})\.html", _run),
    _Route(rf"groups/(pending-)?([0-9a-f]{{64}})(\.all)?{_ENDING}", _group),
    _Route(rf"{paths.HISTORY_DATA}/{_NAME}-{_IN_HEX}-{_IN_HEX}\.js", _live_verdicts),
    _Route(
        rf"({paths.HISTORY_DATA}/\w+\.js)",
        lambda site, path: site.histories().files.get(path),
        lambda site: site.histories().files,
    ),
    _Route(
        rf"({paths.SEARCH_DATA}/\w+\.js)",
        lambda site, path: site.overview().search_index.files.get(path),
        lambda site: site.overview().search_index.files,
    ),
    _Route(rf"suites/{_NAME}\.html", _suite, lambda site: map(paths.suite, site.overview().suites)),
    _Route(rf"revisions/{_NAME}-{_NAME}\.html", _pair_page, _pair_pages),
    _project_route("-series", "series", paths.series),
    _project_route("-compare", "comparison", paths.comparison),
    _project_route("", "dashboard", paths.dashboard),
    _Route(f"revisions/index{_ENDING}", _revision_list, _revision_lists),
    _Route(
        f"groups/index{_ENDING}",
        _group_list,
        lambda site: (pager.path for pager in all_pagers(site.overview().pager)),
    ),
    _Route(re.escape(paths.NOT_FOUND), Site.not_found),
    _one(paths.KEYS, Site.keys),
    _one(paths.SEARCH, Site.search),
    _one(paths.FRONT, Site.front),
)
