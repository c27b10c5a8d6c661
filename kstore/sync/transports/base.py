"""Sync runs over this interface. A transport moves bytes, and trusts or checks none of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from kstore.model.errors import DamagedError, InputError, RemoteError, abridge
from kstore.storage.head import HEAD, decode_head
from kstore.storage.pack import MAX_PACK_BYTES, PackRef

Content = Callable[[], Iterator[bytes]]
"""Gives a file's bytes, which a retry can ask for again."""


class PushRefusedError(RemoteError):
    """The host answered, and will not take the push: the branch is protected, say."""


class ReadOnlyError(PushRefusedError):
    """The push was refused because the credentials are missing, or allow only reading."""


class HeadFile(NamedTuple):
    data: bytes
    version: str = ""
    """A swap must present this, where the bytes themselves will not do."""


class ListedFile(NamedTuple):
    name: str
    """The name does not include the folder."""
    size: int
    """The size is in bytes. It is 0 on a git branch, where only fetching the file would tell."""
    modified: float
    """The time of the last change is in seconds since 1970. It is 0 on a git branch."""


class Transport(ABC):
    """Reads a mirror. Failures are RemoteError, and name the mirror.

    A path is relative to the mirror, and uses `/`.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.received = 0
        """This many bytes have been read."""
        self.endpoint = ""
        """This names the server, where the URL does not."""

    @abstractmethod
    def read_head(self) -> HeadFile | None:
        """Gives None only if the mirror says that it has no head. Stops just past the limit."""

    @abstractmethod
    def read_range(self, pack: PackRef, offset: int, length: int) -> bytes:
        """Reads up to `length` bytes. Raises BadPackError if the pack is not there."""

    def read_file(self, path: str, limit: int) -> bytes | None:
        """Reads a file beside the head and packs, up to a byte past `limit`. None if absent."""
        return None

    def prefetch(self, paths: Sequence[str]) -> None:  # noqa: B027
        """Says that these packs and files are read next, where fetching them at once is quicker."""

    def close(self) -> None:  # noqa: B027
        """Releases connections and files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class WritableTransport(Transport):
    """Reads and writes a mirror. A write is durable by the next `swap_head` or `flush`."""

    merges_itself = False
    """This is true of a served store, which keeps its own packs and other files in order."""
    keeps_history = False
    """This is true where a deleted file still takes room, and can still be read by other means."""
    largest_pack = MAX_PACK_BYTES

    def prepare(self) -> None:
        """Readies the mirror for a push's first write. Raises if writes would be refused."""

    def probe(self) -> None:
        """Raises unless `swap_head` can be relied on. A store asks before its first push."""

    @abstractmethod
    def has_packs(self) -> bool:
        """Tells a damaged mirror from room for a new one, where there is no head.

        Raises if the place is plainly something else.
        """

    @abstractmethod
    def write_pack(self, pack: PackRef, content: Content) -> None:
        """Writes or replaces a pack, which appears whole or not at all."""

    @abstractmethod
    def swap_head(self, expected: HeadFile | None, data: bytes) -> bool:
        """Replaces the head if it is still `expected`.

        False does not prove that nothing was written: a retry loses to its own first attempt.
        """

    def remove_pack(self, pack: PackRef) -> None:
        """Deletes a pack that no head lists, if it is there."""
        self.remove_file(pack.path)

    @abstractmethod
    def write_file(self, path: str, data: bytes) -> None:
        """Writes or replaces a file, which appears whole or not at all."""

    @abstractmethod
    def swap_file(self, path: str, expected: bytes, data: bytes) -> bool:
        """Replaces a file at once if it still holds `expected`. An absent file counts as empty.

        As with `swap_head`, False does not prove that nothing was written.
        """

    @abstractmethod
    def remove_file(self, path: str) -> None:
        """Deletes a file, if it is there."""

    @abstractmethod
    def list_files(self, folder: str) -> list[ListedFile]:
        """Lists the files directly in a folder. There are none if it cannot be listed."""

    def flush(self) -> None:
        """Makes durable the writes and removals that no `swap_head` has followed."""

    def change_files(self, changes: Mapping[str, bytes | None], made_from: HeadFile) -> bool:
        """Writes files that were made from a head, such as pages, and deletes those given None.

        False means that the head has moved on, so the caller should make them again.
        """
        for path, data in changes.items():
            if data is None:
                self.remove_file(path)
            else:
                self.write_file(path, data)
        return self.read_head() == made_from


def packs_of(head: bytes | None) -> set[PackRef]:
    """Returns the packs that a head lists. A missing or damaged head lists none."""
    try:
        return set(decode_head(head, HEAD).packs) if head else set()
    except DamagedError:
        return set()


def checked_path(path: str) -> str:
    """Refuses a path that could lead out of a mirror, or into git's own files."""
    names = path.lower().split("/")
    if {"", ".", "..", ".git"}.intersection(names) or not path.isprintable() or {*"\\:"} & {*path}:
        raise InputError(f"{abridge(path)!r} cannot be a path in a mirror")
    return path
