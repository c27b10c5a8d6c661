"""Spells digests as text and as bytes, and computes the ids of stored objects."""

from enum import IntEnum
from hashlib import sha256

DIGEST_PREFIX = "sha256:"
HASH_BYTES = 32
SHORT_DIGITS = 12


class ObjectType(IntEnum):
    """The three types of object. Their numbers are part of the pack format."""

    MANIFEST = 1
    STATEMENT = 2
    BLOB = 3

    def __init__(self, number: int) -> None:
        self.tag = bytes([number])
        """The byte that starts a block, and that is hashed before an object to give its id."""


def object_id(object_type: ObjectType, data: bytes) -> bytes:
    """Names one stored object. Unlike a manifest's digest, it covers the metadata."""
    return sha256(object_type.tag + data).digest()


def digest_text(raw: bytes) -> str:
    return DIGEST_PREFIX + raw.hex()


def digest_bytes(digest: str) -> bytes:
    return bytes.fromhex(digest[7:])


def digest_of(data: bytes) -> str:
    return DIGEST_PREFIX + sha256(data).hexdigest()


def short(digest: str) -> str:
    """Gives enough of a digest to name it in a table or a message."""
    return digest.removeprefix(DIGEST_PREFIX)[:SHORT_DIGITS]


def hash_json(value: object) -> str:
    """Computes the specification's `H(x)`, which is the digest of a value's canonical bytes."""
    from kstore.core.model.canonical import canonical_bytes

    return digest_of(canonical_bytes(value))
