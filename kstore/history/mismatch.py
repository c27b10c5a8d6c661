"""Explains why two revisions have no benchmark in common."""

from collections.abc import Sequence
from itertools import islice

from kstore.history.revisions import Revision
from kstore.history.series import Line, SeriesReader
from kstore.model.errors import abridge
from kstore.rules.differences import differences
from kstore.rules.series import stem

_MOST_LISTED = 4


def why_nothing_in_common(
    reader: SeriesReader, base: Revision, head: Revision, old: Sequence[Line], new: Sequence[Line]
) -> str:
    names = [abridge(revision.short_id) for revision in (base, head)]
    opening = f"{names[0]} and {names[1]} have nothing in common"
    for name, lines in zip(names, (old, new), strict=True):
        if not lines:
            return f"{opening}: {name} has no results to compare; check --testbed, if you gave it"
    namesakes = {stem(line.setup.title): line for line in old}
    for line in new:
        if other := namesakes.get(stem(line.setup.title)):
            return f"{opening}: {_difference(reader, other, line)}"
    examples = (abridge(lines[0].setup.title) for lines in (old, new))
    return "{}: no benchmark has the same name in both, as in {!r} and {!r}".format(
        opening, *examples
    )


def _difference(reader: SeriesReader, old: Line, new: Line) -> str:
    """The first thing that parts two benchmarks of one name."""
    left, right = old.setup.group.basis, new.setup.group.basis
    name = repr(abridge(new.setup.title))
    if left.environment != right.environment:
        fields = _fields(reader, left.environment, right.environment)
        return (
            f"their environments differ ({fields}); "
            "if the hosts are alike, give both the same --testbed"
        )
    if old.benchmark[1] != new.benchmark[1]:
        variants = " → ".join(abridge(line.benchmark[1] or "(none)") for line in (old, new))
        return f"their variants differ ({variants}); name one of each as REVISION:VARIANT"
    if old.benchmark == new.benchmark:
        return f"{name} has another metric or unit ({left.measure} → {right.measure})"
    if left.workload != right.workload:
        return f"the workloads of {name} differ ({_fields(reader, left.workload, right.workload)})"
    return f"their protocols differ ({_fields(reader, left.protocol, right.protocol)})"


def _fields(reader: SeriesReader, left: str | None, right: str | None) -> str:
    old, new = reader.manifest(left), reader.manifest(right)
    if old is None or new is None:
        return "one of them is not in this store"
    return "; ".join(map(str, islice(differences(old["spec"], new["spec"]), _MOST_LISTED)))
