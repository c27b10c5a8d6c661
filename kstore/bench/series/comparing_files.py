"""Tells whether `compare` was given files or revisions, and compares two files."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from os.path import exists, isdir, isfile
from typing import TYPE_CHECKING, Unpack

import attrs

from kstore.bench.project import Workspace
from kstore.bench.series.comparing import CompareOptions, compare, compare_revisions
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.notes import Note, NoteCode
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.core.model.errors import InputError, NotFoundError
from kstore.core.storage.local import lacks_revisions
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from kstore.bench.formats.files import ResultSource
    from kstore.bench.formats.options import ImportOptions

_SIDES = ("base", "head")
_NOT_TWO_FILES = (
    "compare takes two files that exist, or revisions; a lone file needs `import` first"
)


def compare_sides(
    repository: Repository,
    new_scratch: Callable[[], Repository],
    base: "ResultSource | None",
    head: "ResultSource | None",
    reading: "ImportOptions",
    options: CompareOptions,
) -> Comparison:
    workspace = Workspace.at(options.get("checkout"))
    if head is None:
        base, head = None, "HEAD" if base is None else base

    def as_revisions(view: Snapshot) -> Comparison:
        if not isinstance(head, str) or not isinstance(base, str | None):
            raise InputError(_NOT_TWO_FILES)
        comparison = compare(SeriesTable(view, workspace), base, head, **options)
        if comparison.earlier < HISTORY_WINDOW and lacks_revisions(repository):
            return comparison.noting(Note(NoteCode.ONLY_RECENT))
        return comparison

    if base is not None and are_files(base, head):
        if are_folders(base, head):
            # A project can have folders that are named like its versions or branches.
            with suppress(NotFoundError):
                return repository.read(as_revisions)
        with closing(new_scratch()) as scratch:
            settings = Workspace.of_settings(workspace.settings)
            return _compare_files(scratch, settings, (base, head), reading, **options)
    try:
        return repository.read(as_revisions)
    except NotFoundError as error:
        if any(isinstance(side, str) and isfile(side) for side in (base, head)):  # noqa: PTH113
            raise NotFoundError(f"{error}\n{_NOT_TWO_FILES}") from None
        raise


def are_files(*sides: object) -> bool:
    """Text names a revision, unless all sides exist as files or folders."""
    return all(exists(side) for side in sides if isinstance(side, str))  # noqa: PTH110


def are_folders(*sides: object) -> bool:
    return all(isinstance(side, str) and isdir(side) for side in sides)  # noqa: PTH112


def _compare_files(
    scratch: Repository,
    workspace: Workspace,
    sources: "tuple[ResultSource, ResultSource]",
    reading: "ImportOptions",
    **options: Unpack[CompareOptions],
) -> Comparison:
    from kstore.bench.formats.files import result_files
    from kstore.bench.importing.origin import holds_history
    from kstore.bench.importing.reading import read_files
    from kstore.bench.importing.storing import import_readings

    labels, notes = [], []
    for side, source in zip(_SIDES, sources, strict=True):
        own: ImportOptions = {**reading, "revision": side, "project": "files"}
        own |= {"testbed": options.get("testbed"), "better": options.get("better")}
        own |= {"checkout": workspace}
        readings = read_files(list(result_files(source)), own)
        for found in filter(holds_history, readings.files):
            raise InputError(
                f"{found.file.label} holds several revisions; import it, and compare two of them"
            )
        imported = import_readings(scratch, readings, own, given={})
        remarks = (*imported.problems, *imported.notes)
        notes += [Note(NoteCode.FROM_READING, remark=str(remark)) for remark in remarks]
        labels.append(os.fspath(source) if isinstance(source, str | os.PathLike) else side)

    def work(view: Snapshot) -> Comparison:
        table = SeriesTable(view, workspace)
        by_side = {revision.id: revision for revision in table.revisions}
        if missing := [label for s, label in zip(_SIDES, labels, strict=True) if s not in by_side]:
            raise InputError(f"{missing[0]} holds serving runs, which `kstore rank` compares")
        old, new = (attrs.evolve(by_side[s], id=n) for s, n in zip(_SIDES, labels, strict=True))
        return compare_revisions(table, old, new, **options)

    comparison = scratch.read(work)
    return attrs.evolve(comparison, notes=(*dict.fromkeys(notes), *comparison.notes))
