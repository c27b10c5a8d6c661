"""Blobs from paths, bytes and streams."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TypeAlias

from kstore.manifests.sources import binary_stream
from kstore.model.errors import InputError
from kstore.model.limits import MIB
from kstore.storage.blobs import Blob, check_blob_size
from kstore.system.errors import reading

BlobSource: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes]"
BlobSources: TypeAlias = "BlobSource | Iterable[BlobSources]"

_PRIVATE_KEY_START = rb"(?:\xef\xbb\xbf)?\s*-----BEGIN [A-Z ]*PRIVATE KEY-----"


def load_blobs(sources: Iterable[BlobSources], cleanup: ExitStack) -> Iterator[Blob]:
    """A stream is copied to a temporary file, which lasts as long as `cleanup`."""
    for source in sources:
        if isinstance(source, bytes | bytearray | memoryview):
            yield _unless_secret(Blob.of(bytes(source)))
        elif isinstance(source, str | os.PathLike):
            yield _unless_secret(_from_path(source, cleanup))
        elif hasattr(source, "read"):
            label = str(getattr(source, "name", "the blob"))
            yield _unless_secret(_spooled(binary_stream(source), label, cleanup))
        elif isinstance(source, Iterable):
            yield from load_blobs(source, cleanup)
        else:
            raise InputError(f"cannot read a blob from a {type(source).__name__}")


def _unless_secret(blob: Blob) -> Blob:
    """A wide `*` can catch a key file, which could never be taken out of the store again."""
    if re.match(_PRIVATE_KEY_START, next(iter(blob.read()), b"")):
        raise InputError(
            f"{blob.label} is a private key, and nothing in a store is secret; leave it out"
        )
    return blob


def _from_path(source: str | os.PathLike[str], cleanup: ExitStack) -> Blob:
    path, label = Path(source), os.fspath(source)
    with reading(label):
        if not path.is_file():
            with path.open("rb") as stream:
                return _spooled(stream, label, cleanup)
        check_blob_size(path.stat().st_size, label)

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
