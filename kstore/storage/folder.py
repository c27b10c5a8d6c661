"""Reads and writes a head and its packs in a folder, which is a store or a mirror."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from kstore.model.errors import DamagedError, StoreError
from kstore.storage.files import LOCAL, Files, is_marked, is_temporary_name, write_file
from kstore.storage.head import HEAD, MAX_HEAD_BYTES, Head, decode_head, encode_head
from kstore.storage.merging import copy_packs, due_merge
from kstore.storage.pack import PACKS, Block, PackRef
from kstore.storage.pack_reader import PackReader
from kstore.storage.pack_writer import PackWriter
from kstore.storage.unfinished import unmark

SET_ASIDE = f"{LOCAL}/damaged"
"""This is where a repair keeps the damaged packs that may hold more than it recovered."""

Replacement = tuple[Sequence[PackRef], Callable[[PackWriter], None]]
"""This pairs some packs with a function that writes what takes their place."""


class PackFolder:
    """The caller of a method that writes holds `files.lock()`."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.reader = _FolderReader(self)

    def exists(self) -> bool:
        """Packs without a head are a damaged store, never room for a new one."""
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

    def decode(self, head_bytes: bytes) -> Head:
        return decode_head(head_bytes, f"{self.files.location}/{HEAD}")

    def head(self) -> Head:
        return self.decode(self.head_bytes())

    def write_head(self, head: Head) -> None:
        write_file(self.files, HEAD, encode_head(head))

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        try:
            return self.files.read(f"{PACKS}/{name}", offset, length)
        except FileNotFoundError:
            raise DamagedError(f"{PACKS}/{name} is missing") from None

    def writer(self, first_number: int = 0) -> PackWriter:
        # Copies made by git or by an archiver lose an empty folder.
        self.files.make_folder(PACKS)
        return PackWriter(self.files, first_number)

    def publish(self, writer: PackWriter) -> None:
        """Lists a writer's packs in the head."""
        try:
            self.write_head(self.head().extended(writer.finish()))
        except BaseException:
            self._withdraw(writer)
            raise
        unmark(self.files, (pack.name for pack in writer.packs))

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
            copy = partial(copy_packs, without=without)
            self.rewrite(self.head(), [(s, partial(copy, s, self.reader)) for s in stretches])

    def merge_if_due(self) -> None:
        """Leaves out a damaged pack, which waits for a repair, and the packs before it."""
        packs = due_merge(self.head().packs)
        while packs:
            try:
                self.merge(packs)
            except DamagedError:
                packs = due_merge(packs[1:])
            else:
                return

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
        with suppress(FileNotFoundError):
            self._folder.files.stat(f"{PACKS}/{block.pack}")
            return None
        packs = self._folder.head().packs
        if any(pack.name == block.pack for pack in packs):
            return None
        blocks = (found for pack in reversed(packs) for found in self._table(pack))
        return next((found for found in blocks if object_id in found.packed_ids), None)
