"""Reads a benchmark's stored results, which give `bisect` a place to start."""

from collections.abc import Collection

from kstore.history.comparison import ComparisonRow
from kstore.history.subjects import Subject, subjects
from kstore.history.table import SeriesTable
from kstore.rules.series import without_count


def stored_values(
    table: SeriesTable, row: ComparisonRow, commits: Collection[str]
) -> dict[str, float]:
    """Gives the values, by commit, of the benchmark's series that covers most of the commits."""
    found = []
    for lineage in table.projects.values():
        revisions = [revision for revision in lineage.revisions if revision.id in commits]
        rows = table.rows(revisions) if revisions else []
        for series, subject in zip(rows, subjects(rows), strict=True):
            if _measured(subject) == _measured(row):
                values = ((revisions[at].id, cell.value) for at, cell in series.cells.items())
                found.append({commit: value for commit, value in values if value is not None})
    return max(found, key=len, default={})


def _measured(subject: Subject) -> tuple[object, ...]:
    """The number of processors is left out, because it tells only the host."""
    parameters = {key: value for key, value in subject.parameters.items() if key != "procs"}
    name = without_count(subject.benchmark, subject.parameters)
    return name, parameters, subject.metric, subject.unit
