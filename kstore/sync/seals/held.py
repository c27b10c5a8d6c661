"""The seals and lists that a store holds."""

from kstore.model.kinds import BLOB, STATEMENT
from kstore.model.statement import StatementType
from kstore.storage.snapshot import Snapshot
from kstore.sync.seals.chains import Seal


def held_seals(view: Snapshot) -> dict[str, Seal]:
    return {
        found.digest: Seal(view.objects.with_digest(found.digest, STATEMENT)[0].id, found)
        for found in view.statements.of_type(StatementType.SEAL)
    }


def held_list(view: Snapshot, list_id: bytes) -> bytes | None:
    stored = view.objects.with_ids([list_id]).get(list_id)
    return b"".join(view.blob_chunks(stored)) if stored and stored.kind == BLOB else None
