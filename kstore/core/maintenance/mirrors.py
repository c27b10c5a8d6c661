"""`verify --remote` reads all of a mirror, and checks it as a first pull would.

With `--repair` it mends the mirror with what is valid there, and what this store holds. Each
damaged pack is replaced in a swap of the head, so pushes and pulls can go on meanwhile, and a
repair that is cut off can be run again.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import attrs

from kstore.core.maintenance.collection import (
    Leftover,
    listed_ids,
    unlisted_packs,
)
from kstore.core.maintenance.recovery import KnownPack, Recovery, check_pack
from kstore.core.model.errors import DamagedError, RemoteError
from kstore.core.model.limits import MIB
from kstore.core.model.text import count
from kstore.core.storage.head import Head, encode_head, remains_of_inline_packs
from kstore.core.storage.packs import PackReader, PackRef
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.leftovers import describe_pack, pack_files
from kstore.core.sync.mirror import Download, Mirror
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
    """What `Store.verify_remote` found on a mirror."""

    remote: str
    ok: bool
    """Whether there are no problems."""
    packs: int
    objects: int
    """How many objects the head lists. One that occurs twice counts twice."""
    problems: tuple[str, ...]
    """What is wrong now, after any repair."""
    repaired: tuple[str, ...] = ()
    """A sentence for each thing that a repair did."""
    notes: tuple[str, ...] = ()
    """What a repair could not do, and what may only be a push that is under way."""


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
        return _verification_of(mirror, _find_faults(repository, mirror, sound))
    work = _MirrorRepair(repository, mirror, accept_loss)
    faults = _find_faults(repository, mirror, sound)
    done += work.mend(faults, sound)
    found = _verification_of(mirror, _find_faults(repository, mirror, sound))
    return attrs.evolve(found, repaired=tuple(done), notes=(*found.notes, *work.losses.lines))


class _Faults(NamedTuple):
    damaged: dict[PackRef, str]
    """The first fault of each listed pack that has one."""
    misdescribed: list[PackRef]
    """The packs whose summaries are wrong."""
    unlisted: list[Leftover]
    """The unlisted packs that hold objects which the listed ones lack."""
    is_list_damaged: bool
    purged: dict[PackRef, int]
    """How many objects this store's roots have purged, for each pack that still has any."""


def _find_faults(repository: Repository, mirror: Mirror, sound: set[PackRef]) -> _Faults:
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
                    if found := check_pack(pack, download.reader, repository.workers, purged):
                        still_there[pack] = found
                    _check_summary(pack, download.reader, mirror)
                if pack not in still_there:
                    sound.add(pack)
            except UnusableSummaryError:
                misdescribed.append(pack)
            except (BadPackError, DamagedError) as error:
                mirror.refresh()
                if pack in mirror.head.packs:
                    damaged[pack] = str(error)
    unlisted = [found for found in unlisted_packs(repository, mirror) if found.extra_ids]
    purge_list = read_purge_list(mirror.transport)
    is_list_damaged = not (purge_list.is_sound or _is_page(purge_list.data, mirror))
    return _Faults(damaged, misdescribed, unlisted, is_list_damaged, still_there)


def _verification_of(mirror: Mirror, faults: _Faults) -> RemoteVerification:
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
        if found.is_old:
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


def _check_summary(pack: PackRef, reader: PackReader, mirror: Mirror) -> None:
    data = summary_file(mirror, pack)
    if data is None or _is_page(data, mirror):
        return
    if decode_summary(pack, data) != decode_summary(pack, summary_of(reader, pack)):
        raise UnusableSummaryError(pack)


def _is_page(data: bytes, mirror: Mirror) -> bool:
    """A web host may answer with a page for any file that is not there."""
    return mirror.url.startswith("http") and data.lstrip()[:1] == b"<"


def _rebuild_head(transport: WritableTransport) -> list[str]:
    transport.prepare()
    old, packs, done = transport.read_head(), [], ["Rebuilt the head from the packs."]
    for name, content in remains_of_inline_packs(old.data if old else b"").items():
        transport.write_pack(PackRef(name, len(content), 0, 0), partial(iter, [content]))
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
    """The repair of one mirror. `losses` names what it would have had to give up."""

    def __init__(self, repository: Repository, mirror: Mirror, accept_loss: bool) -> None:
        self._repository, self._mirror, self._accept_loss = repository, mirror, accept_loss
        self._transport = transport = writable(mirror.transport)
        transport.prepare()
        self._writer = MirrorWriter(mirror, transport, repository.progress, has_revisions=False)
        self._state = MirrorState(repository, transport, read_only=True)
        self._listed = read_purge_list(transport).entries
        self._held = repository.read(self._purged_ids)
        """The objects that a new pack leaves out: those that are purged, or in a sound pack."""
        self.losses = Problems()

    def mend(self, faults: _Faults, sound: set[PackRef]) -> list[str]:
        """Returns a sentence for each thing that was done."""
        done = []
        if faults.damaged:
            self._note_held([*sound, *faults.misdescribed, *faults.purged])
        # These come first, since an unlisted pack can hold a good copy of what is damaged.
        for found in faults.unlisted:
            done += self._adopt(found)
        for pack in faults.damaged:
            done += self._replace(pack)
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

    def _adopt(self, found: Leftover) -> list[str]:
        """The objects are copied, because only the writer of a pack may list it."""
        assert found.pack is not None
        mirror = self._mirror
        with self._salvaging(found.pack) as (pack, recovery):
            pack = pack._replace(ids=[i for i in pack.ids or () if i in found.extra_ids])
            self._repository.read(partial(self._gather, pack, recovery))
            packs = self._writer.send_new(partial(recovery.write, pack))
        if not packs:
            return []
        self._writer.change_head(
            lambda: None if packs[0] in mirror.head.packs else mirror.head.swapped([], packs)
        )
        self._note_held(packs)
        return [f"Listed {count(sum(p.objects for p in packs), 'object')} from {found.path}."]

    def _replace(self, ref: PackRef) -> list[str]:
        with self._salvaging(ref) as (pack, recovery):
            is_unknown = pack.ids is None and recovery.lost(pack) > 0
            gave_all = self._repository.read(partial(self._gather, pack, recovery))
            # If this store once took all of the pack, it has now given back all that was in it.
            is_certain = not is_unknown or (gave_all and ref.name in self._state.seen)
            lost = 0 if is_unknown and is_certain else recovery.lost(pack)
            if lost and not self._accept_loss:
                self.losses.add(
                    f"{pack.path}: {count(lost, 'object')} could not be recovered; repair from a "
                    "store that has more, or give them up with --accept-loss"
                )
                return []
            packs = self._writer.send_new(partial(recovery.write, pack))
        self._writer.replace([ref], packs)
        self._note_held(packs)
        if lost:
            return [f"Replaced {pack.path}, and gave up {count(lost, 'object')}."]
        doubt = " Nothing says what it held, so other writers should push again."
        return [f"Replaced {pack.path}.{'' if is_certain else doubt}"]

    @contextmanager
    def _salvaging(self, ref: PackRef) -> Iterator[tuple[KnownPack, Recovery]]:
        """Fetches as much of a pack as there is, and keeps its valid objects."""
        data, table = bytearray(), None
        with suppress(BadPackError):
            for offset in range(0, ref.size, MIB):
                data += self._mirror.read_up_to(ref, offset, min(MIB, ref.size - offset))
        with suppress(BadPackError):
            table = self._mirror.table(ref, self._state).blocks
        pack = KnownPack.of(ref.name, ref, table)
        reader = PackReader(lambda name, offset, length: bytes(data[offset : offset + length]))
        with Recovery(self._held, self._repository.workers) as recovery:
            recovery.salvage(pack, reader, lambda: bytes(data))
            yield pack, recovery

    def _gather(self, pack: KnownPack, recovery: Recovery, view: Snapshot) -> bool:
        """Takes what the pack lacks from the store. False means that a copy there is damaged too.

        Where nothing says which objects are gone, the mirror gets all that it lacks.
        """
        if not recovery.lost(pack):
            return True
        if pack.ids is None:
            wanted = view.objects.all_ids() - listed_ids(self._mirror, self._mirror.head.packs)
        else:
            wanted = set(view.objects.with_ids(set(filter(recovery.lacks, pack.ids))))
        blocks = (block for own in view.head.packs for block in view.reader.table(own))
        recovery.gather(blocks, view.reader, wanted)
        return not any(map(recovery.lacks, wanted))

    def _note_held(self, packs: Iterable[PackRef]) -> None:
        """Records that the objects of sound packs need no other place, if these are listed."""
        self._held |= listed_ids(self._mirror, set(packs).intersection(self._mirror.head.packs))

    def _rewrite_list(self) -> list[str]:
        if not self._repository.read(lambda view: view.purged) and not self._accept_loss:
            self.losses.add(f"{PURGED}: this store trusts no purge, so it cannot write the list")
            return []
        merge_purge_list(self._repository, self._transport)
        return ["Wrote the list of purges again."]
