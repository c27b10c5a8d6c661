"""Keeps the pinned keys in `local/roots`, one OpenSSH line each. Sync never touches that file."""

from collections.abc import Iterable

from kstore.model.errors import InputError, StoreError
from kstore.model.keys import PublicKey
from kstore.storage.files import LOCAL, Files, write_file

_ROOTS = f"{LOCAL}/roots"


def read_roots(files: Files) -> tuple[PublicKey, ...]:
    try:
        lines = files.read(_ROOTS).decode(errors="replace").splitlines()
    except FileNotFoundError:
        return ()
    keys = []
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.startswith("#"):
            try:
                keys.append(PublicKey.parse(line))
            except InputError as error:
                place = f"{files.location}/{_ROOTS}:{number}"
                raise StoreError(f"{place}: {error}; correct or delete that line") from None
    return tuple(keys)


def write_roots(files: Files, keys: Iterable[PublicKey]) -> None:
    files.make_folder(LOCAL)
    write_file(files, _ROOTS, "".join(f"{key.line}\n" for key in dict.fromkeys(keys)).encode())
