"""Reads and writes a head file and its packs in a folder, which is a store or a mirror.

The head file is the only file that changes. A pack is durable before a head lists it, and is
deleted only after a head has stopped listing it.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby

from kstore.core.model.errors import DamagedError, StoreError
from kstore.core.model.limits import MIB
from kstore.core.storage.files import (
    LOCAL,
    Files,
    extend_file,
    is_marked,
    is_temporary_name,
    write_file,
)
from kstore.core.storage.head import (
    HEAD,
    MAX_HEAD_BYTES,
    CheckedHead,
    Head,
    check_head,
    encode_head,
)
from kstore.core.storage.pack_writer import PackWriter, unmark
from kstore.core.storage.packs import (
    MAX_PACK_BYTES,
    PACKS,
    Block,
    PackReader,
    PackRef,
    checked_objects,
)

SET_ASIDE = f"{LOCAL}/damaged"
"""The folder in which a repair keeps the damaged packs that may hold more than it recovered."""

FEWEST_TO_MERGE = 4
_MOST_MERGED_BLOCKS = 8192
"""Limits the pause and the memory of a merge after a write, as each blob is a block of its own."""
_MOST_MERGED_BYTES = MAX_PACK_BYTES - MIB

Replacement = tuple[Sequence[PackRef], Callable[[PackWriter], None]]
"""Some packs, and a function that writes what takes their place."""


class _LastHead(threading.local):
    """The head that a thread last read or wrote, and so has all inline packs that it knows of."""

    checked: CheckedHead | None = None


class PackFolder:
    """A head file and its packs. The caller of a method that writes holds `files.lock()`."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.reader = _FolderReader(self)
        self._last = _LastHead()
        self._durable: bytes | None = None
        """The start of a head file whose name is known to survive a loss of power."""
        self._is_appending = False

    def exists(self) -> bool:
        """Tells whether there is a head or a pack. Packs alone are a damaged store."""
        with suppress(FileNotFoundError, NotADirectoryError):
            self.files.stat(HEAD)
            return True
        return bool(self.pack_names())

    def create(self) -> None:
        self.files.make_folder(PACKS)
        self.write_head(Head.new())

    def pack_names(self) -> list[str]:
        """Returns the packs on disk, listed in the head or not."""
        return self._pack_names_in(PACKS)

    def unlisted_packs(self, head: Head) -> list[str]:
        """Returns the paths of the packs on disk that the head does not list."""
        listed = {pack.name for pack in head.packs}
        return [f"{PACKS}/{name}" for name in self.pack_names() if name not in listed]

    def leftover_packs(self, head: Head) -> list[str]:
        """Returns the paths of the unlisted packs, and of those that a repair has set aside."""
        set_aside = [f"{SET_ASIDE}/{name}" for name in self._pack_names_in(SET_ASIDE)]
        return [*self.unlisted_packs(head), *set_aside]

    def temporary_files(self) -> list[str]:
        """Returns the paths of files that are being written, or that a crash left unfinished."""
        paths = (
            f"{folder}/{name}".lstrip("/")
            for folder in ("", PACKS)
            for name in self._names_in(folder)
            if is_temporary_name(name)
        )
        return [path for path in paths if is_marked(self.files, path)]

    def head_bytes(self) -> bytes:
        try:
            return self.files.read(HEAD, 0, MAX_HEAD_BYTES + 1)
        except FileNotFoundError:
            raise DamagedError(f"{self.files.location}/{HEAD} is missing") from None

    def checked_head(self, head_bytes: bytes | None = None) -> CheckedHead:
        """Reads the head, unless it is given, and checks what is new in it."""
        data, checked = self.head_bytes() if head_bytes is None else head_bytes, self._last.checked
        if checked is None or checked.is_cut_off or checked.data != data:
            checked = check_head(data, f"{self.files.location}/{HEAD}", checked)
            self._last.checked = checked
        return checked

    def head(self) -> Head:
        return self.checked_head().head

    def write_head(self, head: Head) -> CheckedHead:
        self._refuse_interruption()
        head_bytes = encode_head(head)
        write_file(self.files, HEAD, head_bytes)
        self._durable = head_bytes
        return self.checked_head(head_bytes)

    def append(self, checked: CheckedHead, pack: PackRef) -> None:
        """Adds an inline pack to the present head, which is replaced only if it cannot grow."""
        if checked.inline and not (self._durable and checked.data.startswith(self._durable)):
            # Whoever put this file in its place may have been killed before syncing the folder.
            self.files.sync_folder("")
            self._durable = checked.data
        if not (checked.inline and self._extend_head(checked, checked.segment_for(pack))):
            self.write_head(self.head().extended([pack]))
        self._write_spare(pack)

    def sync_head(self) -> None:
        """Makes the head durable, in case its writer failed or was killed before it could."""
        self.files.sync_folder("")
        checked = self.checked_head()
        if checked.inline and not self._extend_head(checked, b""):
            self.write_head(self.head())

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        with suppress(DamagedError):
            if content := (self._last.checked or self.checked_head()).inline.get(name):
                return content[offset : offset + length]
        try:
            return self.files.read(f"{PACKS}/{name}", offset, length)
        except FileNotFoundError:
            raise DamagedError(f"{PACKS}/{name} is missing") from None

    def writer(self, first_number: int = 0) -> PackWriter:
        # Copies made by git or by an archiver lose an empty folder.
        self.files.make_folder(PACKS)
        return PackWriter(self.files, first_number)

    def publish(self, writer: PackWriter) -> CheckedHead:
        """Lists a writer's packs in the head, and returns the new head."""
        try:
            checked = self.write_head(self.head().extended(writer.finish()))
        except BaseException:
            self._withdraw(writer)
            raise
        unmark(self.files, (pack.name for pack in writer.packs))
        return checked

    def rewrite(
        self, head: Head, replacements: Iterable[Replacement], keep: Collection[PackRef] = ()
    ) -> None:
        """Replaces packs. Merges, purges and repairs all go through this.

        It writes the new packs, then the head, once, and then deletes the old ones but for `keep`.
        """
        writer, changed = self.writer(), head
        try:
            for inputs, write in replacements:
                before = len(writer.packs)
                write(writer)
                swapped = changed.swapped(inputs, writer.finish()[before:])
                assert swapped is not None, "only listed packs are replaced"
                changed = swapped
            self.write_head(changed._replace(counter=head.counter + 1))
        except BaseException:
            self._withdraw(writer)
            raise
        unmark(self.files, (pack.name for pack in writer.packs))
        for pack in set(head.packs).difference(changed.packs, keep):
            with suppress(OSError):
                self.files.remove(pack.path)

    def merge(self, *stretches: Sequence[PackRef], without: Collection[bytes] = ()) -> None:
        """Makes one pack of each stretch of neighbours, leaving out the ids in `without`."""
        if stretches:
            copy, reader = partial(copy_packs, without=without), self.reader.reading_ahead()
            self.rewrite(self.head(), [(s, partial(copy, s, reader)) for s in stretches])

    def merge_inline(self) -> None:
        """Moves what the inline packs hold into files, which takes the head back to format 1."""
        stretches = groupby(self.head().packs, lambda pack: bool(pack.content))
        self.merge(*(list(packs) for is_inline, packs in stretches if is_inline))

    def merge_if_due(self, fewest: int = FEWEST_TO_MERGE) -> bool:
        """Merges the newest packs if they are many, but none from a damaged one back.

        Fewer than `fewest` are merged only if they have many blocks. Tells whether any were merged.
        """
        head = self.head()
        newest, blocks = len(head.packs), 0
        while newest and blocks + head.packs[newest - 1].blocks <= _MOST_MERGED_BLOCKS:
            newest -= 1
            blocks += head.packs[newest].blocks
        packs = due_merge(head.packs[newest:])
        if len(packs) < fewest and sum(p.blocks for p in packs) < _MOST_MERGED_BLOCKS // 2:
            return False
        while packs:
            try:
                self.merge(packs)
            except DamagedError:
                packs = due_merge(packs[1:])
            else:
                return True
        return False

    def _write_spare(self, pack: PackRef) -> None:
        """Gives an inline pack a file too, so that a head that is lost or put back loses nothing.

        The head has made the pack durable already, and is what everyone reads it from.
        """
        with suppress(OSError):
            handle = self.files.create(pack.path)
            try:
                self.files.append(handle, pack.content)
            finally:
                self.files.close(handle)

    def _extend_head(self, checked: CheckedHead, data: bytes) -> bool:
        self._refuse_interruption()
        try:
            self._is_appending = True
            return extend_file(self.files, HEAD, len(checked.data), data)
        finally:
            self._is_appending = False

    def _refuse_interruption(self) -> None:
        """A signal handler runs in the thread that holds the lock, so that does not keep it out."""
        if self._is_appending:
            raise StoreError(f"{self.files.location} is in the middle of another write")

    def _withdraw(self, writer: PackWriter) -> None:
        """Removes a failed writer's packs, unless the head got as far as listing them."""
        with suppress(OSError, StoreError):
            if set(writer.packs).isdisjoint(self.head().packs):
                writer.abandon()

    def _names_in(self, folder: str) -> list[str]:
        try:
            return self.files.names(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _pack_names_in(self, folder: str) -> list[str]:
        names = self._names_in(folder)
        return [name for name in names if len(name) == 64 and not name.strip("0123456789abcdef")]


class _FolderReader(PackReader):
    """Follows objects into newer packs, so that a merge does not make a slow read start again."""

    def __init__(self, folder: PackFolder) -> None:
        super().__init__(folder.read_range)
        self._folder = folder
        self._table = lru_cache(8)(self.table)

    def find_moved(self, block: Block, object_id: bytes) -> Block | None:
        with suppress(DamagedError):
            self.read_range(block.pack, 0, 0)
            return None
        packs = self._folder.head().packs
        if any(pack.name == block.pack for pack in packs):
            return None
        blocks = (found for pack in reversed(packs) for found in self._table(pack))
        return next((found for found in blocks if object_id in found.packed_ids), None)


def due_merge(packs: Sequence[PackRef]) -> Sequence[PackRef]:
    """Returns the newest packs, back to the oldest one that the packs after it together outweigh.

    What stays unmerged at least halves in size from pack to pack, so the number of packs is
    logarithmic, and so is the number of times that an object is copied.
    """
    start, total = len(packs), 0
    for position in reversed(range(len(packs))):
        size = packs[position].size
        if total + size > _MOST_MERGED_BYTES:
            break
        if size <= total:
            start = position
        total += size
    return packs[start:] if len(packs) - start >= FEWEST_TO_MERGE else ()


def all_merges(packs: Sequence[PackRef]) -> list[list[PackRef]]:
    """Returns every stretch of neighbouring packs that fits in one pack."""
    stretches: list[list[PackRef]] = [[]]
    for pack in packs:
        if sum(member.size for member in stretches[-1]) + pack.size > _MOST_MERGED_BYTES:
            stretches.append([])
        stretches[-1].append(pack)
    return [stretch for stretch in stretches if len(stretch) > 1]


def copy_packs(
    packs: Sequence[PackRef], reader: PackReader, writer: PackWriter, without: Iterable[bytes] = ()
) -> None:
    """Copies each object once, in order, but for the ids in `without`.

    Raises DamagedError rather than spread damage.
    """
    seen = set(without)
    for pack in packs:
        for block in reader.table(pack):
            ids = block.ids
            if block.is_full and seen.isdisjoint(ids):
                writer.copy_block(block, reader.stored_chunks(block))
                seen.update(ids)
            elif not seen.issuperset(ids):
                objects = checked_objects(block, reader.stored(block))
                for object_id, data in zip(ids, objects, strict=True):
                    if object_id not in seen:
                        writer.add(block.type, object_id, data)
                        seen.add(object_id)
