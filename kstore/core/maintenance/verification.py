"""`verify` checks a whole store, and names all that is wrong with it. Writes go on meanwhile.

1. The head must be whole. Each pack must have its listed size, and the checksum that is its name.
2. Each object must have the id that its pack's table lists. A quick check goes on to step 5.
3. Each object must be one that `add` would accept.
4. The index must agree with the packs. It is only a cache, so one that does not is built again.
5. No pack that the head has forgotten may hold an object that the store lacks.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import attrs

from kstore.core.evidence.run_verification import Incomplete
from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import DamagedError
from kstore.core.model.limits import MIB
from kstore.core.model.text import count
from kstore.core.storage.checking import Rejected, UnlistedPack, hash_blocks, summarise_blocks
from kstore.core.storage.entries import Entry
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import CUT_OFF, HEAD, Head
from kstore.core.storage.index.audit import (
    INDEX_FAULTS,
    BlockSummary,
    IndexAudit,
    dangling_references,
    is_consistent,
)
from kstore.core.storage.pack_writer import unfinished_packs
from kstore.core.storage.packs import Block, PackReader, PackRef
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_MOST_KEPT_PACKS = 32

_IndexFindings = tuple[bool, list[tuple[str, str, int]]]
"""Whether the index agrees with itself, and the references that it cannot follow."""


@attrs.frozen(kw_only=True)
class Verification:
    """What `Store.verify` found in a whole store."""

    ok: bool
    """Whether there are no problems."""
    problems: tuple[str, ...]
    incomplete: tuple[Incomplete, ...] = ()
    """The absent manifests that runs refer to. A quick check does not look for them."""
    objects: int = 0
    packs: int = 0
    index_rebuilt: bool = False
    """Whether the index disagreed with the packs. It is only a cache, so that is no problem."""
    unlisted: tuple[str, ...] = ()
    """The packs that the head has forgotten. Each is also among the problems."""


def verify_store(repository: Repository, quick: bool) -> Verification:
    """Starts again if a write takes away a pack that it has yet to check."""
    while True:
        try:
            checked = repository.folder.checked_head()
            if checked.is_cut_off and _stays_cut_off(repository):
                raise DamagedError(f"{repository.files.location}/{HEAD} {CUT_OFF}")
        except DamagedError as error:
            return Verification(ok=False, problems=(str(error),))
        if quick:
            check = _StoreCheck(repository, checked.head)
            check.hash_objects()
        else:
            check = _check_all(repository)
        found = check.verification()
        if found.ok or repository.folder.head() == check.head:
            return found


def _check_all(repository: Repository) -> "_StoreCheck":
    from concurrent.futures import ThreadPoolExecutor

    check_index = partial(repository.read, _check_index, whole=False)

    def check_packs(view: Snapshot) -> tuple[_StoreCheck, Callable[[], _IndexFindings]]:
        # SQLite does this part by itself, while the workers are busy with the packs.
        beside = thread.submit(check_index).result if repository.workers else check_index
        check = _StoreCheck(repository, view.head)
        check.check_objects(view)
        return check, beside

    with ThreadPoolExecutor(1) as thread:
        check, index_findings = repository.read(check_packs, whole=False)
        is_sound, check.dangling = index_findings()
    if not (is_sound and check.index_agrees) and not check.problems:
        repository.drop_index()
        check.index_rebuilt = True
        check.dangling = repository.read(dangling_references, whole=False)
    return check


def _check_index(view: Snapshot) -> _IndexFindings:
    with suppress(*INDEX_FAULTS):
        return is_consistent(view), dangling_references(view)
    return False, []


class _StoreCheck:
    """The check of one head's packs. Making it takes step 1."""

    def __init__(self, repository: Repository, head: Head) -> None:
        self._repository, self.head = repository, head
        self.problems: list[str] = []
        self.dangling: list[tuple[str, str, int]] = []
        self.index_agrees, self.index_rebuilt = True, False
        self._reader = _keeping_small_packs(repository.folder.reader, head)
        self._blocks = [block for pack in head.packs for block in self._check_file(pack)]

    def hash_objects(self) -> None:
        hashed = hash_blocks(self._blocks, self._reader, self._repository.workers)
        for done, (block, damage) in enumerate(hashed, 1):
            self._note(done, block, damage)

    def check_objects(self, view: Snapshot) -> None:
        audit = IndexAudit(view)
        checked = summarise_blocks(self._blocks, self._reader, self._repository.workers)
        for done, (block, found, damage) in enumerate(checked, 1):
            self._note(done, block, damage)
            if isinstance(found, BlockSummary):
                audit.compare(found)
                continue
            self.problems += [item.reason for item in found if isinstance(item, Rejected)]
            valid = [item for item in found if not isinstance(item, Rejected)]
            audit.compare(
                BlockSummary.of(valid), valid if block.type == ObjectType.STATEMENT else ()
            )
        self.index_agrees = audit.agrees()
        if purged := view.purges.passed_over():
            held = count(len(purged), "purged object")
            self.problems.append(f"the packs still hold {held}, which `kstore gc` removes")

    def verification(self) -> Verification:
        forgotten = forgotten_packs(self._repository)
        self.problems += (
            f"{path} is not listed in the head, and holds {count(n, 'object')} that the store lacks"
            for path, n in forgotten.items()
        )
        return Verification(
            ok=not self.problems,
            problems=tuple(self.problems),
            incomplete=tuple(Incomplete(*row) for row in self.dangling),
            objects=sum(pack.objects for pack in self.head.packs),
            packs=len(self.head.packs),
            index_rebuilt=self.index_rebuilt,
            unlisted=tuple(forgotten),
        )

    def _check_file(self, pack: PackRef) -> list[Block]:
        """Returns the pack's blocks, if its table can be read."""
        try:
            intact = self._reader.matches_name(pack)
            if not intact or self._reader.read_range(pack.name, pack.size, 1):
                self.problems.append(f"{pack.path} is damaged: {self._how_damaged(pack)}")
            return self._reader.table(pack)
        except DamagedError as error:
            self.problems.append(str(error))
            return []

    def _how_damaged(self, pack: PackRef) -> str:
        with suppress(FileNotFoundError):
            if (size := self._repository.files.stat(pack.path)[0]) != pack.size:
                return f"it has {size:,} bytes, not {pack.size:,}"
        return "its checksum does not match its name"

    def _note(self, done: int, block: Block, damage: str | None) -> None:
        if damage is not None:
            kind = block.type.name.lower()
            self.problems.append(f"{damage} ({len(block.ids):,} of the store's {kind}s are in it)")
        self._repository.progress("Verifying", done, len(self._blocks))


def _stays_cut_off(repository: Repository) -> bool:
    """Under the lock, a head cannot be in the middle of an append that is going well."""
    with repository.steady():
        return repository.folder.checked_head().is_cut_off


def _keeping_small_packs(reader: PackReader, head: Head) -> PackReader:
    """Small packs are soon merged away in a busy store, so they are read at once."""
    ahead = reader.reading_ahead()
    kept = {pack.name: pack.content for pack in head.packs if pack.content}
    small = [pack for pack in head.packs if pack.size < MIB and not pack.content]
    for pack in small[-_MOST_KEPT_PACKS:]:
        with suppress(DamagedError):
            kept[pack.name] = reader.read_range(pack.name, 0, pack.size + 1)

    def read_range(name: str, offset: int, length: int) -> bytes:
        data = kept.get(name)
        return (
            ahead.read_range(name, offset, length)
            if data is None
            else data[offset : offset + length]
        )

    return PackReader(read_range)


def forgotten_packs(repository: Repository) -> dict[str, int]:
    """Counts, by path, the objects that the store lacks and an unlisted pack holds.

    A head forgets packs when an older one is put back, as after a merge conflict in git.
    """
    counts = {}
    for path in _candidates(repository.folder):
        with suppress(FileNotFoundError):
            pack = UnlistedPack(repository.files, path)
            counts[path] = repository.read(partial(_count_lacking, pack), whole=False)
    # A write that was under way may have listed its pack since.
    still = _candidates(repository.folder) if counts else []
    return {path: number for path, number in counts.items() if number and path in still}


def _candidates(folder: PackFolder) -> list[str]:
    unfinished = unfinished_packs(folder.files)
    unlisted = folder.unlisted_packs(folder.head())
    unfinished |= unfinished_packs(folder.files)
    return [path for path in unlisted if path.rpartition("/")[2] not in unfinished]


def lacking_entries(pack: UnlistedPack, view: Snapshot) -> Iterator[tuple[Block, Entry]]:
    for block, entry in pack.entries(lambda block: any(view.objects.lacking(block.ids))):
        if any(view.objects.lacking([entry.id])) and not view.purged.excludes(entry):
            yield block, entry


def _count_lacking(pack: UnlistedPack, view: Snapshot) -> int:
    return len({entry.id for _, entry in lacking_entries(pack, view)})
