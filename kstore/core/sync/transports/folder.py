"""Reaches a mirror in a folder, which may be a store in use. The store's lock guards the swap."""

import os
import re
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from kstore.core.model.errors import InputError, RemoteError, abridge
from kstore.core.storage.files import (
    Files,
    LocalFiles,
    require_own_local,
    system_errors,
    write_file,
    write_stream,
)
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import HEAD, MAX_HEAD_BYTES
from kstore.core.storage.pack_writer import mark_unfinished, unfinished_packs, unmark
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.sync.results import BadPackError, quoted
from kstore.core.sync.transports.base import (
    Content,
    HeadFile,
    ListedFile,
    NetworkSettings,
    Transport,
    WritableTransport,
    checked_path,
    packs_of,
)
from kstore.core.sync.transports.bundle import BundleTransport

_GIT_FILES = {"HEAD", "objects", "refs"}
_GOOD_NEIGHBOURS = (
    r"(?i)\..*|tmp-[0-9a-f]+|head|local|summaries|purged|lost\+found"
    r"|(readme|license)(\..*)?|cname|robots\.txt|_headers|_redirects|desktop\.ini|thumbs\.db"
)


def normal_address(text: str) -> str:
    if text.lower().startswith("file://"):
        from urllib.request import url2pathname

        text = text.partition("://")[2].removeprefix("localhost")
        if not re.match("/|[A-Za-z]:", text):
            raise InputError("a file:// URL cannot name a host; give the folder's path")
        text = url2pathname(text.replace(os.sep, "/"))
    if not text or "\0" in text:
        raise InputError(f"{abridge(text)!r} is not a path")
    path = Path(os.path.realpath(text))
    # Unlike Path's, these two answer False where a folder cannot be searched.
    holds_a_store = os.path.isdir(path / ".kstore") and not os.path.isfile(path / HEAD)  # noqa: PTH112, PTH113
    return str(path / ".kstore" if holds_a_store else path)


def connect(address: str, settings: NetworkSettings) -> Transport:
    """A path that names a file is a bundle."""
    if os.path.isfile(address):  # noqa: PTH113
        return BundleTransport(address)
    return FolderTransport(LocalFiles(Path(address)))


class FolderTransport(WritableTransport):
    def __init__(self, files: Files) -> None:
        super().__init__(files.location)
        self._files = files

    def read_head(self) -> HeadFile | None:
        data = self.read_file(HEAD, MAX_HEAD_BYTES)
        return None if data is None else HeadFile(data)

    def read_range(self, pack: PackRef, offset: int, length: int) -> bytes:
        with self._errors(), suppress(FileNotFoundError):
            return self._read(pack.path, offset, length)
        raise BadPackError(f"{pack.path} is missing")

    def read_file(self, path: str, limit: int) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError):
            return self._read(checked_path(path), 0, limit + 1)
        return None

    def prepare(self) -> None:
        with self._errors():
            self._files.make_folder(PACKS)
            # This push may rely on a file that one which failed had renamed, but not synced.
            self._files.sync_folder(PACKS)
            self._files.sync_folder("")

    def has_packs(self) -> bool:
        with self._errors():
            with suppress(FileNotFoundError):
                self._require_room(self._files.names(""))
            return bool(PackFolder(self._files).pack_names())

    def write_pack(self, pack: PackRef, content: Content) -> None:
        with self._errors():
            mark_unfinished(self._files, pack.name)
            write_stream(self._files, pack.path, content())

    def swap_head(self, expected: HeadFile | None, data: bytes) -> bool:
        with self._errors(), self._files.lock():
            if self.read_head() != expected:
                return False
            # A purge or `gc` in a store may have deleted a pack while it was unlisted.
            for pack in packs_of(data) - packs_of(expected.data if expected else None):
                try:
                    self._files.stat(pack.path)
                except FileNotFoundError:
                    raise BadPackError(
                        f"{self.url}: {pack.path} was deleted before it was listed; push again"
                    ) from None
            write_file(self._files, HEAD, data)
            listed = {pack.name for pack in packs_of(data)}
            unmark(self._files, unfinished_packs(self._files) & listed)
            return True

    def remove_pack(self, pack: PackRef) -> None:
        super().remove_pack(pack)
        unmark(self._files, [pack.name])

    def write_file(self, path: str, data: bytes) -> None:
        with self._errors():
            self._files.make_folder(checked_path(path).rpartition("/")[0])
            write_file(self._files, path, data)

    def swap_file(self, path: str, expected: bytes, data: bytes) -> bool:
        with self._errors(), self._files.lock():
            if (self.read_file(path, len(expected)) or b"") != expected:
                return False
            self.write_file(path, data)
            return True

    def remove_file(self, path: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self._files.remove(checked_path(path))

    def list_files(self, folder: str) -> list[ListedFile]:
        listed = []
        with self._errors(), suppress(FileNotFoundError, NotADirectoryError):
            for name in self._files.names(folder):
                path = f"{folder}/{name}" if folder else name
                with suppress(FileNotFoundError):
                    if not Path(self.url, path).is_dir():
                        listed.append(ListedFile(name, *self._files.stat(path)))
        return listed

    def _require_room(self, names: list[str]) -> None:
        """A new mirror goes in a folder that is empty, is a web site, or was made ready for it."""
        if _GIT_FILES.issubset(names):
            raise RemoteError(
                f"{self.url} is a git repository, and nothing was pushed; "
                f"to keep the mirror on a branch of it, use git+{self.url}"
            )
        require_own_local(self._files)
        others = [name for name in names if not re.fullmatch(_GOOD_NEIGHBOURS, name)]
        if others and PACKS not in names and "index.html" not in names:
            raise RemoteError(
                f"{self.url} is not a mirror, and holds other files such as {quoted(others[0])}; "
                f"nothing was pushed. Choose a new folder, or make {PACKS}/ there to use this one"
            )

    def _read(self, name: str, offset: int, length: int) -> bytes:
        data = self._files.read(name, offset, length)
        self.received += len(data)
        return data

    def _errors(self) -> AbstractContextManager[None]:
        return system_errors(self.url, RemoteError)
