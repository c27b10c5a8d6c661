"""`cat`: the bytes that an object's digest covers."""

from collections.abc import Iterator
from functools import partial
from typing import IO

from kstore.model.identity import identity_bytes
from kstore.model.kinds import BLOB, STATEMENT
from kstore.model.limits import MIB
from kstore.queries.resolve import resolve_object
from kstore.storage.index.objects import StoredObject
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


def hashed_chunks(repository: Repository, rev: str) -> Iterator[bytes]:
    def read(view: Snapshot) -> Iterator[bytes]:
        stored = resolve_object(view, rev)
        if stored.kind == BLOB:
            return _drained(_checked_copy(view, stored))
        data = view.data(stored)
        return iter([data if stored.kind == STATEMENT else identity_bytes(data)])

    return repository.read(read, whole=False)


def _checked_copy(view: Snapshot, blob: StoredObject) -> IO[bytes]:
    """Damage shows only at a blob's end, and a slow reader must not keep writers waiting."""
    from tempfile import SpooledTemporaryFile

    copy = SpooledTemporaryFile(16 * MIB)  # noqa: SIM115
    try:
        for chunk in view.blob_chunks(blob):
            copy.write(chunk)
    except BaseException:
        copy.close()
        raise
    return copy


def _drained(copy: IO[bytes]) -> Iterator[bytes]:
    with copy:
        copy.seek(0)
        yield from iter(partial(copy.read, MIB), b"")
