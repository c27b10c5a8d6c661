"""Every page of a store. The work is cut into jobs, which worker processes can share."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from kstore.model.digests import digest_text
from kstore.model.progress import Progress
from kstore.site import paths
from kstore.site.board import Board
from kstore.site.lines import GroupSummary, summarise
from kstore.site.overview import Overview
from kstore.site.pages import Page, Site
from kstore.site.paging import all_pagers
from kstore.storage.shared_view import SharedView
from kstore.system.workers import ordered_map

_PAGES_A_JOB = 64
_REVISIONS_A_JOB = 2
_FEWEST_SHARED = 16
"""Fewer jobs are done before a worker could start."""


class _Made(NamedTuple):
    pages: list[Page]
    summaries: Sequence[GroupSummary] = ()


class _Job(NamedTuple):
    make: Callable[[Site, Any], _Made]
    items: Sequence[object]


def all_pages(site: Site, store: Path | None, workers: int, progress: Progress) -> Iterator[Page]:
    """The front page comes last, so that a visitor during a build finds what it links to."""
    yield from map(site.asset, paths.ASSETS)
    yield site.keys()

    jobs, shared = list(_jobs(site)), SharedView.of(site.view, store)
    if shared and workers and len(jobs) >= _FEWEST_SHARED:
        outcomes = ordered_map(partial(_in_worker, shared, site.title), jobs, workers)
    else:
        outcomes = (job.make(site, job.items) for job in jobs)
    summaries: list[GroupSummary] = []
    for done, made in enumerate(outcomes, 1):
        yield from made.pages
        summaries += made.summaries
        progress("Writing pages", done, len(jobs))

    if site.timeline.revisions:
        yield from map(site.revision_list, all_pagers(site.timeline.pager))
    overview = Overview(summaries)
    yield from (site.search_part(overview, n + 1) for n in range(len(overview.search_parts)))
    yield from (site.group_list(overview, pager) for pager in all_pagers(overview.pager))
    yield site.front(overview)


def _jobs(site: Site) -> Iterator[_Job]:
    """A group's pages follow those of its runs, while their manifests are still remembered."""
    group_ids = [group_id for group_id, _ in site.view.groups.names()]
    subjects: list[bytes | int] = []
    for group_id, digests in site.view.groups.members(group_ids):
        subjects += [*digests, group_id]
    yield from _cut(_run_and_group_pages, subjects, _PAGES_A_JOB)
    yield from _cut(_comparison_pages, range(len(site.timeline.revisions)), _REVISIONS_A_JOB)


def _cut(make: Callable[[Site, Any], _Made], items: Sequence[object], size: int) -> Iterator[_Job]:
    return (_Job(make, items[start : start + size]) for start in range(0, len(items), size))


def _run_and_group_pages(site: Site, subjects: Sequence[bytes | int]) -> _Made:
    """A subject is a run's digest or a group's id."""
    pages, summaries = [], []
    for subject in subjects:
        if isinstance(subject, int):
            board = Board(site.view, site.view.groups.with_id(subject))
            pages += [site.group(board, pager) for pager in all_pagers(board.pager)]
            summaries.append(summarise(board))
        elif stored := site.view.objects.shown_variant(digest_text(subject)):
            pages.append(site.run(stored))
    return _Made(pages, summaries)


def _comparison_pages(site: Site, positions: Sequence[int]) -> _Made:
    heads = (site.timeline.revisions[position] for position in positions)
    return _Made([site.comparison(pair) for head in heads for pair in site.timeline.pairs(head)])


def _in_worker(shared: SharedView, title: str, job: _Job) -> _Made:
    return job.make(_borrowed_site(shared, title), job.items)


@lru_cache(1)
def _borrowed_site(shared: SharedView, title: str) -> Site:
    return Site(shared.view(), title)
