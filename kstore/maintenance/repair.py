"""`verify --repair`: rewrites damaged packs, and rebuilds a lost head.

1. Survey the packs, which needs neither a head nor a current index.
2. Salvage what is valid in the damaged ones.
3. Fetch what is still lacking. Where nothing says what that is, fetch all that the mirror adds.
4. Write a pack in the place of each that is now complete, and then the head, once.

So a repair that is cut off has changed nothing, and can be run again.
"""

from contextlib import suppress

import attrs

from kstore.maintenance.recovered import RecoveredObjects
from kstore.maintenance.salvage import scan_blocks
from kstore.maintenance.survey import Finding, Survey, survey
from kstore.maintenance.verification import Verification
from kstore.model.text import count
from kstore.storage.files import LOCAL
from kstore.storage.head import Head
from kstore.storage.pack import PackRef
from kstore.storage.pack_writer import PackWriter
from kstore.storage.repository import Repository
from kstore.sync.download import Download
from kstore.sync.inventory import Inventory, with_offer
from kstore.sync.mirror import Mirror
from kstore.sync.remotes import Location, read_remotes
from kstore.sync.sealed_pull import pinned_roots
from kstore.sync.seals.coverage import Held, check_seals
from kstore.sync.transports import open_transport

_QUARANTINE = f"{LOCAL}/damaged"


@attrs.frozen(kw_only=True)
class Repaired:
    head_rebuilt: bool = False
    packs: int = 0
    """How many damaged packs were replaced."""
    fetched: int = 0
    """How many objects came from the remote."""
    unrecovered: tuple[str, ...] = ()
    """For each pack that could not be made whole, what is lacking."""
    set_aside: tuple[str, ...] = ()
    """Where replaced packs were kept, because they may have held more than was recovered."""


@attrs.frozen(kw_only=True)
class RepairedVerification(Verification):
    """The state of a store after a repair, and what the repair did."""

    repaired: Repaired

    @classmethod
    def of(cls, found: Verification, repaired: Repaired) -> "RepairedVerification":
        return cls(**attrs.asdict(found, recurse=False), repaired=repaired)


def repair(repository: Repository, remote: Location | None, accept_loss: bool) -> Repaired:
    with repository.exclusive(), RecoveredObjects(repository.workers) as recovered:
        work = _Repair(repository, survey(repository), recovered)
        work.salvage()
        if remote is not None and work.needs_fetching():
            work.fetch(remote)
        return work.finish(accept_loss)


class _Repair:
    def __init__(self, repository: Repository, found: Survey, recovered: RecoveredObjects) -> None:
        self._repository, self._survey, self._spares = repository, found, recovered
        self._damaged = [finding for finding in found.findings if not finding.is_sound]
        self._held = {i for f in found.findings if f.is_sound for i in f.ids or ()}
        self._expected = {i for finding in self._damaged for i in finding.ids or ()}
        self._salvaged: dict[str, list[bytes]] = {}
        self._fetched: list[bytes] | None = None

    def salvage(self) -> None:
        for finding in self._damaged:
            blocks = finding.table or []
            if finding.table is None:
                with suppress(FileNotFoundError):
                    data = self._repository.files.read(finding.path)
                    blocks = list(scan_blocks(finding.name, data))
            reader = self._repository.folder.reader
            self._salvaged[finding.name] = self._spares.gather(blocks, reader, lambda i: True)

    def needs_fetching(self) -> bool:
        return not self._survey.knows_every_object or any(map(self._lacks, self._expected))

    def fetch(self, remote: Location) -> None:
        remotes = read_remotes(self._repository)
        url = remotes.resolve(remote)

        def gather(inventory: Inventory) -> list[bytes]:
            allowed: set[bytes] | None = self._expected
            if not self._survey.knows_every_object:
                allowed = None
                if url in remotes.seals:
                    held = Held(pinned_roots(self._repository), ids=set())
                    allowed = self._expected | check_seals(inventory, held, remotes).lacking

            def is_wanted(object_id: bytes) -> bool:
                return self._lacks(object_id) and (allowed is None or object_id in allowed)

            blocks = inventory.fetch(lambda block: any(map(is_wanted, block.ids)))
            return self._spares.gather(blocks, inventory.reader, is_wanted)

        with open_transport(url) as transport:
            mirror = Mirror(transport)
            with Download(mirror, self._repository.progress) as download:
                self._fetched = with_offer(mirror, download, None, gather)

    def finish(self, accept_loss: bool) -> Repaired:
        losses = {f.name: loss for f in self._damaged if (loss := self._loss(f))}
        replaced = [f for f in self._damaged if accept_loss or f.name not in losses]
        unrecovered = tuple(losses.values())
        is_headless = self._survey.head is None
        # A head that left out a pack, for want of a description, would hide the loss.
        would_hide = any(f.ref is None for f in self._damaged if f not in replaced)
        if would_hide or not (replaced or is_headless):
            return Repaired(unrecovered=unrecovered)
        doubtful = {f.name for f in replaced if f.ids is None or f.name in losses}
        self._rewrite({finding.name for finding in replaced}, is_same_store=not doubtful)
        kept = [self._retire(finding, keep=finding.name in doubtful) for finding in replaced]
        self._repository.drop_index()
        return Repaired(
            head_rebuilt=is_headless,
            packs=len(replaced),
            fetched=sum(object_id in self._held for object_id in self._fetched or ()),
            unrecovered=unrecovered,
            set_aside=tuple(filter(None, kept)),
        )

    def _lacks(self, object_id: bytes) -> bool:
        return object_id not in self._held and object_id not in self._spares

    def _strays(self) -> list[bytes]:
        """Fetched objects that belong to no pack whose ids are known."""
        return [i for i in self._fetched or () if i not in self._expected]

    def _loss(self, finding: Finding) -> str | None:
        if finding.ids is not None:
            lost = sum(map(self._lacks, finding.ids))
        elif finding.ref is not None:
            # Only the head's counts are left, and no stray says which pack it came from.
            unknown = [f.ref for f in self._damaged if f.ids is None and f.ref is not None]
            short = {ref.name: ref.objects - len(self._salvaged[ref.name]) for ref in unknown}
            lost = min(short[finding.name], sum(short.values()) - len(self._strays()))
        elif self._fetched is None:
            return f"{finding.path}: nothing says what it held, so objects may be lost"
        else:
            lost = 0
        return (
            f"{finding.path}: {count(lost, 'object')} could not be recovered" if lost > 0 else None
        )

    def _rewrite(self, replaced: set[str], is_same_store: bool) -> None:
        folder, old = self._repository.folder, self._survey.head
        writer, strays = folder.writer(), self._strays()
        packs: list[PackRef] = []
        try:
            for finding in self._survey.findings:
                if finding.name in replaced:
                    packs += self._write(finding.ids or self._salvaged[finding.name], writer)
                    packs += self._write(strays if finding.ids is None else [], writer)
                elif finding.ref is not None:
                    packs.append(finding.ref)
            packs += self._write(strays, writer)
            # A new id tells every state, here and elsewhere, that objects may have gone.
            head = old if old is not None and is_same_store else Head.new()
            folder.write_head(Head(head.store_id, head.counter + 1, tuple(packs)))
        except BaseException:
            folder.withdraw(writer)
            raise

    def _write(self, ids: list[bytes], writer: PackWriter) -> list[PackRef]:
        before = len(writer.packs)
        for object_id in ids:
            if object_id in self._spares and object_id not in self._held:
                self._spares.write(object_id, writer)
                self._held.add(object_id)
        return writer.finish()[before:]

    def _retire(self, finding: Finding, keep: bool) -> str | None:
        """A pack is deleted only when each of its objects is known to be safe."""
        files = self._repository.files
        with suppress(FileNotFoundError):
            if keep:
                files.make_folder(_QUARANTINE)
                place = f"{_QUARANTINE}/{finding.name}"
                files.rename(finding.path, place)
                return place
            files.remove(finding.path)
        return None
