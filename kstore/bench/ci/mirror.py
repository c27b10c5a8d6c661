"""Does a job's traffic with its mirror: pulls what bears on the verdict, pushes, and publishes."""

import os
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple, TypeVar

from kstore.bench.ci.hosts import JobAttempt
from kstore.bench.ci.past import OwnResults, Past, find_past
from kstore.bench.formats.options import Imported
from kstore.bench.project import Workspace
from kstore.bench.series.recent import RecentRevisions, choose_recent
from kstore.bench.series.revisions import Revision
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.bench.settings import Settings
from kstore.core.model.errors import InputError, RemoteError, abridge
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.pull import Chooser, pull
from kstore.core.sync.push import push
from kstore.core.sync.results import NoMirrorError
from kstore.core.sync.summaries import Summary
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.base import WritableTransport
from kstore.core.sync.transports.git_address import parse_address

FileChanges = dict[str, bytes | None]
"""The files to write beside a mirror, and None for each to delete."""

PageBuilder = Callable[[Repository, WritableTransport, Settings], FileChanges | None]
"""A function that works out how a store changes the pages beside its mirror.

The function gives None if the store must first pull the whole history.
"""

_DEFAULT_MIRROR = "git+origin"
_RECENT_REVISIONS = HISTORY_WINDOW + 2
_PUBLISHING_ATTEMPTS = 5
_Result = TypeVar("_Result")


class JobStore(NamedTuple):
    """A temporary store with a job's results and their past."""

    repository: Repository
    workspace: Workspace
    own: OwnResults
    past: Past

    def read(self, work: Callable[[SeriesTable], _Result], gate: Workspace) -> _Result:
        return self.repository.read(lambda view: work(SeriesTable(view, gate)))

    def refuse_rivals(self, attempt: JobAttempt) -> None:
        """Raises `InputError` if two jobs of one pipeline would share their series."""
        if self.read(lambda table: self.own.has_rival(table, attempt), self.workspace):
            testbed = abridge(self.own.imported.testbeds[0])
            raise InputError(
                f"another job of this pipeline has results of these benchmarks on {testbed}, for "
                "the same commit; give each job its own --testbed, --suite or --variant"
            )


class JobMirror:
    """The mirror of one job. What the user should hear goes into `warnings`."""

    def __init__(
        self,
        workspace: Workspace,
        given: str | os.PathLike[str] | None,
        merged: Settings,
        new_store: Callable[[], AbstractContextManager[Repository]],
        warnings: list[str],
    ) -> None:
        """A mirror that a change's own settings name is read only if the `merged` one is absent."""
        self._workspace, self._new_store, self._warnings = workspace, new_store, warnings
        filed = (settings.mirror or _DEFAULT_MIRROR for settings in (merged, workspace.settings))
        names = [os.fspath(given)] if given else list(dict.fromkeys(filed))
        self._urls = [_url_of(name, workspace, is_filed=not given) for name in names]
        self._project: str | None = None
        self.is_on_origin = names[0].partition("#")[0] == _DEFAULT_MIRROR

    @contextmanager
    def gathered(
        self,
        workspace: Workspace,
        commit: str,
        project: str | None,
        importing: Callable[[Repository, str | None], Imported],
    ) -> Iterator[JobStore]:
        """Gives a store with the commit's results, which `importing` adds under a project's name.

        Where no `project` is named, they continue the one that they had before a rename.
        """
        self._project = project
        with self._new_store() as repository:
            store = self._gather(repository, workspace, commit, importing)
            base = store.past.base
            if base is None or base.revision.project == store.own.project:
                yield store
                return
        former = base.revision.project
        self._warnings.append(
            f"these results continue those of the project {abridge(former)!r}; "
            f"set that as `project` in {workspace.settings.file}, which saves the search"
        )
        with self.gathered(workspace, commit, former, importing) as store:
            yield store

    def _gather(
        self,
        repository: Repository,
        workspace: Workspace,
        commit: str,
        importing: Callable[[Repository, str | None], Imported],
    ) -> JobStore:
        start = commit if commit == workspace.checkout.head else workspace.job.base or commit
        choices: list[RecentRevisions] = []

        def choose(most: int, anchor: str) -> Chooser:
            def chooser(summaries: Sequence[Summary]) -> RecentRevisions:
                choices[:] = [RecentRevisions(most, self._project, workspace, summaries, anchor)]
                return choices[0]

            return chooser

        def read(work: Callable[[SeriesTable], _Result]) -> _Result:
            return repository.read(lambda view: work(SeriesTable(view, workspace)))

        self._pull(repository, choose(_RECENT_REVISIONS, start))
        last_pulled = repository.read(lambda view: view.objects.last_seq())
        imported = importing(repository, self._project)
        own = read(lambda table: OwnResults.find(table, imported, commit, last_pulled))

        def search(table: SeriesTable) -> Past:
            return find_past(table, own, next(iter(choices), None), start, not self._project)

        most, tried = _RECENT_REVISIONS, set[str]()
        while (past := read(search)).lacking and past.lacking not in tried:
            tried.add(past.lacking)
            self._pull(repository, choose(most, past.lacking))
            most *= 2
        return JobStore(repository, workspace, own, past)

    def _pull(self, repository: Repository, choose: Chooser | None) -> None:
        for url in self._urls:
            with suppress(NoMirrorError), open_transport(url) as transport:
                self._warnings += pull(repository, transport, choose=choose).notes
                return
        self._warnings.append(
            f"there is no mirror at {self._urls[-1]} yet; a job on the default branch makes it"
        )

    def push(self, store: JobStore, attempt: JobAttempt) -> None:
        """Pushes the results. Of two rivals that do so at once, the later raises `InputError`."""
        with open_transport(self._urls[-1]) as transport:
            self._warnings += push(store.repository, transport).warnings
            own = _OneRevision(store.read(store.own.head, store.workspace))
            pull(store.repository, transport, choose=lambda _: own)
        store.refuse_rivals(attempt)

    def publish(self, build_pages: PageBuilder) -> bool:
        """Brings the pages up to date, as `publish_pages` does."""

        def changes(transport: WritableTransport, whole: bool) -> FileChanges | None:
            recent = choose_recent(_RECENT_REVISIONS, self._project, self._workspace)
            # In a new store, the pages show only what the mirror has accepted.
            with self._new_store() as repository:
                self._pull(repository, None if whole else recent)
                return build_pages(repository, transport, self._workspace.settings)

        return publish_pages(self._urls[-1], changes)


class _OneRevision:
    """The `RevisionChoice` of a pull that takes only what the mirror has of one revision."""

    def __init__(self, revision: Revision) -> None:
        self._revision = revision
        self.notes: list[str] = []

    def contenders(self) -> set[str]:
        return set(self._revision.variants)

    def has_others(self, taken: Set[str]) -> bool:
        return True

    def reconsider(self, taken: Set[str], view: Snapshot) -> bool:
        return False


def _url_of(name: str, workspace: Workspace, is_filed: bool) -> str:
    remote, mark, place = name.partition("#")
    if remote != _DEFAULT_MIRROR:
        # A folder in the settings is relative to their file, wherever the job runs.
        is_filed_folder = is_filed and not (name.startswith("git+") or ":" in name)
        top = workspace.checkout.top or workspace.folder
        return normal_url(top / name if is_filed_folder else name)
    upstream = workspace.job.upstream
    url = normal_url(f"git+{upstream}{mark}{place}" if upstream else name)
    address = parse_address(url)
    if address.branch == workspace.likely_default_branch and not address.folder:
        raise InputError(
            f"this mirror would be written among the sources at the top of {address.branch}; "
            f"give it another branch, or a folder, as in {name.rstrip(':')}:bench"
        )
    return url


def publish_pages(
    url: str, changes: Callable[[WritableTransport, bool], FileChanges | None]
) -> bool:
    """Writes pages beside a mirror, and builds them again if another job pushes meanwhile.

    `changes` is told whether to build from the whole history, which it asks for by giving None.
    Gives False if others keep pushing, since the last of them will publish all their results.
    """
    whole = False
    with open_transport(url) as transport:
        if not isinstance(transport, WritableTransport) or transport.merges_itself:
            raise RemoteError(f"{url} takes no pages; `kstore serve` shows its own")
        for _ in range(_PUBLISHING_ATTEMPTS):
            head = transport.read_head()
            if (found := changes(transport, whole)) is None:
                whole = transport.read_head() == head
            elif head is not None and transport.change_files(found, head):
                return True
    return False
