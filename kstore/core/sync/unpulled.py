"""Reads the statements that mirrors have and a store lacks, without storing them."""

from collections.abc import Set
from functools import partial

from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import RemoteError
from kstore.core.model.statement import Statement
from kstore.core.model.text import shell_line
from kstore.core.storage.checking import check_blocks
from kstore.core.storage.entries import Entry
from kstore.core.storage.files import system_errors
from kstore.core.storage.repository import Repository
from kstore.core.sync.mirror import Inventory, current_mirror
from kstore.core.sync.remotes import read_remotes
from kstore.core.sync.results import NoMirrorError
from kstore.core.sync.state import MirrorState, synced_mirrors
from kstore.core.sync.transports import open_transport


def on_every_mirror(repository: Repository) -> list[Statement]:
    """Reads the remotes, and the mirrors without a name that the store has synced with.

    Sealed or not makes no difference. One that cannot be read raises RemoteError.
    """
    names = {url: name for name, url in read_remotes(repository).urls.items()}
    with repository.guarded():
        synced = synced_mirrors(repository.files)
    held = repository.read(lambda view: view.objects.all_ids())
    found: list[Entry] = []
    for url in sorted(names.keys() | synced):
        try:
            found += _on_mirror(repository, url, held)
        except RemoteError as error:
            # Nothing can be lost with a remote to which nobody has pushed yet.
            if url in synced or not isinstance(error, NoMirrorError):
                removal = shell_line(["kstore", "remote", "remove", names.get(url, url)])
                raise RemoteError(
                    f"{url} may hold statements that this would void, so nothing was signed: "
                    f"{error}\nTry again once it can be read. "
                    f"If it is gone for good, run `{removal}`."
                ) from None
    return [statement for entry in found for statement in entry.statements]


def _on_mirror(repository: Repository, url: str, held: Set[bytes]) -> list[Entry]:
    with system_errors(repository.files.location), open_transport(url, None) as transport:
        mirror = current_mirror(transport, MirrorState(repository, transport, read_only=True))
        with Inventory(mirror, repository.progress, None) as inventory:
            found = inventory.following_merges(partial(unpulled_statements, inventory, held))
    if inventory.problems.total:
        raise RemoteError(inventory.problems.lines[0])
    return found


def unpulled_statements(inventory: Inventory, held: Set[bytes]) -> list[Entry]:
    """Returns a mirror's valid statements whose ids are not held. Damage goes to its problems."""
    entries: list[Entry] = []
    blocks = inventory.fetch(
        block
        for block in inventory.blocks()
        if block.type == ObjectType.STATEMENT and not held >= set(block.ids)
    )
    for _, found, damage in check_blocks(blocks, inventory.reader):
        if damage is not None:
            inventory.problems.add(damage)
        entries += (item for item in found if isinstance(item, Entry) and item.id not in held)
    return entries
