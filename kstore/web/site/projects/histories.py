"""Makes the data of all projects, and decides whether an earlier build's data can be continued."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from kstore.bench.series.table import SeriesTable
from kstore.core import __version__
from kstore.core.model.digests import short
from kstore.core.model.statement import StatementType
from kstore.core.model.times import microseconds
from kstore.core.storage.snapshot import Snapshot
from kstore.web.site import paths
from kstore.web.site.files import Page, data_script, read_data
from kstore.web.site.projects.index import Project, StaleHistoryError, short_hash
from kstore.web.site.projects.project import Judging, ProjectMaker
from kstore.web.site.projects.published import HistoryFiles
from kstore.web.site.projects.verdicts import JudgedPair, RevisionPair

_WITHOUT_EFFECT = {
    StatementType.EXECUTION,
    StatementType.ATTESTATION,
    StatementType.REF,
    StatementType.SEAL,
    StatementType.SEALER,
    StatementType.POLICY,
    StatementType.UNKNOWN,
}
"""Any other statement may take a run out of a series, however old the run is."""


class HistoryState(NamedTuple):
    """What the next build needs to know of this one. No page loads it."""

    basis: str = ""
    """A hash of all that the data rests on, besides the runs."""
    projects: Sequence[Sequence[str]] = ()
    """Each project's name and the path of its index."""
    revisions: Sequence[str] = ()
    """The starts of the digests of all revisions' manifests."""
    is_complete: bool = True

    @classmethod
    def read(cls, files: HistoryFiles) -> "HistoryState":
        with suppress(StaleHistoryError):
            return files.read(paths.HISTORY_STATE, lambda data: cls(**data))
        return cls()


class Histories(NamedTuple):
    """The data of all projects. Having no snapshot, it can outlive the read that made it."""

    projects: list[Project]
    """The project with the newest results comes first."""
    files: dict[str, Page]
    """The files that this build made. The others of `paths` stay as an earlier one left them."""
    is_complete: bool

    @property
    def paths(self) -> set[str]:
        return {path for own in self.projects for path in (own.path, *own.index.paths)}

    def outcome_of(self, project: Project, pair: RevisionPair) -> list[str]:
        """Gives the summary and the notes of a pair that this build has judged."""
        for line in project.index.verdicts:
            if (line.base, line.head) == (pair.base, pair.head) and line.path in self.files:
                return [line.summary, *read_data(*self.files[line.path])["notes"]]
        return []


def source_revisions(view: Snapshot) -> set[str]:
    """Lists the digests of the revisions that imported results belong to."""
    return {o.digest for o in view.objects.revision_manifests() if o.kind == "SourceRevision"}


def make_histories(
    table: SeriesTable,
    files: HistoryFiles,
    judging: Judging,
    judge: Callable[[Sequence[RevisionPair]], Iterable[JudgedPair]],
    is_partial: bool,
) -> Histories:
    """Makes the data of all projects, and continues that in `files` where it still holds.

    Raises StaleHistoryError only if a partial store would have to drop older points.
    """
    state, basis = HistoryState.read(files), _basis(table, judging)
    held = set(map(short, source_revisions(table.view)))
    is_whole = not is_partial or held.issuperset(state.revisions)
    maker = ProjectMaker(table, files, judging, judge, is_whole)
    if not is_whole and state.basis != basis:
        raise StaleHistoryError("a correction, a purge, the settings or kstore have changed them")
    may_continue = not is_whole or (state.basis == basis and judging is Judging.RECENT)
    earlier = {name: path for name, path in state.projects if may_continue}
    files.prefetch(earlier.values())
    names = table.projects.keys() | (() if is_whole else earlier.keys())
    projects = [maker.make(name, earlier.get(name)) for name in sorted(names)]
    projects.sort(key=lambda own: -microseconds(own.index.revisions[-1].time))
    is_continued = not is_whole and state.is_complete and not held.isdisjoint(state.revisions)
    state = HistoryState(
        basis,
        [(own.index.name, own.path) for own in projects],
        sorted(held if is_whole else held.union(state.revisions)),
        is_complete=not is_partial or is_continued,
    )
    made = Histories(projects, {}, state.is_complete)
    made.files.update({path: files.made[path] for path in sorted(made.paths & files.made.keys())})
    if projects:
        made.files[paths.HISTORY_STATE] = Page.of(paths.HISTORY_STATE, data_script(state._asdict()))
    return made


def _basis(table: SeriesTable, judging: Judging) -> str:
    view, settings = table.view, table.workspace.settings
    types = sorted(set(StatementType) - _WITHOUT_EFFECT)
    statements = {found.digest for name in types for found in view.statements.of_type(name)}
    stated = settings._replace(project=None, mirror=None, site=False, build=None, command=None)
    roots = sorted(view.root_fingerprints)
    return short_hash(
        __version__, judging.name, sorted(statements), roots, stated._replace(file="")
    )
