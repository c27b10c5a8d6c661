"""Reaches a mirror in a folder, which may be a store in use. The store's lock guards the swap."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import accumulate
from pathlib import Path
from typing import IO

from kstore.core.model.errors import DamagedError, InputError, RemoteError, abridge
from kstore.core.storage.files import (
    Files,
    LocalFiles,
    require_own_local,
    system_errors,
    write_file,
    write_stream,
)
from kstore.core.storage.folder import (
    HEAD,
    MAX_HEAD_BYTES,
    Head,
    PackFolder,
    decode_head,
    encode_head,
)
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.storage.unfinished import mark_unfinished, unfinished_packs, unmark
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
from kstore.core.system.disk import read_at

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
        return open_bundle(address)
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


# A bundle is a mirror in one file: a header, the packs, the head, and the head's length.


MAGIC = b"KSTBNDL\n"
_LENGTH_BYTES = 4


def open_bundle(url: str) -> "BundleTransport":
    with system_errors(url, RemoteError):
        return BundleTransport(url, Path(url).open("rb"))


def bundle_chunks(packs: Iterable[tuple[PackRef, Content]]) -> Iterator[bytes]:
    yield MAGIC
    listed = []
    for pack, content in packs:
        listed.append(pack)
        yield from content()
    head = encode_head(Head.new()._replace(packs=tuple(listed)))
    yield head + len(head).to_bytes(_LENGTH_BYTES)


class BundleTransport(Transport):
    """The file stays open, so a bundle that is replaced meanwhile is still read whole."""

    def __init__(self, url: str, file: IO[bytes]) -> None:
        super().__init__(url)
        self._file = file
        self._starts: dict[PackRef, int] = {}

    def read_head(self) -> HeadFile:
        if self._read(0, len(MAGIC)) != MAGIC:
            raise RemoteError(f"{self.url} is a file, but not a kstore bundle")
        end = os.fstat(self._file.fileno()).st_size - _LENGTH_BYTES
        length = int.from_bytes(self._read(end, _LENGTH_BYTES))
        damaged = RemoteError(f"{self.url} is damaged or cut short; copy the bundle again")
        if length > min(MAX_HEAD_BYTES, end - len(MAGIC)):
            raise damaged
        data = self._read(end - length, length)
        try:
            packs = decode_head(data, self.url).packs
        except DamagedError:
            raise damaged from None
        *starts, end_of_packs = accumulate((pack.size for pack in packs), initial=len(MAGIC))
        if end_of_packs != end - length:
            raise damaged
        self._starts = dict(zip(packs, starts, strict=True))
        return HeadFile(data)

    def read_range(self, pack: PackRef, offset: int, length: int) -> bytes:
        if pack not in self._starts:
            raise BadPackError(f"{pack.path} is missing")
        return self._read(self._starts[pack] + offset, min(length, pack.size - offset))

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int, length: int) -> bytes:
        with system_errors(self.url, RemoteError):
            data = read_at(self._file.fileno(), offset, length)
        self.received += len(data)
        return data
