"""Finds what a user's REV, RUN or GROUP names, and what a half-typed one could become."""

import re
from collections.abc import Sequence

from kstore.core.evidence.authority import update_target
from kstore.core.model.digests import DIGEST_PREFIX, SHORT_DIGITS, short
from kstore.core.model.errors import AmbiguousError, InputError, NotFoundError, abridge
from kstore.core.model.kinds import BLOB, RUN_KINDS
from kstore.core.model.statement import StatementType
from kstore.core.model.units import format_quantity
from kstore.core.ranking.groups import GROUP_REFS, PENDING_REFS
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.snapshot import Snapshot

_MOST_CANDIDATES = 20
_HEX_PREFIX = r"(?:sha256:)?([0-9a-f]{4,64})…?"
_Target = StoredObject | Group
_MOST_OF_A_SORT = 100


def resolve(view: Snapshot, rev: str) -> _Target:
    """Finds what `rev` names: a ref, a digest or its prefix, a name, or last a comparison key."""
    rev = _cleaned(rev)
    found = _by_ref(view, rev) or _by_digest(view, rev) or _by_name(view, rev) or _by_key(view, rev)
    if not found or _hex_prefix(rev) is None:
        # What damage hides could be the answer, or could make this one ambiguous.
        view.require_whole()
    return _only(view, rev, found)


def resolve_object(view: Snapshot, rev: str) -> StoredObject:
    """Resolves `rev`, and refuses a group."""
    target = resolve(view, rev)
    if isinstance(target, Group):
        raise InputError(f"{abridge(rev)} is a group, not an object; see it with `kstore rank`")
    return target


def resolve_run(view: Snapshot, rev: str) -> IndexedRun:
    """Resolves `rev`, and refuses all but a run."""
    stored = resolve_object(view, rev)
    run = view.runs.with_digest(stored.digest) if stored.kind in RUN_KINDS else None
    if run is None:
        raise InputError(f"{abridge(rev)} is a {stored.kind}, not a run")
    return run


def resolve_group(view: Snapshot, name: str) -> Group:
    """Finds a group by its ref, its comparison key or a prefix of that, or any of its runs."""
    name = _cleaned(name)
    found = _by_ref(view, name)
    if not found:
        named_runs = [t for t in _by_digest(view, name) if t.kind in RUN_KINDS]
        found = (
            [*_by_key(view, name), *named_runs] or _by_name(view, name) or _by_digest(view, name)
        )
    candidates = {group.id: group for target in found for group in _groups_of(view, target)}
    if found and not candidates:
        raise InputError(f"{abridge(name)} is not a group, a run, or a workload that has runs")
    group = _only(view, name, list(candidates.values()), "group or run")
    assert isinstance(group, Group)
    return group


def completions(view: Snapshot, prefix: str) -> list[str]:
    """Lists some of the refs, names and digests that start with `prefix`."""
    if not prefix.isascii():
        return []
    updates = filter(view.authority.trusts, view.statements.of_type(StatementType.REF))
    found = [update.predicate["name"] for update in updates]
    clause = "WHERE o.name >= ?1 AND o.name < ?1 || '~' ORDER BY o.seq DESC LIMIT ?2"
    found += [stored.name for stored in view.objects.select(clause, [prefix, _MOST_OF_A_SORT])]
    if re.fullmatch("[0-9a-f]{2,64}", prefix):
        digits = SHORT_DIGITS if len(prefix) < SHORT_DIGITS else None
        matches = view.objects.with_prefix(prefix, _MOST_OF_A_SORT)
        found += [stored.digest.removeprefix(DIGEST_PREFIX)[:digits] for stored in matches]
    return sorted({name for name in found if name.startswith(prefix)})


def _by_ref(view: Snapshot, name: str) -> Sequence[_Target]:
    if name.startswith(GROUP_REFS):
        return _by_key(view, name.removeprefix(PENDING_REFS).removeprefix(GROUP_REFS))
    current = view.statements.current_ref_updates(name)
    targets = {update_target(update): update for update in current}
    if len(targets) > 1:
        raise AmbiguousError(
            f"the ref {name} has diverged; a maintainer settles it with `kstore ref set`",
            [f"{short(t) if t else 'deleted'}  by {u.signer}" for t, u in targets.items()],
        )
    for target, update in targets.items():
        if target is not None:
            is_group = update.predicate["pointsAt"] == "group"
            found = _by_key(view, target) if is_group else _by_digest(view, target)
            if not found:
                why = _why_purged(view, target) or "it is not in this store; pull it"
                raise NotFoundError(f"the ref {name} points at {short(target)}, but {why}")
            return found
    return []


def _by_digest(view: Snapshot, rev: str) -> list[StoredObject]:
    prefix = _hex_prefix(rev)
    found = view.objects.with_prefix(prefix, _MOST_CANDIDATES + 1) if prefix else []
    # A blob can hold the very bytes that a manifest's digest covers, and must not hide it.
    return list({o.digest: o for o in sorted(found, key=lambda o: o.kind != BLOB)}.values())


def _by_name(view: Snapshot, rev: str) -> list[StoredObject]:
    kind, _, name = rev.rpartition("/")
    found = [o for o in view.objects.with_name(name) if not kind or o.kind == kind]
    found = list({o.digest: o for o in reversed(found)}.values())
    # Anyone can submit a name, so what roots and runners have signed decides who keeps it.
    for is_preferred in (_is_shown_by_that_name, _is_run, _is_uncorrected, _is_measured):
        if len(found) > 1:
            found = [o for o in found if is_preferred(view, o)] or found
    return found


def _is_shown_by_that_name(view: Snapshot, stored: StoredObject) -> bool:
    return (view.objects.shown_edition(stored.digest) or stored).name == stored.name


def _is_run(view: Snapshot, stored: StoredObject) -> bool:
    return stored.kind in RUN_KINDS


def _is_uncorrected(view: Snapshot, stored: StoredObject) -> bool:
    run = view.runs.with_digest(stored.digest)
    return run is None or not run.is_corrected


def _is_measured(view: Snapshot, stored: StoredObject) -> bool:
    run = view.runs.with_digest(stored.digest)
    return run is not None and run.is_measured


def _by_key(view: Snapshot, rev: str) -> list[Group]:
    prefix, limit = _hex_prefix(rev), _MOST_CANDIDATES + 1
    if prefix is None:
        return []
    return view.groups.with_key_prefix(prefix, limit) or view.groups.with_pending_prefix(
        prefix, limit
    )


def _groups_of(view: Snapshot, target: _Target) -> list[Group]:
    if isinstance(target, Group):
        return [target]
    run = view.runs.with_digest(target.digest)
    if run is not None:
        return [view.groups.with_id(run.group_id)]
    of_workload = view.groups.with_workload(target.digest, _MOST_CANDIDATES + 1)
    return [group for group in of_workload if group.basis.ranked_on[0]] or of_workload


def _only(
    view: Snapshot, rev: str, found: Sequence[_Target], what: str = "ref, digest or name"
) -> _Target:
    if not found:
        no_match = f"no {what} matches {abridge(rev)!r}; search with `kstore query`"
        raise NotFoundError(_why_purged(view, rev) or no_match)
    if len(found) > 1:
        candidates = sorted(_describe(view, target) for target in found[:_MOST_CANDIDATES])
        more = ["and more"] if len(found) > _MOST_CANDIDATES else []
        raise AmbiguousError(f"{abridge(rev)!r} is ambiguous; it could be:", candidates + more)
    return found[0]


def _cleaned(rev: str) -> str:
    return rev.strip().encode(errors="replace").decode()


def _hex_prefix(text: str) -> str | None:
    match = re.fullmatch(_HEX_PREFIX, text.lower())
    return match and match[1]


def _why_purged(view: Snapshot, rev: str) -> str | None:
    prefix = _hex_prefix(rev)
    return view.purges.explain(prefix) if prefix else None


def _describe(view: Snapshot, target: _Target) -> str:
    if isinstance(target, Group):
        key = short(target.key or target.pending_id.hex())
        return f"{key}  group  {target.benchmark or ''}  {target.basis.measure}"
    cells = [short(target.digest), target.kind, target.name]
    if run := view.runs.with_digest(target.digest):
        # A rerun often has its claim's name.
        value = None if run.value is None else format_quantity(run.value, run.unit or "")
        rerun = "a rerun" if run.is_barred_as("RERUN") else None
        cells += [value or run.status, run.observed_at, rerun]
    return "  ".join(filter(None, cells))
