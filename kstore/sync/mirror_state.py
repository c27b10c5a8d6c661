"""What a store remembers about one mirror, in `local/mirrors/`.

It saves work, and lets an older head be noticed. Losing it loses no object, so it is written
without the lock, and a failure to read or write it stops nothing.
"""

import json
from contextlib import suppress

from blake3 import blake3

from kstore.model.limits import KIB
from kstore.storage.files import LOCAL, Files, write_file
from kstore.storage.head import Head
from kstore.storage.pack import PackRef
from kstore.storage.repository import Repository
from kstore.sync.transports.base import Transport

_STATE = "state.json"
_SMALLEST_KEPT_TABLE = 8 * KIB


class MirrorState:
    def __init__(
        self, repository: Repository, transport: Transport, *, read_only: bool = False
    ) -> None:
        self._repository, self._files, self._read_only = repository, repository.files, read_only
        self._folder, self._endpoint = _folder_for(transport.url), transport.endpoint
        self.store_id, self.counter = "", 0
        """Of the newest head that the mirror has shown."""
        self.seen: set[str] = set()
        """The mirror's packs whose every object is durable here."""
        self.uploads: list[PackRef] = []
        """Packs that a push began to write, and has not seen listed."""
        self.is_probed = False
        self.sealed_basis = ""
        """The head and the roots with which a sealed pull last succeeded."""
        self.unsealed = 0
        """How many objects that pull left out."""
        self._saved = b""
        with repository.guarded():
            own_head = repository.folder.head()
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            self._load(own_head)

    def newest_counter(self, head: Head) -> int:
        """The highest counter that the store behind this head has shown."""
        return max(head.counter, self.counter if head.store_id.hex() == self.store_id else 0)

    def save(self, head: Head) -> None:
        """`head` is the mirror's, as last read."""
        self.store_id, self.counter = head.store_id.hex(), self.newest_counter(head)
        listed = {pack.name for pack in head.packs}
        self.seen &= listed
        if self._read_only or self._state() == self._saved:
            return
        with self._repository.guarded(), suppress(OSError):
            own = self._repository.folder.head()
            self._write(_STATE, self._state(own=[own.store_id.hex(), own.counter]))
            self._saved = self._state()
            _remove_all_but(self._files, self._folder, {_STATE, *listed})

    def kept_table(self, pack: PackRef) -> bytes | None:
        with suppress(OSError):
            return self._files.read(f"{self._folder}/{pack.name}")
        return None

    def keep_table(self, pack: PackRef, data: bytes) -> None:
        if not self._read_only and len(data) >= _SMALLEST_KEPT_TABLE:
            with suppress(OSError):
                self._write(pack.name, data)

    def _load(self, own_head: Head) -> None:
        saved = json.loads(self._files.read(f"{self._folder}/{_STATE}"))
        if saved["endpoint"] != self._endpoint:
            return
        self.store_id, self.counter = str(saved["storeId"]), int(saved["counter"])
        self.is_probed = saved["probed"] is True
        uploads = (PackRef(bytes.fromhex(name).hex(), *sizes) for name, *sizes in saved["uploads"])
        self.uploads = [pack for pack in uploads if pack.is_plausible()]
        # A store whose own head was rebuilt or put back may no longer hold what it once did.
        own_id, own_counter = saved["own"]
        if own_id == own_head.store_id.hex() and own_counter <= own_head.counter:
            self.seen, self.sealed_basis = set(saved["seen"]), saved["sealedBasis"]
            self.unsealed = int(saved.get("unsealed", 0))
        self._saved = self._state()

    def _state(self, **more: object) -> bytes:
        state = {
            "endpoint": self._endpoint,
            "storeId": self.store_id,
            "counter": self.counter,
            "seen": sorted(self.seen),
            "uploads": self.uploads,
            "probed": self.is_probed,
            "sealedBasis": self.sealed_basis,
            "unsealed": self.unsealed,
        }
        return json.dumps(state | more).encode()

    def _write(self, name: str, data: bytes) -> None:
        self._files.make_folder(self._folder)
        write_file(self._files, f"{self._folder}/{name}", data)


def confirm_durable(repository: Repository) -> None:
    """Objects that are found here may come from a write that failed before its last sync."""
    with repository.guarded():
        repository.files.sync_folder("")


def forget_mirror(files: Files, url: str) -> None:
    with suppress(FileNotFoundError):
        _remove_all_but(files, _folder_for(url), set())


def _folder_for(url: str) -> str:
    return f"{LOCAL}/mirrors/{blake3(url.encode(errors='surrogateescape')).hexdigest(16)}"


def _remove_all_but(files: Files, folder: str, kept: set[str]) -> None:
    for name in set(files.names(folder)) - kept:
        files.remove(f"{folder}/{name}")
