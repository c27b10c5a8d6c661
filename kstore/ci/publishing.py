"""Publishes a store's pages beside its mirror."""

from pathlib import Path

from kstore.ci.options import JobStore
from kstore.model.errors import RemoteError
from kstore.site import paths
from kstore.site.ownership import is_ours
from kstore.storage.head import HEAD
from kstore.sync.protocol import PURGED
from kstore.sync.transports import open_transport
from kstore.sync.transports.base import WritableTransport

_ATTEMPTS = 5
_LARGEST_PAGE = 1 << 28


def publish_pages(store: JobStore, url: str, folder: Path) -> None:
    """Builds the pages in `folder` from the whole history, and writes those that changed."""
    with open_transport(url) as transport:
        if not isinstance(transport, WritableTransport) or transport.merges_itself:
            raise RemoteError(f"{url} takes no pages; `kstore serve` shows its own")
        for _ in range(_ATTEMPTS):
            head = transport.read_head()
            store.pull(url)
            store.site(folder, lean=True)
            changes = _changes(transport, _built_pages(folder))
            if head is not None and transport.change_files(changes, head):
                return
    raise RemoteError(f"{url} changed {_ATTEMPTS} times while the pages were built")


def _built_pages(folder: Path) -> dict[str, Path]:
    """A site's folder is a mirror too, whose own files are left out."""
    files = [*folder.iterdir(), *(f for name in paths.FOLDERS for f in (folder / name).glob("*"))]
    found = {file.relative_to(folder).as_posix(): file for file in files if file.is_file()}
    return {path: file for path, file in found.items() if path not in (HEAD, PURGED)}


def _changes(transport: WritableTransport, pages: dict[str, Path]) -> dict[str, bytes | None]:
    present = [file.name for file in transport.list_files("") if file.name in pages]
    present += (f"{name}/{f.name}" for name in paths.FOLDERS for f in transport.list_files(name))
    transport.prefetch(present)
    changes: dict[str, bytes | None] = {}
    for path in dict.fromkeys([*present, *pages]):
        old = transport.read_file(path, _LARGEST_PAGE)
        new = pages[path].read_bytes() if path in pages else None
        is_foreign = bool(old) and not is_ours(path, old or b"")
        if is_foreign and new is not None and is_ours(path, new):
            raise RemoteError(
                f"{transport.url}: {path} was not written by kstore, and the pages need that name; "
                "move the file, or give the mirror a folder of its own"
            )
        if old != new and not (is_foreign and new is None):
            changes[path] = new
    return changes
