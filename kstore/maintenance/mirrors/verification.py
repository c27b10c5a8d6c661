"""`verify --remote` reads all of a mirror, and checks it as a first pull would."""

from typing import NamedTuple

import attrs

from kstore.maintenance.mirrors.unlisted import Leftover, is_old, unlisted_packs
from kstore.model.text import count
from kstore.storage.block_walk import Rejected
from kstore.storage.checking import Detail, check_blocks
from kstore.storage.entry import Entry
from kstore.storage.pack import PackRef
from kstore.storage.pack_reader import PackReader
from kstore.storage.purged import Purged
from kstore.storage.repository import Repository
from kstore.sync.download import Download
from kstore.sync.errors import BadPackError
from kstore.sync.mirror import Mirror
from kstore.sync.protocol import PURGED
from kstore.sync.purge_list import read_purge_list
from kstore.sync.recent.summaries import (
    UnusableSummaryError,
    decode_summary,
    summary_file,
    summary_path,
)
from kstore.sync.recent.summarising import summary_of
from kstore.sync.results import Problems


@attrs.frozen(kw_only=True)
class RemoteVerification:
    remote: str
    ok: bool
    packs: int
    objects: int
    """This says how many objects the head lists. One that occurs twice counts twice."""
    problems: tuple[str, ...]
    """This says what is wrong now, after any repair."""
    repaired: tuple[str, ...] = ()
    """This says what a repair did."""
    notes: tuple[str, ...] = ()


class MirrorFaults(NamedTuple):
    damaged: dict[PackRef, str]
    """This has the first fault of each listed pack that has one."""
    misdescribed: list[PackRef]
    """These are the packs whose summaries are wrong."""
    unlisted: list[Leftover]
    """These are the unlisted packs that hold objects which the listed ones lack."""
    is_list_damaged: bool
    purged: dict[PackRef, int]
    """This counts, for each pack that has any, the objects that this store's roots have purged."""


def find_faults(repository: Repository, mirror: Mirror, sound: set[PackRef]) -> MirrorFaults:
    """Passes over the packs in `sound`, and adds to it."""
    damaged: dict[PackRef, str] = {}
    misdescribed: list[PackRef] = []
    purged, still_there = repository.read(lambda view: view.purged), dict[PackRef, int]()
    while packs := [
        p for p in mirror.head.packs if p not in {*sound, *damaged, *misdescribed, *still_there}
    ]:
        mirror.transport.prefetch([path for p in packs for path in (p.path, summary_path(p.name))])
        for pack in packs:
            try:
                with Download(mirror, repository.progress) as download:
                    download.fetch_whole(mirror.table(pack))
                    if found := _check_pack(pack, download.reader, repository.workers, purged):
                        still_there[pack] = found
                    _check_summary(pack, download.reader, mirror)
                if pack not in still_there:
                    sound.add(pack)
            except UnusableSummaryError:
                misdescribed.append(pack)
            except BadPackError as error:
                mirror.refresh()
                if pack in mirror.head.packs:
                    damaged[pack] = str(error)
    unlisted = [found for found in unlisted_packs(repository, mirror) if found.extra_ids]
    purge_list = read_purge_list(mirror.transport)
    is_list_damaged = not (purge_list.is_sound or _is_page(purge_list.data, mirror))
    return MirrorFaults(damaged, misdescribed, unlisted, is_list_damaged, still_there)


def verification_of(mirror: Mirror, faults: MirrorFaults) -> RemoteVerification:
    problems, notes = Problems(), Problems()
    for problem in faults.damaged.values():
        problems.add(problem)
    for pack in faults.misdescribed:
        problems.add(f"{summary_path(pack.name)} does not describe its pack")
    for pack, number in faults.purged.items():
        objects = count(number, "purged object")
        problems.add(f"{pack.path} still holds {objects}; `kstore push` removes what is purged")
    if faults.is_list_damaged:
        problems.add(f"{PURGED}, the list of purges, is damaged")
    for found in faults.unlisted:
        objects = count(len(found.extra_ids), "object")
        text = f"{found.path} is not listed, and holds {objects} that the mirror lacks"
        if is_old(found.file):
            problems.add(text)
        else:
            notes.add(f"{text}; a push may be under way")
    return RemoteVerification(
        remote=mirror.url,
        ok=not problems.total,
        packs=len(mirror.head.packs),
        objects=sum(pack.objects for pack in mirror.head.packs),
        problems=problems.lines,
        notes=notes.lines,
    )


def _check_pack(pack: PackRef, reader: PackReader, workers: int, purged: Purged) -> int:
    """Returns how many of its objects are purged. Raises BadPackError."""
    excluded = 0
    for _, found, damage in check_blocks(reader.table(pack), reader, workers, Detail.FOR_INDEX):
        if fault := damage or next((i.reason for i in found if isinstance(i, Rejected)), None):
            raise BadPackError(fault)
        excluded += sum(isinstance(item, Entry) and purged.excludes(item) for item in found)
    if not reader.matches_name(pack):
        raise BadPackError(f"{pack.path} is damaged: its checksum does not match its name")
    return excluded


def _check_summary(pack: PackRef, reader: PackReader, mirror: Mirror) -> None:
    data = summary_file(mirror, pack)
    if data is None or _is_page(data, mirror):
        return
    if decode_summary(pack, data) != decode_summary(pack, summary_of(reader, pack)):
        raise UnusableSummaryError(pack)


def _is_page(data: bytes, mirror: Mirror) -> bool:
    """A web host may answer with a page for any file that is not there."""
    return mirror.url.startswith("http") and data.lstrip()[:1] == b"<"
