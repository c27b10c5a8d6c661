"""Reads a mirror over a transport, while others may be writing to it.

A `Mirror` has the checked head, and reads pack tables. A `Download` keeps chosen blocks in a
temporary file. An `Inventory` joins the two for a reader that wants objects from many packs, and
tells a pack that was merged away from one that is damaged.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import groupby
from typing import IO, NamedTuple, Self, TypeVar

from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import DamagedError, RemoteError
from kstore.core.model.limits import MIB
from kstore.core.model.progress import Progress
from kstore.core.storage.head import CUT_OFF, HEAD, Head, check_head
from kstore.core.storage.packs import HEADER_BYTES, Block, PackReader, PackRef
from kstore.core.sync.results import BadHeadError, BadPackError, NoMirrorError, Problems
from kstore.core.sync.state import MirrorState
from kstore.core.sync.transports.base import (
    HeadFile,
    Transport,
)
from kstore.core.system.disk import read_at

_MOST_BAD_PACKS = 100
"""A mirror could list new packs without end and have none of them, so a reader gives up."""
_REQUEST_BYTES = 8 * MIB

T = TypeVar("T")


class PackTable(NamedTuple):
    pack: PackRef
    blocks: list[Block]
    data: bytes


class Mirror:
    """A mirror, as of the head that was last read."""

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
        data = self.read_up_to(pack, offset, length)
        if len(data) != length:
            raise BadPackError(f"{pack.path} is cut short")
        return data

    def read_up_to(self, pack: PackRef, offset: int, length: int) -> bytes:
        """A store's folder is a mirror too, and its head can have inline packs."""
        if pack.content:
            return pack.content[offset : offset + length]
        return self.transport.read_range(pack, offset, length)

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
            checked = check_head(head_file.data, f"{self.url}/{HEAD}")
            # A store's head changes again at once if it was read in the middle of an append.
            if checked.is_cut_off and self.transport.read_head() == head_file:
                raise DamagedError(f"{self.url}/{HEAD} {CUT_OFF}")
            return head_file, checked.head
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


def _decoded_table(pack: PackRef, data: bytes) -> PackTable:
    try:
        return PackTable(pack, PackReader(lambda name, offset, length: data).table(pack), data)
    except DamagedError as error:
        raise BadPackError(str(error)) from None


class Download:
    """A copy of parts of a mirror's packs, so that no lock waits on a network.

    Each pack has a stretch of one sparse file, so `reader` takes the pack's own offsets.
    """

    def __init__(self, mirror: Mirror, progress: Progress) -> None:
        self._mirror, self._progress = mirror, progress
        self._starts: dict[str, int] = {}
        self._end = 0
        self._fetched: set[tuple[str, tuple[int, int]]] = set()
        self.reader = PackReader(self._read)

    def fetch(self, pack: PackRef, blocks: Sequence[Block]) -> None:
        """Copies those of a pack's blocks that are not here yet. Raises BadPackError."""
        self._copy(pack, [(block.offset, block.size) for block in blocks])

    def fetch_whole(self, table: PackTable) -> None:
        """Copies all of a pack. Raises BadPackError."""
        pack = table.pack
        self._copy(pack, [(0, HEADER_BYTES), *((b.offset, b.size) for b in table.blocks)])
        self._write(pack, pack.size - pack.table_size, table.data)

    def clear(self) -> None:
        """Gives back the room that the copies take."""
        if file := vars(self).pop("_file", None):
            file.close()
        self._starts, self._end, self._fetched = {}, 0, set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    @cached_property
    def _file(self) -> IO[bytes]:
        from tempfile import TemporaryFile

        return TemporaryFile()

    def _copy(self, pack: PackRef, spans: list[tuple[int, int]]) -> None:
        spans = [span for span in spans if (pack.name, span) not in self._fetched]
        done, total = 0, sum(size for _, size in spans)
        for offset, length in joined_spans(spans):
            self._write(pack, offset, self._mirror.read(pack, offset, length))
            done += length
            self._progress("Fetching", done, total)
        self._fetched.update((pack.name, span) for span in spans)

    def _write(self, pack: PackRef, offset: int, data: bytes) -> None:
        if pack.name not in self._starts:
            self._starts[pack.name] = self._end
            self._end += pack.size
        self._file.seek(self._starts[pack.name] + offset)
        self._file.write(data)
        self._file.flush()

    def _read(self, name: str, offset: int, length: int) -> bytes:
        return read_at(self._file.fileno(), self._starts[name] + offset, length)


def joined_spans(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Makes requests of offsets and lengths: it joins neighbours, and splits long ones."""
    joined: list[list[int]] = []
    for offset, size in spans:
        if joined and joined[-1][1] == offset:
            joined[-1][1] += size
        else:
            joined.append([offset, offset + size])
    for start, end in joined:
        for offset in range(start, end, _REQUEST_BYTES):
            yield offset, min(_REQUEST_BYTES, end - offset)


class _MergedMeanwhileError(Exception):
    pass


class Inventory:
    """Reads tables as they are needed. A damaged pack is left out, and named in `problems`."""

    def __init__(self, mirror: Mirror, progress: Progress, state: MirrorState | None) -> None:
        """With a state, large tables are kept for the next time."""
        self._download = Download(mirror, progress)
        self.mirror, self.reader = mirror, self._download.reader
        self.packs = mirror.head.packs
        self.problems = Problems()
        self._state = state
        self._tables: dict[str, PackTable] = {}
        self._damaged: set[str] = set()

    def following_merges(self, work: Callable[[], T]) -> T:
        """Runs `work`, and again with the new `packs` whenever a merge takes one from under it."""
        while True:
            self.packs = self.mirror.head.packs
            with suppress(_MergedMeanwhileError):
                return work()

    @contextmanager
    def _reading(self, pack: PackRef) -> Iterator[None]:
        """Ends the block early if the pack turns out to be missing or damaged."""
        try:
            yield
        except BadPackError as error:
            self.restart_if_dropped(pack)
            self._damaged.add(pack.name)
            self.problems.add(error)

    def restart_if_dropped(self, pack: PackRef) -> None:
        if self.mirror.has_dropped(pack):
            raise _MergedMeanwhileError

    def blocks_of(self, pack: PackRef) -> list[Block]:
        if pack.name not in self._tables and pack.name not in self._damaged:
            with self._reading(pack):
                self._tables[pack.name] = self.mirror.table(pack, self._state)
        return [] if pack.name in self._damaged else self._tables[pack.name].blocks

    def blocks(self) -> Iterator[Block]:
        self.prefetch_tables(self.packs)
        return (block for pack in self.packs for block in self.blocks_of(pack))

    def prefetch_tables(self, packs: Iterable[PackRef]) -> None:
        self.mirror.prefetch_tables((p for p in packs if p.name not in self._tables), self._state)

    def fetch(self, blocks: Iterable[Block]) -> list[Block]:
        """Returns the blocks that `reader` can now read. They have yet to be checked."""
        packs, fetched = {pack.name: pack for pack in self.packs}, []
        groups = [(name, list(own)) for name, own in groupby(blocks, lambda block: block.pack)]
        self.mirror.transport.prefetch([packs[name].path for name, _ in groups])
        for name, wanted in groups:
            table = self._tables.get(name)
            with self._reading(packs[name]):
                if table and len(wanted) == len(table.blocks):
                    self._download.fetch_whole(table)
                else:
                    self._download.fetch(packs[name], wanted)
                fetched += wanted
        return fetched

    def blob(self, block: Block) -> bytes | None:
        """Returns a blob's content, unless it is damaged."""
        with suppress(DamagedError):
            if block.type == ObjectType.BLOB and self.fetch([block]):
                # It is hashed before it is kept, since a false one could expand to a gigabyte.
                for _ in self.reader.blob_chunks(block):
                    pass
                return b"".join(self.reader.blob_chunks(block))
        return None

    def clear(self) -> None:
        """Lets go of the tables and the blocks that have been read."""
        self._tables.clear()
        self._download.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()
