"""Rewrites damaged packs, and rebuilds a lost head.

1. Survey the packs, which needs neither a head nor a current index.
2. Salvage what is valid in the damaged ones, and the copies that unlisted packs have of the rest.
3. Fetch what is still lacking. Where nothing says what that is, fetch all that the mirror adds.
4. Write a pack in the place of each that is now complete, and then the head, once.
5. Adopt the objects of packs that the head has forgotten.

So a repair that is cut off has lost nothing, and can be run again.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Self

import attrs

from kstore.core.maintenance.verification import Verification, adopt_forgotten_packs, verify_store
from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import DamagedError, StoreError
from kstore.core.model.text import count
from kstore.core.storage.checking import Detail, Rejected, UnlistedPack, check_blocks, scan_blocks
from kstore.core.storage.entries import Entry
from kstore.core.storage.files import is_marked
from kstore.core.storage.folder import HEAD, SET_ASIDE, Head
from kstore.core.storage.index.database import is_index, recalled_ids, recalled_packs
from kstore.core.storage.pack_writer import PackWriter
from kstore.core.storage.packs import PACKS, Block, PackReader, PackRef
from kstore.core.storage.repository import INDEX, Repository
from kstore.core.sync.mirror import Inventory, Mirror
from kstore.core.sync.remotes import Location, read_remotes
from kstore.core.sync.seals import Held, check_seals, pinned_roots
from kstore.core.sync.transports import open_transport
from kstore.core.system.disk import read_at, read_stream

# Finds out which of a store's packs are sound, and what the others should hold.


class Finding(NamedTuple):
    name: str
    ref: PackRef | None
    """This is the pack's entry, or None if neither the head nor its own trailer describes it."""
    table: list[Block] | None
    ids: list[bytes] | None
    """This is what the pack should hold, by its table or else by the index."""
    is_sound: bool

    @property
    def path(self) -> str:
        return f"{PACKS}/{self.name}"

    @property
    def place(self) -> PackRef:
        """Returns the pack's entry in a head, or one that only holds its place."""
        return self.ref or PackRef(self.name, 0, 0, 0)


class Survey(NamedTuple):
    head: Head | None
    findings: list[Finding]
    """There is a finding for each pack, in order of arrival."""
    knows_every_object: bool
    """This tells whether the ids of all that the store held are known."""


def survey(repository: Repository) -> Survey:
    index = Path(repository.files.location) / INDEX
    recalled = recalled_packs(index)
    head: Head | None = None
    with suppress(DamagedError):
        head = repository.folder.head()
    packs = (
        _packs_on_disk(repository, recalled) if head is None else {p.name: p for p in head.packs}
    )
    findings = []
    for done, (name, ref) in enumerate(packs.items(), 1):
        finding = _examine(repository, name, ref)
        if finding.ids is None and name in recalled:
            finding = finding._replace(ids=recalled_ids(index, name))
        findings.append(finding)
        repository.progress("Examining", done, len(packs))
    knows_packs = head is not None or bool(recalled)
    return Survey(head, findings, knows_packs and all(f.ids is not None for f in findings))


def _packs_on_disk(repository: Repository, recalled: list[str]) -> dict[str, PackRef | None]:
    files, folder = repository.files, repository.folder
    packs: dict[str, PackRef | None] = dict.fromkeys(recalled)
    for name in sorted(folder.pack_names(), key=lambda name: files.stat(f"{PACKS}/{name}")[1]):
        packs[name] = None
        with suppress(DamagedError):
            packs[name] = folder.reader.describe(name, files.stat(f"{PACKS}/{name}")[0])
    return packs


def _examine(repository: Repository, name: str, ref: PackRef | None) -> Finding:
    reader = repository.folder.reader
    try:
        table = ref and reader.table(ref)
    except DamagedError:
        table = None
    if ref is None or table is None:
        return Finding(name, ref, None, None, is_sound=False)
    is_sound = (
        repository.files.stat(ref.path)[0] == ref.size
        and reader.matches_name(ref)
        and not any(
            damage or any(isinstance(item, Rejected) for item in found)
            for _, found, damage in check_blocks(
                table, reader, repository.workers, Detail.FOR_AUDIT
            )
        )
    )
    return Finding(name, ref, table, [i for block in table for i in block.ids], is_sound)


# Keeps good copies of objects in a temporary file until a repair puts them in order.


class RecoveredObjects:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._file = TemporaryFile()  # noqa: SIM115
        self._places: dict[bytes, tuple[ObjectType, int, int]] = {}

    def __contains__(self, object_id: bytes) -> bool:
        return object_id in self._places

    def gather(
        self, blocks: Iterable[Block], reader: PackReader, is_wanted: Callable[[bytes], bool]
    ) -> list[bytes]:
        """Keeps the valid objects that are wanted, and returns their ids in order."""
        kept = []
        for block, found, _ in check_blocks(blocks, reader, self._workers):
            for entry in found:
                if isinstance(entry, Entry) and is_wanted(entry.id):
                    start, is_blob = self._file.tell(), entry.type == ObjectType.BLOB
                    self._file.writelines(reader.blob_chunks(block) if is_blob else [entry.data])
                    self._places[entry.id] = entry.type, start, self._file.tell()
                    kept.append(entry.id)
        self._file.flush()
        return kept

    def write(self, object_id: bytes, writer: PackWriter) -> None:
        object_type, start, end = self._places[object_id]
        chunks = read_stream(partial(read_at, self._file.fileno()), start, end)
        if object_type == ObjectType.BLOB:
            writer.add_blob(object_id, end - start, chunks)
        else:
            writer.add(object_type, object_id, b"".join(chunks))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


@attrs.frozen(kw_only=True)
class Repaired:
    head_rebuilt: bool = False
    packs: int = 0
    """This is how many damaged packs were replaced."""
    fetched: int = 0
    """This is how many objects came from the remote."""
    unrecovered: tuple[str, ...] = ()
    """This says what is lacking of each pack that could not be made whole."""
    set_aside: tuple[str, ...] = ()
    """Replaced packs were kept here, because they may hold more than was recovered."""
    adopted: int = 0
    """This is how many objects came from packs that the head did not list."""


@attrs.frozen(kw_only=True)
class RepairedVerification(Verification):
    """Holds the state of a store after a repair, and what the repair did."""

    repaired: Repaired

    @classmethod
    def of(cls, found: Verification, repaired: Repaired) -> "RepairedVerification":
        return cls(**attrs.asdict(found, recurse=False), repaired=repaired)


def repair_and_verify(
    repository: Repository, remote: Location | None, accept_loss: bool
) -> RepairedVerification:
    repaired = repair(repository, remote, accept_loss)
    return RepairedVerification.of(verify_store(repository, quick=False), repaired)


def repair(repository: Repository, remote: Location | None, accept_loss: bool) -> Repaired:
    _require_store(repository)
    with repository.exclusive(), RecoveredObjects(repository.workers) as recovered:
        work = _Repair(repository, survey(repository), recovered)
        work.salvage()
        work.salvage_unlisted()
        if remote is not None and work.needs_fetching():
            work.fetch(remote)
        repaired = work.finish(accept_loss)
        if repaired.unrecovered and not repaired.packs:
            return repaired
        return attrs.evolve(repaired, adopted=adopt_forgotten_packs(repository))


def _require_store(repository: Repository) -> None:
    """Other people's files can have a store's names, and would pass for damage to be replaced."""
    files = repository.files
    with repository.guarded():
        paths = [HEAD, *(f"{PACKS}/{name}" for name in repository.folder.pack_names())]
        if not any(is_marked(files, p) for p in paths) and not is_index(
            Path(files.location, INDEX)
        ):
            raise StoreError(f"{files.location} holds no file that kstore wrote, so it is no store")


class _Repair:
    def __init__(self, repository: Repository, found: Survey, recovered: RecoveredObjects) -> None:
        self._repository, self._survey, self._recovered = repository, found, recovered
        self._damaged = [finding for finding in found.findings if not finding.is_sound]
        self._held = {i for f in found.findings if f.is_sound for i in f.ids or ()}
        self._expected = {i for finding in self._damaged for i in finding.ids or ()}
        self._salvaged: dict[str, list[bytes]] = {}
        self._fetched: list[bytes] | None = None
        self._unlisted: set[bytes] = set()

    def salvage(self) -> None:
        for finding in self._damaged:
            blocks = finding.table or []
            if finding.table is None:
                with suppress(FileNotFoundError):
                    data = self._repository.files.read(finding.path)
                    blocks = list(scan_blocks(finding.name, data))
            reader = self._repository.folder.reader
            self._salvaged[finding.name] = self._recovered.gather(blocks, reader, lambda i: True)

    def salvage_unlisted(self) -> None:
        folder, head = self._repository.folder, self._survey.head
        if head is None or not self.needs_fetching():
            return
        for path in folder.unlisted_packs(head):
            with suppress(FileNotFoundError):
                pack = UnlistedPack(folder.files, path)
                self._unlisted.update(i for block in pack.blocks for i in block.ids)
                self._recovered.gather(pack.blocks, pack.reader, self._is_wanted)

    def needs_fetching(self) -> bool:
        return not self._survey.knows_every_object or any(map(self._lacks, self._expected))

    def fetch(self, remote: Location) -> None:
        self._fetched = fetch_for_repair(
            self._repository,
            remote,
            self._expected,
            self._survey.knows_every_object,
            self._lacks,
            self._recovered.gather,
        )

    def finish(self, accept_loss: bool) -> Repaired:
        losses = {f.name: loss for f in self._damaged if (loss := self._loss(f))}
        replaced = [f for f in self._damaged if accept_loss or f.name not in losses]
        unrecovered = tuple(losses.values())
        is_headless = self._survey.head is None
        # A head that left out a pack, for want of a description, would hide the loss.
        would_hide = any(f.ref is None for f in self._damaged if f not in replaced)
        if would_hide or not (replaced or is_headless):
            return Repaired(unrecovered=unrecovered)
        doubtful = [f for f in replaced if f.ids is None or f.name in losses]
        self._rewrite(replaced, doubtful)
        kept = [self._set_aside(finding) for finding in doubtful]
        self._repository.drop_index()
        return Repaired(
            head_rebuilt=is_headless,
            packs=len(replaced),
            fetched=sum(object_id in self._held for object_id in self._fetched or ()),
            unrecovered=unrecovered,
            set_aside=tuple(filter(None, kept)),
        )

    def _lacks(self, object_id: bytes) -> bool:
        return object_id not in self._held and object_id not in self._recovered

    def _is_wanted(self, object_id: bytes) -> bool:
        return object_id in self._expected and self._lacks(object_id)

    def _unplaced(self) -> list[bytes]:
        """Returns the fetched objects that belong to no pack whose ids are known."""
        return [i for i in self._fetched or () if i not in self._expected]

    def _loss(self, finding: Finding) -> str | None:
        if finding.ids is not None:
            lost = sum(map(self._lacks, finding.ids))
        elif finding.ref is not None:
            # Only the head's counts are left, and no fetched object says which pack it came from.
            unknown = [f.ref for f in self._damaged if f.ids is None and f.ref is not None]
            short = {ref.name: ref.objects - len(self._salvaged[ref.name]) for ref in unknown}
            lost = min(short[finding.name], sum(short.values()) - len(self._unplaced()))
        elif self._fetched is None:
            return f"{finding.path}: nothing says what it held, so objects may be lost"
        else:
            lost = 0
        if lost <= 0:
            return None
        loss = f"{finding.path}: {count(lost, 'object')} could not be recovered"
        # Counts cannot prove that these are the lost objects, so the user decides.
        if finding.ids is None and (others := sum(map(self._lacks, self._unlisted))):
            loss += (
                f". Unlisted packs hold {count(others, 'object')} that the store lacks, which are "
                "likely these if an older head was put back; --accept-loss adopts them"
            )
        return loss

    def _rewrite(self, replaced: list[Finding], doubtful: list[Finding]) -> None:
        """A pack is deleted only when each of its objects is known to be safe."""
        old, unplaced = self._survey.head, self._unplaced()
        # A new id tells every state, here and elsewhere, that objects may have gone.
        head = Head.new() if old is None or doubtful else old
        contents = [([f.place], f.ids or [*self._salvaged[f.name], *unplaced]) for f in replaced]
        self._repository.folder.rewrite(
            head._replace(packs=tuple(finding.place for finding in self._survey.findings)),
            [(packs, partial(self._write, ids)) for packs, ids in [*contents, ([], unplaced)]],
            keep=[finding.place for finding in doubtful],
        )

    def _write(self, ids: list[bytes], writer: PackWriter) -> None:
        for object_id in ids:
            if object_id in self._recovered and object_id not in self._held:
                self._recovered.write(object_id, writer)
                self._held.add(object_id)

    def _set_aside(self, finding: Finding) -> str | None:
        files, place = self._repository.files, f"{SET_ASIDE}/{finding.name}"
        with suppress(FileNotFoundError):
            files.make_folder(SET_ASIDE)
            files.rename(finding.path, place)
            return place
        return None


# Fetches good copies of what a damaged store has lost.


def fetch_for_repair(
    repository: Repository,
    remote: Location,
    expected: set[bytes],
    knows_every_object: bool,
    lacks: Callable[[bytes], bool],
    gather: Callable[[list[Block], PackReader, Callable[[bytes], bool]], list[bytes]],
) -> list[bytes]:
    """Hands `gather` the blocks that list a wanted id, and returns what it returns.

    The `expected` ids are wanted. Unless the store `knows_every_object` that it held, so is all
    else that it `lacks`, within the seals if the remote must be sealed.
    """
    remotes = read_remotes(repository)
    url = remotes.resolve(remote)

    def work() -> list[bytes]:
        allowed = expected if knows_every_object else None
        if allowed is None and url in remotes.seals:
            held = Held(pinned_roots(repository), ids=set())
            allowed = expected | check_seals(inventory, held, remotes.seals).lacking

        def is_wanted(object_id: bytes) -> bool:
            return lacks(object_id) and (allowed is None or object_id in allowed)

        blocks = inventory.fetch(b for b in inventory.blocks() if any(map(is_wanted, b.ids)))
        return gather(blocks, inventory.reader, is_wanted)

    with (
        open_transport(url) as transport,
        Inventory(Mirror(transport), repository.progress, None) as inventory,
    ):
        return inventory.following_merges(work)
