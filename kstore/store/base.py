"""Makes, opens and closes a store."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from kstore.model.errors import InputError, abridge, suggest
from kstore.model.progress import Progress
from kstore.storage.location import STORE_FOLDER, create_store, find_store, open_store
from kstore.storage.repository import Repository

StrPath = str | os.PathLike[str]


class StoreBase:
    def __init__(self, repository: Repository, path: Path | None) -> None:
        self._repository = repository
        self.path = path
        """This is the folder that holds the head, or None for a store in memory."""

    @classmethod
    def init(
        cls, path: StrPath = STORE_FOLDER, *, workers: int = 0, progress: Progress | None = None
    ) -> Self:
        """Makes the folder `path` a store, or opens the store that is there.

        `workers` is how many child processes bulk work may use, and `progress` hears about it.
        """
        return cls(*create_store(Path(path), workers, progress))

    @classmethod
    def open(cls, path: StrPath, *, workers: int = 0, progress: Progress | None = None) -> Self:
        """Opens the store at `path`, or in its `.kstore`."""
        return cls(*open_store(Path(path), workers, progress))

    @classmethod
    def find(
        cls, start: StrPath = ".", *, workers: int = 0, progress: Progress | None = None
    ) -> Self:
        """Opens the nearest store at or above the folder `start`."""
        return cls.open(find_store(Path(start)), workers=workers, progress=progress)

    @classmethod
    def memory(cls, *, workers: int = 0, progress: Progress | None = None) -> Self:
        """Makes a store that lasts until it is closed."""
        from kstore.storage.memory_files import MemoryFiles

        repository = Repository(MemoryFiles(), None, workers, progress)
        repository.folder.create()
        return cls(repository, None)

    def close(self) -> None:
        self._repository.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self._repository.files.location}>"


def flattened(arguments: Iterable[str | Iterable[str]]) -> list[str]:
    """Lets a method take `"a", "b"` and `["a", "b"]` alike."""
    return [text for given in arguments for text in ([given] if isinstance(given, str) else given)]


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    for name in set(given).difference(known):
        raise InputError(f"unknown option {abridge(name)!r}{suggest(name, known)}")
