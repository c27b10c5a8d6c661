"""Changes a mirror among other writers, and over a failing network: packs first, then the head.

Packs are always written anew, in a temporary folder. Each so has a nonce of its own, which makes it
a pack that no other writer can list, and that its own writer may delete.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kstore.core.model.errors import DamagedError, RemoteError
from kstore.core.model.limits import KIB, MIB
from kstore.core.model.progress import Progress
from kstore.core.storage.files import LocalFiles
from kstore.core.storage.folder import PackFolder, copy_packs, due_merge
from kstore.core.storage.head import Head, encode_head
from kstore.core.storage.pack_writer import PackWriter
from kstore.core.storage.packs import MAX_PACK_BYTES, PACKS, Block, PackReader, PackRef, split_block
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.leftovers import orphaned_summaries
from kstore.core.sync.mirror import Download, Mirror
from kstore.core.sync.results import BadPackError, UnreachableError
from kstore.core.sync.summaries import summary_file, summary_path
from kstore.core.sync.transports.base import SUMMARIES, WritableTransport, pause
from kstore.core.system.disk import read_stream

BATCH_BYTES = MAX_PACK_BYTES - 4 * MIB
"""How much is packed before it is sent."""
_SWAP_ATTEMPTS = 100
_MOST_UNANSWERED = 3
_MERGE_ATTEMPTS = 3
"""Only a rival's merge spoils an attempt, and that rival then looks at the head again."""
_SMALL_PACK_BYTES = 64 * KIB
_MOST_SMALL_PACKS = 32


class Outgoing(NamedTuple):
    """A new pack that waits in a temporary folder."""

    pack: PackRef
    folder: PackFolder
    progress: Progress

    def ids(self) -> set[bytes]:
        return {i for block in self.folder.reader.table(self.pack) for i in block.ids}

    def content(self) -> Iterator[bytes]:
        done = 0
        for chunk in read_stream(
            partial(self.folder.read_range, self.pack.name), 0, self.pack.size
        ):
            yield chunk
            done += len(chunk)
            self.progress("Sending", done, self.pack.size)


class MirrorWriter:
    """Sends packs and their summaries to a mirror, and swaps its head."""

    def __init__(
        self, mirror: Mirror, transport: WritableTransport, progress: Progress, has_revisions: bool
    ) -> None:
        """Packs get summaries if the writer `has_revisions`, or the mirror has summaries."""
        self.mirror, self.transport, self._progress = mirror, transport, progress
        self.summarises = not transport.merges_itself and (
            has_revisions or bool(transport.list_files(SUMMARIES))
        )

    def send(self, outgoing: Outgoing) -> None:
        """Writes a pack, which no head lists yet."""
        self.transport.write_pack(outgoing.pack, outgoing.content)
        if self.summarises:
            self._write_summary(outgoing.pack, outgoing.folder.reader)

    def send_new(self, fill: Callable[[PackWriter], object]) -> list[PackRef]:
        """Writes what `fill` adds to a writer, as packs that no head lists yet."""
        with _scratch_folder() as folder:
            writer = PackWriter(folder.files, pack_bytes=self.transport.largest_pack)
            with writer.abandoned_on_error():
                fill(writer)
                packs = writer.finish()
            for pack in packs:
                self.send(Outgoing(pack, folder, self._progress))
        return packs

    def change_head(self, change: Callable[[], Head | None]) -> None:
        """Swaps in `change()`, which works from `mirror.head`, unless that gives None.

        A swap that seems to fail may have happened, so `change` must look for its own earlier work.
        """
        mirror, unanswered = self.mirror, 0
        for attempt in range(_SWAP_ATTEMPTS):
            mirror.refresh()
            head = change()
            if head is None:
                return
            try:
                if self.transport.swap_head(mirror.head_file, encode_head(head)):
                    mirror.head = head
                    return
            except UnreachableError:
                unanswered += 1
                if unanswered == _MOST_UNANSWERED:
                    raise
            pause(attempt)
        raise RemoteError(
            f"{mirror.url}: other writers got in first {_SWAP_ATTEMPTS} times; "
            "nothing was lost, push again"
        )

    def replace(self, inputs: Sequence[PackRef], outputs: Sequence[PackRef]) -> None:
        """Lists `outputs` in the place of `inputs`, unless a rival has replaced one of those."""
        self.change_head(lambda: self.mirror.head.swapped(inputs, outputs))
        # An input has gone either way, so no swap that is still on its way can list the outputs.
        for pack in (*inputs, *outputs):
            if pack not in self.mirror.head.packs:
                self.remove(pack)

    def remove(self, pack: PackRef) -> None:
        """Deletes a pack that no head lists, and its summary."""
        if self.summarises:
            self.transport.remove_file(summary_path(pack.name))
        self.transport.remove_pack(pack)

    def rewrite(self, inputs: Sequence[PackRef], without: Iterable[bytes] = ()) -> list[PackRef]:
        """Replaces packs by a copy that leaves out some ids. Raises BadPackError."""
        self.transport.prefetch([pack.path for pack in inputs])
        with Download(self.mirror, self._progress) as download:
            for table in map(self.mirror.table, inputs):
                download.fetch_whole(table)
            try:
                outputs = self.send_new(lambda to: copy_packs(inputs, download.reader, to, without))
            except DamagedError as error:
                raise BadPackError(str(error)) from None
        self.replace(inputs, outputs)
        return outputs

    def merge_if_due(self, seen: set[str]) -> None:
        """Keeps the packs few. A merger of packs that are all in `seen` is added to it."""
        due = _due_where_kept if self.transport.keeps_history else due_merge
        for _ in range(_MERGE_ATTEMPTS):
            inputs = due(self.mirror.head.packs)
            while inputs and set(inputs).issubset(self.mirror.head.packs):
                try:
                    outputs = self.rewrite(inputs)
                except BadPackError:
                    # A damaged pack waits for a repair, and so do those before it.
                    self.mirror.refresh()
                    inputs = due(inputs[1:])
                else:
                    if seen.issuperset(pack.name for pack in inputs):
                        seen.update(pack.name for pack in outputs)

    def complete_summaries(self) -> None:
        """Summarises the packs that older releases wrote, and clears up after their merges."""
        if not self.summarises:
            return
        present = {file.name for file in self.transport.list_files(SUMMARIES)}
        # A bucket may let files be read that it does not list.
        unseen = (pack for pack in self.mirror.head.packs if pack.name not in present)
        lacking = [pack for pack in unseen if summary_file(self.mirror, pack) is None]
        self.transport.prefetch([pack.path for pack in lacking])
        for pack in lacking:
            try:
                self.summarise(pack)
            except (BadPackError, DamagedError):
                if not self.mirror.has_dropped(pack):
                    raise
        if present - {pack.name for pack in self.mirror.head.packs}:
            for path in orphaned_summaries(self.transport):
                self.transport.remove_file(path)

    def summarise(self, pack: PackRef) -> None:
        table = self.mirror.table(pack)
        with Download(self.mirror, self._progress) as download:
            download.fetch_whole(table)
            self._write_summary(pack, download.reader)

    def _write_summary(self, pack: PackRef, reader: PackReader) -> None:
        from kstore.core.sync.summarising import summary_of

        self.transport.write_file(summary_path(pack.name), summary_of(reader, pack))


def _due_where_kept(packs: Sequence[PackRef]) -> Sequence[PackRef]:
    """Git keeps the packs that a merge replaces, so there only small ones are merged, seldom."""
    small = list(takewhile(lambda pack: pack.size < _SMALL_PACK_BYTES, reversed(packs)))
    is_due = len(small) >= _MOST_SMALL_PACKS or sum(p.size for p in small) >= 4 * _SMALL_PACK_BYTES
    return small[::-1] if is_due else ()


def outgoing_packs(
    repository: Repository, wanted: set[bytes], largest_pack: int = MAX_PACK_BYTES
) -> Iterator[Outgoing]:
    """Packs the wanted objects in order of arrival, and takes each pack's ids out of `wanted`.

    The caller may take out more between packs. No lock is held meanwhile.
    """
    while wanted:
        with _scratch_folder() as folder:
            for pack in repository.read(partial(_write_batch, folder, wanted, largest_pack)):
                outgoing = Outgoing(pack, folder, repository.progress)
                yield outgoing
                wanted -= outgoing.ids()


def _write_batch(
    folder: PackFolder, wanted: set[bytes], largest_pack: int, view: Snapshot
) -> list[PackRef]:
    writer = PackWriter(folder.files, pack_bytes=largest_pack)
    with writer.abandoned_on_error():
        _fill(writer, wanted, view)
        return writer.finish()


def _fill(writer: PackWriter, wanted: set[bytes], view: Snapshot) -> None:
    copied: set[bytes] = set()
    size, damage = 0, DamagedError("the index lists objects that no pack holds")
    # Newer packs can hold good copies of what is damaged in older ones, so damage is passed over.
    for block in (block for pack in view.head.packs for block in view.reader.table(pack)):
        ids = block.ids
        chosen = wanted.intersection(ids) - copied
        if not chosen:
            continue
        size += (block.size + len(block.packed_ids)) * len(chosen) // len(ids)
        if copied and size > BATCH_BYTES:
            break
        if view.reader.is_intact(block):
            _copy(block, chosen, view.reader, writer)
            copied |= chosen
        else:
            damage = block.wrong_checksum()
    if not copied:
        raise damage


def _copy(block: Block, chosen: set[bytes], reader: PackReader, writer: PackWriter) -> None:
    ids = block.ids
    if block.is_full and len(chosen) == len(ids):
        writer.copy_block(block, reader.stored_chunks(block))
        return
    for object_id, data in dict(
        zip(ids, split_block(block, reader.stored(block)), strict=True)
    ).items():
        if object_id in chosen:
            writer.add(block.type, object_id, data)


@contextmanager
def _scratch_folder() -> Iterator[PackFolder]:
    with TemporaryDirectory(prefix="kstore-") as path:
        (Path(path) / PACKS).mkdir()
        yield PackFolder(LocalFiles(Path(path)))
