"""Signs statements and stores them, starting with the two that any key may sign about a run.

Every command that signs gives `sign_and_store` a function that drafts its statements. That
function runs under the store's lock, so what it has checked is still true when they are stored.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from kstore.core.evidence.authority import ROOT_STATEMENTS
from kstore.core.evidence.key_files import PrivateKeySource, load_private_key
from kstore.core.model.digests import digest_text
from kstore.core.model.envelope import MOST_SUBJECTS, sign_statement
from kstore.core.model.errors import InputError, NotMaintainerError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.keys import PrivateKey
from kstore.core.model.other_kinds import is_other_kind
from kstore.core.model.statement import StatementType
from kstore.core.queries.names import resolve_object, resolve_run
from kstore.core.storage.checking import envelope_entry
from kstore.core.storage.entries import Entry
from kstore.core.storage.local import partial_mirrors
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.transaction import Transaction

_MOST_EXECUTED = 3000
"""So many runs fit into one statement together with the ids of their editions."""


@attrs.frozen(kw_only=True)
class Signed:
    """What a method that signs has added to the store."""

    digest: str
    """The statement's digest, which is the first of `digests`."""
    digests: tuple[str, ...]
    """The digest of each statement. Many subjects can take several statements."""
    type: StatementType
    """What the statement says, such as `rerun` or `grant`."""
    subjects: tuple[str, ...]
    """The digests of the objects or keys that the statement is about."""
    signer: str
    """The fingerprint of the key that signed."""
    trusted: bool
    """Whether the key has, in this store, the role that such a statement needs."""
    needs_seal: bool
    """Whether the store is sealed, so that some readers get the statement only with a new seal."""


class UnsignedStatement(NamedTuple):
    """What a statement will say once it is signed."""

    subjects: Sequence[str]
    fields: JsonObject


def sign_runs(repository: Repository, runs: Sequence[str], key: PrivateKeySource) -> Signed:
    """Signs "I executed these runs"."""
    if not runs:
        raise InputError("name at least one run to sign")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        digests = list(dict.fromkeys(_subject(view, run) for run in runs))
        for run in map(view.runs.with_digest, digests):
            if run and run.is_submission:
                raise InputError(
                    f"{run.name} is a submission, which has no result to sign; measure it with "
                    "`kstore rerun`"
                )
        for start in range(0, len(digests), _MOST_EXECUTED):
            part = digests[start : start + _MOST_EXECUTED]
            yield UnsignedStatement(part, {"editions": seen(view, part)})

    return sign_and_store(repository, key, StatementType.EXECUTION, draft)


def seen(view: Snapshot, runs: Sequence[str]) -> list[str]:
    """Lists the ids of the shown editions of runs and of their code, for a runner to sign.

    They hold the names and the authors, which a run's digest leaves out.
    """
    code = (digest_text(run.contender) for run in map(view.runs.with_digest, runs) if run)
    digests = {*runs, *code}
    return sorted(found.id.hex() for found in map(view.objects.shown_edition, digests) if found)


def attest(
    repository: Repository, run: str, attestation: str, note: str, key: PrivateKeySource
) -> Signed:
    """Signs a remark about a run, which changes no rank and no level."""

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        digest = _subject(view, run)
        yield UnsignedStatement([digest], {"type": attestation, "note": note})

    return sign_and_store(repository, key, StatementType.ATTESTATION, draft)


def _subject(view: Snapshot, rev: str) -> str:
    """Finds the digest of a run, or of another tool's manifest, which may be that tool's run."""
    stored = resolve_object(view, rev)
    return stored.digest if is_other_kind(stored.kind) else resolve_run(view, rev).digest


def sign_and_store(
    repository: Repository,
    key: PrivateKeySource,
    statement_type: StatementType,
    draft: Callable[[Snapshot], Iterable[UnsignedStatement]],
    beside: Sequence[Entry] = (),
) -> Signed:
    """Signs what `draft` yields, and stores it in one transaction with the entries `beside` it."""
    private = load_private_key(key)

    def work(transaction: Transaction) -> Signed:
        view = transaction.view()
        view.require_whole()
        if statement_type in ROOT_STATEMENTS:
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
            needs_seal=not view.statements.signers(StatementType.SEAL).isdisjoint(
                (*view.authority.roots, *view.authority.sealers)
            ),
        )

    return repository.write(work)


def require_maintainer(view: Snapshot, key: PrivateKey) -> None:
    """Refuses a key that is not a root, or that has been ended."""
    fingerprint = key.public.fingerprint
    if fingerprint in view.authority.roots and (ending := view.authority.ending(fingerprint)):
        raise NotMaintainerError(f"the root {fingerprint} is {ending}; sign with another root")
    if not view.authority.is_maintainer(fingerprint):
        if fingerprint in view.authority.sealers:
            raise NotMaintainerError(f"the key {fingerprint} is a sealer, and may only seal")
        raise NotMaintainerError(
            f"the key {fingerprint} is not a root of this store, and only a root may sign this; "
            "pin it with `kstore trust root PUBKEY`, or pull a root's delegation to it"
        )


def require_all_history(repository: Repository, risk: str) -> None:
    """Refuses a store that has pulled only recent results. `risk` says what would go wrong."""
    if mirrors := partial_mirrors(repository):
        raise InputError(
            f"this store has only the recent part of {mirrors[0]}, so {risk}; "
            "make it whole with `kstore pull` first"
        )
