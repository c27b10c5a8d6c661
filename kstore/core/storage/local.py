"""Keeps what a store knows about itself in `local/`, which no sync touches.

`local/roots` has the pinned keys, one OpenSSH line each. `local/partial` names the mirrors of which
the store has pulled only the recent results.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from kstore.core.model.digests import digest_text
from kstore.core.model.errors import InputError, StoreError
from kstore.core.model.keys import PublicKey
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.storage.files import LOCAL, Files, system_errors, write_file
from kstore.core.storage.head import Head
from kstore.core.storage.index.schema import kind_codes

if TYPE_CHECKING:
    from kstore.core.storage.repository import Repository
    from kstore.core.storage.snapshot import Snapshot


_ROOTS = f"{LOCAL}/roots"

_PARTIAL = f"{LOCAL}/partial"


def read_roots(files: Files) -> tuple[PublicKey, ...]:
    """Returns the pinned keys, or raises StoreError at a line that is not a key."""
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


class _Mark(NamedTuple):
    """The head of a mirror as a recent pull found it."""

    store_id: str
    counter: int
    lacks_revisions: bool
    """False if only raw files and the results of other projects were left out."""


def partial_mirrors(repository: "Repository") -> list[str]:
    """Returns the URLs of the mirrors that may have more than the store took."""
    return sorted(_read_marks(repository))


def lacks_revisions(repository: "Repository") -> bool:
    """Tells whether a pull has left out revisions of a project that it took."""
    return any(mark.lacks_revisions for mark in _read_marks(repository).values())


def mark_partial(repository: "Repository", url: str, head: Head, lacks_revisions: bool) -> None:
    """Records a pull that took only a part of the mirror with this head."""
    with repository.exclusive():
        mark = _Mark(head.store_id.hex(), head.counter, lacks_revisions)
        _write_marks(repository, _read_marks(repository) | {url: mark})


def mark_whole(repository: "Repository", url: str, head: Head) -> None:
    """Records a full pull, which also counts for another address of the same mirror."""
    if _read_marks(repository):
        with repository.exclusive():
            remaining = {
                other: mark
                for other, mark in _read_marks(repository).items()
                if other != url
                and (mark.store_id != head.store_id.hex() or mark.counter > head.counter)
            }
            _write_marks(repository, remaining)


def held_contenders(view: "Snapshot") -> set[str]:
    """Returns the digests of the store's revisions, and of all else that its runs measured."""
    query = (
        "SELECT contender FROM runs"
        f" UNION SELECT digest FROM objects WHERE kind IN {kind_codes(REVISION_KINDS)}"
    )
    return {digest_text(digest) for (digest,) in view.db.execute(query)}


def _read_marks(repository: "Repository") -> dict[str, _Mark]:
    files = repository.files
    with system_errors(files.location):
        try:
            data = files.read(_PARTIAL)
        except (FileNotFoundError, NotADirectoryError):
            return {}
    # Every reading command comes here, and most stores are whole.
    import json

    try:
        saved = json.loads(data)
        return {url: _Mark(str(s), int(c), bool(lacks)) for url, (s, c, lacks) in saved.items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise StoreError(
            f"{files.location}/{_PARTIAL} is damaged; delete it, and run a plain `kstore pull`"
        ) from None


def _write_marks(repository: "Repository", marks: dict[str, _Mark]) -> None:
    import json

    write_file(repository.files, _PARTIAL, json.dumps(marks).encode())
