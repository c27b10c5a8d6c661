"""A store remembers a little about each mirror, in `local/mirrors/`.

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
from kstore.sync.holdings import Holdings, decode_holdings, growth_since
from kstore.sync.transports.base import Transport, WritableTransport

_STATE = "state.json"
_SMALLEST_KEPT_TABLE = 8 * KIB


class MirrorState:
    def __init__(
        self, repository: Repository, transport: Transport, *, read_only: bool = False
    ) -> None:
        self._repository, self._files, self._read_only = repository, repository.files, read_only
        self._folder, self._endpoint = _folder_for(transport.url), transport.endpoint
        self.keeps_every_table = (
            isinstance(transport, WritableTransport) and transport.keeps_history
        )
        """Git sends a whole pack for the sake of its table, so there each is read only once."""
        self._store_id, self._counter = "", 0
        """These are the id and the counter of the newest head that the mirror has shown."""
        self.seen: set[str] = set()
        """These name the mirror's packs whose every object is durable here."""
        self.seen_but_purged: dict[str, str] = {}
        """Of these packs only purged objects are lacking. Each has the purges' fingerprint."""
        self.uploads: list[PackRef] = []
        """These are the packs that a push began to write, and has not seen listed."""
        self.is_probed = False
        self.sealed_basis = ""
        """This names the packs, roots and purges with which a sealed pull last succeeded."""
        self.unsealed = 0
        """This says how many objects that pull left out."""
        self.cleaned_of = ""
        """This is the fingerprint of the purges whose cleaning a push last finished."""
        self.clean: set[str] = set()
        """These are the packs in which that push found nothing purged."""
        self._holdings: Holdings = ()
        self._saved = b""
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            self._load()
        self._check_holdings()

    def newest_counter(self, head: Head) -> int:
        """Returns the highest counter that the store behind this head has shown."""
        return max(head.counter, self._counter if head.store_id.hex() == self._store_id else 0)

    def save(self, head: Head) -> None:
        """Writes the state if it has changed. `head` is the mirror's, as it was last read."""
        self._store_id, self._counter = head.store_id.hex(), self.newest_counter(head)
        listed = {pack.name for pack in head.packs}
        self.seen &= listed
        self.clean &= listed
        self.seen_but_purged = {n: p for n, p in self.seen_but_purged.items() if n in listed}
        if self._read_only:
            return
        self._check_holdings()
        if (encoded := self._encode()) != self._saved:
            with self._repository.guarded(), suppress(OSError):
                self._write(_STATE, encoded)
                self._saved = encoded
                _remove_all_but(self._files, self._folder, {_STATE, *listed})

    def has_table(self, pack: PackRef) -> bool:
        with suppress(OSError):
            return self._files.stat(f"{self._folder}/{pack.name}")[0] == pack.table_size
        return False

    def kept_table(self, pack: PackRef) -> bytes | None:
        with suppress(OSError):
            return self._files.read(f"{self._folder}/{pack.name}")
        return None

    def keep_table(self, pack: PackRef, data: bytes) -> None:
        if not self._read_only and (self.keeps_every_table or len(data) >= _SMALLEST_KEPT_TABLE):
            with suppress(OSError):
                self._write(pack.name, data)

    def _check_holdings(self) -> None:
        """Forgets what was seen, unless the store still holds all that it held then."""
        with self._repository.guarded():
            self._holdings, added = growth_since(self._holdings, self._repository.folder)
        if added is None:
            self.seen, self.seen_but_purged, self.sealed_basis = set(), {}, ""

    def _load(self) -> None:
        data = self._files.read(f"{self._folder}/{_STATE}")
        saved = json.loads(data)
        if saved["endpoint"] != self._endpoint:
            return
        self._store_id, self._counter = str(saved["storeId"]), int(saved["counter"])
        self.is_probed = saved["probed"] is True
        uploads = (PackRef(bytes.fromhex(name).hex(), *sizes) for name, *sizes in saved["uploads"])
        self.uploads = [pack for pack in uploads if pack.is_plausible()]
        # A state without holdings ends here, so what it has seen is not believed.
        self._holdings = decode_holdings(saved["holdings"])
        self.seen, self.seen_but_purged = set(saved["seen"]), dict(saved["seenButPurged"])
        self.sealed_basis, self.unsealed = saved["sealedBasis"], int(saved["unsealed"])
        self.cleaned_of, self.clean = saved["cleanedOf"], set(saved["clean"])
        self._saved = data

    def _encode(self) -> bytes:
        state = {
            "endpoint": self._endpoint,
            "storeId": self._store_id,
            "counter": self._counter,
            "uploads": self.uploads,
            "probed": self.is_probed,
            "holdings": self._holdings,
            "seen": sorted(self.seen),
            "seenButPurged": self.seen_but_purged,
            "sealedBasis": self.sealed_basis,
            "unsealed": self.unsealed,
            "cleanedOf": self.cleaned_of,
            "clean": sorted(self.clean),
        }
        return json.dumps(state).encode()

    def _write(self, name: str, data: bytes) -> None:
        self._files.make_folder(self._folder)
        write_file(self._files, f"{self._folder}/{name}", data)


def confirm_durable(repository: Repository) -> None:
    """Syncs the head, since a write that added objects may have failed before its last sync."""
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
