"""Decides which workloads are one benchmark, so that a series continues across revisions."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from kstore.core.model.revisions import PROCS


class Identity(NamedTuple):
    """What a run says about which benchmark it measured."""

    scope: Hashable
    """What must be equal in any case, such as the environment."""
    name: str
    facets: frozenset[tuple[Hashable, object]]
    """The parameters, the suite and the protocol, as far as they are stated."""
    migrated: bool = False


def join(revisions_of: Mapping[Identity, Collection[Hashable]]) -> dict[Identity, int]:
    """Numbers the benchmarks. Identities with one number are the same benchmark.

    github-action-benchmark drops facts such as Go's package, and adds a suite's name. A migrated
    identity therefore joins those that do not contradict it, unless they contradict each other.
    """
    meant = _with_own_numbers(revisions_of)
    merged: dict[Identity, set[Hashable]] = {}
    for identity, revisions in revisions_of.items():
        merged.setdefault(meant[identity], set()).update(revisions)
    numbers = _numbers(merged)
    return {identity: numbers[meant[identity]] for identity in revisions_of}


def _with_own_numbers(
    revisions_of: Mapping[Identity, Collection[Hashable]],
) -> dict[Identity, Identity]:
    """With one processor Go appends no count, so `size-64` is the `size-64-8` of other hosts."""
    counted: dict[Hashable, set[Hashable]] = {}
    for identity, revisions in revisions_of.items():
        if (bare := _without_procs(identity)) != identity:
            counted.setdefault((bare.scope, bare.name), set()).update(revisions)
    meant = {}
    for identity, revisions in revisions_of.items():
        elsewhere = counted.get((identity.scope, identity.name))
        has_count = not identity.migrated and _without_procs(identity) != identity
        is_own = has_count and elsewhere and elsewhere.isdisjoint(revisions)
        facets = frozenset(facet for facet in identity.facets if facet[0] != PROCS)
        meant[identity] = identity._replace(facets=facets) if is_own else identity
    return meant


def _without_procs(identity: Identity) -> Identity:
    """Go appends the number of processors to a name."""
    procs = dict(identity.facets).get(PROCS)
    if procs is None or not (identity.migrated or identity.name.endswith(f"-{procs}")):
        return identity
    name = identity.name if identity.migrated else identity.name.removesuffix(f"-{procs}")
    return identity._replace(name=name, facets=identity.facets - {(PROCS, procs)})


def _numbers(revisions_of: Mapping[Identity, Collection[Hashable]]) -> dict[Identity, int]:
    buckets: dict[Hashable, list[Identity]] = {}
    for identity in revisions_of:
        buckets.setdefault((identity.scope, _without_procs(identity).name), []).append(identity)
    numbers: dict[Hashable, int] = {}
    joined = {}
    for members in buckets.values():
        keep_procs = _procs_tell_apart(members, revisions_of)
        compared = {member: member if keep_procs else _without_procs(member) for member in members}
        distinct = set(compared.values())
        migrated = [identity for identity in distinct if identity.migrated]
        for member, identity in compared.items():
            candidates = distinct if identity.migrated else migrated
            company = frozenset([identity, *_compatible(identity, candidates)])
            joined[member] = numbers.setdefault(company, len(numbers))
    return joined


def _procs_tell_apart(
    members: list[Identity], revisions_of: Mapping[Identity, Collection[Hashable]]
) -> bool:
    """With `-cpu 1,4` one revision has several counts. Otherwise the count only tells the host."""
    counts: dict[Hashable, object] = {}
    for member in members if len(members) > 1 else ():
        rest, procs = _without_procs(member), dict(member.facets).get(PROCS)
        if any(counts.setdefault((rest, at), procs) != procs for at in revisions_of[member]):
            return True
    return False


def _compatible(identity: Identity, others: Iterable[Identity]) -> Iterable[Identity]:
    stated = dict(identity.facets)
    return (o for o in others if all(stated.get(key, value) == value for key, value in o.facets))
