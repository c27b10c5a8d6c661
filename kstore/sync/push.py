"""Push: for each pack of objects that the mirror lacks, write the pack, then swap the head."""

from contextlib import suppress

from kstore.model.errors import RemoteError, StoreError
from kstore.storage.files import system_errors
from kstore.storage.head import Head, encode_head
from kstore.storage.pack import PackRef
from kstore.storage.repository import Repository
from kstore.sync.errors import BadPackError, UnreachableError
from kstore.sync.mirror import Mirror
from kstore.sync.mirror_state import MirrorState
from kstore.sync.outgoing import outgoing_packs
from kstore.sync.results import Problems, Pushed
from kstore.sync.swapping import change_head
from kstore.sync.transports.base import HeadFile, Transport, WritableTransport
from kstore.sync.upkeep import merge_if_due


def push(repository: Repository, transport: Transport, *, dry_run: bool = False) -> Pushed:
    if not isinstance(transport, WritableTransport):
        transport.read_head()
        raise RemoteError(f"{transport.url} is read-only; `kstore bundle` writes a new bundle")
    with system_errors(repository.files.location):
        return _Push(repository, transport, dry_run).run()


class _Push:
    def __init__(self, repository: Repository, transport: WritableTransport, dry_run: bool) -> None:
        self._repository, self._transport, self._dry_run = repository, transport, dry_run
        self._ledger = MirrorState(repository, transport, read_only=dry_run)
        self._unsent = repository.read(lambda view: view.objects.all_ids())
        self._counted: set[PackRef] = set()
        """The mirror's packs whose objects have been taken out of `_unsent`."""
        self._warnings = Problems()
        head_file = self._existing_head()
        self._created = head_file is None
        self._mirror = self._connect(head_file)

    def run(self) -> Pushed:
        self._count_new_packs()
        lacked, size = len(self._unsent), 0
        if self._dry_run:
            size = sum(out.pack.size for out in outgoing_packs(self._repository, self._unsent))
        else:
            self._resume()
            size = self._send()
            self._tidy()
        return Pushed(
            remote=self._mirror.url,
            objects=lacked,
            bytes=size,
            created=self._created,
            warnings=self._warnings.lines,
            dry_run=self._dry_run,
        )

    def _existing_head(self) -> HeadFile | None:
        transport = self._transport
        head_file = transport.read_head()
        if head_file is not None or not transport.has_packs():
            return head_file
        # A head is written before any pack, so a rival's new mirror has one by now.
        if head_file := transport.read_head():
            return head_file
        raise RemoteError(
            f"{transport.url} has packs but no head, and a new head would hide them; "
            "run `kstore verify --repair` on it, or push somewhere else"
        )

    def _connect(self, head_file: HeadFile | None) -> Mirror:
        transport, empty = self._transport, encode_head(Head.new())
        if self._dry_run:
            return Mirror(transport, head_file or HeadFile(empty))
        mirror = head_file and Mirror(transport, head_file)
        transport.prepare()
        if mirror is None or not self._ledger.is_probed:
            transport.probe()
            self._ledger.is_probed = True
        if mirror is None:
            # If a rival creates the mirror first, theirs will do.
            with suppress(UnreachableError):
                transport.swap_head(None, empty)
        return mirror or Mirror(transport)

    def _count_new_packs(self) -> None:
        mirror = self._mirror
        while pack := next((p for p in mirror.head.packs if p not in self._counted), None):
            self._counted.add(pack)
            try:
                for block in mirror.table(pack, self._ledger).blocks:
                    self._unsent.difference_update(block.ids)
            except BadPackError as error:
                if not mirror.has_dropped(pack):
                    self._warnings.add(error)

    def _resume(self) -> None:
        """Lists the packs that an interrupted push had finished writing."""
        for pack in self._ledger.uploads:
            with suppress(BadPackError):
                self._list(
                    pack, {i for block in self._mirror.table(pack).blocks for i in block.ids}
                )

    def _send(self) -> int:
        size = 0
        for outgoing in outgoing_packs(self._repository, self._unsent):
            self._ledger.uploads = [outgoing.pack]
            self._ledger.save(self._mirror.head)
            self._transport.write_pack(outgoing.pack, outgoing.content)
            self._list(outgoing.pack, outgoing.ids())
            self._ledger.seen.add(outgoing.pack.name)
            size += outgoing.pack.size
        self._ledger.uploads = []
        return size

    def _list(self, pack: PackRef, ids: set[bytes]) -> None:
        """Returns once the mirror has the objects, in this pack or in others."""
        mirror = self._mirror
        self._counted.add(pack)

        def with_pack() -> Head | None:
            self._count_new_packs()
            # This also keeps a pack that was listed, merged and deleted from being listed again.
            if pack in mirror.head.packs or self._unsent.isdisjoint(ids):
                return None
            return self._next_head(pack)

        change_head(mirror, self._transport, with_pack)
        self._unsent -= ids
        if pack not in mirror.head.packs:
            with suppress(RemoteError):
                self._transport.remove_pack(pack)

    def _tidy(self) -> None:
        mirror, transport = self._mirror, self._transport

        def is_behind() -> bool:
            return mirror.head.counter < self._ledger.newest_counter(mirror.head)

        if is_behind():
            change_head(mirror, transport, lambda: self._next_head() if is_behind() else None)
        if not transport.merges_itself:
            # The objects are safe by now, and the next push merges what this one could not.
            try:
                merge_if_due(mirror, transport, self._ledger, self._repository.progress)
            except (StoreError, OSError) as error:
                self._warnings.add(f"its packs could not be merged: {error}")
        self._ledger.save(mirror.head)

    def _next_head(self, *added: PackRef) -> Head:
        """A mirror that was restored from a backup goes past every counter that it has shown."""
        head = self._mirror.head
        return Head(head.store_id, self._ledger.newest_counter(head) + 1, (*head.packs, *added))
