"""Explains why two revisions, or two runs of one series, cannot be compared."""

from collections.abc import Iterable, Sequence
from itertools import islice

from kstore.history.revisions import Revision
from kstore.history.setups import Setup, SetupReader
from kstore.history.table import SeriesRow
from kstore.model.errors import abridge
from kstore.model.json_values import JsonObject
from kstore.rules.differences import differences
from kstore.rules.series import UNSTATED_STATISTIC, stem

_MOST_LISTED = 4
_VERSION_LABEL = "benchmark_version"


def why_incomparable(base: JsonObject, head: JsonObject) -> str | None:
    """Says why two runs of one series measured different things, if they did."""
    versions = {run["metadata"].get("labels", {}).get(_VERSION_LABEL) for run in (base, head)}
    if len(versions - {None}) > 1:
        return "not comparable: the benchmark's own code changed"
    return None


def statistics_note(sides: Iterable[Sequence[Setup]]) -> list[str]:
    """Warns where one side of a series says which statistic it has, and the other does not."""
    stated: set[str] = set()
    for setups in sides:
        statistics = {part for setup in setups for part in setup.stated.measure.split(":")[1:2]}
        if UNSTATED_STATISTIC in statistics:
            stated |= statistics - {UNSTATED_STATISTIC}
    if not stated:
        return []
    return [
        "the statistics may differ: one side does not say which it has, and the other has the "
        + " or ".join(sorted(stated))
    ]


def why_nothing_in_common(
    reader: SetupReader,
    base: Revision,
    head: Revision,
    old: Sequence[SeriesRow],
    new: Sequence[SeriesRow],
) -> str:
    names = [abridge(revision.short_id) for revision in (base, head)]
    opening = f"{names[0]} and {names[1]} have nothing in common"
    for name, rows in zip(names, (old, new), strict=True):
        if not rows:
            return f"{opening}: {name} has no results to compare; check --testbed, if you gave it"
    namesakes = {stem(row.setup.title): row for row in old}
    for row in new:
        if other := namesakes.get(stem(row.setup.title)):
            return f"{opening}: {_difference(reader, other, row)}"
    examples = (abridge(rows[0].setup.title) for rows in (old, new))
    return "{}: no benchmark has the same name in both, as in {!r} and {!r}".format(
        opening, *examples
    )


def _difference(reader: SetupReader, old: SeriesRow, new: SeriesRow) -> str:
    """Finds the first thing that parts two benchmarks of one name."""
    left, right = old.setup.group.basis, new.setup.group.basis
    name = repr(abridge(new.setup.title))
    if old.setup.scope != new.setup.scope:
        fields = _fields(reader, left.environment, right.environment)
        return (
            f"their environments differ ({fields}); "
            "if the hosts are alike, give both the same --testbed"
        )
    if old.benchmark[1] != new.benchmark[1]:
        variants = " → ".join(abridge(row.benchmark[1] or "(none)") for row in (old, new))
        return f"their variants differ ({variants}); name one of each as REVISION:VARIANT"
    if old.benchmark == new.benchmark:
        return f"{name} has another metric or unit ({left.measure} → {right.measure})"
    if left.workload != right.workload:
        return f"the workloads of {name} differ ({_fields(reader, left.workload, right.workload)})"
    return f"their protocols differ ({_fields(reader, left.protocol, right.protocol)})"


def _fields(reader: SetupReader, left: str | None, right: str | None) -> str:
    old, new = reader.manifest(left), reader.manifest(right)
    if old is None or new is None:
        return "one of them is not in this store"
    return "; ".join(map(str, islice(differences(old["spec"], new["spec"]), _MOST_LISTED)))
