"""`verify --remote` reads all of a mirror, and checks it as a first pull would."""

from collections.abc import Container, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import attrs

from kstore.core.maintenance.collection import (
    Leftover,
    is_old,
    listed_ids,
    pack_files,
    unlisted_packs,
)
from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import RemoteError
from kstore.core.model.limits import MIB
from kstore.core.model.text import count
from kstore.core.storage.checking import Detail, Rejected, check_blocks, scan_blocks
from kstore.core.storage.entries import Entry
from kstore.core.storage.folder import Head, encode_head
from kstore.core.storage.pack_writer import PackWriter
from kstore.core.storage.packs import Block, PackReader, PackRef
from kstore.core.storage.purged import Purged
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.mirror import Download, Mirror, describe_pack
from kstore.core.sync.mirror_writer import MirrorWriter
from kstore.core.sync.purge_list import (
    held_and_purged,
    merge_purge_list,
    purged_by_list,
    read_purge_list,
)
from kstore.core.sync.push import writable
from kstore.core.sync.results import BadHeadError, BadPackError, NoMirrorError, Problems
from kstore.core.sync.state import MirrorState
from kstore.core.sync.summaries import (
    UnusableSummaryError,
    decode_summary,
    summary_file,
    summary_path,
)
from kstore.core.sync.summarising import summary_of
from kstore.core.sync.transports.base import PURGED, Transport, WritableTransport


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


# `verify --remote --repair` mends a mirror with what is valid on it, and what this store holds.
#
# Each damaged pack is replaced by a new one in a swap of the head, so pushes and pulls can go on,
# and
# a repair that is cut off can be run again.


class _LossError(Exception):
    """Replacing a pack would give up objects."""


def verify_remote(
    repository: Repository, transport: Transport, repair: bool, accept_loss: bool
) -> RemoteVerification:
    done: list[str] = []
    try:
        mirror = Mirror(transport)
    except (BadHeadError, NoMirrorError) as error:
        if not pack_files(transport):
            raise
        if not repair:
            return RemoteVerification(
                remote=transport.url, ok=False, packs=0, objects=0, problems=(str(error),)
            )
        done += _rebuild_head(writable(transport))
        mirror = Mirror(transport)
    sound: set[PackRef] = set()
    if not repair:
        return verification_of(mirror, find_faults(repository, mirror, sound))
    work = _MirrorRepair(repository, mirror, accept_loss)
    faults = find_faults(repository, mirror, sound)
    done += work.mend(faults)
    found = verification_of(mirror, find_faults(repository, mirror, sound))
    return attrs.evolve(found, repaired=tuple(done), notes=(*found.notes, *work.losses.lines))


def _rebuild_head(transport: WritableTransport) -> list[str]:
    transport.prepare()
    old, packs, done = transport.read_head(), [], ["Rebuilt the head from the packs."]
    for file in pack_files(transport):
        try:
            packs.append(describe_pack(transport, file))
        except BadPackError as error:
            done.append(f"Left a pack out of it, so every writer should push again: {error}")
    if not packs:
        raise RemoteError(f"{transport.url}: no pack there can be read, so no head can be built")
    transport.swap_head(old, encode_head(Head.new()._replace(packs=tuple(packs))))
    return done


class _MirrorRepair:
    def __init__(self, repository: Repository, mirror: Mirror, accept_loss: bool) -> None:
        self._repository, self._mirror, self._accept_loss = repository, mirror, accept_loss
        self._transport = transport = writable(mirror.transport)
        transport.prepare()
        self._writer = MirrorWriter(mirror, transport, repository.progress, has_revisions=False)
        self._state = MirrorState(repository, transport, read_only=True)
        self._listed = read_purge_list(transport).entries
        self._purged = repository.read(self._purged_ids)
        self.losses = Problems()

    def mend(self, faults: MirrorFaults) -> list[str]:
        """Returns a sentence for each thing that was done."""
        done = []
        # These come first, since an unlisted pack can hold a good copy of what is damaged.
        for found in faults.unlisted:
            done += self._adopt(found)
        for pack in faults.damaged:
            try:
                done.append(self._replace(pack, faults.damaged))
            except _LossError as error:
                self.losses.add(
                    f"{pack.path}: {error} could not be recovered; repair from a store that has "
                    "more, or give them up with --accept-loss"
                )
        if not self._transport.merges_itself:
            for pack in faults.misdescribed:
                self._writer.summarise(pack)
                done.append(f"Wrote the summary of {pack.path} again.")
            if faults.is_list_damaged:
                done += self._rewrite_list()
        self._transport.flush()
        return done

    def _purged_ids(self, view: Snapshot) -> set[bytes]:
        by_list = purged_by_list(view, self._listed)
        return held_and_purged(view, by_list) | by_list.ids | view.purged.ids

    def _rewrite_list(self) -> list[str]:
        if not self._repository.read(lambda view: view.purged) and not self._accept_loss:
            self.losses.add(f"{PURGED}: this store trusts no purge, so it cannot write the list")
            return []
        merge_purge_list(self._repository, self._transport)
        return ["Wrote the list of purges again."]

    def _adopt(self, found: Leftover) -> list[str]:
        """The objects are copied, because only the writer of a pack may list it."""
        assert found.pack is not None
        blocks, reader, _ = self._readable(found.pack)
        packs = self._writer.send_new(lambda to: self._copy(blocks, reader, found.extra_ids, to))
        if not packs:
            return []
        self._writer.change_head(
            lambda: (
                None
                if packs[0] in self._mirror.head.packs
                else self._mirror.head.swapped([], packs)
            )
        )
        return [f"Listed {count(sum(p.objects for p in packs), 'object')} from {found.path}."]

    def _replace(self, pack: PackRef, damaged: Container[PackRef]) -> str:
        blocks, reader, has_table = self._readable(pack)
        ids = {object_id for block in blocks for object_id in block.ids}
        sound = [other for other in self._mirror.head.packs if other not in damaged]
        lost, is_certain = 0, True

        def fill(writer: PackWriter) -> None:
            nonlocal lost, is_certain
            missing = self._copy(blocks, reader, ids - self._purged, writer)
            lost = len(missing - listed_ids(self._mirror, sound)) if missing else 0
            if not has_table and len(ids) < pack.objects:
                # Nothing says which objects are gone, so the mirror gets all that it lacks.
                held = self._repository.read(lambda view: view.objects.all_ids())
                lacking = (
                    held - ids - self._purged - listed_ids(self._mirror, self._mirror.head.packs)
                )
                self._repository.read(partial(_copy_from_store, lacking, writer))
                is_certain = pack.name in self._state.seen
                lost += 0 if is_certain else max(pack.objects - len(ids) - len(lacking), 0)
            if lost and not self._accept_loss:
                raise _LossError(count(lost, "object"))

        self._writer.replace([pack], self._writer.send_new(fill))
        if lost:
            return f"Replaced {pack.path}, and gave up {count(lost, 'object')}."
        doubt = " Nothing says what it held, so other writers should push again."
        return f"Replaced {pack.path}.{'' if is_certain else doubt}"

    def _readable(self, pack: PackRef) -> tuple[list[Block], PackReader, bool]:
        """Returns the blocks that can be found, their reader, and whether a table listed them."""
        data = bytearray()
        with suppress(BadPackError):
            for offset in range(0, pack.size, MIB):
                data += self._transport.read_range(pack, offset, min(MIB, pack.size - offset))
        reader = PackReader(lambda name, offset, length: bytes(data[offset : offset + length]))
        try:
            return self._mirror.table(pack, self._state).blocks, reader, True
        except BadPackError:
            return list(scan_blocks(pack.name, bytes(data))), reader, False

    def _copy(
        self, blocks: Sequence[Block], reader: PackReader, wanted: set[bytes], writer: PackWriter
    ) -> set[bytes]:
        """Copies the wanted objects in order, from the store where need be. Returns the rest."""
        missing: set[bytes] = set()
        for block, found, _ in check_blocks(blocks, reader):
            valid = [e for e in found if isinstance(e, Entry) and e.id in wanted]
            if block.is_full and len(valid) == len(block.ids):
                writer.copy_block(block, reader.stored_chunks(block))
                continue
            for entry in valid:
                writer.add(entry.type, entry.id, entry.data)
            if bad := wanted.intersection(block.ids) - {entry.id for entry in valid}:
                missing |= self._repository.read(partial(_copy_from_store, bad, writer))
        return missing


def _copy_from_store(ids: set[bytes], writer: PackWriter, view: Snapshot) -> set[bytes]:
    """Returns the ids that the store lacks."""
    held = view.objects.with_ids(ids)
    for stored in sorted(held.values(), key=lambda stored: stored.seq):
        if stored.type == ObjectType.BLOB:
            writer.add_blob(
                stored.id, view.objects.block(stored.block).raw_size, view.blob_chunks(stored)
            )
        else:
            writer.add(stored.type, stored.id, view.data(stored))
    return ids - held.keys()
