"""Describes an object that has been checked, with all that the index wants to know about it."""

from typing import NamedTuple

from kstore.model.digests import ObjectType
from kstore.model.kinds import BLOB
from kstore.model.statement import Statement
from kstore.rules.groups import WorkloadFacts
from kstore.rules.runs import RunFacts


class Entry(NamedTuple):
    type: ObjectType
    id: bytes
    digest: bytes
    data: bytes
    """These are the stored bytes, or none for a blob, which is streamed."""
    kind: str
    name: str | None = None
    names_source: bool = False
    run: RunFacts | None = None
    workload: WorkloadFacts | None = None
    statements: tuple[Statement, ...] = ()
    is_revision: bool = False


def blob_entry(object_id: bytes, digest: bytes) -> Entry:
    return Entry(ObjectType.BLOB, object_id, digest, b"", BLOB)
