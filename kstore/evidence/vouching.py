"""Signs what any key may say about a run: "I executed it", and community attestations."""

from collections.abc import Iterator, Sequence

from kstore.evidence.keys import PrivateKeySource
from kstore.evidence.signing import Signed, UnsignedStatement, sign_and_store
from kstore.model.errors import InputError
from kstore.model.statement import StatementType
from kstore.queries.resolve import resolve_run
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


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
