"""A pull adds a mirror's valid objects to a store.

1. Read the mirror's head, and refuse one that is older than it has shown before.
2. Choose blocks by the packs' tables: all that the store lacks, or those that the mirror's seals
   cover, or those of some revisions.
3. Fetch them to a temporary file, so that no lock waits on a network.
4. Check each object as `add` would, and store the valid ones.

A pull with nothing new ends after step 1, so what only the later steps need is imported there.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from functools import partial
from typing import TYPE_CHECKING, Protocol

from kstore.core.model.digests import ObjectType, digest_text
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.model.limits import MIB
from kstore.core.storage.files import system_errors
from kstore.core.storage.local import mark_partial, mark_whole
from kstore.core.storage.packs import Block, PackReader, PackRef
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.mirror import Inventory, current_mirror
from kstore.core.sync.remotes import changing_remotes, read_remotes
from kstore.core.sync.results import IncompletePullError, Problems, Pulled, seal_error
from kstore.core.sync.state import MirrorState
from kstore.core.sync.transports.base import Transport

if TYPE_CHECKING:
    from kstore.core.storage.entries import Entry
    from kstore.core.storage.transaction import Transaction
    from kstore.core.sync.summaries import Summary

_MOST_WASTED_BYTES = 128 * MIB
"""A small pack can expand to terabytes of rubbish, so checking stops after this much of it."""


class RevisionChoice(Protocol):
    """A choice among a mirror's revisions, for a pull that takes only some of them."""

    notes: list[str]
    """What the user should hear about the choice."""

    def contenders(self) -> set[str]:
        """Returns the digests of the chosen revisions' manifests."""

    def has_others(self, taken: Set[str]) -> bool:
        """Tells whether the chosen projects have revisions beside those taken."""

    def reconsider(self, taken: Set[str], view: Snapshot) -> bool:
        """Looks at what has arrived in the store, and tells whether the choice may have changed."""


Chooser = Callable[[Sequence["Summary"]], RevisionChoice]
"""Chooses revisions by the summaries of a mirror's packs. Raises UnusableSummaryError."""


def pull(
    repository: Repository,
    transport: Transport,
    *,
    sealed: bool = False,
    choose: Chooser | None = None,
    dry_run: bool = False,
) -> Pulled:
    """Takes all that the store lacks, or only what is `sealed`, or the revisions to `choose`."""
    with system_errors(repository.files.location):
        state = MirrorState(repository, transport, read_only=dry_run)
        sealed = sealed or transport.url in read_remotes(repository).seals
        if sealed:
            from kstore.core.sync.seals import demand_seals

            demand_seals(repository, transport.url, dry_run)
        mirror = current_mirror(transport, state)
        # A sealed pull reads every table each time, so it keeps them.
        tables = state if sealed or state.keeps_every_table else None
        with (
            Inventory(mirror, repository.progress, tables) as inventory,
            repository.postponing_purges(),
        ):
            work = _Pull(repository, inventory, state, choose, dry_run)
            inventory.following_merges(work.take_sealed if sealed else work.take)
        state.save(mirror.head)
        if not (dry_run or work.is_partial or inventory.problems.total):
            mark_whole(repository, mirror.url, mirror.head)
    pulled = Pulled(
        remote=mirror.url,
        objects=work.added + len(work.would_add),
        bytes=transport.received + work.would_read,
        sealed=sealed,
        unsealed=state.unsealed if sealed else 0,
        partial=work.is_partial,
        notes=tuple(work.notes),
        dry_run=dry_run,
    )
    if inventory.problems.total:
        raise IncompletePullError(pulled, inventory.problems.lines)
    return pulled


class _Pull:
    """Steps 2 to 4 of one pull. A merge on the mirror starts `take` or `take_sealed` again."""

    def __init__(
        self,
        repository: Repository,
        inventory: Inventory,
        state: MirrorState,
        choose: Chooser | None,
        dry_run: bool,
    ) -> None:
        self._repository, self._inventory, self._state = repository, inventory, state
        self._choose, self._dry_run = choose, dry_run
        self._read = partial(repository.read, whole=False)
        self._given_up: set[str] = set()
        """The packs that this pull has tried, and could not record as seen."""
        self.added = self.would_read = 0
        self.would_add: set[bytes] = set()
        self.is_partial = False
        self.notes: list[str] = []

    def take(self) -> None:
        """Takes a pack at a time, so that a pull that is cut off keeps those that it finished."""
        if self._choose and self._unseen() and self._take_revisions(self._choose):
            return
        # A pack can bring the revocation that voids a purge, and so make earlier packs unseen.
        while packs := self._unseen():
            self._inventory.prefetch_tables(packs)
            for pack in packs:
                if not self._take_pack(pack):
                    self._given_up.add(pack.name)
                self._inventory.clear()

    def _unseen(self) -> list[PackRef]:
        done = self._state.seen | self._given_up
        if incomplete := self._state.seen_but_purged:
            purges = self._read(lambda view: view.purged.fingerprint)
            done |= {name for name in incomplete if incomplete[name] == purges}
        return [pack for pack in self._inventory.packs if pack.name not in done]

    def _take_pack(self, pack: PackRef) -> bool:
        """Returns whether the pack is now recorded as seen."""
        inventory, state = self._inventory, self._state
        known_problems = inventory.problems.total
        listed = inventory.blocks_of(pack)
        wanted = self._read(partial(_lacking_blocks, listed))
        self._take_blocks(wanted)
        if self._dry_run or inventory.problems.total > known_problems:
            return False
        if len(wanted) == len(listed) and not inventory.reader.matches_name(pack):
            inventory.problems.add(f"{pack.path} is damaged: its checksum does not match its name")
            return False
        if purges := self._read(partial(_purges_in, listed)):
            state.seen_but_purged[pack.name] = purges
        else:
            state.seen.add(pack.name)
        state.save(inventory.mirror.head)
        return True

    def _take_revisions(self, choose: Chooser) -> bool:
        """Takes the chosen revisions, and all that revisions share.

        Returns False if a summary is unusable, since its pack may need any of the others.
        """
        from kstore.core.sync import summaries

        inventory, mirror = self._inventory, self._inventory.mirror
        try:
            found = summaries.read_summaries(mirror, inventory.packs)
            choice, unseen = choose(found), set(self._unseen())
            found = [summary for summary in found if summary.pack in unseen]
            self.is_partial, self.notes, chosen = True, choice.notes, choice.contenders()
            while True:
                blocks = summaries.blocks_concerning(mirror, found, chosen)
                blocks = [block for block in blocks if block.type != ObjectType.BLOB]
                if not self._dry_run:
                    # The mark comes first, so that a pull that is cut off leaves it too.
                    has_others = choice.has_others(chosen)
                    mark_partial(self._repository, mirror.url, mirror.head, has_others)
                self._take_blocks(self._read(partial(_lacking_blocks, blocks)), contenders=chosen)
                if self._dry_run or not self._read(partial(choice.reconsider, chosen)):
                    return True
                chosen = chosen | choice.contenders()
        except summaries.UnusableSummaryError as error:
            inventory.restart_if_dropped(error.pack)
            self._choose, self.is_partial = None, False
            self.notes = [
                f"{error} has no usable summary, so all was taken. A push of results writes "
                "missing summaries, and `kstore verify --remote REMOTE --repair` wrong ones."
            ]
            return False

    def take_sealed(self) -> None:
        """Takes all the objects that the mirror's seals cover, or none of them."""
        from kstore.core.sync.seals import Held, check_seals, still_vouch

        inventory, state, url = self._inventory, self._state, self._inventory.mirror.url
        if self._choose:
            self.notes = ["A seal vouches only for all that it covers, so all was taken."]

        def basis(view: Snapshot) -> str:
            packs = (pack.name for pack in inventory.packs)
            return " ".join((*packs, *view.root_fingerprints, view.purged.fingerprint))

        accepted = read_remotes(self._repository).seals
        if self._read(
            lambda view: state.sealed_basis == basis(view) and still_vouch(view, accepted.get(url))
        ):
            return
        cover = check_seals(inventory, Held.by(self._repository), accepted)
        blocks = [block for block in inventory.blocks() if not cover.lacking.isdisjoint(block.ids)]
        self._take_blocks(blocks, sealed_ids=cover.lacking)
        state.unsealed = cover.unsealed
        if not self._dry_run:
            with changing_remotes(self._repository) as remotes:
                remotes.seals[url] = [seal.digest for seal in cover.seals]
            state.sealed_basis = "" if inventory.problems.total else self._read(basis)

    def _take_blocks(
        self,
        blocks: list[Block],
        *,
        sealed_ids: Set[bytes] | None = None,
        contenders: Set[str] | None = None,
    ) -> None:
        """Fetches blocks, and admits their objects in one transaction.

        With `sealed_ids` it admits exactly those, or none if one of them fails. With `contenders`
        it leaves out the other revisions and their runs.
        """
        repository, inventory = self._repository, self._inventory
        # Tables do not say what a run measured, so a dry run for some contenders reads its blocks.
        if self._dry_run and contenders is None:
            ids = [object_id for block in blocks for object_id in block.ids]
            self.would_read += sum(block.size for block in blocks)
            self.would_add |= sealed_ids or self._read(
                lambda view: set(view.objects.lacking(ids)) - view.purged.ids
            )
        elif blocks:
            admit = partial(self._admit, inventory.fetch(blocks), sealed_ids, contenders)
            added, problems = repository.write(admit, dry_run=self._dry_run)
            self.added += added
            inventory.problems.extend(problems)
        elif not self._dry_run:
            # The write that added these objects may have failed before its last sync.
            with repository.guarded():
                repository.files.sync_folder("")

    def _admit(
        self,
        blocks: list[Block],
        sealed_ids: Set[bytes] | None,
        contenders: Set[str] | None,
        transaction: "Transaction",
    ) -> tuple[int, Problems]:
        """Returns how many objects were new, and what was refused."""
        from kstore.core.storage.checking import Detail, Rejected, check_blocks

        repository, reader = self._repository, self._inventory.reader
        added, wasted, problems = 0, 0, Problems()
        awaited = set(sealed_ids or ())
        checked = check_blocks(blocks, reader, repository.workers, Detail.FOR_INDEX)
        for done, (block, found, damage) in enumerate(checked, 1):
            if wasted > _MOST_WASTED_BYTES:
                problems.add(
                    f"{block.place} and those after it were not read: too much before was bad"
                )
                break
            known_problems, entries = problems.total, []
            if damage is not None:
                problems.add(damage)
            for item in found:
                if sealed_ids is not None and item.id not in sealed_ids:
                    continue
                if isinstance(item, Rejected):
                    problems.add(item.reason)
                elif contenders is None or _concerns(item, contenders):
                    entries.append(item)
            wasted += block.raw_size if problems.total > known_problems else 0
            added += _store_entries(transaction, block, entries, reader)
            if awaited:
                awaited.difference_update(entry.id for entry in entries)
            repository.progress("Checking", done, len(blocks))
        # A run must not get in while the retraction that was sealed with it is unreadable.
        if awaited and any(transaction.view().objects.lacking(awaited)):
            problems.extend(self._inventory.problems)
            url = self._inventory.mirror.url
            raise seal_error(url, "sealed objects are damaged there", problems)
        return added, problems


def _lacking_blocks(blocks: Iterable[Block], view: Snapshot) -> list[Block]:
    """Returns the blocks that list an object which the store lacks and has not purged."""

    def is_wanted(block: Block) -> bool:
        # Some statements cannot be purged, and only their content tells which.
        purged = () if block.type == ObjectType.STATEMENT else view.purged.ids
        return any(object_id not in purged for object_id in view.objects.lacking(block.ids))

    return list(filter(is_wanted, blocks))


def _purges_in(blocks: list[Block], view: Snapshot) -> str | None:
    """Returns the purges' fingerprint if they have kept any of these blocks' objects out."""
    if view.purged and any(any(view.objects.lacking(block.ids)) for block in blocks):
        return view.purged.fingerprint
    return None


def _concerns(entry: "Entry", contenders: Set[str]) -> bool:
    if entry.kind in REVISION_KINDS:
        return digest_text(entry.digest) in contenders
    return entry.run is None or entry.run.contender in contenders


def _store_entries(
    transaction: "Transaction", block: Block, entries: list["Entry"], reader: PackReader
) -> int:
    """Adds a block's checked objects, and returns how many were new."""
    from kstore.core.storage.entries import Blob
    from kstore.core.storage.transaction import Outcome

    if block.type != ObjectType.BLOB:
        outcomes = transaction.add_block(block, reader.stored_chunks(block), entries)
    else:
        content = partial(reader.blob_chunks, block)
        blobs = (Blob(e.id, e.digest, block.raw_size, block.place, content) for e in entries)
        outcomes = list(map(transaction.add_blob, blobs))
    return outcomes.count(Outcome.ADDED)
