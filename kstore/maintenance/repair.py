"""Rewrites damaged packs, and rebuilds a lost head.

1. Survey the packs, which needs neither a head nor a current index.
2. Salvage what is valid in the damaged ones, and the copies that unlisted packs have of the rest.
3. Fetch what is still lacking. Where nothing says what that is, fetch all that the mirror adds.
4. Write a pack in the place of each that is now complete, and then the head, once.
5. Adopt the objects of packs that the head has forgotten.

So a repair that is cut off has lost nothing, and can be run again.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs

from kstore.maintenance.adoption import adopt_forgotten_packs
from kstore.maintenance.recovered import RecoveredObjects
from kstore.maintenance.survey import Finding, Survey, survey
from kstore.maintenance.verification import Verification, verify_store
from kstore.model.errors import StoreError
from kstore.model.text import count
from kstore.storage.files import is_marked
from kstore.storage.folder import SET_ASIDE
from kstore.storage.head import HEAD, Head
from kstore.storage.index.recall import is_index
from kstore.storage.pack import PACKS
from kstore.storage.pack_writer import PackWriter
from kstore.storage.repository import INDEX, Repository
from kstore.storage.salvage import scan_blocks
from kstore.storage.unlisted import UnlistedPack
from kstore.sync.refetching import fetch_for_repair
from kstore.sync.remotes import Location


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
