"""Makes every page of a store. The work is cut into jobs, which worker processes can share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

from kstore.core.model.digests import digest_text
from kstore.core.storage.page_views import SharedView
from kstore.core.storage.repository import Repository
from kstore.core.system.workers import ordered_map
from kstore.web.site import paths
from kstore.web.site.files import Page
from kstore.web.site.pages import Site, SiteOptions
from kstore.web.site.paths import all_pagers
from kstore.web.site.projects.published import HistoryFiles
from kstore.web.site.projects.verdicts import JudgedPair, RevisionPair
from kstore.web.site.routes import built_paths, page_at
from kstore.web.site.search import GroupSummary, summarise

_PAGES_A_JOB = 64
_FEWEST_SHARED = 16
"""Fewer jobs are done before a worker could start."""

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


class SiteBuild:
    """One build of a site, which continues the charts in `files` where it can."""

    def __init__(self, site: Site, files: HistoryFiles, repository: Repository) -> None:
        """Raises StaleHistoryError, before there is any page to write."""
        self._site, self._repository = site, repository
        if site.group_ids:
            # The first search builds the index of words and starts the read again, so do it now.
            site.view.search  # noqa: B018
        histories = site.histories(files, self._judge)
        self.kept = histories.paths - histories.files.keys()
        """The files of the earlier build that are still in use."""

    def pages(self) -> Iterator[Page]:
        site, subjects = self._site, list(self._subjects())
        jobs = [subjects[at : at + _PAGES_A_JOB] for at in range(0, len(subjects), _PAGES_A_JOB)]
        summaries: list[GroupSummary] = []
        for pages, own in self._done("Writing pages", _run_and_group_pages, jobs):
            yield from pages
            summaries += own
        site.overview(summaries)
        yield from _pages_at(site, built_paths(site))

    def _subjects(self) -> Iterator[bytes | int]:
        """A group's pages follow those of its runs, while their manifests are still remembered."""
        for group_id, digests in self._site.view.groups.members(self._site.group_ids):
            yield from digests
            yield group_id

    def _judge(self, pairs: Sequence[RevisionPair]) -> Iterable[JudgedPair]:
        return self._done("Comparing revisions", Site.judged, pairs)

    def _done(
        self, task: str, work: Callable[[Site, Job], Outcome], jobs: Sequence[Job]
    ) -> Iterator[Outcome]:
        site, workers = self._site, self._repository.workers
        if workers and len(jobs) >= _FEWEST_SHARED and self._shared:
            outcomes = ordered_map(
                partial(_in_worker, self._shared, site.options, work), jobs, workers
            )
        else:
            outcomes = (work(site, job) for job in jobs)
        for done, outcome in enumerate(outcomes, 1):
            yield outcome
            self._repository.progress(task, done, len(jobs))

    @cached_property
    def _shared(self) -> SharedView | None:
        return SharedView.of(self._site.view, self._repository.path)


def _run_and_group_pages(
    site: Site, subjects: Sequence[bytes | int]
) -> tuple[list[Page], list[GroupSummary]]:
    """A subject is a run's digest or a group's id."""
    pages: list[Page] = []
    summaries = []
    for subject in subjects:
        if isinstance(subject, int):
            board = site.board(site.view.groups.with_id(subject))
            pages += _pages_at(site, (pager.path for pager in all_pagers(board.pager)))
            summaries.append(summarise(board))
        else:
            pages += _pages_at(site, [paths.run(digest_text(subject))])
    return pages, summaries


def _pages_at(site: Site, wanted: Iterable[str]) -> Iterator[Page]:
    for path in wanted:
        page = page_at(site, path)
        assert page is not None, path
        yield page


_worker_sites: dict[SharedView, Site] = {}


def _in_worker(
    shared: SharedView, options: SiteOptions, work: Callable[[Site, Job], Outcome], job: Job
) -> Outcome:
    if shared not in _worker_sites:
        _worker_sites.clear()
        _worker_sites[shared] = Site(shared.view(), options)
    return work(_worker_sites[shared], job)
