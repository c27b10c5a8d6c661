"""Signs a maintainer's corrections. Each is a new statement, and edits nothing."""

from collections.abc import Iterator, Sequence

from kstore.evidence.keys import PrivateKeySource
from kstore.evidence.selection import matching_runs
from kstore.evidence.signing import Signed, UnsignedStatement, require_all_history, sign_and_store
from kstore.manifests.sources import Source, read_entries
from kstore.model.digests import ObjectType, digest_text, short
from kstore.model.errors import InputError, NotFoundError
from kstore.model.statement import Statement, StatementType
from kstore.queries.resolve import resolve_run
from kstore.rules.updates import current_updates
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


def retract(
    repository: Repository,
    run: str | None,
    matching: Sequence[str],
    reason: str,
    key: PrivateKeySource,
) -> Signed:
    if (run is None) == (not matching):
        raise InputError("give either a run to retract, or terms that the runs match")
    if matching:
        require_all_history(repository, "older runs that match would be missed")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        if run is not None:
            chosen = [resolve_run(view, run)]
        else:
            chosen = [found for found in matching_runs(view, matching) if not found.retracted]
        if not chosen:
            raise NotFoundError("every run that matches is retracted already")
        yield UnsignedStatement([found.digest for found in chosen], {"reason": reason.strip()})

    return sign_and_store(repository, key, StatementType.RETRACTION, draft)


def supersede(
    repository: Repository, old: str, new: str, reason: str, key: PrivateKeySource
) -> Signed:
    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        replaced, successor = resolve_run(view, old).digest, resolve_run(view, new).digest
        if replaced == successor:
            raise InputError("a run cannot supersede itself")
        if replaced in _successors(view, successor):
            raise InputError(
                f"{short(successor)} is already superseded by way of {short(replaced)}, so this "
                "cycle would leave neither ranked; add a new run and supersede by that"
            )
        yield UnsignedStatement([replaced], {"by": successor, "reason": reason.strip()})

    return sign_and_store(repository, key, StatementType.SUPERSESSION, draft)


def relabel(repository: Repository, source: Source, key: PrivateKeySource) -> Signed:
    variants = list({entry.id: entry for entry in read_entries(source)}.values())
    if not variants or any(entry.type != ObjectType.MANIFEST for entry in variants):
        raise InputError("relabel takes manifests, with the metadata that should be shown")
    if len({entry.digest for entry in variants}) < len(variants):
        raise InputError("two of these manifests have one digest; give only the preferred one")

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        for entry in variants:
            digest = digest_text(entry.digest)
            if view.objects.shown_variant(digest) is None:
                raise NotFoundError(
                    f"{entry.name} has the digest {short(digest)}, which is not in this store; "
                    "relabel changes only metadata, so leave the spec as it is"
                )
            earlier = current_updates(_about(view, digest, StatementType.RELABEL), view.authority)
            yield UnsignedStatement(
                [digest], {"variant": entry.id.hex(), "replaces": [s.digest for s in earlier]}
            )

    return sign_and_store(repository, key, StatementType.RELABEL, draft, beside=variants)


def _about(view: Snapshot, digest: str, statement_type: StatementType) -> list[Statement]:
    found = view.statements.mentioning(digest)
    return [s for s in found if s.type == statement_type and s.subject == digest]


def _successors(view: Snapshot, digest: str) -> set[str]:
    found: set[str] = set()
    waiting = [digest]
    while waiting:
        supersessions = _about(view, waiting.pop(), StatementType.SUPERSESSION)
        later = {s.predicate["by"] for s in supersessions if view.authority.trusts(s)} - found
        found |= later
        waiting += later
    return found
