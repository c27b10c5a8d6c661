"""`purge` lets a root remove objects for good.

The command plans what goes, finds what stays that its user should know of, and signs a statement.
What follows is what any store does when it comes to trust a purge, and the next command finishes
that if it is cut off.
"""

import json
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import attrs

from kstore.core.evidence.corrections import matching_runs
from kstore.core.evidence.key_files import PrivateKeySource, load_private_key
from kstore.core.evidence.signing import UnsignedStatement, require_maintainer, sign_and_store
from kstore.core.model.digests import ObjectType, digest_text, short
from kstore.core.model.errors import InputError, NotFoundError, StoreError, abridge
from kstore.core.model.json_values import parse_json
from kstore.core.model.kinds import BLOB, STATEMENT, identity_bytes
from kstore.core.model.statement import Statement, StatementType
from kstore.core.model.text import count
from kstore.core.queries.names import resolve_object
from kstore.core.storage.checking import UnlistedPack
from kstore.core.storage.entries import Entry
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.queue import stored_source
from kstore.core.storage.local import partial_mirrors
from kstore.core.storage.purged import EVERY_EDITION, ONE_EDITION, is_permanent
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_OBJECTS_A_STATEMENT = 2000
"""So many ids and digests stay within the size limit of a statement."""
_SHORTEST_TEXT = 6


_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_digests_in = re.compile(rb"sha256:[0-9a-f]{64}").findall


class PurgeRequest(NamedTuple):
    """What the user named."""

    revs: Sequence[str]
    terms: Sequence[str]
    variants: Sequence[str]
    text: str | None
    keep_files: bool


@attrs.frozen(kw_only=True)
class PurgeItem:
    """An object that a purge takes or keeps. A manifest has one for each of its editions."""

    digest: str
    id: str
    kind: str
    name: str | None
    why: str | None = None
    """Why a kept object is listed, or where a purged one was if not in the store."""


@attrs.frozen(kw_only=True)
class Purge:
    """What `Store.purge` removed, and what it left."""

    objects: tuple[PurgeItem, ...]
    """What was removed, or in a dry run would be."""
    kept: tuple[PurgeItem, ...]
    """The related objects that stay, and may hold the same secret."""
    dry_run: bool
    statements: tuple[str, ...] = ()
    """The digests of the statements that were signed."""
    needs_seal: bool = False
    """Whether the store has seals, and so needs a new one."""
    effects: tuple[str, ...] = ()
    """Sentences that say what changes for objects that stay, such as a retraction that ends."""


def purge(
    repository: Repository,
    request: PurgeRequest,
    reason: str | None,
    key: "PrivateKeySource | None",
    dry_run: bool,
) -> Purge:
    reason = (reason or "").strip()
    _check(request, reason, key is not None, dry_run)
    if partial_mirrors(repository):
        raise InputError(
            "this store holds only recent results, so a purge could miss objects; "
            "run a plain `kstore pull` first"
        )
    private = None if key is None else load_private_key(key)
    if private is not None:
        repository.read(lambda view: require_maintainer(view, private))
    make_plan = partial(_plan, folder=repository.folder, request=request)
    if dry_run or private is None:
        return _report(repository.read(make_plan), dry_run=True)
    with repository.exclusive():
        # No search can read half a record, which may hold the very text.
        if (checked := repository.folder.checked_head()).is_cut_off:
            repository.folder.write_head(checked.head.extended([]))
        plan = repository.read(make_plan)
        done = _report(plan, dry_run=False)
        if done.objects:
            signed = sign_and_store(
                repository, private, StatementType.PURGE, lambda view: _statements(plan, reason)
            )
            done = attrs.evolve(done, statements=signed.digests, needs_seal=signed.needs_seal)
        try:
            repository.catch_up()
        except StoreError as error:
            raise type(error)(
                f"the purge is signed, but the store's files still hold the objects: {error}; "
                "mend that, and run `kstore gc`"
            ) from error
    return done


def _check(request: PurgeRequest, reason: str, has_key: bool, dry_run: bool) -> None:
    text = request.text
    if not (request.revs or request.terms or request.variants or text is not None):
        raise InputError("name what to purge: a REV, --matching, --variant or --containing")
    if text is not None and len(text) < _SHORTEST_TEXT:
        raise InputError(f"the text to look for needs at least {_SHORTEST_TEXT} characters")
    if text and text.encode(errors="replace").decode() != text:
        raise InputError("the text to look for is not valid UTF-8")
    if text and text in reason:
        raise InputError("the reason is kept for ever, so it must not hold the text to be purged")
    if not dry_run and not (reason and has_key):
        raise InputError("a purge needs a --reason and a root's --key; a dry run needs neither")


class _Plan(NamedTuple):
    taken: dict[StoredObject, str]
    """The objects that go, each with the scope of its purge."""
    kept: dict[StoredObject, str]
    """The related objects that stay, each with its relation to those that go."""
    unlisted: list[tuple[Entry, str]]
    """The objects that go too, and that only unlisted packs hold."""
    effects: list[str]
    """Sentences that say how the purge changes what stays."""


def _plan(view: Snapshot, folder: PackFolder, request: PurgeRequest) -> _Plan:
    search = _TextSearch(request.text) if request.text else None
    taken, kept = _requested(view, request, search)
    reruns = dict(_reruns(view, taken))
    # A submission's reruns are its only results, and would take its place under its name.
    taken |= {rerun: EVERY_EDITION for rerun, of_submission in reruns.items() if of_submission}
    kept |= {own: "a rerun of a purged run" for own in reruns if own not in taken}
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
            taken[stored] = ONE_EDITION
    sources = filter(None, (stored_source(view, stored.digest) for stored in named))
    kept |= {source: "the source of a purged run" for source in sources if source not in taken}
    gone = _gone_digests(view, taken)
    about = [found for digest in sorted(gone) for found in view.statements.mentioning(digest)]
    for digest in sorted({statement.digest for statement in about}):
        for stored in view.objects.with_digest(digest, STATEMENT):
            if stored not in taken and not _why_permanent(view, stored):
                kept[stored] = "a statement about a purged object"
    return _Plan(
        taken,
        # Files come first, since they are the likeliest to hold a secret.
        dict(sorted(kept.items(), key=lambda item: item[0].kind != BLOB)),
        list(_unlisted(view, folder, search)) if search else [],
        list(dict.fromkeys(_effects(view, taken, gone, about, referrers))),
    )


def _requested(
    view: Snapshot, request: PurgeRequest, search: "_TextSearch | None"
) -> tuple[dict[StoredObject, str], dict[StoredObject, str]]:
    """Returns what goes, and what holds the text but can never go."""
    found = [(_variant(view, given), ONE_EDITION) for given in request.variants]
    found += ((stored, EVERY_EDITION) for stored in _named_objects(view, request))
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
        if scope == EVERY_EDITION and stored.type == ObjectType.MANIFEST:
            taken |= dict.fromkeys(view.objects.all_with_digest(stored.digest), EVERY_EDITION)
        else:
            taken.setdefault(stored, ONE_EDITION)
    for stored in taken:
        if why := _why_permanent(view, stored):
            raise InputError(f"{short(stored.digest)} is {why}, and cannot be purged")
    return taken, kept


def _reruns(view: Snapshot, taken: Collection[StoredObject]) -> Iterator[tuple[StoredObject, bool]]:
    """Yields runners' reruns of the runs that go, each with whether its claim is a submission."""
    for claim in filter(None, map(view.runs.with_digest, sorted(_gone_digests(view, taken)))):
        for statement in filter(view.authority.trusts, view.statements.mentioning(claim.digest)):
            rerun = view.runs.with_digest(statement.subject)
            is_rerun = statement.type == StatementType.RERUN and statement.subject != claim.digest
            if is_rerun and rerun and rerun.contender == claim.contender:
                for stored in view.objects.all_with_digest(rerun.digest):
                    yield stored, claim.is_submission


def _unlisted(
    view: Snapshot, folder: PackFolder, search: "_TextSearch"
) -> Iterator[tuple[Entry, str]]:
    for entry, scope in search.in_unlisted_packs(folder):
        can_go = not any(is_permanent(statement, view.authority) for statement in entry.statements)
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
        yield from filter(None, (view.objects.shown_edition(run.digest) for run in runs))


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
        statement = view.statements.in_envelope(stored.seq)[0]
        role = "root" if statement.signer in view.authority.roots else "sealer"
        return f"a {role}'s {statement.type}"
    about = view.statements.mentioning(stored.digest) if stored.kind == BLOB else []
    if any(s.type == StatementType.SEAL and is_permanent(s, view.authority) for s in about):
        return "the list of a seal"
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
    """Returns the digests of which no edition stays."""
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


def _taken(plan: _Plan) -> dict[PurgeItem, str]:
    """Returns all that goes, with the scope of each purge."""
    taken = {_item(stored): scope for stored, scope in plan.taken.items()}
    for entry, scope in plan.unlisted:
        digest = digest_text(entry.digest)
        why = "in a pack that the head does not list"
        item = PurgeItem(
            digest=digest, id=entry.id.hex(), kind=entry.kind, name=entry.name, why=why
        )
        taken[item] = scope
    return taken


def _statements(plan: _Plan, reason: str) -> Iterator[UnsignedStatement]:
    taken = _taken(plan)
    for scope in (EVERY_EDITION, ONE_EDITION):
        items = [item for item, own_scope in taken.items() if own_scope == scope]
        for start in range(0, len(items), _OBJECTS_A_STATEMENT):
            part = items[start : start + _OBJECTS_A_STATEMENT]
            yield UnsignedStatement(
                list(dict.fromkeys(item.digest for item in part)),
                {"reason": reason, "objects": [item.id for item in part], "scope": scope},
            )


def _report(plan: _Plan, dry_run: bool) -> Purge:
    return Purge(
        objects=tuple(_taken(plan)),
        kept=tuple(_item(stored, why) for stored, why in plan.kept.items()),
        effects=tuple(plan.effects),
        dry_run=dry_run,
    )


def _item(stored: StoredObject, why: str | None = None) -> PurgeItem:
    return PurgeItem(
        digest=stored.digest, id=stored.id.hex(), kind=stored.kind, name=stored.name, why=why
    )


class _TextSearch:
    """Finds the objects that hold a text, each with the scope of the purge that removes it."""

    def __init__(self, text: str) -> None:
        self._in_utf8 = re.compile(b"".join(map(_spellings, text))).search
        # Windows tools write UTF-16. Without its last byte, ASCII is found in either byte order.
        self._utf16 = text.encode("utf-16-le")[:-1]
        self._overlap = _LONGEST_ESCAPE * len(text)

    def in_store(self, view: Snapshot) -> Iterator[tuple[StoredObject, str]]:
        for stored in view.objects.every():
            is_blob = stored.type == ObjectType.BLOB
            chunks = view.blob_chunks(stored) if is_blob else [view.data(stored)]
            if scope := self._scope(stored.type, chunks):
                yield stored, scope

    def in_unlisted_packs(self, folder: PackFolder) -> Iterator[tuple[Entry, str]]:
        """Searches the packs that a crash, a repair or an older head has left out of the store."""
        for path in folder.leftover_packs(folder.head()):
            with suppress(FileNotFoundError):
                pack = UnlistedPack(folder.files, path)
                for block, entry in pack.entries():
                    is_blob = entry.type == ObjectType.BLOB
                    chunks = pack.reader.blob_chunks(block) if is_blob else [entry.data]
                    if scope := self._scope(entry.type, chunks):
                        yield entry, scope

    def _scope(self, object_type: ObjectType, chunks: Iterable[bytes]) -> str | None:
        if object_type == ObjectType.BLOB:
            return ONE_EDITION if self._is_in(chunks) else None
        (data,) = chunks
        if object_type == ObjectType.STATEMENT:
            return ONE_EDITION if self._in_utf8(b64decode(parse_json(data)["payload"])) else None
        if not self._in_utf8(data):
            return None
        return EVERY_EDITION if self._in_utf8(identity_bytes(data)) else ONE_EDITION

    def _is_in(self, chunks: Iterable[bytes]) -> bool:
        window = b""
        for chunk in chunks:
            window = window[-self._overlap :] + chunk
            if self._in_utf8(window) or self._utf16 in window:
                return True
        return False


def _spellings(character: str) -> bytes:
    """Returns a pattern for a character as it is, and in each escape that JSON has for it."""
    if character.isascii() and character.isalnum():
        return character.encode()
    units = character.encode("utf-16-be").hex(" ", 2).split()
    numbered = "".join(rf"\\u(?i:{unit})" for unit in units)
    named = r"\/" if character == "/" else json.dumps(character, ensure_ascii=False)[1:-1]
    others = map(re.escape, dict.fromkeys([named, character]))
    return f"(?:{'|'.join([numbered, *others])})".encode()
