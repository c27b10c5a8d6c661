"""A mirror's `purged` file keeps pushers from putting purged objects back.

It holds signed statements, one on a line: the purges, and those that say who is a root. So a pusher
with roots of its own can judge them, and need not believe the mirror.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from kstore.core.evidence.authority import Authority
from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import FaultyValueError, RemoteError
from kstore.core.model.json_values import parse_json
from kstore.core.model.kinds import STATEMENT
from kstore.core.model.limits import MIB
from kstore.core.model.schemas.statements import PAYLOAD_TYPE
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.entries import Entry
from kstore.core.storage.files import starts_as_ours
from kstore.core.storage.purged import Purged
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.transports.base import PURGED, Transport, WritableTransport, pause

_MAX_BYTES = 64 * MIB
_SWAP_ATTEMPTS = 20

GOVERNING_TYPES = (
    StatementType.PURGE,
    StatementType.DELEGATION,
    StatementType.RETIREMENT,
    StatementType.REVOCATION,
)
"""The types of statement that decide what is purged."""


class PurgeList(NamedTuple):
    """The file as it was read."""

    data: bytes
    entries: list[Entry]
    """The statements whose signatures hold."""
    is_sound: bool
    """Whether the file has nothing else in it."""


def governing_statements(view: Snapshot) -> list[Statement]:
    return [found for name in GOVERNING_TYPES for found in view.statements.of_type(name)]


def encode_purge_list(view: Snapshot, listed: Sequence[Entry] = ()) -> bytes:
    """Returns the `listed` statements and those that the store trusts, or nothing if none purges.

    Other roots' purges stay, since this store may be the stranger. Those of a revoked key go.
    """
    authority = view.authority
    lines = {
        entry.data
        for entry in listed
        if entry.statements[0].type != StatementType.PURGE
        or entry.statements[0].signer not in authority.revocations
    }
    if view.purged or listed:
        digests = {s.digest for s in governing_statements(view) if authority.trusts(s)}
        lines |= {view.data(o) for d in digests for o in view.objects.with_digest(d, STATEMENT)}
    return b"".join(line + b"\n" for line in sorted(lines))


def read_purge_list(transport: Transport) -> PurgeList:
    data = transport.read_file(PURGED, _MAX_BYTES) or b""
    entries, is_sound = [], len(data) <= _MAX_BYTES
    for line in data.splitlines():
        from kstore.core.storage.checking import statement_entry

        try:
            entries.append(statement_entry(parse_json(line)))
        except FaultyValueError:
            is_sound = False
    return PurgeList(data, entries, is_sound)


def require_own_list(transport: Transport, found: PurgeList) -> None:
    """Refuses a file that has the list's name, and is not even a damaged list."""
    if not (starts_as_ours(found.data, b'{"payload":"') or PAYLOAD_TYPE.encode() in found.data):
        raise RemoteError(
            f"{transport.url}/{PURGED} was not written by kstore, and the list of purges needs "
            "that name; move the file, or give the mirror a folder of its own"
        )


def merge_purge_list(repository: Repository, transport: WritableTransport) -> None:
    """Adds the store's statements to the mirror's list, and keeps what rivals add meanwhile."""
    for attempt in range(_SWAP_ATTEMPTS):
        found = read_purge_list(transport)
        require_own_list(transport, found)
        data = repository.read(partial(encode_purge_list, listed=found.entries))
        if data == found.data or transport.swap_file(PURGED, found.data, data):
            return
        pause(attempt)
    raise RemoteError(f"{transport.url}/{PURGED} changed {_SWAP_ATTEMPTS} times; push again")


def purged_by_list(view: Snapshot, listed: Iterable[Entry]) -> Purged:
    """Judges a list by the store's roots. A store that has none believes whoever has signed."""
    if not view.roots:
        return purged_by_anyone(listed)
    statements = [*(s for entry in listed for s in entry.statements), *governing_statements(view)]
    return Purged.of(statements, Authority(view.root_fingerprints, statements))


def purged_by_anyone(listed: Iterable[Entry]) -> Purged:
    statements = [statement for entry in listed for statement in entry.statements]
    return Purged.of(statements, Authority({found.signer for found in statements}, statements))


def held_and_purged(view: Snapshot, purged: Purged) -> set[bytes]:
    """Returns the ids of the store's objects that these purges name, with every edition."""
    ids = set(view.objects.with_ids(purged.ids))
    for digest in purged.digests:
        for first in view.objects.with_prefix(digest.hex(), len(ObjectType)):
            ids.update(found.id for found in view.objects.with_digest(first.digest, first.kind))
    return ids
