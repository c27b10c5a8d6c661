"""Reads a mirror's head and tables over a transport, and checks them."""

import math
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from kstore.model.errors import DamagedError, RemoteError
from kstore.storage.files import MARK, is_temporary_name, starts_as_ours
from kstore.storage.head import HEAD, Head, decode_head
from kstore.storage.pack import PACKS, Block, PackRef
from kstore.storage.pack_reader import PackReader
from kstore.sync.errors import BadHeadError, BadPackError, NoMirrorError
from kstore.sync.mirror_state import MirrorState
from kstore.sync.protocol import SUMMARIES
from kstore.sync.transports.base import HeadFile, ListedFile, Transport, WritableTransport

_MOST_BAD_PACKS = 100
"""A mirror could list new packs without end and have none of them, so a reader gives up."""


class PackTable(NamedTuple):
    pack: PackRef
    blocks: list[Block]
    data: bytes


class Mirror:
    def __init__(self, transport: Transport, head_file: HeadFile | None = None) -> None:
        """Reads the head, unless it is given."""
        self.transport, self.url = transport, transport.url
        self.head_file, self.head = self._decoded(head_file or transport.read_head())
        self._bad_packs = 0

    def refresh(self) -> None:
        head_file, head = self._decoded(self.transport.read_head())
        if head.store_id != self.head.store_id or head.counter < self.head.counter:
            raise RemoteError(f"{self.url}: its head was replaced by another or an older one")
        self.head_file, self.head = head_file, head

    def has_dropped(self, pack: PackRef) -> bool:
        """Reads the head again, to tell a pack that was merged away from one that is damaged."""
        self._bad_packs += 1
        if self._bad_packs > _MOST_BAD_PACKS:
            raise RemoteError(
                f"{self.url}: more than {_MOST_BAD_PACKS} of its packs are missing or damaged, "
                f"the last being {pack.path}"
            )
        self.refresh()
        return pack not in self.head.packs

    def read(self, pack: PackRef, offset: int, length: int) -> bytes:
        data = self.transport.read_range(pack, offset, length)
        if len(data) != length:
            raise BadPackError(f"{pack.path} is cut short")
        return data

    def prefetch_tables(self, packs: Iterable[PackRef], state: MirrorState | None) -> None:
        """Says that these packs' tables are read next, apart from those that the state keeps."""
        self.transport.prefetch([p.path for p in packs if not (state and state.has_table(p))])

    def table(self, pack: PackRef, state: MirrorState | None = None) -> PackTable:
        """Reads a pack's table. With a state, a large table is fetched only once."""
        if state and (kept := state.kept_table(pack)):
            with suppress(BadPackError):
                return _decoded_table(pack, kept)
        table = _decoded_table(pack, self.read(pack, pack.size - pack.table_size, pack.table_size))
        if state:
            state.keep_table(pack, table.data)
        return table

    def _decoded(self, head_file: HeadFile | None) -> tuple[HeadFile, Head]:
        if head_file is None:
            raise NoMirrorError(
                f"{self.url}: no mirror is there (it has no head); check the address"
            )
        try:
            return head_file, decode_head(head_file.data, f"{self.url}/{HEAD}")
        except DamagedError as error:
            is_page = head_file.data.lstrip()[:1] == b"<"
            raise BadHeadError(
                f"{error}{': it looks like a web page' if is_page else ''}"
            ) from None


def current_mirror(transport: Transport, state: MirrorState) -> Mirror:
    """Reads the head, and refuses one that is older than the state remembers.

    The state must be loaded first, or a rival pull could make this head look old.
    """
    mirror = Mirror(transport)
    newest = state.newest_counter(mirror.head)
    if mirror.head.counter < newest:
        raise RemoteError(
            f"{mirror.url} shows an older head (number {mirror.head.counter}) than it did before "
            f"({newest}): it is stale or was rolled back. Try later, or push to bring it forward, "
            "or use `kstore remote remove` to forget what it showed"
        )
    return mirror


def is_pack_name(name: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", name) is not None


def orphaned_summaries(transport: WritableTransport, going: Container[str] = ()) -> list[str]:
    """Returns the paths of the summaries whose packs have gone, or are among the paths `going`."""
    # A writer sends a pack before its summary, so the summaries are listed first.
    names = {file.name for file in transport.list_files(SUMMARIES) if is_pack_name(file.name)}
    names -= {f.name for f in transport.list_files(PACKS) if f"{PACKS}/{f.name}" not in going}
    return _marked(transport, [f"{SUMMARIES}/{name}" for name in sorted(names)])


def half_written_files(transport: WritableTransport, before: float = math.inf) -> list[str]:
    """Returns the paths of the unfinished packs and summaries that last changed before a time."""
    paths = [
        f"{folder}/{file.name}"
        for folder in (PACKS, SUMMARIES)
        for file in transport.list_files(folder)
        if is_temporary_name(file.name) and file.modified < before
    ]
    return _marked(transport, paths)


def _marked(transport: Transport, paths: list[str]) -> list[str]:
    transport.prefetch(paths)
    starts = {path: transport.read_file(path, len(MARK)) for path in paths}
    return [path for path, start in starts.items() if start is not None and starts_as_ours(start)]


def describe_pack(transport: Transport, file: ListedFile) -> PackRef:
    """Works out the head's entry for a pack that is not listed. Raises BadPackError."""
    unknown = PackRef(file.name, file.size, 0, 0)
    reader = PackReader(lambda name, offset, length: transport.read_range(unknown, offset, length))
    try:
        return reader.describe(file.name, file.size)
    except DamagedError as error:
        raise BadPackError(str(error)) from None


def _decoded_table(pack: PackRef, data: bytes) -> PackTable:
    try:
        return PackTable(pack, PackReader(lambda name, offset, length: data).table(pack), data)
    except DamagedError as error:
        raise BadPackError(str(error)) from None
