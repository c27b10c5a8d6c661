"""Decides what a purge takes, and finds what it leaves that its user should know of."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from kstore.evidence.selection import matching_runs
from kstore.maintenance.text_search import TextSearch
from kstore.model.digests import ObjectType, short
from kstore.model.errors import InputError, NotFoundError, abridge
from kstore.model.kinds import BLOB, STATEMENT
from kstore.model.statement import Statement, StatementType
from kstore.model.text import count
from kstore.queries.resolve import resolve_object
from kstore.storage.entry import Entry
from kstore.storage.folder import PackFolder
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
    unlisted: list[tuple[Entry, str]]
    """These go too. Only packs that the head does not list hold them."""
    effects: list[str]
    """These sentences say how the purge changes what stays."""


def plan_purge(view: Snapshot, folder: PackFolder, request: PurgeRequest) -> PurgePlan:
    search = TextSearch(request.text) if request.text else None
    taken, kept = _requested(view, request, search)
    named = _named_by(view, taken)
    referrers = _count_referrers(view, taken, named)
    for stored in named:
        others = referrers[stored.digest]
        if stored.kind != BLOB:
            if not others:
                kept[stored] = "only purged objects refer to it"
        elif others:
            kept[stored] = f"a file that {count(others, 'other manifest')} also came with"
        elif request.keep_files or _why_permanent(view, stored):
            kept[stored] = "a file that only purged objects came with"
        else:
            taken[stored] = ONE_VARIANT
    gone = _gone_digests(view, taken)
    about = [found for digest in sorted(gone) for found in view.statements.mentioning(digest)]
    for digest in sorted({statement.digest for statement in about}):
        for stored in view.objects.with_digest(digest, STATEMENT):
            if stored not in taken and not _why_permanent(view, stored):
                kept[stored] = "a statement about a purged object"
    return PurgePlan(
        taken,
        # Files come first, since they are the likeliest to hold a secret.
        dict(sorted(kept.items(), key=lambda item: item[0].kind != BLOB)),
        list(_unlisted(view, folder, search)) if search else [],
        list(dict.fromkeys(_effects(view, taken, gone, about, referrers))),
    )


def _requested(
    view: Snapshot, request: PurgeRequest, search: TextSearch | None
) -> tuple[dict[StoredObject, str], dict[StoredObject, str]]:
    """Returns what goes, and what holds the text but can never go."""
    found = [(_variant(view, given), ONE_VARIANT) for given in request.variants]
    found += ((stored, EVERY_VARIANT) for stored in _named_objects(view, request))
    taken: dict[StoredObject, str] = {}
    kept: dict[StoredObject, str] = {}
    for stored, scope in search.in_store(view) if search else ():
        if why := _why_permanent(view, stored):
            kept[stored] = f"it holds the text, but is {why}, and cannot be purged"
        else:
            found.append((stored, scope))
    for stored, scope in found:
        # A blob can hold the very bytes that a manifest's digest covers. It then goes with the
        # manifest, but the manifest does not go with it.
        if scope == EVERY_VARIANT and stored.type == ObjectType.MANIFEST:
            taken |= dict.fromkeys(view.objects.all_with_digest(stored.digest), EVERY_VARIANT)
        else:
            taken.setdefault(stored, ONE_VARIANT)
    for stored in taken:
        if why := _why_permanent(view, stored):
            raise InputError(f"{short(stored.digest)} is {why}, and cannot be purged")
    return taken, kept


def _unlisted(
    view: Snapshot, folder: PackFolder, search: TextSearch
) -> Iterator[tuple[Entry, str]]:
    roots = frozenset(view.authority.roots)
    for entry, scope in search.in_unlisted_packs(folder):
        can_go = not any(is_permanent(statement, roots) for statement in entry.statements)
        if can_go and any(view.objects.lacking([entry.id])):
            yield entry, scope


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


def _named_by(view: Snapshot, taken: Collection[StoredObject]) -> list[StoredObject]:
    """Returns the other objects whose digests the taken manifests hold."""
    manifests = sorted(stored for stored in taken if stored.type == ObjectType.MANIFEST)
    named = {digest for stored in manifests for digest in _digests_in(view.data(stored))}
    return [
        stored
        for digest in sorted(named)
        for stored in view.objects.all_with_digest(digest.decode())
        if stored not in taken
    ]


def _count_referrers(
    view: Snapshot, taken: Collection[StoredObject], named: Iterable[StoredObject]
) -> Counter[str]:
    """Counts, for each taken or named digest, the manifests that stay and hold it."""
    wanted = {stored.digest.encode() for stored in [*taken, *named]}
    counts: Counter[str] = Counter()
    for stored in view.objects.every() if wanted else ():
        if stored.type == ObjectType.MANIFEST and stored not in taken:
            counts.update(map(bytes.decode, wanted.intersection(_digests_in(view.data(stored)))))
    return counts


def _gone_digests(view: Snapshot, taken: Collection[StoredObject]) -> set[str]:
    """Returns the digests of which no variant stays."""
    return {
        stored.digest
        for stored in taken
        if all(other in taken for other in view.objects.with_digest(stored.digest, stored.kind))
    }


def _effects(
    view: Snapshot,
    taken: Iterable[StoredObject],
    gone: set[str],
    about_gone: Iterable[Statement],
    referrers: Counter[str],
) -> Iterator[str]:
    for stored in taken:
        for statement in view.statements.in_envelope(stored.seq):
            if view.authority.trusts(statement) and statement.subject not in gone:
                yield (
                    f"The {statement.type} {short(stored.digest)} stops counting, as if it had "
                    "never been signed. Sign it again if it should stand."
                )
    for statement in filter(view.authority.trusts, about_gone):
        for other in sorted(statement.mentions - gone):
            yield (
                f"A {statement.type} ties {short(other)} to a purged run, "
                "so its level or rank may change."
            )
    for digest in sorted(gone.intersection(referrers)):
        yield f"{short(digest)} is named by {count(referrers[digest], 'manifest')} that will stay."
