"""A push gives a mirror the objects that it lacks, and makes the mirror if there is none.

1. Read the mirror's tables, to see which of the store's objects it has.
2. Hold back what the mirror's list of purges names, and add this store's purges to that list.
3. Send the rest a pack at a time. A swap of the head lists each, so a push that is cut off keeps
   the packs that it finished, and rivals lose nothing.
4. Clean the mirror of purged objects, and merge its small packs.
"""

from contextlib import suppress

from kstore.core.model.errors import InputError, NotFoundError, RemoteError, StoreError
from kstore.core.model.kinds import BLOB, REVISION_KINDS, RUN_KINDS
from kstore.core.model.text import shell_line
from kstore.core.storage.files import system_errors
from kstore.core.storage.head import Head, encode_head
from kstore.core.storage.local import held_contenders, partial_mirrors
from kstore.core.storage.packs import Block, PackRef
from kstore.core.storage.repository import Repository
from kstore.core.sync.mirror import Mirror
from kstore.core.sync.mirror_writer import MirrorWriter, outgoing_packs
from kstore.core.sync.purging import MirrorPurges
from kstore.core.sync.remotes import list_remotes
from kstore.core.sync.results import (
    BadPackError,
    IncompletePushError,
    Problems,
    Pushed,
    UnreachableError,
)
from kstore.core.sync.state import MirrorState
from kstore.core.sync.summaries import UnusableSummaryError, blocks_concerning, read_summaries
from kstore.core.sync.transports import open_transport
from kstore.core.sync.transports.base import HeadFile, Transport, WritableTransport


def push(repository: Repository, transport: Transport, *, dry_run: bool = False) -> Pushed:
    with system_errors(repository.files.location):
        return _Push(repository, writable(transport), dry_run).run()


def push_all(repository: Repository, *, dry_run: bool = False) -> list[Pushed]:
    """Pushes once to each mirror that has a name, and raises only after it has tried them all."""
    names = {remote.url: remote.name for remote in list_remotes(repository)}
    if not names:
        raise NotFoundError("there is no remote; add one with `kstore remote add NAME URL`")
    pushed, problems = [], []
    for url, name in names.items():
        try:
            with open_transport(url, None) as transport:
                pushed.append(push(repository, transport, dry_run=dry_run))
        except (InputError, StoreError) as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise IncompletePushError(tuple(pushed), tuple(problems))
    return pushed


def writable(transport: Transport) -> WritableTransport:
    """Refuses a bundle, which is the one kind of mirror that has no way to be written."""
    if not isinstance(transport, WritableTransport):
        transport.read_head()
        raise RemoteError(f"{transport.url} is read-only; `kstore bundle` writes a new bundle")
    return transport


class _Push:
    def __init__(self, repository: Repository, transport: WritableTransport, dry_run: bool) -> None:
        self._repository, self._transport, self._dry_run = repository, transport, dry_run
        self._state = MirrorState(repository, transport, read_only=dry_run)
        self._unsent = repository.read(lambda view: view.objects.all_ids())
        self._counted: set[PackRef] = set()
        """The mirror's packs whose objects have been taken out of `_unsent`."""
        self._warnings = Problems()
        head_file = self._existing_head()
        self._created = head_file is None
        self._mirror = self._connect(head_file)
        has_revisions = repository.read(lambda view: bool(view.objects.revision_manifests()))
        self._writer = MirrorWriter(self._mirror, transport, repository.progress, has_revisions)
        self._purges = MirrorPurges(repository, self._writer, self._state, self._warnings)

    def run(self) -> Pushed:
        # 1.
        is_partial = bool(partial_mirrors(self._repository))
        if is_partial and self._created:
            self._warnings.add("this store holds only recent results, and so does the new mirror")
        if is_partial or 2 * len(self._unsent) < sum(p.objects for p in self._mirror.head.packs):
            self._count_by_summaries()
        self._count_new_packs()
        # 2.
        self._purges.hold_back(self._unsent)
        self._purges.warn_of_restoring(self._unsent)
        lacked, size, purged = len(self._unsent), 0, 0
        if self._dry_run:
            size = sum(out.pack.size for out in outgoing_packs(self._repository, self._unsent))
        else:
            self._purges.publish_list()
            # 3.
            self._resume()
            size = self._send()
            # 4.
            purged = self._purges.clean()
            self._tidy()
        return Pushed(
            remote=self._mirror.url,
            objects=lacked,
            bytes=size,
            created=self._created,
            warnings=self._warnings.lines,
            dry_run=self._dry_run,
            purged=purged,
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
            f"run `kstore verify --remote {shell_line([transport.url])} --repair`, "
            "or push somewhere else"
        )

    def _connect(self, head_file: HeadFile | None) -> Mirror:
        transport, empty = self._transport, encode_head(Head.new())
        if self._dry_run:
            return Mirror(transport, head_file or HeadFile(empty))
        mirror = head_file and Mirror(transport, head_file)
        transport.prepare()
        if mirror is None or not self._state.is_probed:
            transport.probe()
            self._state.is_probed = True
        if mirror is None:
            # If a rival creates the mirror first, theirs will do.
            with suppress(UnreachableError):
                transport.swap_head(None, empty)
        return mirror or Mirror(transport)

    def _count_by_summaries(self) -> None:
        """Reads only the rows that could list what a store holds which is small beside the mirror.

        A wrong summary can only cause an object to be sent twice, which a mirror allows.
        """
        mirror, packs = self._mirror, self._mirror.head.packs
        with suppress(UnusableSummaryError):
            summaries = read_summaries(mirror, packs)
            self._count(
                blocks_concerning(mirror, summaries, self._repository.read(held_contenders))
            )
            # Summaries only guess where blobs are, so blobs alone are looked for in every table.
            if set(self._unsent_kinds().values()) != {BLOB}:
                self._counted.update(packs)

    def _count_new_packs(self) -> None:
        mirror = self._mirror
        while packs := [pack for pack in mirror.head.packs if pack not in self._counted]:
            mirror.prefetch_tables(packs, self._state)
            for pack in (pack for pack in packs if pack in mirror.head.packs):
                self._counted.add(pack)
                try:
                    self._count(mirror.table(pack, self._state).blocks)
                except BadPackError as error:
                    if not mirror.has_dropped(pack):
                        self._warnings.add(f"{error}; `kstore verify --remote` can repair it")

    def _count(self, blocks: list[Block]) -> None:
        for block in blocks:
            self._unsent.difference_update(block.ids)

    def _unsent_kinds(self) -> dict[bytes, str]:
        found = self._repository.read(lambda view: view.objects.with_ids(self._unsent))
        return {object_id: stored.kind for object_id, stored in found.items()}

    def _resume(self) -> None:
        """Lists the packs that an interrupted push had finished writing."""
        for pack in self._state.uploads:
            with suppress(BadPackError):
                self._list(
                    pack, {i for block in self._mirror.table(pack).blocks for i in block.ids}
                )

    def _send(self) -> int:
        size = 0
        if self._transport.keeps_history and self._writer.summarises:
            # Git fetches whole packs, so what every recent pull needs gets a pack of its own.
            own = (*RUN_KINDS, *REVISION_KINDS, BLOB)
            size += self._send_all({i for i, k in self._unsent_kinds().items() if k not in own})
        while self._unsent:
            size += self._send_all(self._unsent)
        self._state.uploads = []
        return size

    def _send_all(self, ids: set[bytes]) -> int:
        """Stops early if a purge arrives that bears on them."""
        size = 0
        for outgoing in outgoing_packs(self._repository, ids, self._transport.largest_pack):
            self._state.uploads = [outgoing.pack]
            self._state.save(self._mirror.head)
            self._writer.send(outgoing)
            if not self._list(outgoing.pack, outgoing.ids()):
                break
            self._state.seen.add(outgoing.pack.name)
            size += outgoing.pack.size
        return size

    def _list(self, pack: PackRef, ids: set[bytes]) -> bool:
        """Sees that the mirror has the objects, in this pack or in others, unless one is purged."""
        mirror = self._mirror
        self._counted.add(pack)

        def with_pack() -> Head | None:
            self._count_new_packs()
            self._purges.hold_back(self._unsent)
            # This also keeps a pack that was listed, merged and deleted from being listed again.
            is_done = pack in mirror.head.packs or self._unsent.isdisjoint(ids)
            return None if is_done or self._purges.names_any(ids) else self._next_head(pack)

        self._writer.change_head(with_pack)
        if pack not in mirror.head.packs:
            with suppress(RemoteError):
                self._writer.remove(pack)
            if self._purges.names_any(ids):
                return False
        self._unsent -= ids
        return True

    def _tidy(self) -> None:
        mirror, writer = self._mirror, self._writer

        def is_behind() -> bool:
            return mirror.head.counter < self._state.newest_counter(mirror.head)

        if is_behind():
            writer.change_head(lambda: self._next_head() if is_behind() else None)
        if not self._transport.merges_itself:
            # The objects are safe by now, and the next push does what this one could not.
            try:
                writer.merge_if_due(self._state.seen)
                writer.complete_summaries()
            except (StoreError, OSError) as error:
                self._warnings.add(f"its packs could not be merged and summarised: {error}")
        self._transport.flush()
        self._state.save(mirror.head)

    def _next_head(self, *added: PackRef) -> Head:
        """A mirror that was restored from a backup goes past every counter that it has shown."""
        head = self._mirror.head
        return Head(head.store_id, self._state.newest_counter(head) + 1, (*head.packs, *added))
