"""Reads keys from files, text and key objects, and writes new key files."""

import io
import os
import re
from pathlib import Path
from typing import TypeAlias

from kstore.core.manifests.files import read_text
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.keys import PrivateKey, PublicKey
from kstore.core.model.limits import MIB
from kstore.core.system.disk import create_file

PrivateKeySource: TypeAlias = "PrivateKey | str | os.PathLike[str] | bytes"
PublicKeySource: TypeAlias = "PublicKey | PrivateKey | str | os.PathLike[str] | bytes"

_GIVEN_AS_TEXT = "the key"
_KEY_TEXT_STARTS = ("-----BEGIN", "ssh-", "ecdsa-", "sk-")
_PUBLIC_KEY_START = r"(?m)^\s*(?:-----BEGIN PUBLIC|(?:ssh|ecdsa|sk)-\S+\s+AAAA)"


def load_private_key(source: PrivateKeySource, passphrase: str | None = None) -> PrivateKey:
    """Reads an Ed25519 private key from a path, or from the text of an OpenSSH or PEM key.

    An encrypted key needs its `passphrase`, and raises `PassphraseError` without the right one.
    """
    if isinstance(source, PrivateKey):
        return source
    label, text = _key_text(source)
    try:
        # Secrets in CI often arrive with their line ends spelled as \n.
        key = PrivateKey.parse(text.replace("\\n", "\n").encode() + b"\n", passphrase)
    except InputError as error:
        raise type(error)(f"{label}: {error}") from None
    key.file = None if label == _GIVEN_AS_TEXT else str(Path(label).absolute())
    return key


def key_files_beside(key: PrivateKey) -> list[Path]:
    """Lists a key's file, and the private halves of the pairs in its folder, such as a root's."""
    if key.file is None:
        return []
    halves = (public.with_suffix("") for public in Path(key.file).parent.glob("*.pub"))
    return [path for path in (Path(key.file), *halves) if path.is_file()]


def load_public_key(source: PublicKeySource) -> PublicKey:
    """Reads an Ed25519 public key from a path, an OpenSSH line, PEM text or a `PrivateKey`."""
    if isinstance(source, PublicKey):
        return source
    if isinstance(source, PrivateKey):
        return source.public
    label, text = _key_text(source)
    if len(re.findall(_PUBLIC_KEY_START, text)) > 1:
        # Taking the first would leave the others unpinned, or unrevoked, without a word.
        raise InputError(f"{label}: it holds several keys; give one at a time")
    try:
        return PublicKey.parse(text)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def create_key(path: str | os.PathLike[str]) -> PrivateKey:
    """Writes a new pair as `path` (mode 0600) and `path.pub`, and never overwrites a file."""
    key = PrivateKey.generate()
    private, public = Path(path), Path(f"{os.fspath(path)}.pub")
    halves = ((private, 0o600, key.openssh()), (public, 0o644, f"{key.public.line}\n".encode()))
    written: list[Path] = []
    try:
        private.parent.mkdir(parents=True, exist_ok=True)
        for file, mode, data in halves:
            with os.fdopen(create_file(file, mode), "wb") as out:
                written.append(file)
                out.write(data)
                out.flush()
                os.fsync(out.fileno())
    except OSError as error:
        for file in written:
            file.unlink()
        advice = "; choose another path" if isinstance(error, FileExistsError) else ""
        raise InputError(f"{error.filename or private}: {error.strerror}{advice}") from None
    key.file = str(private.absolute())
    return key


def _key_text(source: str | os.PathLike[str] | bytes) -> tuple[str, str]:
    """Gives a name for messages, which never repeats a possible secret, and the key's text."""
    if isinstance(source, bytes):
        return _GIVEN_AS_TEXT, read_text(io.BytesIO(source), _GIVEN_AS_TEXT, MIB).strip()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a {type(source).__name__} is not the key that is needed here")
    name = os.fspath(source)
    if name.lstrip().startswith(_KEY_TEXT_STARTS) and len(name.split()) > 1:
        return _GIVEN_AS_TEXT, name.encode(errors="replace").decode().strip()
    try:
        with Path(name).open("rb") as file:
            return name, read_text(file, name, MIB).strip()
    except (OSError, ValueError) as error:
        could_be_secret = len(max(name.split("/"), key=len)) > 40 or "\n" in name
        label = (
            "the key is neither a file nor OpenSSH or PEM text"
            if could_be_secret
            else abridge(name, 200)
        )
        raise InputError(f"{label}: {getattr(error, 'strerror', 'not a path')}") from None
