"""Finds, opens and makes stores on the local file system."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kstore.model.errors import DamagedError, InputError, StoreError
from kstore.model.progress import Progress
from kstore.storage.files import LOCAL, LocalFiles, require_own_local, system_errors
from kstore.storage.folder import PackFolder
from kstore.storage.head import HEAD
from kstore.storage.pack import PACKS
from kstore.storage.repository import INDEX, Repository

STORE_FOLDER = ".kstore"


def create_store(path: Path, workers: int, progress: Progress | None) -> tuple[Repository, Path]:
    with _looking_at(path):
        root = _existing_root(path)
        if root is None:
            root = path.resolve()
            files = LocalFiles(root)
            require_own_local(files)
            files.make_folder(LOCAL)
            with files.lock():
                if not PackFolder(files).exists():
                    PackFolder(files).create()
        PackFolder(LocalFiles(root)).head()
    return open_store(root, workers, progress)


def open_store(path: Path, workers: int, progress: Progress | None) -> tuple[Repository, Path]:
    with _looking_at(path):
        root = _existing_root(path)
        if root is None:
            raise StoreError(f"{path} is not a store; make one with `kstore init`")
        repository = Repository(LocalFiles(root), root / INDEX, workers, progress)
        # A newer format is refused here. A damaged store opens, so that it can be repaired.
        with suppress(DamagedError):
            repository.folder.head()
    return repository, root


def find_store(start: Path) -> Path:
    with _looking_at(start):
        start = start.resolve()
        for folder in (start, *start.parents):
            if (folder / STORE_FOLDER).is_dir():
                return folder / STORE_FOLDER
            if _is_store(folder):
                return folder
    raise StoreError(
        f"there is no store at or above {start}; make one with `kstore init`, "
        "or name one with --store or KSTORE_DIR"
    )


def _is_store(folder: Path) -> bool:
    """A store that lost its head or packs counts, or one above would answer in its place."""
    if (folder / HEAD).is_file():
        return (folder / PACKS).is_dir() or (folder / LOCAL).is_dir()
    with suppress(PermissionError):
        return bool(PackFolder(LocalFiles(folder)).pack_names())
    return False


def _existing_root(path: Path) -> Path | None:
    roots = (path.resolve(), path.resolve() / STORE_FOLDER)
    return next((root for root in roots if PackFolder(LocalFiles(root)).exists()), None)


@contextmanager
def _looking_at(path: Path) -> Iterator[None]:
    if "\0" in str(path):
        raise InputError("a folder's name cannot hold a NUL character")
    with system_errors(str(path)):
        yield
