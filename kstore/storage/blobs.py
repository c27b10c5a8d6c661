"""Blobs on their way into a store."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

from kstore.model.digests import ObjectType, digest_text
from kstore.model.errors import InputError
from kstore.model.limits import MAX_BLOB_BYTES


class Blob(NamedTuple):
    """A blob's content has been hashed once, and can be read again to be stored."""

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
