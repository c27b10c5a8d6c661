"""`compare`: finds the two sides that a user means, and has them judged.

The steps are in one module each. `naming` finds the revisions, `table` has their series and chooses
a base, `judging` makes the rows, with `verdicts` to decide, and `comparison` assembles them.
"""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NamedTuple

import attrs

from kstore.bench.project import NOWHERE, Workspace
from kstore.bench.series.comparison import Comparison, assemble
from kstore.bench.series.judging import judge_revisions
from kstore.bench.series.lasting import lasting
from kstore.bench.series.lineage import Base
from kstore.bench.series.naming import RevisionFinder
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.revisions import Revision
from kstore.bench.series.subjects import SubjectSettings
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.bench.settings import Setting
from kstore.core.model.errors import InputError, NotFoundError
from kstore.core.storage.local import lacks_revisions
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from kstore.bench.formats.files import ResultSource

_NOT_TWO_FILES = (
    "compare takes two files that exist, or revisions; a lone file needs `import` first"
)


class CompareOptions(NamedTuple):
    """The keyword arguments of `Store.compare`, which describes them."""

    threshold: Setting = None
    better: Setting = None
    base_branch: str | None = None
    project: str | None = None
    testbed: str | None = None
    format: str | None = None
    unit: str | None = None


_DEFAULTS = CompareOptions()


def compare(
    repository: Repository,
    workspace: Workspace,
    base: "ResultSource | None",
    head: "ResultSource | None",
    options: CompareOptions = _DEFAULTS,
    stored_only: bool = False,
) -> Comparison:
    """Compares two result files or two revisions. A lone side is the head, by default `HEAD`."""
    if base is None and head is None and workspace is NOWHERE:
        raise InputError('name the head, or give checkout="." to judge what is checked out')
    if head is None:
        base, head = None, "HEAD" if base is None else base
    if stored_only:
        return _compare_stored(repository, workspace, base, head, options)
    if base is not None and are_files(base, head):
        if are_folders(base, head):
            # A project can have folders that are named like its versions or branches.
            with suppress(NotFoundError):
                return _compare_stored(repository, workspace, base, head, options)
        return _compare_files(Workspace.of_settings(workspace.settings), base, head, options)
    try:
        return _compare_stored(repository, workspace, base, head, options)
    except NotFoundError as error:
        if any(isinstance(side, str) and os.path.isfile(side) for side in (base, head)):  # noqa: PTH113
            raise NotFoundError(f"{error}\n{_NOT_TWO_FILES}") from None
        raise


def are_files(*sides: object) -> bool:
    """Tells whether all sides are results to read. Text that is no existing path is a revision."""
    return all(os.path.exists(side) for side in sides if isinstance(side, str))  # noqa: PTH110


def are_folders(*sides: object) -> bool:
    """Tells whether all sides are the names of folders, which may name revisions too."""
    return all(isinstance(side, str) and os.path.isdir(side) for side in sides)  # noqa: PTH112


def _compare_stored(
    repository: Repository,
    workspace: Workspace,
    base: "ResultSource | None",
    head: "ResultSource",
    options: CompareOptions,
) -> Comparison:
    if not isinstance(head, str) or not isinstance(base, str | None):
        raise InputError(_NOT_TWO_FILES)

    def work(view: Snapshot) -> Comparison:
        table = SeriesTable(view, workspace)
        finder = RevisionFinder(table, options.project)
        old, new = (None, finder.head(head)) if base is None else finder.pair(base, head)
        return compare_revisions(table, old, new, options, finder.notes)

    comparison = repository.read(work)
    if comparison.earlier < HISTORY_WINDOW and lacks_revisions(repository):
        return comparison.noting(ComparisonNote(NoteCode.ONLY_RECENT))
    return comparison


def _compare_files(
    workspace: Workspace, base: "ResultSource", head: "ResultSource", options: CompareOptions
) -> Comparison:
    """Imports each side as a revision of a store in memory, and compares those."""
    sources, notes = {"base": base, "head": head}, list[ComparisonNote]()

    def revision_of(table: SeriesTable, side: str) -> Revision:
        source = sources[side]
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else side
        for revision in table.revisions:
            if revision.id == side:
                return attrs.evolve(revision, id=name)
        raise InputError(f"{name} holds serving runs, which `kstore rank` compares")

    def work(view: Snapshot) -> Comparison:
        table = SeriesTable(view, workspace)
        old, new = (revision_of(table, side) for side in sources)
        return compare_revisions(table, old, new, options, notes)

    with closing(Repository(None)) as scratch:
        for side, source in sources.items():
            notes += _import_side(scratch, workspace, side, source, options)
        return scratch.read(work)


def _import_side(
    scratch: Repository,
    workspace: Workspace,
    side: str,
    source: "ResultSource",
    options: CompareOptions,
) -> list[ComparisonNote]:
    # Comparing stored revisions needs none of the formats, which are slow to load.
    from kstore.bench.formats.files import result_files
    from kstore.bench.formats.options import ImportOptions
    from kstore.bench.importing.origin import holds_history
    from kstore.bench.importing.reading import read_files
    from kstore.bench.importing.storing import import_readings

    own = ImportOptions(
        revision=side,
        project="files",
        testbed=options.testbed,
        better=options.better,
        format=options.format,
        unit=options.unit,
        checkout=workspace,
    )
    readings = read_files(list(result_files(source)), own)
    for found in filter(holds_history, readings.files):
        raise InputError(
            f"{found.file.label} holds several revisions; import it, and compare two of them"
        )
    imported = import_readings(scratch, readings, own, given={})
    remarks = (*imported.problems, *imported.notes)
    return [ComparisonNote(NoteCode.FROM_READING, remark=str(remark)) for remark in remarks]


def compare_revisions(
    table: SeriesTable,
    base: Revision | Base | None,
    head: Revision,
    options: CompareOptions = _DEFAULTS,
    notes: Iterable[ComparisonNote] = (),
) -> Comparison:
    """Judges `head` against a named revision, a chosen `Base`, or the one the table chooses."""
    settings, branch, choice = table.workspace.settings, options.base_branch, None
    if not isinstance(base, Revision):
        base, choice, doubts = base or table.base_for(head, options.testbed, branch)
        notes = (*notes, *doubts)
    past = table.lineage(base.project).earlier(base, head.id, branch)
    of_subjects = SubjectSettings(settings, options.threshold, options.better)
    judged = judge_revisions(table, base, head, past, of_subjects, options.testbed)
    own = [] if choice else table.lineage(head.project).earlier(head, head.id, branch)
    if own and own[0].id != base.id:
        # What has lasted is a matter of the head's own past, whichever base the user names.
        slowdowns = lasting(table, [*own[::-1], head], of_subjects, options.testbed)
        judged = judged._replace(lasting=slowdowns)
    return assemble(
        base,
        head,
        judged.rows,
        table.workspace,
        shifts=judged.shifts,
        notes=(*notes, *judged.notes),
        lasting=judged.lasting,
        earlier=judged.earlier,
        base_choice=choice,
        base_acceptances=table.lineage(base.project).acceptances(base.id),
    )
