"""`local/partial`: the mirrors of which a store has pulled only the recent results."""

import json
from typing import TYPE_CHECKING

from kstore.model.digests import digest_text
from kstore.model.errors import StoreError
from kstore.model.kinds import REVISION_KINDS
from kstore.storage.files import LOCAL, Files, write_file
from kstore.storage.head import Head
from kstore.storage.index.schema import kind_codes

if TYPE_CHECKING:
    from kstore.storage.repository import Repository
    from kstore.storage.snapshot import Snapshot

_PATH = f"{LOCAL}/partial"

_Heads = dict[str, tuple[str, int]]
"""The store id and the counter of each mirror's head, by its URL."""


def partial_mirrors(repository: "Repository") -> list[str]:
    """Returns the URLs of the mirrors that have older results than the store took."""
    with repository.guarded():
        return sorted(_read(repository.files))


def mark_partial(repository: "Repository", url: str, head: Head) -> None:
    with repository.exclusive():
        _write(
            repository.files, _read(repository.files) | {url: (head.store_id.hex(), head.counter)}
        )


def mark_whole(repository: "Repository", url: str, head: Head) -> None:
    """Records a full pull. It also counts for another address of the same mirror."""
    if partial_mirrors(repository):
        with repository.exclusive():
            remaining = {
                other: (store_id, counter)
                for other, (store_id, counter) in _read(repository.files).items()
                if other != url and (store_id != head.store_id.hex() or counter > head.counter)
            }
            _write(repository.files, remaining)


def held_contenders(view: "Snapshot") -> set[str]:
    """Returns the digests of the store's revisions, and of all else that its runs measured."""
    query = (
        "SELECT contender FROM runs"
        f" UNION SELECT digest FROM objects WHERE kind IN {kind_codes(REVISION_KINDS)}"
    )
    return {digest_text(digest) for (digest,) in view.db.execute(query)}


def _read(files: Files) -> _Heads:
    try:
        saved = json.loads(files.read(_PATH))
        return {url: (str(store_id), int(counter)) for url, (store_id, counter) in saved.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise StoreError(
            f"{files.location}/{_PATH} is damaged; delete it, and run a plain `kstore pull`"
        ) from None


def _write(files: Files, heads: _Heads) -> None:
    files.make_folder(LOCAL)
    write_file(files, _PATH, json.dumps(heads).encode())
