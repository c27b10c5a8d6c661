"""A bundle is a mirror in one file: a header, the packs, the head, and the head's length."""

import os
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from kstore.core.model.errors import DamagedError, RemoteError
from kstore.core.storage.files import (
    system_errors,
)
from kstore.core.storage.head import MAX_HEAD_BYTES, Head, decode_head, encode_head
from kstore.core.storage.packs import PackRef
from kstore.core.sync.results import BadPackError
from kstore.core.sync.transports.base import (
    Content,
    HeadFile,
    Transport,
)
from kstore.core.system.disk import read_at

MAGIC = b"KSTBNDL\n"
_LENGTH_BYTES = 4


def bundle_chunks(packs: Iterable[tuple[PackRef, Content]]) -> Iterator[bytes]:
    yield MAGIC
    listed = []
    for pack, content in packs:
        listed.append(pack)
        yield from content()
    head = encode_head(Head.new()._replace(packs=tuple(listed)))
    yield head + len(head).to_bytes(_LENGTH_BYTES)


class BundleTransport(Transport):
    """Reads a bundle. The file stays open, so one that is replaced meanwhile is read whole."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        with system_errors(url, RemoteError):
            self._file = Path(url).open("rb")  # noqa: SIM115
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
