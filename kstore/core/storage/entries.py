"""Describes objects on their way into a store.

An `Entry` is a checked object with all that the index wants to know about it. A `Parcel` is many of
them, as a worker hands them to the one process that writes. A `Blob` is content to be streamed.
"""

import marshal
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from itertools import accumulate, repeat
from typing import Any, NamedTuple

from kstore.core.model.digests import ObjectType, digest_text
from kstore.core.model.errors import InputError
from kstore.core.model.kinds import BLOB
from kstore.core.model.limits import MAX_BLOB_BYTES
from kstore.core.model.statement import Statement
from kstore.core.ranking.groups import GroupBasis, RunFacts, WorkloadFacts
from kstore.core.storage.pack_writer import compressed_block
from kstore.core.storage.packs import TARGET_BLOCK_BYTES, Block


class Entry(NamedTuple):
    """An object that has passed its checks."""

    type: ObjectType
    id: bytes
    digest: bytes
    data: bytes
    """The stored bytes, or none for a blob, which is streamed."""
    kind: str
    name: str | None = None
    names_source: bool = False
    run: RunFacts | None = None
    workload: WorkloadFacts | None = None
    statements: tuple[Statement, ...] = ()
    is_revision: bool = False


def blob_entry(object_id: bytes, digest: bytes) -> Entry:
    return Entry(ObjectType.BLOB, object_id, digest, b"", BLOB)


class Parcel(NamedTuple):
    """Entries in order, which may already be compressed into a block."""

    entries: list[Entry]
    block: Block | None = None
    """The block in `stored`, which holds exactly the entries. Without it, they have `data`."""
    stored: bytes = b""


def in_blocks(entries: list[Entry]) -> Iterator[Parcel]:
    """Compresses the entries, in order, if they are of one type and fill a block."""
    entries = list({entry.id: entry for entry in entries}.values())
    ends = list(accumulate([len(entry.data) + 1 for entry in entries]))
    if not ends or ends[-1] < TARGET_BLOCK_BYTES or len({entry.type for entry in entries}) > 1:
        yield Parcel(entries)
        return
    start = taken = 0
    for position, end in enumerate(ends, 1):
        # The last block takes the remainder, so that none is small.
        if position == len(ends) or min(end - taken, ends[-1] - end) >= TARGET_BLOCK_BYTES:
            members = BlockEntries(entries[start:position])
            ids, objects = [entry.id for entry in members], [entry.data for entry in members]
            yield Parcel(members, *compressed_block(members[0].type, ids, objects))
            start, taken = position, end


_TYPE, _DATA, _RUN, _WORKLOAD = map(Entry._fields.index, ("type", "data", "run", "workload"))


class BlockEntries(list[Entry]):
    """Holds the entries of a block. Manifests arrive in another process without their `data`.

    The block has that, and marshal passes plain columns several times faster than pickle passes
    named tuples.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        if not self or self[0].type != ObjectType.MANIFEST:
            return list, (list(self),)
        columns: list[Any] = list(zip(*self, strict=True))
        columns[_TYPE] = columns[_DATA] = None
        columns[_RUN] = [run and (run.basis[:], run[1:]) for run in columns[_RUN]]
        columns[_WORKLOAD] = [workload and workload[:] for workload in columns[_WORKLOAD]]
        return _from_columns, (marshal.dumps(columns, 2),)


def _from_columns(marshalled: bytes) -> list[Entry]:
    new: Any = tuple.__new__
    columns = marshal.loads(marshalled)
    columns[_TYPE], columns[_DATA] = repeat(ObjectType.MANIFEST), repeat(b"")
    columns[_RUN] = [
        run and new(RunFacts, (new(GroupBasis, run[0]), *run[1])) for run in columns[_RUN]
    ]
    columns[_WORKLOAD] = [facts and new(WorkloadFacts, facts) for facts in columns[_WORKLOAD]]
    return list(map(new, repeat(Entry), zip(*columns, strict=False)))


class Blob(NamedTuple):
    """Content that has been hashed once, and that `read` gives again to be stored."""

    id: bytes
    raw_digest: bytes
    size: int
    label: str
    read: Callable[[], Iterable[bytes]]

    @classmethod
    def of(cls, data: bytes, label: str = "the blob") -> "Blob":
        return cls.scan(lambda: [data], label)

    @classmethod
    def scan(cls, read: Callable[[], Iterable[bytes]], label: str) -> "Blob":
        """Reads the content to hash it. `label` names it in messages."""
        identity, digest, size = sha256(ObjectType.BLOB.tag), sha256(), 0
        for chunk in read():
            size += len(chunk)
            check_blob_size(size, label)
            identity.update(chunk)
            digest.update(chunk)
        return cls(identity.digest(), digest.digest(), size, label, read)

    @property
    def digest(self) -> str:
        return digest_text(self.raw_digest)

    def chunks(self) -> Iterator[bytes]:
        """Yields the content again, and raises if it has changed, as a growing log does."""
        identity, size = sha256(ObjectType.BLOB.tag), 0
        for chunk in self.read():
            size += len(chunk)
            identity.update(chunk)
            if size > self.size:
                break
            yield chunk
        if identity.digest() != self.id:
            raise InputError(f"{self.label} changed while it was being stored; try again")


def check_blob_size(size: int, label: str) -> None:
    if size > MAX_BLOB_BYTES:
        raise InputError(f"{label} is larger than the limit of 1 GiB for a blob")
