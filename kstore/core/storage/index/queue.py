"""Finds the pending runs: those whose source the store has, and that no runner has measured.

Nothing is kept for this. The queue is a view of the objects and the roots, so every copy of a store
has the same one.
"""

from typing import TYPE_CHECKING

from kstore.core.evidence.authority import RUNNER_STATEMENTS
from kstore.core.model.candidates import source_digest_of
from kstore.core.model.digests import digest_text
from kstore.core.model.kinds import BLOB, REVISION_KINDS
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.runs import IndexedRun

if TYPE_CHECKING:
    from kstore.core.storage.snapshot import Snapshot

_CORRECTIONS = (StatementType.RETRACTION, StatementType.SUPERSESSION)


def pending_runs(view: "Snapshot") -> list[int]:
    """Returns the `seq` of each pending run."""
    if not view.objects.has_statements_or_blobs():
        return []
    with_source = view.runs.select("WHERE c.names_source ORDER BY r.seq", [])
    return [run.seq for run in with_source if is_pending(view, run)]


def is_pending(view: "Snapshot", run: IndexedRun) -> bool:
    """Tells whether a run waits for a runner. A root takes one off the queue by retracting it."""
    trusted = _trusted(view, run.digest)
    is_measured = any(
        statement.type in RUNNER_STATEMENTS and _stands(view, statement.subject)
        for statement in trusted
    )
    return not (is_measured or _is_corrected(run.digest, trusted)) and bool(
        stored_source(view, digest_text(run.contender))
    )


def stored_source(view: "Snapshot", contender: str) -> StoredObject | None:
    """Finds the blob that is an implementation's source."""
    implementation = view.manifest(contender, *REVISION_KINDS)
    digest = source_digest_of(implementation) if implementation else None
    return next(iter(view.objects.with_digest(digest, BLOB)), None) if digest else None


def _stands(view: "Snapshot", digest: str) -> bool:
    is_present = view.runs.with_digest(digest) is not None
    return is_present and not _is_corrected(digest, _trusted(view, digest))


def _is_corrected(digest: str, trusted: list[Statement]) -> bool:
    return any(found.type in _CORRECTIONS and found.subject == digest for found in trusted)


def _trusted(view: "Snapshot", digest: str) -> list[Statement]:
    return list(filter(view.authority.trusts, view.statements.mentioning(digest)))
