"""A plan decides what a pull fetches. The plan of a plain pull takes all that is lacking."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import InputError
from kstore.core.storage.packs import Block, PackRef
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.mirror import Inventory
from kstore.core.sync.remotes import MirrorState

if TYPE_CHECKING:
    from kstore.bench.project import Workspace


class Recent(NamedTuple):
    """This says which revisions a pull of only the recent ones takes."""

    revisions: int
    project: str | None
    workspace: "Workspace"

    @classmethod
    def of(
        cls,
        revisions: int | None,
        project: str | None,
        checkout: "str | PathLike[str] | Workspace | None",
    ) -> "Recent | None":
        """Checks a caller's options. Returns None if they ask for everything."""
        if revisions is None:
            if project is not None:
                raise InputError("--project chooses among recent revisions, so it needs --recent N")
            return None
        if type(revisions) is not int or revisions < 1:
            raise InputError("--recent takes a whole number of revisions, 1 or more")
        from kstore.bench.project import Workspace

        return cls(revisions, project, Workspace.at(checkout))


class PullStep(NamedTuple):
    """A step names blocks to fetch, and which of their objects to admit in one transaction."""

    blocks: list[Block]
    sealed_ids: Set[bytes] | None = None
    """If this is given, exactly these objects are admitted, or none if one of them fails."""
    contenders: Set[str] | None = None
    """If this is given, only the revisions with these digests are admitted, and their runs."""


class Plan(ABC):
    """Decides what to take from a mirror, and remembers what has been taken."""

    def __init__(self, repository: Repository, state: MirrorState, dry_run: bool) -> None:
        self._repository, self._state, self._dry_run = repository, state, dry_run
        self.unsealed = 0
        """This says how many objects were left out because no seal covers them."""
        self.is_partial = False
        """This says whether older results were left out."""
        self.notes: list[str] = []

    @abstractmethod
    def steps(self, inventory: Inventory) -> Iterator[PullStep]:
        """Each step is carried out before the next is asked for. A merge starts this again."""


class FullPlan(Plan):
    """Takes a pack at a time, so that a pull that is cut off keeps the packs that it finished."""

    def __init__(self, repository: Repository, state: MirrorState, dry_run: bool) -> None:
        super().__init__(repository, state, dry_run)
        self._given_up: set[str] = set()
        """These are the packs that this pull has tried, and could not record as seen."""

    def steps(self, inventory: Inventory) -> Iterator[PullStep]:
        # A pack can bring the revocation that voids a purge, and so make earlier packs unseen.
        while packs := self._unseen(inventory.packs):
            inventory.prefetch_tables(packs)
            for pack in packs:
                yield from self._take(pack, inventory)
                inventory.clear()

    def _unseen(self, packs: Sequence[PackRef]) -> list[PackRef]:
        done = self._state.seen | self._given_up
        if incomplete := self._state.seen_but_purged:
            purges = self._repository.read(lambda view: view.purged.fingerprint, whole=False)
            done |= {name for name in incomplete if incomplete[name] == purges}
        return [pack for pack in packs if pack.name not in done]

    def _take(self, pack: PackRef, inventory: Inventory) -> Iterator[PullStep]:
        repository, problems = self._repository, inventory.problems
        known_problems = problems.total
        listed = inventory.blocks_of(pack)
        wanted = repository.read(partial(lacking_blocks, listed), whole=False)
        yield PullStep(wanted)
        was_read = not self._dry_run and problems.total == known_problems
        if was_read and len(wanted) == len(listed) and not inventory.reader.matches_name(pack):
            problems.add(f"{pack.path} is damaged: its checksum does not match its name")
        elif was_read:
            if purges := repository.read(partial(_purges_in, listed), whole=False):
                self._state.seen_but_purged[pack.name] = purges
            else:
                self._state.seen.add(pack.name)
            self._state.save(inventory.mirror.head)
            return
        self._given_up.add(pack.name)


def lacking_blocks(blocks: Iterable[Block], view: Snapshot) -> list[Block]:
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
