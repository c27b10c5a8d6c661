"""Explains differences: between two manifests, and between a new run's group and the others."""

from collections.abc import Iterator
from math import isfinite
from typing import NamedTuple

import attrs

from kstore.core.model.digests import short
from kstore.core.model.errors import FieldPath, InputError, abridge, spell_path
from kstore.core.model.json_values import Json, JsonObject
from kstore.core.ranking.groups import GroupBasis
from kstore.core.ranking.rows import Placement, RowMaker, RunRow
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.runs import Group
from kstore.core.storage.snapshot import Snapshot

_REFERENCES = ("workload", "protocol", "environment", "model")
_MOST_NEIGHBOURS = 50


class Difference(NamedTuple):
    """One field in which two manifests differ. A side that lacks the field is None."""

    path: str
    left: Json
    right: Json

    def __str__(self) -> str:
        return f"{self.path}: {_spell(self.left)} → {_spell(self.right)}"


@attrs.frozen(kw_only=True)
class Diff:
    """How two manifests differ, and for two runs whether their values may be compared."""

    comparable: bool
    """Whether both are runs of one group, with values in one unit."""
    ratio: float | None = None
    """The right run's value divided by the left one's, if that is finite."""
    reasons: tuple[str, ...] = ()
    """Why they cannot be compared, field by field."""
    differences: tuple[Difference, ...]
    left: RunRow
    right: RunRow


def diff(view: Snapshot, left: StoredObject, right: StoredObject) -> Diff:
    """Compares two manifests field by field, and two runs by their values too."""
    manifests = [_manifest(view, stored) for stored in (left, right)]
    fields = tuple(differences(manifests[0], manifests[1]))
    left_run, right_run = (view.runs.with_digest(stored.digest) for stored in (left, right))
    if left_run is None or right_run is None:
        rows = [RunRow(digest=o.digest, kind=o.kind, name=o.name or "") for o in (left, right)]
        only_runs = ("only runs have values to compare",)
        return Diff(
            comparable=False, reasons=only_runs, differences=fields, left=rows[0], right=rows[1]
        )

    maker, ratio = RowMaker(view), None
    bases = [maker.group(run.group_id).basis for run in (left_run, right_run)]
    reasons = list(_why_apart(view, bases[0], bases[1]))
    before, after = left_run.ranked_value, right_run.ranked_value
    if before is None or after is None:
        unmeasured = (run for run in (left_run, right_run) if run.ranked_value is None)
        reasons += [f"{run.name} has no measurement" for run in unmeasured]
    elif not reasons and left_run.unit != right_run.unit:
        reasons.append(f"unit: {left_run.unit} → {right_run.unit}")
    elif not reasons and before and isfinite(after / before):
        ratio = after / before
    return Diff(
        comparable=not reasons,
        ratio=ratio,
        reasons=tuple(reasons),
        differences=fields,
        left=maker.row(left_run),
        right=maker.row(right_run),
    )


def placements(view: Snapshot, digests: list[str], last_older_group: int) -> tuple[Placement, ...]:
    """Places each of the digests that is a run. Groups after `last_older_group` are new."""
    maker, found = RowMaker(view), []
    for run in filter(None, (view.runs.with_digest(digest) for digest in digests)):
        group = maker.group(run.group_id)
        opens_group = group.id > last_older_group and run.value is not None
        nearest, fields = _nearest(view, group, last_older_group) if opens_group else (None, ())
        found.append(
            Placement(
                run=maker.row(run),
                ranked=maker.count_ranked(group, run.unit),
                leader=next(iter(maker.front(group, run.unit)), None),
                opens_group=opens_group,
                nearest_group=nearest,
                differences=fields,
            )
        )
    return tuple(found)


def differences(left: Json, right: Json, path: FieldPath = ()) -> Iterator[Difference]:
    """Yields the innermost fields in which two JSON values differ, sorted by path."""
    if isinstance(left, dict) and isinstance(right, dict):
        for key in sorted(left.keys() | right.keys()):
            yield from differences(left.get(key), right.get(key), (*path, key))
    elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        for position, pair in enumerate(zip(left, right, strict=True)):
            yield from differences(pair[0], pair[1], (*path, position))
    elif left != right or isinstance(left, bool) != isinstance(right, bool):
        yield Difference(spell_path(path), left, right)


def _why_apart(view: Snapshot, left: GroupBasis, right: GroupBasis) -> Iterator[str]:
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


def _nearest(
    view: Snapshot, group: Group, last_older_group: int
) -> tuple[str | None, tuple[str, ...]]:
    """Finds the older group that differs in the fewest fields, and those fields."""

    def older(candidates: list[Group]) -> list[Group]:
        return [g for g in candidates if g.id <= last_older_group and g.basis.ranked_on[0]]

    neighbours = older(view.groups.with_workload(group.basis.workload, _MOST_NEIGHBOURS))
    neighbours = neighbours or older(view.groups.with_same_setup(group.basis, _MOST_NEIGHBOURS))
    apart = [(g.ref, tuple(_why_apart(view, g.basis, group.basis))) for g in neighbours]
    return min(apart, key=lambda pair: len(pair[1]), default=(None, ()))


def _spell(value: Json) -> str:
    from json import dumps

    return "(absent)" if value is None else abridge(dumps(value, ensure_ascii=False))


def _manifest(view: Snapshot, stored: StoredObject) -> JsonObject:
    manifest = view.manifest(stored.digest)
    if manifest is None:
        raise InputError(f"{short(stored.digest)} is a {stored.kind}; diff takes manifests")
    return manifest
