"""Reads a benchmark's stored results, which give `bisect` a place to start."""

from collections.abc import Sequence
from contextlib import suppress

from kstore.history.changes import history
from kstore.history.comparison import ComparisonRow
from kstore.measuring.options import BenchOptions
from kstore.model.errors import InputError
from kstore.storage.snapshot import Snapshot


def stored_values(
    view: Snapshot, row: ComparisonRow, commits: Sequence[str], options: BenchOptions
) -> dict[str, float]:
    """The values, by commit, of the benchmark's series that covers most of the commits."""
    wanted, found = set(commits), []
    with suppress(InputError):
        for series in history(view, [row.benchmark], project=options.get("project")):
            if (series.metric, series.unit) == (row.metric, row.unit):
                points = (point for point in series.points if point.revision in wanted)
                found.append({p.revision: p.value for p in points if p.value is not None})
    return max(found, key=len, default={})
