"""Holds Ed25519 keys. `cryptography` is loaded only to sign, to verify or to read a key file."""

from base64 import b64decode, b64encode
from hashlib import sha256
from typing import TYPE_CHECKING, Self

import attrs

from kstore.core.model.digests import digest_text
from kstore.core.model.errors import InputError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_OPENSSH_TYPE = "ssh-ed25519"
_OPENSSH_HEADER = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"
_OTHER_OPENSSH_TYPES = ("ssh-", "ecdsa-", "sk-")

_PRIME = 2**255 - 19
_ORDER_EIGHT_Y = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
_SMALL_ORDER_Y = {0, 1, _PRIME - 1, _ORDER_EIGHT_Y, _PRIME - _ORDER_EIGHT_Y}


class PassphraseError(InputError):
    """A private key is encrypted, and its passphrase is missing or wrong."""


@attrs.frozen(repr=False)
class PublicKey:
    """The public half of an Ed25519 key, which names a signer."""

    raw: bytes
    """The key's 32 bytes."""

    def __attrs_post_init__(self) -> None:
        if len(self.raw) != 32:
            raise InputError("an Ed25519 public key has 32 bytes")
        y = int.from_bytes(self.raw, "little") & (2**255 - 1)
        if y % _PRIME in _SMALL_ORDER_Y:
            raise InputError("this is a small-order key, for which anyone can make signatures")
        if y >= _PRIME:
            raise InputError("this key is not in Ed25519's canonical encoding")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads an OpenSSH line or a PEM public key."""
        if "PRIVATE KEY" in text:
            raise InputError("this is a private key; give its public half (the .pub file)")
        if "-----BEGIN" in text:
            return cls(_raw_from_pem(text))
        key_type, encoded, *_ = [*text.split(), "", ""]
        if key_type != _OPENSSH_TYPE and key_type.startswith(_OTHER_OPENSSH_TYPES):
            raise _wrong_type(key_type[:40])
        try:
            blob = b64decode(encoded, validate=True)
        except ValueError:
            blob = b""
        if key_type != _OPENSSH_TYPE or not blob.startswith(_OPENSSH_HEADER):
            raise InputError("not a public key; expected a line that starts with ssh-ed25519")
        return cls(blob.removeprefix(_OPENSSH_HEADER))

    @property
    def line(self) -> str:
        """The key as OpenSSH writes it, without a comment."""
        return f"{_OPENSSH_TYPE} {b64encode(_OPENSSH_HEADER + self.raw).decode()}"

    @property
    def fingerprint(self) -> str:
        """The key's name in kstore's output, as `ssh-keygen -lf` prints it."""
        return "SHA256:" + b64encode(self._hash()).decode().rstrip("=")

    @property
    def digest(self) -> str:
        """The fingerprint's hash as a digest, by which a statement's subject names the key."""
        return digest_text(self._hash())

    def verifies(self, signature: bytes, message: bytes) -> bool:
        """Tells whether this key's private half made the signature of the message."""
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True

    def _hash(self) -> bytes:
        return sha256(_OPENSSH_HEADER + self.raw).digest()

    def __repr__(self) -> str:
        return f"PublicKey({self.fingerprint})"

    def __json__(self) -> dict[str, str]:
        return {"fingerprint": self.fingerprint, "publicKey": self.line}


class PrivateKey:
    """An Ed25519 key that signs statements, and never enters a store.

    `public` is its `PublicKey`. `file` is the path that it was read from or written to, if any.
    """

    def __init__(self, key: "Ed25519PrivateKey") -> None:
        self._key = key
        self.public = PublicKey(key.public_key().public_bytes_raw())
        self.file: str | None = None

    @classmethod
    def generate(cls) -> Self:
        """Makes a new key in memory. `Store.key_create` makes one in a file."""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return cls(Ed25519PrivateKey.generate())

    @classmethod
    def parse(cls, data: bytes, passphrase: str | None = None) -> Self:
        """Reads an OpenSSH or a PEM private key. A passphrase that is not needed is ignored."""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = _load_private(data, passphrase)
        if not isinstance(key, Ed25519PrivateKey):
            raise _wrong_type(type(key).__name__.removesuffix("PrivateKey"))
        return cls(key)

    def sign(self, message: bytes) -> bytes:
        """Returns the Ed25519 signature of the message."""
        return self._key.sign(message)

    def openssh(self) -> bytes:
        """Gives the key as an unencrypted OpenSSH file."""
        from cryptography.hazmat.primitives import serialization as formats

        return self._key.private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
        )

    def __repr__(self) -> str:
        return f"PrivateKey({self.public.fingerprint})"


def _raw_from_pem(text: str) -> bytes:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        key = load_pem_public_key(text.encode(errors="replace"))
    except (ValueError, UnsupportedAlgorithm):
        raise InputError("not a PEM public key") from None
    if not isinstance(key, Ed25519PublicKey):
        raise _wrong_type(type(key).__name__.removesuffix("PublicKey"))
    return key.public_bytes_raw()


def _load_private(data: bytes, passphrase: str | None) -> object:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    def load(password: bytes | None) -> object:
        if b"OPENSSH PRIVATE KEY" in data:
            return serialization.load_ssh_private_key(data, password)
        return serialization.load_pem_private_key(data, password)

    try:
        return load(None)
    except UnsupportedAlgorithm:
        raise _wrong_type("of another type") from None
    except ValueError:
        hint = "; this is the public half" if b"ssh-" in data[:20] or b"PUBLIC KEY" in data else ""
        raise InputError(f"not an OpenSSH or PEM private key{hint}") from None
    except TypeError:
        if not passphrase:
            raise PassphraseError("the key is encrypted and needs its passphrase") from None
    try:
        return load(passphrase.encode(errors="surrogateescape"))
    except (ValueError, TypeError):
        raise PassphraseError("the passphrase does not open this key") from None
    except UnsupportedAlgorithm as error:
        raise InputError(f"the key's encryption is not supported: {error}") from None


def _wrong_type(found: str) -> InputError:
    return InputError(
        f"this key is {found}, and kstore takes only Ed25519; make one with `kstore key create`"
    )
