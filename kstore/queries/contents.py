"""Reads the bytes that an object's digest covers."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from kstore.model.identity import identity_bytes
from kstore.model.kinds import BLOB, STATEMENT
from kstore.model.limits import MIB
from kstore.queries.resolve import resolve_object
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


def hashed_chunks(repository: Repository, rev: str) -> Iterator[bytes]:
    def read(view: Snapshot) -> Iterator[bytes]:
        stored = resolve_object(view, rev)
        if stored.kind == BLOB:
            # Damage shows only at a blob's end.
            return spooled(view.blob_chunks(stored))
        data = view.data(stored)
        return iter([data if stored.kind == STATEMENT else identity_bytes(data)])

    return repository.read(read, whole=False)


def spooled(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Takes all the chunks now, into a temporary file, so that a slow reader holds nothing up."""
    from tempfile import SpooledTemporaryFile

    copy = SpooledTemporaryFile(16 * MIB)  # noqa: SIM115
    try:
        for chunk in chunks:
            copy.write(chunk)
    except BaseException:
        copy.close()
        raise
    return _drained(copy)


def _drained(copy: IO[bytes]) -> Iterator[bytes]:
    with copy:
        copy.seek(0)
        yield from iter(partial(copy.read, MIB), b"")
