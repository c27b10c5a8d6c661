"""`compare` for two result files, by way of a store that lives in memory."""

import os
from typing import Unpack

import attrs

from kstore.history.comparing import CompareOptions, compare_revisions
from kstore.history.comparison import Comparison
from kstore.history.revisions import list_revisions
from kstore.importers.files import ResultSource, result_files
from kstore.importers.importing import import_readings
from kstore.importers.options import ImportOptions
from kstore.importers.provenance import holds_history
from kstore.importers.reading import Readings, read_files
from kstore.model.errors import InputError
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot

_SIDES = ("base", "head")


def compare_files(
    scratch: Repository,
    base: ResultSource,
    head: ResultSource,
    reading: ImportOptions,
    **options: Unpack[CompareOptions],
) -> Comparison:
    labels = []
    notes: list[str] = []
    for side, source in zip(_SIDES, (base, head), strict=True):
        own: ImportOptions = {**reading, "revision": side, "project": "files"}
        readings = read_files(list(result_files(source)), own)
        _refuse_histories(readings)
        notes += map(str, import_readings(scratch, readings, own, given={}).problems)
        labels.append(os.fspath(source) if isinstance(source, str | os.PathLike) else side)

    def work(view: Snapshot) -> Comparison:
        by_side = {revision.id: revision for revision in list_revisions(view)}
        old, new = (
            attrs.evolve(by_side[side], id=label)
            for side, label in zip(_SIDES, labels, strict=True)
        )
        return compare_revisions(view, old, new, **options)

    comparison = scratch.read(work)
    return attrs.evolve(comparison, notes=(*notes, *comparison.notes))


def _refuse_histories(readings: Readings) -> None:
    for reading in filter(holds_history, readings.files):
        raise InputError(
            f"{reading.file.label} holds several revisions; import it, and compare two of them"
        )
