"""With `seal`, a root signs for all that a store holds."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import attrs

from kstore.core.evidence.authority import Authority
from kstore.core.evidence.signing import require_maintainer
from kstore.core.model.digests import HASH_BYTES, ObjectType, short
from kstore.core.model.envelope import sign_statement
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.keys import PrivateKey
from kstore.core.model.kinds import BLOB, STATEMENT
from kstore.core.model.statement import Statement, StatementType
from kstore.core.model.text import count, shell_line
from kstore.core.model.times import microseconds, now, spell_instant
from kstore.core.storage.checking import check_blocks, envelope_entry
from kstore.core.storage.entries import Blob, Entry
from kstore.core.storage.files import LOCAL, write_file
from kstore.core.storage.local import partial_mirrors, read_roots
from kstore.core.storage.purged import Purged
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.transaction import Transaction
from kstore.core.sync.mirror import Inventory
from kstore.core.sync.plan import Plan, PullStep
from kstore.core.sync.purge_list import GOVERNING_TYPES, governing_statements
from kstore.core.sync.remotes import (
    Holdings,
    MirrorState,
    Remotes,
    changing_remotes,
    decode_holdings,
    growth_since,
    read_remotes,
)
from kstore.core.sync.results import SealError, seal_error

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_LAST_SEAL = f"{LOCAL}/last-seal"
_LONGEST = timedelta(days=100 * 365)


@attrs.frozen(kw_only=True)
class Sealed:
    digest: str
    signer: str
    expires_at: str
    objects: int
    """This says how many objects this seal adds to those that the earlier ones cover."""
    previous: tuple[str, ...]


class _Basis(NamedTuple):
    """This says what a new seal builds on, and what it adds."""

    previous: list[str]
    unsealed: set[bytes]
    joins_all: bool = True
    """This says whether it builds on every chain that maintainers have sealed."""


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
            require_maintainer(view, key)
            basis = last.basis(view) or _basis_from_chains(view)
            blob = Blob.of(encode_list(basis.unsealed), "the list of objects")
            expires_at = spell_instant(datetime.now(UTC) + lifetime)
            fields = {"expiresAt": expires_at, "list": blob.id.hex(), "previous": basis.previous}
            envelope = sign_statement(key, StatementType.SEAL, [blob.digest], fields)
            transaction.add_blob(blob)
            transaction.add([envelope_entry(envelope)])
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


class _LastSeal:
    """`local/last-seal` says what the store held when it last sealed, all of which was covered.

    It saves following the chains, which grow with every seal. The caller holds the store's lock.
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
            if any(s.type == StatementType.SEAL or s.type in GOVERNING_TYPES for s in found):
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


# Follows chains of seals, and reads the lists of objects that they cover, without I/O.


_LIST_MAGIC = b"KSTSEAL\n" + (1).to_bytes(4)


class Seal(NamedTuple):
    id: bytes
    statement: Statement

    @property
    def digest(self) -> str:
        return self.statement.digest

    @property
    def list_id(self) -> bytes:
        return bytes.fromhex(self.statement.predicate["list"])

    @property
    def previous(self) -> list[str]:
        return list(self.statement.predicate["previous"])

    @property
    def signed(self) -> int:
        return microseconds(self.statement.predicate["signedAt"])

    @property
    def expires_at(self) -> str:
        return str(self.statement.predicate["expiresAt"])

    @property
    def has_expired(self) -> bool:
        return microseconds(self.expires_at) <= microseconds(now())


Seals = Mapping[str, Seal]
"""This holds seals by their digests."""


def encode_list(ids: Iterable[bytes]) -> bytes:
    return _LIST_MAGIC + b"".join(sorted(ids))


def split_ids(packed: bytes) -> Iterator[bytes]:
    return (packed[at : at + HASH_BYTES] for at in range(0, len(packed), HASH_BYTES))


def ancestors(starts: Iterable[Seal], seals: Seals) -> set[str]:
    """Returns the digests of all the seals that these build on, trusted or not, here or not."""
    found: set[str] = set()
    waiting = [digest for seal in starts for digest in seal.previous]
    while waiting:
        digest = waiting.pop()
        if digest not in found:
            found.add(digest)
            waiting += seals[digest].previous if digest in seals else ()
    return found


def newest_seals(candidates: Iterable[Seal], seals: Seals, authority: Authority) -> list[Seal]:
    """Returns the maintainers' seals that no other of them builds on, the latest first."""
    trusted = [seal for seal in candidates if authority.trusts(seal.statement)]
    built_on = ancestors(trusted, seals)
    tips = (seal for seal in trusted if seal.digest not in built_on)
    return sorted(tips, key=lambda seal: (seal.signed, seal.digest), reverse=True)


def covered_by(tip: Seal, seals: Seals, read_list: Callable[[bytes], bytes | None]) -> set[bytes]:
    """Returns the ids of a chain's seals, of their lists, and of all that those list.

    `read_list` gives the checked content of a blob by its id, if it is there.
    """
    covered: set[bytes] = set()
    for digest in (tip.digest, *sorted(ancestors([tip], seals))):
        if digest not in seals:
            raise SealError(f"the earlier seal {short(digest)} is withheld or damaged")
        seal = seals[digest]
        data = read_list(seal.list_id)
        if data is None:
            raise SealError(f"the list of seal {short(digest)} is withheld or damaged")
        if not data.startswith(_LIST_MAGIC) or (len(data) - len(_LIST_MAGIC)) % HASH_BYTES:
            raise SealError(f"the list of seal {short(digest)} is malformed, or of a newer format")
        covered.update((seal.id, seal.list_id), split_ids(data[len(_LIST_MAGIC) :]))
    return covered


# Decides which of a mirror's objects its seals cover.
#
# 1. Gather the seals, the purges and the statements about keys, from the store and the mirror.
# 2. Take the mirror's newest seals by maintainers. One must not have expired.
# 3. That one must be no older than a seal that this store has accepted before.
# 4. Follow each chain back, and read its lists.
# 5. All that they list must be held here, be on the mirror, or have been purged by a root.


class Held(NamedTuple):
    """This is what the store already has, and so need not fetch or be offered."""

    roots: Sequence[str]
    ids: set[bytes]
    seals: Seals = MappingProxyType({})
    governing: Sequence[Statement] = ()
    """These are the purges, and the statements that decide who is a root."""
    read_list: Callable[[bytes], bytes | None] = lambda list_id: None


class Cover(NamedTuple):
    seals: list[Seal]
    """These are the newest seals, whose chains were followed."""
    lacking: set[bytes]
    """These are the ids that the chains cover and the store lacks."""
    unsealed: int


def pinned_roots(repository: Repository) -> list[str]:
    roots = sorted(key.fingerprint for key in read_roots(repository.files))
    if not roots:
        raise InputError(
            "seals can only be checked against a pinned root; "
            "give `clone` --trust PUBKEY, or run `kstore trust root PUBKEY`"
        )
    return roots


def held_seals(view: Snapshot) -> dict[str, Seal]:
    return {
        found.digest: Seal(view.objects.with_digest(found.digest, STATEMENT)[0].id, found)
        for found in view.statements.of_type(StatementType.SEAL)
    }


def held_list(view: Snapshot, list_id: bytes) -> bytes | None:
    stored = view.objects.with_ids([list_id]).get(list_id)
    return b"".join(view.blob_chunks(stored)) if stored and stored.kind == BLOB else None


def check_seals(inventory: Inventory, held: Held, remotes: Remotes) -> Cover:
    """Raises SealError, which names the mirror."""
    try:
        return _check(inventory, held, remotes)
    except SealError as error:
        raise seal_error(inventory.mirror.url, error, inventory.problems) from None


def _check(inventory: Inventory, held: Held, remotes: Remotes) -> Cover:
    # 1.
    new_seals, new_governing = _gather(inventory, held)
    seals = {**held.seals, **new_seals}
    governing = [*held.governing, *(s for entry in new_governing for s in entry.statements)]
    authority = Authority(held.roots, governing)
    statement_blocks = (block for block in inventory.blocks() if block.type == ObjectType.STATEMENT)
    offered = {object_id for block in statement_blocks for object_id in block.ids}

    # 2.
    newest = newest_seals((s for s in seals.values() if s.id in offered), seals, authority)
    if not newest:
        raise SealError("it has no seal by a root that is pinned here and not revoked")
    live = [seal for seal in newest if not seal.has_expired]
    if not live:
        raise SealError(
            f"its seal {short(newest[0].digest)} expired at {newest[0].expires_at}, so the mirror "
            "is stale, or a maintainer must run `kstore seal` again"
        )

    # 3.
    _refuse_older(live[0], seals, authority, remotes, inventory.mirror.url)

    # 4.
    blobs = {
        block.packed_ids: block for block in inventory.blocks() if block.type == ObjectType.BLOB
    }

    def read_list(list_id: bytes) -> bytes | None:
        return held.read_list(list_id) or (
            inventory.blob(blobs[list_id]) if list_id in blobs else None
        )

    covered: set[bytes] = set()
    for seal in live:
        if seal.id not in covered:
            covered |= covered_by(seal, seals, read_list)

    # 5.
    # The store's own filter judges the statements that may be beyond purging.
    permanent = {entry.id for entry in new_governing} | {seal.id for seal in new_seals.values()}
    purged = Purged.of(governing, authority).ids - permanent
    covered = (covered - purged) | _purges_and_their_signers(new_governing, authority)
    lacking = covered - held.ids
    withheld, unsealed = set(lacking), set()
    for block in inventory.blocks():
        ids = set(block.ids)
        withheld -= ids
        unsealed |= ids - covered - held.ids - purged
    if withheld:
        raise SealError(
            f"it withholds {count(len(withheld), 'object')} that its seal covers, "
            f"such as the one with id {min(withheld).hex()[:12]}"
        )
    return Cover(live, lacking, len(unsealed))


def _gather(inventory: Inventory, held: Held) -> tuple[Seals, list[Entry]]:
    """Returns the seals and the governing statements that the mirror has and the store lacks."""
    seals, governing = {}, []
    blocks = inventory.fetch(
        block
        for block in inventory.blocks()
        if block.type == ObjectType.STATEMENT and not held.ids.issuperset(block.ids)
    )
    for _, found, damage in check_blocks(blocks, inventory.reader):
        if damage is not None:
            inventory.problems.add(damage)
        for entry in (e for e in found if isinstance(e, Entry) and e.id not in held.ids):
            statement = entry.statements[0]
            if statement.type == StatementType.SEAL:
                seals[statement.digest] = Seal(entry.id, statement)
            elif statement.type in GOVERNING_TYPES:
                governing.append(entry)
    return seals, governing


def _purges_and_their_signers(entries: Iterable[Entry], authority: Authority) -> set[bytes]:
    """A root's purge is admitted before it is sealed, with the statements that make that root."""
    trusted = {e.id: e.statements[0].type for e in entries if authority.trusts(e.statements[0])}
    return set(trusted) if StatementType.PURGE in trusted.values() else set()


def _refuse_older(
    offered: Seal, seals: Seals, authority: Authority, remotes: Remotes, url: str
) -> None:
    """Separate chains are compared by time, and only on one mirror: two may be two projects."""
    earlier = ancestors([offered], seals)
    for source, digests in remotes.seals.items():
        for seen in (seals[digest] for digest in digests if digest in seals.keys() - earlier):
            is_later = source == url and seen.signed > offered.signed
            if authority.trusts(seen.statement) and (
                is_later or offered.digest in ancestors([seen], seals)
            ):
                raise SealError(
                    f"its seal {short(offered.digest)} is older than {short(seen.digest)}, which "
                    "this store has seen, so the mirror is stale or was rolled back"
                )


# A sealed pull takes all the objects that the mirror's seals cover, or none of them.


class SealedPlan(Plan):
    def __init__(self, repository: Repository, state: MirrorState, dry_run: bool, url: str) -> None:
        super().__init__(repository, state, dry_run)
        with repository.guarded():
            pinned_roots(repository)
        self._url, self._remotes = url, read_remotes(repository)
        if not dry_run and url not in self._remotes.seals:
            # This comes first, or a mirror that fails the check would be believed by a plain pull.
            with changing_remotes(repository) as latest:
                latest.demand_seals(url)

    def steps(self, inventory: Inventory) -> Iterator[PullStep]:
        repository, state = self._repository, self._state
        if repository.read(partial(self._is_up_to_date, inventory), whole=False):
            self.unsealed = state.unsealed
            return
        cover = check_seals(inventory, repository.read(self._held, whole=False), self._remotes)
        blocks = [block for block in inventory.blocks() if not cover.lacking.isdisjoint(block.ids)]
        yield PullStep(blocks, sealed_ids=cover.lacking)
        self.unsealed = state.unsealed = cover.unsealed
        if not self._dry_run:
            with changing_remotes(repository) as latest:
                latest.seals[self._url] = [seal.digest for seal in cover.seals]
            basis = repository.read(partial(_basis, inventory), whole=False)
            state.sealed_basis = "" if inventory.problems.total else basis

    def _is_up_to_date(self, inventory: Inventory, view: Snapshot) -> bool:
        """Tells whether nothing has changed, and the seals that were accepted still vouch."""
        accepted = self._remotes.seals.get(self._url)
        return (
            self._state.sealed_basis == _basis(inventory, view)
            and bool(accepted)
            and all(
                seal and view.authority.trusts(seal.statement) and not seal.has_expired
                for seal in map(held_seals(view).get, accepted or ())
            )
        )

    def _held(self, view: Snapshot) -> Held:
        return Held(
            roots=view.root_fingerprints,
            ids=view.objects.all_ids(),
            seals=held_seals(view),
            governing=governing_statements(view),
            read_list=lambda list_id: self._repository.read(
                lambda fresh: held_list(fresh, list_id), whole=False
            ),
        )


def _basis(inventory: Inventory, view: Snapshot) -> str:
    packs = (pack.name for pack in inventory.packs)
    return " ".join((*packs, *view.root_fingerprints, view.purged.fingerprint))
