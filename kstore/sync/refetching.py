"""Fetches good copies of what a damaged store has lost."""

from collections.abc import Callable

from kstore.storage.pack import Block
from kstore.storage.pack_reader import PackReader
from kstore.storage.repository import Repository
from kstore.sync.download import Download
from kstore.sync.inventory import Inventory
from kstore.sync.mirror import Mirror
from kstore.sync.remotes import Location, read_remotes
from kstore.sync.seals.coverage import Held, check_seals, pinned_roots
from kstore.sync.transports import open_transport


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
            allowed = expected | check_seals(inventory, held, remotes).lacking

        def is_wanted(object_id: bytes) -> bool:
            return lacks(object_id) and (allowed is None or object_id in allowed)

        blocks = inventory.fetch(b for b in inventory.blocks() if any(map(is_wanted, b.ids)))
        return gather(blocks, inventory.reader, is_wanted)

    with open_transport(url) as transport:
        mirror = Mirror(transport)
        with Download(mirror, repository.progress) as download:
            inventory = Inventory(mirror, download, None)
            return inventory.following_merges(work)
