"""`seal` signs for all that a store holds. `seals.py` is how a reader checks that.

A seal lists only the objects that the seals before it do not cover, and so seals form chains. Where
a manifest has several editions, an `editions` statement under the seal says which one is shown.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import attrs

from kstore.core.model.digests import ObjectType, digest_text
from kstore.core.model.envelope import MOST_SUBJECTS, sign_statement
from kstore.core.model.errors import InputError, NotMaintainerError
from kstore.core.model.keys import PrivateKey
from kstore.core.model.statement import StatementType
from kstore.core.model.text import shell_line
from kstore.core.model.times import parse_duration, spell_instant
from kstore.core.storage.checking import envelope_entry
from kstore.core.storage.entries import Blob, Entry
from kstore.core.storage.files import LOCAL, write_file
from kstore.core.storage.local import partial_mirrors, read_roots
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.transaction import Transaction
from kstore.core.sync.purge_list import GOVERNING_TYPES
from kstore.core.sync.results import SealError
from kstore.core.sync.seals import (
    covered_by,
    encode_list,
    held_list,
    held_seals,
    newest_seals,
    split_ids,
)
from kstore.core.sync.state import Holdings, decode_holdings, growth_since

_LAST_SEAL = f"{LOCAL}/last-seal"
_BEAR_ON_CHAINS = (StatementType.SEAL, StatementType.SEALER, *GOVERNING_TYPES)
_LONGEST = timedelta(days=100 * 365)


@attrs.frozen(kw_only=True)
class Sealed:
    """The seal that `Store.seal` has signed."""

    digest: str
    signer: str
    expires_at: str
    objects: int
    """How many objects this seal adds to those that the earlier ones cover."""
    previous: tuple[str, ...]
    """The digests of the seals that it builds on."""


class _Basis(NamedTuple):
    """What a new seal builds on, and what it adds."""

    previous: list[str]
    unsealed: set[bytes]
    joins_all: bool = True
    """Whether it builds on every trusted chain."""


def seal(repository: Repository, key: PrivateKey, expires: str | timedelta) -> Sealed:
    lifetime = _lifetime(expires)
    with repository.exclusive():
        if mirrors := partial_mirrors(repository):
            raise InputError(
                "this store holds only recent results, and a seal would leave the others out; "
                f"run `kstore pull {shell_line([mirrors[0]])}` first"
            )
        last = _LastSeal(repository)

        def work(transaction: Transaction) -> tuple[Sealed, _Basis]:
            view = transaction.view()
            view.require_whole()
            _require_role(view, key.public.fingerprint)
            basis = last.basis(view) or _basis_from_chains(view)
            editions = _sign_editions(view, key, basis.unsealed)
            basis.unsealed.update(entry.id for entry in editions)
            blob = Blob.of(encode_list(basis.unsealed), "the list of objects")
            expires_at = spell_instant(datetime.now(UTC) + lifetime)
            fields = {"expiresAt": expires_at, "list": blob.id.hex(), "previous": basis.previous}
            envelope = sign_statement(key, StatementType.SEAL, [blob.digest], fields)
            transaction.add_blob(blob)
            transaction.add([*editions, envelope_entry(envelope)])
            sealed = Sealed(
                digest=envelope.digest,
                signer=key.public.fingerprint,
                expires_at=expires_at,
                objects=len(basis.unsealed),
                previous=tuple(basis.previous),
            )
            return sealed, basis

        sealed, basis = repository.write(work)
        if basis.joins_all:
            last.replace(sealed.digest)
    return sealed


def _require_role(view: Snapshot, key: str) -> None:
    authority = view.authority
    if ending := authority.ending(key):
        raise NotMaintainerError(f"the key {key} is {ending}; seal with another")
    if not (authority.is_maintainer(key) or authority.is_sealer(key)):
        raise NotMaintainerError(
            f"the key {key} is not a root of this store, nor a sealer; pin the root with "
            "`kstore trust root PUBKEY`, and have it run `kstore trust grant --role sealer`"
        )


def _sign_editions(view: Snapshot, key: PrivateKey, unsealed: set[bytes]) -> list[Entry]:
    """Chooses an edition of each manifest that has several, where no statement has yet.

    One that is sealed already comes first: a job that seals from a fresh clone has only the
    mirror's word for the order of arrival.
    """
    subjects = []
    for first in view.objects.with_undecided_editions():
        editions = view.objects.with_digest(first.digest, first.kind)
        chosen = min(editions, key=lambda edition: edition.id in unsealed)
        subjects += [chosen.digest, digest_text(chosen.id)]
    parts = (subjects[at : at + MOST_SUBJECTS] for at in range(0, len(subjects), MOST_SUBJECTS))
    return [envelope_entry(sign_statement(key, StatementType.EDITIONS, p, {})) for p in parts]


class _LastSeal:
    """`local/last-seal` says what the store held when it last sealed, all of which was covered.

    The file saves following the chains, which grow with every seal. The caller holds the lock.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._roots = sorted(key.fingerprint for key in read_roots(repository.files))
        self._digest = ""
        self._holdings: Holdings = ()
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            saved = json.loads(repository.files.read(_LAST_SEAL))
            self._holdings = decode_holdings(saved["holdings"])
            self._digest = str(saved["digest"]) if saved["roots"] == self._roots else ""

    def basis(self, view: Snapshot) -> _Basis | None:
        """Returns None if an object has gone since, or a statement may have changed the chains."""
        self._holdings, added = growth_since(self._holdings, self._repository.folder)
        if not self._digest or added is None:
            return None
        unsealed = {object_id for ids in added.values() for object_id in split_ids(ids)}
        for stored in view.objects.with_ids(split_ids(added[ObjectType.STATEMENT])).values():
            found = view.statements.in_envelope(stored.seq)
            if any(s.type in _BEAR_ON_CHAINS for s in found):
                return None
        return _Basis([self._digest], unsealed)

    def replace(self, digest: str) -> None:
        with suppress(OSError):
            holdings, _ = growth_since(self._holdings, self._repository.folder)
            if holdings:
                saved = {"digest": digest, "roots": self._roots, "holdings": holdings}
                write_file(self._repository.files, _LAST_SEAL, json.dumps(saved).encode())


def _basis_from_chains(view: Snapshot) -> _Basis:
    seals, held = held_seals(view), view.objects.all_ids()
    previous, unsealed, joins_all = [], held, True
    for tip in newest_seals(seals.values(), seals, view.authority):
        # Building on a chain that this store holds only a part of would vouch for what it lacks.
        with suppress(SealError):
            covered = covered_by(tip, seals, partial(held_list, view))
            if tip.id in unsealed and covered - held <= view.purged.ids:
                previous.append(tip.digest)
                unsealed = unsealed - covered
        joins_all = joins_all and tip.id not in unsealed
    return _Basis(previous, unsealed, joins_all)


def _lifetime(expires: str | timedelta) -> timedelta:
    seconds = parse_duration(expires, needs_unit=True)
    if seconds > _LONGEST.total_seconds():
        raise InputError("a seal must expire within 100 years")
    return timedelta(seconds=seconds)
