"""Tells commits from versions, and says how a revision's labels place it in a history."""

import re
import time
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

BRANCH_LABEL = "branch"
COMMITTED_LABEL = "committed_at"
PROJECT_LABEL = "project"
PARENTS_LABEL = "parents"
SUBJECT_LABEL = "subject"
DEFAULT_BRANCH_LABEL = "default_branch"
ANCESTORS_LABEL = "ancestors"
"""Lists the commit's first parent, that one's first parent, and so on."""
BASE_LABEL = "base"
"""Lists the commit at which the revision's branch left its base branch, and its ancestors."""
BASE_BRANCH_LABEL = "base_branch"
FOLLOWS_LABEL = "follows"
"""Names a revision that came earlier, although it may not be the parent."""
PAIRED_LABEL = "paired"
"""Marks two revisions that `bench` measured in pairs, which are in no series."""

UNCOMMITTED_BRANCH = "uncommitted"
"""Results from a working tree with changes are on this branch, and so in no other's series."""
LISTED_DIGITS = 10
MOST_LISTED = 18
"""The number of commits of `LISTED_DIGITS` each that fit into one label."""

_COMMIT = re.compile(r"[0-9a-f]{7,64}")


def is_commit(text: str) -> bool:
    """Tells whether the text could be a commit. A version such as 20260102 could."""
    return _COMMIT.fullmatch(text) is not None


def is_whole_commit(text: str) -> bool:
    return len(text) in (40, 64) and is_commit(text)


def abbreviates(prefix: str, commit: str) -> bool:
    """Tells whether a prefix is short for a whole commit. 20260102 is not for 2026010202."""
    return commit.startswith(prefix) and is_whole_commit(commit)


def short_revision(name: str) -> str:
    return name[:7] if is_whole_commit(name) else name


# Decides which workloads are one benchmark, so that a series continues across revisions.


UNSTATED_TOOL = "unspecified"
UNSTATED_STATISTIC = "reported"
MIGRATED_FAMILY = "github_action_benchmark"
"""The `comparability.family` of results that came through github-action-benchmark."""

PAIRED_FAMILY = "kstore_bench"
"""The `comparability.family` of runs that `bench` measured in pairs."""

_CLOCK_ERROR = 24 * 3600
"""A tool that writes its local time without a zone can be this many seconds ahead."""
_PROCS = "procs"


class Identity(NamedTuple):
    """An identity is what a run says about which benchmark it measured."""

    scope: Hashable
    """The scope, such as the environment, must be equal in any case."""
    name: str
    facets: frozenset[tuple[Hashable, object]]
    """The facets are the parameters, the suite and the protocol, as far as they are stated."""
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
        facets = frozenset(facet for facet in identity.facets if facet[0] != _PROCS)
        meant[identity] = identity._replace(facets=facets) if is_own else identity
    return meant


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


def stem(name: str) -> str:
    """Gives what the names of identities that could be one benchmark have in common."""
    return re.sub(r"(-[0-9]{1,4}){1,2}$", "", name)


def without_count(name: str, parameters: Mapping[str, object]) -> str:
    """Drops the number of processors in which Go's names end, unless it is one."""
    return name.removesuffix(f"-{parameters[_PROCS]}") if _PROCS in parameters else name


def renamed(name: str, renames: Mapping[str, str]) -> str:
    """Gives a benchmark its newest name. A rename also holds for `NAME-8` and `NAME/case`."""
    if not renames:
        return name
    ends = [len(name), *reversed([found.start() for found in re.finditer(r"/|-[0-9]+$", name)])]
    return next((renames[name[:end]] + name[end:] for end in ends if name[:end] in renames), name)


def future_from() -> int:
    """Gives the time, in microseconds since 1970, from which a date must be a mistake."""
    return int(time.time() + _CLOCK_ERROR) * 10**6


def _compatible(identity: Identity, others: Iterable[Identity]) -> Iterable[Identity]:
    stated = dict(identity.facets)
    return (o for o in others if all(stated.get(key, value) == value for key, value in o.facets))


def _without_procs(identity: Identity) -> Identity:
    """Go appends the number of processors to a name."""
    procs = dict(identity.facets).get(_PROCS)
    if procs is None or not (identity.migrated or identity.name.endswith(f"-{procs}")):
        return identity
    name = identity.name if identity.migrated else identity.name.removesuffix(f"-{procs}")
    return identity._replace(name=name, facets=identity.facets - {(_PROCS, procs)})


def _procs_tell_apart(
    members: list[Identity], revisions_of: Mapping[Identity, Collection[Hashable]]
) -> bool:
    """With `-cpu 1,4` one revision has several counts. Otherwise the count only tells the host."""
    counts: dict[Hashable, object] = {}
    for member in members if len(members) > 1 else ():
        rest, procs = _without_procs(member), dict(member.facets).get(_PROCS)
        if any(counts.setdefault((rest, at), procs) != procs for at in revisions_of[member]):
            return True
    return False
