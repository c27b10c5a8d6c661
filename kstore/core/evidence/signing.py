"""Decides on a statement under the store's lock, signs it, and stores it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from kstore.core.evidence.authority import RUNNER_STATEMENTS
from kstore.core.evidence.key_files import PrivateKeySource, load_private_key
from kstore.core.model.envelope import MOST_SUBJECTS, sign_statement
from kstore.core.model.errors import InputError, NotMaintainerError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.keys import PrivateKey
from kstore.core.model.statement import StatementType
from kstore.core.queries.names import resolve_run
from kstore.core.storage.checking import envelope_entry
from kstore.core.storage.entries import Entry
from kstore.core.storage.local import partial_mirrors
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.transaction import Transaction

_OPEN_TO_ANY_KEY = (*RUNNER_STATEMENTS, StatementType.ATTESTATION)


@attrs.frozen(kw_only=True)
class Signed:
    digest: str
    """This is the statement's digest, or the first of `digests` if it took several."""
    digests: tuple[str, ...]
    type: StatementType
    subjects: tuple[str, ...]
    signer: str
    trusted: bool
    """This says whether the key has the role that this type of statement needs, in this store."""
    needs_seal: bool
    """The store has been sealed, so readers who demand a seal do not get this until the next."""


class UnsignedStatement(NamedTuple):
    """This is what a statement will say once it is signed."""

    subjects: Sequence[str]
    fields: JsonObject


def sign_and_store(
    repository: Repository,
    key: PrivateKeySource,
    statement_type: StatementType,
    draft: Callable[[Snapshot], Iterable[UnsignedStatement]],
    beside: Sequence[Entry] = (),
) -> Signed:
    """`draft` sees the store under its lock. `beside` is stored in the same transaction."""
    private = load_private_key(key)

    def work(transaction: Transaction) -> Signed:
        view = transaction.view()
        view.require_whole()
        if statement_type not in _OPEN_TO_ANY_KEY:
            require_maintainer(view, private)
        drafts = list(draft(view))
        envelopes = [
            sign_statement(private, statement_type, subjects[start : start + MOST_SUBJECTS], fields)
            for subjects, fields in drafts
            for start in range(0, len(subjects), MOST_SUBJECTS)
        ]
        transaction.add([*beside, *map(envelope_entry, envelopes)])
        return Signed(
            digest=envelopes[0].digest,
            digests=tuple(envelope.digest for envelope in envelopes),
            type=statement_type,
            subjects=tuple(subject for found in drafts for subject in found.subjects),
            signer=private.public.fingerprint,
            trusted=view.authority.trusts(envelopes[0].statements[0]),
            needs_seal=bool(view.authority.roots & view.statements.signers(StatementType.SEAL)),
        )

    return repository.write(work)


def require_all_history(repository: Repository, risk: str) -> None:
    """Refuses a store that has pulled only recent results. `risk` says what would go wrong."""
    if mirrors := partial_mirrors(repository):
        raise InputError(
            f"this store has only the recent part of {mirrors[0]}, so {risk}; "
            "make it whole with `kstore pull` first"
        )


def require_maintainer(view: Snapshot, key: PrivateKey) -> None:
    fingerprint = key.public.fingerprint
    if fingerprint in view.authority.roots and (ending := view.authority.ending(fingerprint)):
        raise NotMaintainerError(f"the root {fingerprint} is {ending}; sign with another root")
    if not view.authority.is_maintainer(fingerprint):
        raise NotMaintainerError(
            f"the key {fingerprint} is not a root of this store, and only a root may sign this; "
            "pin it with `kstore trust root PUBKEY`, or pull a root's delegation to it"
        )


# Signs what any key may say about a run: "I executed it", and community attestations.


def sign_runs(repository: Repository, runs: Sequence[str], key: PrivateKeySource) -> Signed:
    if not runs:
        raise InputError("name at least one run to sign")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        yield UnsignedStatement(
            list(dict.fromkeys(resolve_run(view, run).digest for run in runs)), {}
        )

    return sign_and_store(repository, key, StatementType.EXECUTION, draft)


def attest(
    repository: Repository, run: str, attestation: str, note: str, key: PrivateKeySource
) -> Signed:
    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        yield UnsignedStatement(
            [resolve_run(view, run).digest], {"type": attestation, "note": note}
        )

    return sign_and_store(repository, key, StatementType.ATTESTATION, draft)
