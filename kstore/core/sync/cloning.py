"""Prepares a folder for a clone's first pull, and undoes that if nothing arrives."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from kstore.core.evidence.key_files import PublicKeySource, load_public_key
from kstore.core.model.errors import InputError, StoreError
from kstore.core.storage.files import LOCAL, LocalFiles, system_errors
from kstore.core.storage.folder import HEAD, PackFolder
from kstore.core.storage.local import write_roots
from kstore.core.storage.packs import PACKS
from kstore.core.storage.repository import Repository


def pin_roots(
    repository: Repository, trust: "PublicKeySource | Iterable[PublicKeySource] | None"
) -> None:
    if trust is not None:
        is_one = isinstance(trust, str | bytes) or not isinstance(trust, Iterable)
        sources = cast("Iterable[PublicKeySource]", [trust] if is_one else trust)
        if keys := list(map(load_public_key, sources)):
            with repository.exclusive():
                write_roots(repository.files, keys)


@contextmanager
def room_for_clone(path: Path) -> Iterator[None]:
    """Removes a clone that fails, unless it got some objects and so `pull` can finish it."""
    with system_errors(str(path)):
        if (path / HEAD).exists():
            raise InputError(f"{path} is a store already; run `kstore pull` there to update it")
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists and is not an empty folder; choose another")
        made = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        yield
    except BaseException:
        with suppress(OSError, StoreError, ValueError):
            if not PackFolder(LocalFiles(path)).head().packs:
                (path / HEAD).unlink()
                shutil.rmtree(path / PACKS)
                shutil.rmtree(path / LOCAL)
                for folder in made:
                    folder.rmdir()
        raise
