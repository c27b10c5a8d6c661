"""What a store remembers about each mirror, in `local/mirrors/`.

The state saves work, and lets an older head be noticed. Losing it loses no object, so it is written
without the lock, and a failure to read or write it stops nothing.

A pull skips the packs that it has already read, unless the store has lost objects since. The
store's *holdings*, at the end of this module, are the small record that tells.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from blake3 import blake3

from kstore.core.model.digests import HASH_BYTES, ObjectType
from kstore.core.model.errors import DamagedError
from kstore.core.model.limits import KIB
from kstore.core.storage.files import LOCAL, Files, write_file
from kstore.core.storage.folder import PackFolder
from kstore.core.storage.head import Head
from kstore.core.storage.packs import PackRef
from kstore.core.storage.repository import Repository
from kstore.core.sync.transports.base import Transport, WritableTransport

_MIRRORS = f"{LOCAL}/mirrors"
_STATE = "state.json"
_SMALLEST_KEPT_TABLE = 8 * KIB


class MirrorState:
    """The state of one mirror. A `read_only` one is never written, as in a dry run."""

    def __init__(
        self, repository: Repository, transport: Transport, *, read_only: bool = False
    ) -> None:
        self._repository, self._files, self._read_only = repository, repository.files, read_only
        self._url = transport.url
        self._folder, self._endpoint = _folder_for(transport.url), transport.endpoint
        self.keeps_every_table = (
            isinstance(transport, WritableTransport) and transport.keeps_history
        )
        """Git sends a whole pack for the sake of its table, so there each is read only once."""
        self._store_id, self._counter = "", 0
        """The id and the counter of the newest head that the mirror has shown."""
        self.seen: set[str] = set()
        """The names of the mirror's packs whose every object is durable here."""
        self.seen_but_purged: dict[str, str] = {}
        """The packs of which only purged objects are lacking, with the purges' fingerprint."""
        self.uploads: list[PackRef] = []
        """The packs that a push began to write, and has not seen listed."""
        self.is_probed = False
        self.sealed_basis = ""
        """The packs, roots and purges with which a sealed pull last succeeded."""
        self.unsealed = 0
        """How many objects that pull left out."""
        self.cleaned_of = ""
        """The fingerprint of the purges whose cleaning a push last finished."""
        self.clean: set[str] = set()
        """The packs in which that push found nothing purged."""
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
        uploads = (
            PackRef(bytes.fromhex(name).hex(), size, objects, table_size)
            for name, size, objects, table_size in saved["uploads"]
        )
        self.uploads = [pack for pack in uploads if pack.is_plausible()]
        # A state without holdings ends here, so what it has seen is not believed.
        self._holdings = decode_holdings(saved["holdings"])
        self.seen, self.seen_but_purged = set(saved["seen"]), dict(saved["seenButPurged"])
        self.sealed_basis, self.unsealed = saved["sealedBasis"], int(saved["unsealed"])
        self.cleaned_of, self.clean = saved["cleanedOf"], set(saved["clean"])
        self._saved = data

    def _encode(self) -> bytes:
        state = {
            "url": self._url,
            "endpoint": self._endpoint,
            "storeId": self._store_id,
            "counter": self._counter,
            "uploads": [(p.name, p.size, p.objects, p.table_size) for p in self.uploads],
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


def synced_mirrors(files: Files) -> set[str]:
    """Returns the URLs of the mirrors that the store has pulled from or pushed to."""
    urls = set()
    with suppress(FileNotFoundError):
        for name in files.names(_MIRRORS):
            with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
                urls.add(str(json.loads(files.read(f"{_MIRRORS}/{name}/{_STATE}"))["url"]))
    return urls


def forget_mirror(files: Files, url: str) -> None:
    with suppress(FileNotFoundError):
        _remove_all_but(files, _folder_for(url), set())


def _folder_for(url: str) -> str:
    return f"{_MIRRORS}/{blake3(url.encode(errors='surrogateescape')).hexdigest(16)}"


def _remove_all_but(files: Files, folder: str, kept: set[str]) -> None:
    for name in set(files.names(folder)) - kept:
        files.remove(f"{folder}/{name}")


class _PackContent(NamedTuple):
    """A stand-in for the objects of one pack, which takes less room than their ids."""

    name: str
    counts: tuple[int, ...]
    """The number of objects of each type."""
    checksum: str
    """The hash of their ids, type by type."""


Holdings = tuple[_PackContent, ...]


def decode_holdings(rows: Iterable[tuple[str, Iterable[int], str]]) -> Holdings:
    """Reads holdings that were saved as JSON. Raises ValueError or TypeError."""
    return tuple(
        _PackContent(str(name), tuple(map(int, counts)), str(checksum))
        for name, counts, checksum in rows
    )


def growth_since(
    earlier: Holdings, folder: PackFolder
) -> tuple[Holdings, dict[ObjectType, bytes] | None]:
    """Returns what the store holds now, and the new ids of each type, end to end.

    The ids are None if an object may have gone. A counter could not tell that, because an old head
    can be put back and written to. Nor could the names of packs, which merges change. But a merge
    keeps the order of each type's objects, so the ids of the packs that have gone must open the
    packs that are new. Only those packs' tables are read.
    """
    known = {content.name: content for content in earlier}
    try:
        packs = folder.head().packs
        new = {pack.name: _ids_by_type(pack, folder) for pack in packs if pack.name not in known}
        for pack in packs:
            folder.read_range(pack.name, 0, 0)
    except DamagedError:
        return (), None
    holdings = tuple(known.get(pack.name) or _content(pack.name, new[pack.name]) for pack in packs)
    streams = [BytesIO(b"".join(ids[at] for ids in new.values())) for at in range(len(ObjectType))]
    listed = {pack.name for pack in packs}
    for gone in (content for content in earlier if content.name not in listed):
        found = [s.read(n * HASH_BYTES) for s, n in zip(streams, gone.counts, strict=False)]
        if _content(gone.name, found) != gone:
            return holdings, None
    return holdings, dict(zip(ObjectType, map(BytesIO.read, streams), strict=True))


def _ids_by_type(pack: PackRef, folder: PackFolder) -> list[bytes]:
    blocks = folder.reader.table(pack)
    return [b"".join(b.packed_ids for b in blocks if b.type == wanted) for wanted in ObjectType]


def _content(name: str, ids_by_type: list[bytes]) -> _PackContent:
    counts = tuple(len(ids) // HASH_BYTES for ids in ids_by_type)
    return _PackContent(name, counts, blake3(b"".join(ids_by_type)).hexdigest(16))
