"""`verify`: checks a whole store, and names all that is wrong with it."""

from collections.abc import Iterator

import attrs

from kstore.evidence.run_verification import Incomplete
from kstore.model.errors import DamagedError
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


def _verify(repository: Repository, head: Head, quick: bool) -> Verification:
    problems: list[str] = []
    blocks = [block for pack in head.packs for block in _check_pack(repository, pack, problems)]
    incomplete: tuple[Incomplete, ...] = ()
    index_rebuilt = False
    if quick:
        problems += _check_hashes(repository, blocks)
    else:
        found, index_agrees = repository.read(
            lambda view: _check_objects(repository, view, blocks), whole=False
        )
        problems += found
        if not index_agrees and not problems:
            repository.drop_index()
            index_rebuilt = True
        dangling = repository.read(dangling_references, whole=False)
        incomplete = tuple(Incomplete(*row) for row in dangling)
    return Verification(
        ok=not problems,
        problems=tuple(problems),
        incomplete=incomplete,
        objects=sum(pack.objects for pack in head.packs),
        packs=len(head.packs),
        index_rebuilt=index_rebuilt,
    )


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
    repository: Repository, view: Snapshot, blocks: list[Block]
) -> tuple[list[str], bool]:
    from kstore.storage.checking import Detail, check_blocks

    problems, audit = [], IndexAudit(view)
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
