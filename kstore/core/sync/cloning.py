"""A clone is a new store, with roots pinned and a mirror saved as `origin`, and its first pull."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

from kstore.core.evidence.key_files import PublicKeySource, load_public_key
from kstore.core.model.errors import InputError, StoreError
from kstore.core.model.progress import Progress
from kstore.core.storage.files import LOCAL, LocalFiles, system_errors
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import HEAD
from kstore.core.storage.local import write_roots
from kstore.core.storage.packs import PACKS
from kstore.core.storage.repository import Repository, create_store
from kstore.core.sync.pull import Chooser, pull
from kstore.core.sync.remotes import ORIGIN, Location, add_remote, open_remote
from kstore.core.sync.results import Pulled


def clone(
    remote: Location,
    path: Path,
    *,
    trust: "PublicKeySource | Iterable[PublicKeySource] | None",
    sealed: bool,
    choose: Chooser | None,
    workers: int,
    progress: Progress | None,
) -> tuple[Repository, Pulled]:
    """Returns the open store, and what the pull brought."""
    is_one = isinstance(trust, str | bytes) or not isinstance(trust, Iterable | None)
    sources = cast("Iterable[PublicKeySource]", [trust] if is_one else trust or ())
    with _room_for_clone(path), ExitStack() as on_error:
        repository = create_store(path, workers, progress)
        on_error.callback(repository.close)
        if roots := list(map(load_public_key, sources)):
            with repository.exclusive():
                write_roots(repository.files, roots)
        add_remote(repository, ORIGIN, remote)
        with open_remote(repository, ORIGIN) as transport:
            pulled = pull(repository, transport, sealed=sealed, choose=choose)
        on_error.pop_all()
    return repository, pulled


@contextmanager
def _room_for_clone(path: Path) -> Iterator[None]:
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
