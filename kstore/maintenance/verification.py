"""`verify`: checks a whole store, and names all that is wrong with it."""

from collections.abc import Iterator
from functools import partial

import attrs

from kstore.evidence.run_verification import Incomplete
from kstore.maintenance.adoption import forgotten_packs
from kstore.model.errors import DamagedError
from kstore.model.text import count
from kstore.storage.block_walk import Rejected, hash_blocks
from kstore.storage.head import Head
from kstore.storage.index.audit import IndexAudit, dangling_references
from kstore.storage.pack import Block, PackRef
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class Verification:
    ok: bool
    problems: tuple[str, ...]
    incomplete: tuple[Incomplete, ...] = ()
    """Left empty by a quick check."""
    objects: int = 0
    packs: int = 0
    index_rebuilt: bool = False
    """The index disagreed with the packs. It is only a cache, so that is not a problem."""
    unlisted: tuple[str, ...] = ()
    """The packs that the head has forgotten. Each is also among the problems."""


def verify_store(repository: Repository, quick: bool) -> Verification:
    """Takes no lock. It starts again if a write takes away a pack that it has yet to check."""
    while True:
        try:
            head = repository.folder.head()
        except DamagedError as error:
            return Verification(ok=False, problems=(str(error),))
        found = _verify(repository, head, quick)
        if found is not None and (found.ok or repository.folder.head() == head):
            return found


def _verify(repository: Repository, head: Head, quick: bool) -> Verification | None:
    """Returns None if the head has changed before the check could start."""
    problems: list[str] = []
    incomplete: tuple[Incomplete, ...] = ()
    index_rebuilt = False
    if quick:
        problems += _check_hashes(repository, _check_packs(repository, head, problems))
    else:
        checked = repository.read(partial(_check_objects, repository, head), whole=False)
        if checked is None:
            return None
        problems, index_agrees = checked
        if not index_agrees and not problems:
            repository.drop_index()
            index_rebuilt = True
        dangling = repository.read(dangling_references, whole=False)
        incomplete = tuple(Incomplete(*row) for row in dangling)
    forgotten = forgotten_packs(repository)
    problems += (
        f"{path} is not listed in the head, and holds {count(n, 'object')} that the store lacks"
        for path, n in forgotten.items()
    )
    return Verification(
        ok=not problems,
        problems=tuple(problems),
        incomplete=incomplete,
        objects=sum(pack.objects for pack in head.packs),
        packs=len(head.packs),
        index_rebuilt=index_rebuilt,
        unlisted=tuple(forgotten),
    )


def _check_packs(repository: Repository, head: Head, problems: list[str]) -> list[Block]:
    return [block for pack in head.packs for block in _check_pack(repository, pack, problems)]


def _check_pack(repository: Repository, pack: PackRef, problems: list[str]) -> list[Block]:
    """Checks the file as a whole, and returns its blocks if its table can be read."""
    reader = repository.folder.reader
    try:
        intact = reader.matches_name(pack)
        size = repository.files.stat(pack.path)[0]
        if size != pack.size:
            problems.append(f"{pack.path} is damaged: it has {size:,} bytes, not {pack.size:,}")
        elif not intact:
            problems.append(f"{pack.path} is damaged: its checksum does not match its name")
        return reader.table(pack)
    except DamagedError as error:
        problems.append(str(error))
        return []


def _check_hashes(repository: Repository, blocks: list[Block]) -> Iterator[str]:
    hashed = hash_blocks(blocks, repository.folder.reader.reading_ahead(), repository.workers)
    for done, (block, damage) in enumerate(hashed, 1):
        if damage is not None:
            yield _with_loss(damage, block)
        repository.progress("Verifying", done, len(blocks))


def _check_objects(
    repository: Repository, head: Head, view: Snapshot
) -> tuple[list[str], bool] | None:
    from kstore.storage.checking import Detail, check_blocks

    if view.head != head:
        return None
    problems: list[str] = []
    blocks, audit = _check_packs(repository, head, problems), IndexAudit(view)
    if purged := view.purges.passed_over():
        problems.append(
            f"the packs still hold {count(len(purged), 'purged object')}, which `kstore gc` removes"
        )
    for done, (block, found, damage) in enumerate(
        check_blocks(blocks, view.reader.reading_ahead(), repository.workers, Detail.FOR_AUDIT), 1
    ):
        if damage is not None:
            problems.append(_with_loss(damage, block))
        problems += [item.reason for item in found if isinstance(item, Rejected)]
        audit.compare([item for item in found if not isinstance(item, Rejected)])
        repository.progress("Verifying", done, len(blocks))
    return problems, audit.agrees()


def _with_loss(damage: str, block: Block) -> str:
    return f"{damage} ({len(block.ids):,} of the store's {block.type.name.lower()}s are in it)"
