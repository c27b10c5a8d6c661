"""Lets a root remove objects for good.

The command only signs a statement. What follows is what any store does when it comes to trust a
purge, and is finished by the next command if it is cut off: see `storage/erasing.py`.
"""

from collections.abc import Iterator
from functools import partial

import attrs

from kstore.evidence.keys import PrivateKeySource, load_private_key
from kstore.evidence.signing import UnsignedStatement, require_maintainer, sign_and_store
from kstore.maintenance.purge_plan import PurgePlan, PurgeRequest, plan_purge
from kstore.model.digests import digest_text
from kstore.model.errors import InputError, StoreError
from kstore.model.statement import StatementType
from kstore.storage.index.objects import StoredObject
from kstore.storage.partial import partial_mirrors
from kstore.storage.purged import EVERY_VARIANT, ONE_VARIANT
from kstore.storage.repository import Repository

_OBJECTS_A_STATEMENT = 2000
"""This many ids and digests stay within the size limit of a statement."""
_SHORTEST_TEXT = 6


@attrs.frozen(kw_only=True)
class PurgeItem:
    """Describes an object that a purge takes or keeps.

    A manifest has one for each of its variants.
    """

    digest: str
    id: str
    kind: str
    name: str | None
    why: str | None = None
    """This says why a kept object is listed, or where a purged one was if not in the store."""


@attrs.frozen(kw_only=True)
class Purge:
    objects: tuple[PurgeItem, ...]
    """This is what was removed, or in a dry run would be."""
    kept: tuple[PurgeItem, ...]
    """These related objects stay, and may hold the same secret."""
    dry_run: bool
    statements: tuple[str, ...] = ()
    """These are the digests of the statements that were signed."""
    needs_seal: bool = False
    effects: tuple[str, ...] = ()
    """These sentences say what changes for objects that stay, such as a retraction that ends."""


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
    make_plan = partial(plan_purge, folder=repository.folder, request=request)
    if dry_run or private is None:
        return _report(repository.read(make_plan), dry_run=True)
    with repository.exclusive():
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


def _taken(plan: PurgePlan) -> dict[PurgeItem, str]:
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


def _statements(plan: PurgePlan, reason: str) -> Iterator[UnsignedStatement]:
    taken = _taken(plan)
    for scope in (EVERY_VARIANT, ONE_VARIANT):
        items = [item for item, own_scope in taken.items() if own_scope == scope]
        for start in range(0, len(items), _OBJECTS_A_STATEMENT):
            part = items[start : start + _OBJECTS_A_STATEMENT]
            yield UnsignedStatement(
                list(dict.fromkeys(item.digest for item in part)),
                {"reason": reason, "objects": [item.id for item in part], "scope": scope},
            )


def _report(plan: PurgePlan, dry_run: bool) -> Purge:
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
