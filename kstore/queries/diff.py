"""Finds how two manifests differ, and whether two runs may be compared."""

from collections.abc import Iterator
from math import isfinite

import attrs

from kstore.model.digests import short
from kstore.model.errors import InputError
from kstore.model.json_values import JsonObject
from kstore.queries.rows import RowMaker, RunRow
from kstore.rules.differences import Difference, differences
from kstore.rules.runs import GroupBasis
from kstore.storage.index.objects import StoredObject
from kstore.storage.snapshot import Snapshot

_REFERENCES = ("workload", "protocol", "environment", "model")


@attrs.frozen(kw_only=True)
class Diff:
    comparable: bool
    """This says whether both are runs of one group, with values in one unit."""
    ratio: float | None = None
    """This is the right run's value divided by the left one's, if that is finite."""
    reasons: tuple[str, ...] = ()
    """This says why they cannot be compared, field by field."""
    differences: tuple[Difference, ...]
    left: RunRow
    right: RunRow


def diff(view: Snapshot, left: StoredObject, right: StoredObject) -> Diff:
    manifests = [_manifest(view, stored) for stored in (left, right)]
    fields = tuple(differences(manifests[0], manifests[1]))
    left_run, right_run = (view.runs.with_digest(stored.digest) for stored in (left, right))
    if left_run is None or right_run is None:
        rows = [RunRow(digest=o.digest, kind=o.kind, name=o.name or "") for o in (left, right)]
        reasons = ["only runs have values to compare"]
        return Diff(
            comparable=False,
            reasons=tuple(reasons),
            differences=fields,
            left=rows[0],
            right=rows[1],
        )

    maker, ratio = RowMaker(view), None
    bases = [maker.group(run.group_id).basis for run in (left_run, right_run)]
    reasons = list(why_apart(view, bases[0], bases[1]))
    if left_run.value is None or right_run.value is None:
        reasons += [
            f"{run.name} has no measurement" for run in (left_run, right_run) if run.value is None
        ]
    elif not reasons and left_run.unit != right_run.unit:
        reasons.append(f"unit: {left_run.unit} → {right_run.unit}")
    elif not reasons and left_run.value and isfinite(right_run.value / left_run.value):
        ratio = right_run.value / left_run.value
    return Diff(
        comparable=not reasons,
        ratio=ratio,
        reasons=tuple(reasons),
        differences=fields,
        left=maker.row(left_run),
        right=maker.row(right_run),
    )


def why_apart(view: Snapshot, left: GroupBasis, right: GroupBasis) -> Iterator[str]:
    """Yields the fields that keep two groups apart, down into the manifests that they name."""
    if left.run_kind != right.run_kind:
        yield f"kind: {left.run_kind} → {right.run_kind}"
        return
    for field, mine, theirs in zip(left._fields, left, right, strict=True):
        if mine is None or theirs is None or mine == theirs:
            continue
        if field not in _REFERENCES:
            label = "metric" if field == "measure" else field.replace("_", " ")
            yield f"{label}: {mine} → {theirs}"
        elif (first := view.manifest(mine)) and (second := view.manifest(theirs)):
            if first["kind"] != second["kind"]:
                yield f"{field} kind: {first['kind']} → {second['kind']}"
            else:
                yield from (
                    f"{field} {found}" for found in differences(first["spec"], second["spec"])
                )
        else:
            absent = " and ".join(short(d) for d in (mine, theirs) if view.manifest(d) is None)
            yield f"{field}: {short(mine)} → {short(theirs)} (not in this store: {absent})"


def _manifest(view: Snapshot, stored: StoredObject) -> JsonObject:
    manifest = view.manifest(stored.digest)
    if manifest is None:
        raise InputError(f"{short(stored.digest)} is a {stored.kind}; diff takes manifests")
    return manifest
