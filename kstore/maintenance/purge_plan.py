"""Decides what a purge takes, and finds what it leaves that its user should know of."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kstore.evidence.selection import matching_runs
from kstore.maintenance.text_search import objects_containing
from kstore.model.digests import ObjectType, short
from kstore.model.errors import InputError, NotFoundError, abridge
from kstore.model.kinds import BLOB, STATEMENT
from kstore.model.statement import StatementType
from kstore.model.text import count
from kstore.queries.resolve import resolve_object
from kstore.storage.index.objects import StoredObject
from kstore.storage.purged import EVERY_VARIANT, ONE_VARIANT, is_permanent
from kstore.storage.snapshot import Snapshot

_digests_in = re.compile(rb"sha256:[0-9a-f]{64}").findall


class PurgeRequest(NamedTuple):
    """Holds what the user named."""

    revs: Sequence[str]
    terms: Sequence[str]
    variants: Sequence[str]
    text: str | None
    keep_files: bool


class PurgePlan(NamedTuple):
    taken: dict[StoredObject, str]
    """These are the objects that go, each with the scope of its purge."""
    kept: dict[StoredObject, str]
    """These related objects stay, and each has its relation to those that go."""


def plan_purge(view: Snapshot, request: PurgeRequest) -> PurgePlan:
    taken = _requested(view, request)
    kept: dict[StoredObject, str] = {}
    for stored, others in _referred_to(view, taken).items():
        if stored.kind != BLOB:
            if not others:
                kept[stored] = "only purged objects refer to it"
        elif others:
            kept[stored] = f"a file that {count(others, 'other manifest')} also came with"
        elif request.keep_files or _why_permanent(view, stored):
            kept[stored] = "a file that only purged objects came with"
        else:
            taken[stored] = ONE_VARIANT
    for stored in _statements_about(view, taken):
        if stored not in taken and not _why_permanent(view, stored):
            kept[stored] = "a statement about a purged object"
    # Files come first, since they are the likeliest to hold a secret.
    return PurgePlan(taken, dict(sorted(kept.items(), key=lambda item: item[0].kind != BLOB)))


def _requested(view: Snapshot, request: PurgeRequest) -> dict[StoredObject, str]:
    taken = dict.fromkeys((_variant(view, given) for given in request.variants), ONE_VARIANT)
    named = list(_named_objects(view, request))
    for stored, in_metadata in objects_containing(view, request.text) if request.text else ():
        if in_metadata:
            taken[stored] = ONE_VARIANT
        else:
            named.append(stored)
    for stored in named:
        # A blob can hold the very bytes that a manifest's digest covers. It then goes with the
        # manifest, but the manifest does not go with it.
        if stored.type == ObjectType.MANIFEST:
            taken |= dict.fromkeys(view.objects.all_with_digest(stored.digest), EVERY_VARIANT)
        else:
            taken.setdefault(stored, ONE_VARIANT)
    for stored in taken:
        if why := _why_permanent(view, stored):
            raise InputError(f"{short(stored.digest)} is {why}, and cannot be purged")
    return taken


def _named_objects(view: Snapshot, request: PurgeRequest) -> Iterator[StoredObject]:
    for rev in request.revs:
        try:
            yield resolve_object(view, rev)
        except NotFoundError:
            # Naming it again is how a purge that was cut off is finished.
            prefix = re.fullmatch("(?:sha256:)?([0-9a-f]{4,64})", rev)
            if not (prefix and view.purges.explain(prefix[1])):
                raise
    if request.terms:
        runs = matching_runs(view, request.terms)
        yield from filter(None, (view.objects.shown_variant(run.digest) for run in runs))


def _variant(view: Snapshot, given: str) -> StoredObject:
    is_id = re.fullmatch("[0-9a-f]{12,64}", given)
    found = view.objects.with_id_prefix(given) if is_id else []
    if len(found) != 1 or found[0].type != ObjectType.MANIFEST:
        raise NotFoundError(
            f"{abridge(given)!r} is not the id of one variant of a manifest; "
            "`kstore purge REV --dry-run` lists the ids"
        )
    return found[0]


def _why_permanent(view: Snapshot, stored: StoredObject) -> str | None:
    if view.purges.is_permanent(stored):
        return f"a root's {view.statements.in_envelope(stored.seq)[0].type}"
    roots = frozenset(view.authority.roots)
    about = view.statements.mentioning(stored.digest) if stored.kind == BLOB else []
    if any(s.type == StatementType.SEAL and is_permanent(s, roots) for s in about):
        return "the list of a root's seal"
    return None


def _referred_to(view: Snapshot, taken: Iterable[StoredObject]) -> dict[StoredObject, int]:
    """Returns what the taken manifests name, and how many other manifests name each too."""
    manifests = sorted(stored for stored in taken if stored.type == ObjectType.MANIFEST)
    named = {digest for stored in manifests for digest in _digests_in(view.data(stored))}
    related = [
        stored
        for digest in sorted(named)
        for stored in view.objects.all_with_digest(digest.decode())
        if stored not in taken
    ]
    others: Counter[bytes] = Counter()
    for stored in view.objects.every() if related else ():
        if stored.type == ObjectType.MANIFEST and stored not in taken:
            others.update(named.intersection(_digests_in(view.data(stored))))
    return {stored: others[stored.digest.encode()] for stored in related}


def _statements_about(view: Snapshot, taken: dict[StoredObject, str]) -> Iterator[StoredObject]:
    gone = {
        stored.digest
        for stored, scope in taken.items()
        if scope == EVERY_VARIANT or stored.type != ObjectType.MANIFEST
    }
    for digest in sorted({s.digest for found in gone for s in view.statements.mentioning(found)}):
        yield from view.objects.with_digest(digest, STATEMENT)
