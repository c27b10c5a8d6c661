"""Changes a mirror among other writers, and over a failing network: packs first, then the head."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from kstore.model.errors import DamagedError, RemoteError
from kstore.model.limits import KIB
from kstore.model.progress import Progress
from kstore.storage.head import Head, encode_head
from kstore.storage.merging import copy_packs, due_merge
from kstore.storage.pack import PackRef
from kstore.storage.pack_reader import PackReader
from kstore.storage.pack_writer import PackWriter
from kstore.sync.download import Download
from kstore.sync.errors import BadPackError, UnreachableError
from kstore.sync.mirror import Mirror, orphaned_summaries
from kstore.sync.outgoing import Outgoing, scratch_folder
from kstore.sync.protocol import SUMMARIES
from kstore.sync.recent.summaries import summary_file, summary_path
from kstore.sync.transports.base import WritableTransport
from kstore.sync.transports.pace import pause

_SWAP_ATTEMPTS = 100
_MOST_UNANSWERED = 3
_MERGE_ATTEMPTS = 3
"""Only a rival's merge spoils an attempt, and that rival then looks at the head again."""
_SMALL_PACK_BYTES = 64 * KIB
_MOST_SMALL_PACKS = 32


class MirrorWriter:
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
        with scratch_folder() as folder:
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
        from kstore.sync.recent.summarising import summary_of

        self.transport.write_file(summary_path(pack.name), summary_of(reader, pack))


def _due_where_kept(packs: Sequence[PackRef]) -> Sequence[PackRef]:
    """Git keeps the packs that a merge replaces, so there only small ones are merged, seldom."""
    small = list(takewhile(lambda pack: pack.size < _SMALL_PACK_BYTES, reversed(packs)))
    is_due = len(small) >= _MOST_SMALL_PACKS or sum(p.size for p in small) >= 4 * _SMALL_PACK_BYTES
    return small[::-1] if is_due else ()
