"""Blobs from paths, bytes and streams."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TypeAlias

from kstore.manifests.paths import GivenFile, GivenStream, walk
from kstore.model.errors import InputError
from kstore.model.limits import MIB
from kstore.storage.blobs import Blob, check_blob_size
from kstore.system.errors import reading

BlobSource: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes]"
BlobSources: TypeAlias = "BlobSource | Iterable[BlobSources]"

_PRIVATE_KEY_START = rb"(?:\xef\xbb\xbf)?\s*-----BEGIN [A-Z ]*PRIVATE KEY-----"


def load_blobs(sources: Iterable[BlobSources], cleanup: ExitStack) -> Iterator[Blob]:
    """A stream is copied to a temporary file, which lasts as long as `cleanup`."""
    for given in walk(sources, None, is_value=lambda source: False):
        if isinstance(given, GivenFile):
            yield _unless_secret(_from_file(given))
        elif isinstance(given, GivenStream):
            yield _unless_secret(_spooled(*given, cleanup))


def _unless_secret(blob: Blob) -> Blob:
    """A wide `*` can catch a key file, and whoever has pulled it keeps it."""
    if re.match(_PRIVATE_KEY_START, next(iter(blob.read()), b"")):
        raise InputError(
            f"{blob.label} is a private key, and nothing in a store is secret; leave it out"
        )
    return blob


def _from_file(given: GivenFile) -> Blob:
    path, label = Path(given.path), given.path
    check_blob_size(given.size, label)

    def read() -> Iterator[bytes]:
        with reading(label), path.open("rb") as file:
            yield from _chunks(file)

    return Blob.scan(read, label)


def _spooled(stream: IO[bytes], label: str, cleanup: ExitStack) -> Blob:
    spool = cleanup.enter_context(SpooledTemporaryFile(16 * MIB))  # noqa: SIM115
    with reading(label):
        for chunk in _chunks(stream):
            spool.write(chunk)
            check_blob_size(spool.tell(), label)

    def read() -> Iterator[bytes]:
        spool.seek(0)
        return _chunks(spool)

    return Blob.scan(read, label)


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, MIB), b"")
