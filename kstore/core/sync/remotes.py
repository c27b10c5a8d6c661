"""`local/remotes.json` has the names of remotes, and says which mirrors must be sealed."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import NamedTuple

import attrs
from blake3 import blake3

from kstore.core.model.digests import HASH_BYTES, ObjectType
from kstore.core.model.errors import (
    DamagedError,
    InputError,
    NotFoundError,
    StoreError,
    abridge,
    suggest,
)
from kstore.core.model.limits import KIB
from kstore.core.storage.files import LOCAL, Files, write_file
from kstore.core.storage.folder import Head, PackFolder
from kstore.core.storage.packs import PackRef
from kstore.core.storage.repository import Repository
from kstore.core.sync.transports import normal_url
from kstore.core.sync.transports.base import Transport, WritableTransport

ORIGIN = "origin"
_PATH = f"{LOCAL}/remotes.json"
_NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"

Location = str | os.PathLike[str]


@attrs.frozen(kw_only=True)
class Remote:
    name: str
    url: str
    sealed: bool
    """This says whether every pull from it demands a seal."""


class Remotes:
    def __init__(self, files: Files) -> None:
        self.urls: dict[str, str] = {}
        """This has the URL that each name stands for."""
        self.seals: dict[str, list[str]] = {}
        """For the URL of each mirror that must be sealed, this has the newest accepted seals."""
        try:
            saved = json.loads(files.read(_PATH))
            self.urls = {name: normal_url(url) for name, url in saved["remotes"].items()}
            self.seals = {url: list(map(str, seals)) for url, seals in saved["sealed"].items()}
        except FileNotFoundError:
            pass
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, InputError):
            # Carrying on without it would drop the demand for seals.
            raise StoreError(
                f"{files.location}/{_PATH} is damaged; delete it and add the remotes again"
            ) from None

    def named(self, name: str) -> Remote:
        return Remote(name=name, url=self.urls[name], sealed=self.urls[name] in self.seals)

    def resolve(self, remote: Location | None) -> str:
        """Finds the URL for a name, a path or a URL. None means `origin`, or the only remote."""
        if remote is None and len(self.urls) == 1:
            return next(iter(self.urls.values()))
        name = ORIGIN if remote is None else remote
        if isinstance(name, str) and name in self.urls:
            return self.urls[name]
        if name == ORIGIN and (remote is None or not os.path.exists(ORIGIN)):  # noqa: PTH110
            others = f", or name one of {', '.join(self.urls)}" if self.urls else ""
            raise NotFoundError(
                f"there is no remote named {ORIGIN}; run `kstore remote add {ORIGIN} URL`{others}"
            )
        if isinstance(name, str) and (meant := self._mistyped(name)):
            raise NotFoundError(
                f"there is no remote named {name!r}; did you mean {meant!r}? "
                f"For a new folder, write ./{name}"
            )
        return normal_url(name)

    def _mistyped(self, name: str) -> str | None:
        """Finds the remote whose name this nearly is, since a push would make a folder of it."""
        if not re.fullmatch(_NAME, name) or os.path.lexists(name):
            return None
        from difflib import get_close_matches

        by_folded = {known.casefold(): known for known in self.urls}
        close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.75)
        return by_folded[close[0]] if close else None

    def add(self, name: str, location: Location) -> None:
        if not re.fullmatch(_NAME, name):
            raise InputError("a remote's name has up to 100 letters, digits, '.', '_' and '-'")
        if name in self.urls:
            raise InputError(f"the remote {name} exists, for {self.urls[name]}; remove it first")
        self.urls[name] = normal_url(location)

    def demand_seals(self, url: str) -> None:
        self.seals.setdefault(url, [])

    def remove(self, name: str) -> Remote:
        """Takes a name, or an unnamed mirror's URL. A demand for seals goes with the last name."""
        if name not in self.urls and not re.fullmatch(_NAME, name):
            url = normal_url(name)
            name = next((known for known in self.urls if self.urls[known] == url), url)
            self.urls[name] = url
        if name not in self.urls:
            raise NotFoundError(
                f"there is no remote named {abridge(name)!r}{suggest(name, self.urls)}"
            )
        removed = self.named(name)
        del self.urls[name]
        if removed.url not in self.urls.values():
            self.seals.pop(removed.url, None)
        return removed

    def encode(self) -> bytes:
        return json.dumps({"remotes": self.urls, "sealed": self.seals}, indent=2).encode() + b"\n"


def read_remotes(repository: Repository) -> Remotes:
    with repository.guarded():
        return Remotes(repository.files)


@contextmanager
def changing_remotes(repository: Repository) -> Iterator[Remotes]:
    with repository.exclusive():
        remotes = Remotes(repository.files)
        before = remotes.encode()
        yield remotes
        if remotes.encode() != before:
            repository.files.make_folder(LOCAL)
            write_file(repository.files, _PATH, remotes.encode())


# A store remembers a little about each mirror, in `local/mirrors/`.
#
# It saves work, and lets an older head be noticed. Losing it loses no object, so it is written
# without the lock, and a failure to read or write it stops nothing.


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


# Holdings are a small record by which to tell later whether a store has lost any object.
#
# A counter cannot tell, because an old head can be put back and written to. The names of packs
# cannot
# either, because merges change them. But a merge keeps the order of each type's objects, so the ids
# of the packs that have gone must open the packs that are new.


class PackContent(NamedTuple):
    """This stands for the objects of one pack, in less room than their ids."""

    name: str
    counts: tuple[int, ...]
    """This is the number of objects of each type."""
    checksum: str
    """This is the hash of their ids, type by type."""


Holdings = tuple[PackContent, ...]


class Growth(NamedTuple):
    holdings: Holdings
    """This says what the store holds now."""
    added: dict[ObjectType, bytes] | None
    """This has the new ids of each type, end to end. It is None if an object may have gone."""


def decode_holdings(rows: Iterable[tuple[str, Iterable[int], str]]) -> Holdings:
    """Reads holdings that were saved as JSON. Raises ValueError or TypeError."""
    return tuple(
        PackContent(str(name), tuple(map(int, counts)), str(checksum))
        for name, counts, checksum in rows
    )


def growth_since(earlier: Holdings, folder: PackFolder) -> Growth:
    """Reads only the tables of packs that `earlier` does not name."""
    known = {content.name: content for content in earlier}
    try:
        packs = folder.head().packs
        new = {pack.name: _ids_by_type(pack, folder) for pack in packs if pack.name not in known}
        for pack in packs:
            folder.files.stat(pack.path)
    except (DamagedError, FileNotFoundError):
        return Growth((), None)
    holdings = tuple(known.get(pack.name) or _content(pack.name, new[pack.name]) for pack in packs)
    streams = [BytesIO(b"".join(ids[at] for ids in new.values())) for at in range(len(ObjectType))]
    listed = {pack.name for pack in packs}
    for gone in (content for content in earlier if content.name not in listed):
        found = [s.read(n * HASH_BYTES) for s, n in zip(streams, gone.counts, strict=False)]
        if _content(gone.name, found) != gone:
            return Growth(holdings, None)
    return Growth(holdings, dict(zip(ObjectType, map(BytesIO.read, streams), strict=True)))


def _ids_by_type(pack: PackRef, folder: PackFolder) -> list[bytes]:
    blocks = folder.reader.table(pack)
    return [b"".join(b.packed_ids for b in blocks if b.type == wanted) for wanted in ObjectType]


def _content(name: str, ids_by_type: list[bytes]) -> PackContent:
    counts = tuple(len(ids) // HASH_BYTES for ids in ids_by_type)
    return PackContent(name, counts, blake3(b"".join(ids_by_type)).hexdigest(16))
