"""Repairs a store: rewrites its damaged packs, and rebuilds a lost head.

1. Survey the packs, which needs neither a head nor a current index. Those that are inside a damaged
   head are written out first.
2. Salvage what is valid in the damaged ones, and the copies that unlisted packs have of the rest.
3. Fetch what is still lacking. Where nothing says what that is, fetch all that the mirror adds.
4. Write a pack in the place of each that is now complete, and then the head, once.
5. Adopt the objects of packs that the head has forgotten.

So a repair that is cut off has lost nothing, and can be run again.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import attrs

from kstore.core.maintenance.recovery import KnownPack, Recovery, check_pack
from kstore.core.maintenance.verification import (
    Verification,
    forgotten_packs,
    lacking_entries,
    verify_store,
)
from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import DamagedError, StoreError
from kstore.core.model.text import count
from kstore.core.storage.checking import UnlistedPack
from kstore.core.storage.entries import Blob
from kstore.core.storage.files import is_marked, write_file
from kstore.core.storage.folder import SET_ASIDE, PackFolder
from kstore.core.storage.head import HEAD, Head, remains_of_inline_packs
from kstore.core.storage.index.database import is_index, recalled_ids, recalled_packs
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.storage.purged import Purged
from kstore.core.storage.repository import INDEX, Repository
from kstore.core.storage.transaction import Outcome, Transaction
from kstore.core.sync.mirror import Inventory, Mirror
from kstore.core.sync.remotes import Location, read_remotes
from kstore.core.sync.seals import Held, check_seals, pinned_roots
from kstore.core.sync.transports import open_transport


@attrs.frozen(kw_only=True)
class Repaired:
    """What the repair of a store did."""

    head_rebuilt: bool = False
    packs: int = 0
    """How many damaged packs were replaced."""
    fetched: int = 0
    """How many objects came from the remote."""
    unrecovered: tuple[str, ...] = ()
    """What is lacking of each pack that could not be made whole."""
    set_aside: tuple[str, ...] = ()
    """The paths of replaced packs that were kept, because they may hold more than was recovered."""
    adopted: int = 0
    """How many objects came from packs that the head did not list."""


@attrs.frozen(kw_only=True)
class RepairedVerification(Verification):
    """The state of a store after a repair, and what the repair did."""

    repaired: Repaired


def repair_and_verify(
    repository: Repository, remote: Location | None, accept_loss: bool
) -> RepairedVerification:
    repaired = repair(repository, remote, accept_loss)
    found = verify_store(repository, quick=False)
    return RepairedVerification(**attrs.asdict(found, recurse=False), repaired=repaired)


def repair(repository: Repository, remote: Location | None, accept_loss: bool) -> Repaired:
    _require_store(repository)
    with repository.exclusive():
        survey = _survey(repository)
        held = (i for pack in survey.packs if pack not in survey.damaged for i in pack.ids or ())
        with Recovery(held, repository.workers) as recovery:
            work = _Repair(repository, survey, recovery)
            work.salvage()
            if remote is not None and work.needs_more():
                work.fetch(remote)
            repaired = work.replace(accept_loss)
        if repaired.unrecovered and not repaired.packs:
            return repaired
        adopted = sum(
            repository.write(partial(_adopt, UnlistedPack(repository.files, path)))
            for path in forgotten_packs(repository)
        )
        return attrs.evolve(repaired, adopted=adopted)


def _require_store(repository: Repository) -> None:
    """Other people's files can have a store's names, and would pass for damage to be replaced."""
    files = repository.files
    with repository.guarded():
        paths = [HEAD, *(f"{PACKS}/{name}" for name in repository.folder.pack_names())]
        if not any(is_marked(files, p) for p in paths) and not is_index(
            Path(files.location, INDEX)
        ):
            raise StoreError(f"{files.location} holds no file that kstore wrote, so it is no store")


class _Survey(NamedTuple):
    head: Head | None
    is_head_whole: bool
    """False if there is no head, or it ends in the middle of a record."""
    packs: list[KnownPack]
    """All the packs, in order of arrival."""
    damaged: list[KnownPack]
    knows_every_object: bool
    """Whether the ids of all that the store held are known."""


def _survey(repository: Repository) -> _Survey:
    index = Path(repository.files.location) / INDEX
    recalled = recalled_packs(index)
    try:
        checked = repository.folder.checked_head()
        head, is_whole = checked.head, not checked.is_cut_off
    except DamagedError:
        head, is_whole = None, False
        _rescue_inline_packs(repository.folder)
    refs = _packs_on_disk(repository, recalled) if head is None else {p.name: p for p in head.packs}
    packs, damaged = [], []
    for done, (name, ref) in enumerate(refs.items(), 1):
        pack, is_sound = _examine(repository, name, ref)
        if pack.ids is None and name in recalled:
            pack = pack._replace(ids=recalled_ids(index, name))
        packs.append(pack)
        if not is_sound:
            damaged.append(pack)
        repository.progress("Examining", done, len(refs))
    knows_packs = bool(recalled) if head is None else is_whole
    knows_objects = knows_packs and all(pack.ids is not None for pack in packs)
    return _Survey(head, is_whole, packs, damaged, knows_objects)


def _rescue_inline_packs(folder: PackFolder) -> None:
    """Writes out the packs in a damaged head, as a loss of power may have taken their spares."""
    with suppress(DamagedError):
        for name, content in remains_of_inline_packs(folder.head_bytes()).items():
            folder.files.make_folder(PACKS)
            write_file(folder.files, f"{PACKS}/{name}", content)


def _packs_on_disk(repository: Repository, recalled: list[str]) -> dict[str, PackRef | None]:
    files, folder = repository.files, repository.folder
    packs: dict[str, PackRef | None] = dict.fromkeys(recalled)
    for name in sorted(folder.pack_names(), key=lambda name: files.stat(f"{PACKS}/{name}")[1]):
        packs[name] = None
        with suppress(DamagedError):
            packs[name] = folder.reader.describe(name, files.stat(f"{PACKS}/{name}")[0])
    return packs


def _examine(repository: Repository, name: str, ref: PackRef | None) -> tuple[KnownPack, bool]:
    """Returns what a pack says of itself, and whether it is sound."""
    reader, table, is_sound = repository.folder.reader, None, False
    with suppress(DamagedError):
        if ref is not None:
            table = reader.table(ref)
            check_pack(ref, reader, repository.workers, Purged())
            is_sound = not reader.read_range(name, ref.size, 1)
    return KnownPack.of(name, ref, table), is_sound


class _Repair:
    """Steps 2 to 4 of one repair."""

    def __init__(self, repository: Repository, survey: _Survey, recovery: Recovery) -> None:
        self._repository, self._survey, self._recovery = repository, survey, recovery
        self._fetched: list[bytes] | None = None
        self._unlisted: set[bytes] = set()

    def salvage(self) -> None:
        folder, head, recovery = self._repository.folder, self._survey.head, self._recovery

        def content(pack: KnownPack) -> bytes:
            with suppress(FileNotFoundError):
                return (pack.ref and pack.ref.content) or folder.files.read(pack.path)
            return b""

        for pack in self._survey.damaged:
            recovery.salvage(pack, folder.reader, partial(content, pack))
        for path in folder.unlisted_packs(head) if head is not None and self.needs_more() else ():
            with suppress(FileNotFoundError):
                unlisted = UnlistedPack(folder.files, path)
                self._unlisted.update(i for block in unlisted.blocks for i in block.ids)
                recovery.gather(unlisted.blocks, unlisted.reader, recovery.expected)

    def needs_more(self) -> bool:
        survey = self._survey
        return not survey.knows_every_object or any(map(self._recovery.lost, survey.damaged))

    def fetch(self, remote: Location) -> None:
        """Where nothing says what is lacking, it takes all, or all that is sealed if it must be."""
        repository, recovery = self._repository, self._recovery
        remotes = read_remotes(repository)
        url = remotes.resolve(remote)

        def gather() -> list[bytes]:
            allowed = recovery.expected if self._survey.knows_every_object else None
            if allowed is None and url in remotes.seals:
                held = Held(pinned_roots(repository), ids=set())
                allowed = recovery.expected | check_seals(inventory, held, remotes.seals).lacking
            return recovery.gather(inventory.blocks(), inventory.reader, allowed, inventory.fetch)

        with (
            open_transport(url) as transport,
            Inventory(Mirror(transport), repository.progress, None) as inventory,
        ):
            self._fetched = inventory.following_merges(gather)

    def replace(self, accept_loss: bool) -> Repaired:
        damaged, needs_head = self._survey.damaged, not self._survey.is_head_whole
        losses = {pack.name: loss for pack in damaged if (loss := self._loss(pack))}
        replaced = [pack for pack in damaged if accept_loss or pack.name not in losses]
        unrecovered = tuple(losses.values())
        # A head that left out a pack, for want of a description, would hide the loss.
        would_hide = any(pack.ref is None for pack in damaged if pack not in replaced)
        if would_hide or not (replaced or needs_head):
            return Repaired(unrecovered=unrecovered)
        doubtful = [pack for pack in replaced if pack.ids is None or pack.name in losses]
        self._rewrite(replaced, doubtful)
        set_aside = tuple(filter(None, map(self._set_aside, doubtful)))
        self._repository.drop_index()
        return Repaired(
            head_rebuilt=needs_head,
            packs=len(replaced),
            fetched=len(self._recovery.held.intersection(self._fetched or ())),
            unrecovered=unrecovered,
            set_aside=set_aside,
        )

    def _loss(self, pack: KnownPack) -> str | None:
        if pack.ids is None and pack.ref is None and self._fetched is None:
            return f"{pack.path}: nothing says what it held, so objects may be lost"
        if not (lost := self._recovery.lost(pack)):
            return None
        loss = f"{pack.path}: {count(lost, 'object')} could not be recovered"
        # Counts cannot prove that these are the lost objects, so the user decides.
        if pack.ids is None and (others := sum(map(self._recovery.lacks, self._unlisted))):
            loss += (
                f". Unlisted packs hold {count(others, 'object')} that the store lacks, which are "
                "likely these if an older head was put back; --accept-loss adopts them"
            )
        return loss

    def _rewrite(self, replaced: list[KnownPack], doubtful: list[KnownPack]) -> None:
        """A pack is deleted only when each of its objects is known to be safe."""
        old, write = self._survey.head, self._recovery.write

        def place(pack: KnownPack) -> PackRef:
            return pack.ref or PackRef(pack.name, 0, 0, 0)

        # A new id tells every state, here and elsewhere, that objects may have gone.
        head = Head.new() if old is None or doubtful else old
        self._repository.folder.rewrite(
            head._replace(packs=tuple(map(place, self._survey.packs))),
            [*(([place(p)], partial(write, p)) for p in replaced), ([], partial(write, None))],
            keep=list(map(place, doubtful)),
        )

    def _set_aside(self, pack: KnownPack) -> str | None:
        files, place = self._repository.files, f"{SET_ASIDE}/{pack.name}"
        with suppress(FileNotFoundError):
            files.make_folder(SET_ASIDE)
            files.rename(pack.path, place)
            return place
        return None


def _adopt(pack: UnlistedPack, transaction: Transaction) -> int:
    """Adds what the store lacks, and returns how much that is. `gc` later removes the file."""
    outcomes = []
    for block, entry in lacking_entries(pack, transaction.view()):
        if entry.type == ObjectType.BLOB:
            content = partial(pack.reader.blob_chunks, block)
            blob = Blob(entry.id, entry.digest, block.raw_size, block.place, content)
            outcomes.append(transaction.add_blob(blob))
        else:
            outcomes += transaction.add([entry])
    return outcomes.count(Outcome.ADDED)
