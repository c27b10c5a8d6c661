"""`seal`: a root signs for all that a store holds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import attrs

from kstore.evidence.signing import require_maintainer
from kstore.model.envelope import sign_statement
from kstore.model.errors import InputError, abridge
from kstore.model.instants import spell_instant
from kstore.model.keys import PrivateKey
from kstore.model.statement import StatementType
from kstore.storage.blobs import Blob
from kstore.storage.checking import envelope_entry
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot
from kstore.storage.transaction import Transaction
from kstore.sync.errors import SealError
from kstore.sync.seals.chains import covered_by, encode_list, newest_seals
from kstore.sync.seals.held import held_list, held_seals

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_LONGEST = timedelta(days=100 * 365)


@attrs.frozen(kw_only=True)
class Sealed:
    digest: str
    signer: str
    expires_at: str
    objects: int
    """How many this seal adds to those that the earlier ones cover."""
    previous: tuple[str, ...]


def seal(repository: Repository, key: PrivateKey, expires: str | timedelta) -> Sealed:
    lifetime = _lifetime(expires)

    def work(transaction: Transaction) -> Sealed:
        view = transaction.view()
        view.require_whole()
        require_maintainer(view, key)
        previous, unsealed = _since_last_seals(view)
        blob = Blob.of(encode_list(unsealed), "the list of objects")
        expires_at = spell_instant(datetime.now(UTC) + lifetime)
        fields = {"expiresAt": expires_at, "list": blob.id.hex(), "previous": previous}
        envelope = sign_statement(key, StatementType.SEAL, [blob.digest], fields)
        transaction.add_blob(blob)
        transaction.add([envelope_entry(envelope)])
        return Sealed(
            digest=envelope.digest,
            signer=key.public.fingerprint,
            expires_at=expires_at,
            objects=len(unsealed),
            previous=tuple(previous),
        )

    return repository.write(work)


def _since_last_seals(view: Snapshot) -> tuple[list[str], set[bytes]]:
    """The seals to build on, and the objects that they do not cover."""
    seals, held = held_seals(view), view.objects.all_ids()
    previous, unsealed = [], held
    for tip in newest_seals(seals.values(), seals, view.authority):
        # Building on a chain that this store holds only a part of would vouch for what it lacks.
        with suppress(SealError):
            covered = covered_by(tip, seals, partial(held_list, view))
            if tip.id in unsealed and covered <= held:
                previous.append(tip.digest)
                unsealed = unsealed - covered
    return previous, unsealed


def _lifetime(expires: str | timedelta) -> timedelta:
    if isinstance(expires, str):
        parts = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([smhdwy])", expires.strip())
        if parts is None:
            raise InputError(
                f"{abridge(expires)!r} is not a duration; write a number and one of "
                f"{', '.join(_SECONDS_IN)}, such as 30d"
            )
        expires = timedelta(seconds=float(parts[1]) * _SECONDS_IN[parts[2]])
    if not timedelta(0) < expires <= _LONGEST:
        raise InputError("a seal must expire in the future, and within 100 years")
    return expires
