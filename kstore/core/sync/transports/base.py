"""The interface over which sync runs. A transport moves bytes, and trusts or checks none of them.

After the interface comes what transports share: the checks of paths and addresses, the settings,
and the limits on time and size. `spec/transports.md` describes the names that mirrors agree on.
"""

import os
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

from blake3 import blake3

from kstore.core.model.errors import DamagedError, InputError, RemoteError, abridge
from kstore.core.model.limits import KIB
from kstore.core.storage.head import HEAD, decode_head
from kstore.core.storage.packs import MAX_PACK_BYTES, PackRef

PROTOCOL_HEADER = "Kstore-Protocol"
PROTOCOL = "1"
PUSH = "push"
"""The path that says whether a token may push."""
PURGED = "purged"
"""The file that lists what has been purged."""
SUMMARIES = "summaries"
"""The folder that has a summary of each pack, under the pack's name."""

SLOWEST_BYTES_A_SECOND = 16 * KIB
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_DEFAULT_TIMEOUT_SECONDS = 20.0
_LONGEST_TIMEOUT_SECONDS = 86_400

T = TypeVar("T")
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
        """How many bytes have been read."""
        self.endpoint = ""
        """The server, where the URL does not name it."""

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
    """Whether it keeps its own packs and other files in order, as a served store does."""
    keeps_history = False
    """Whether a deleted file still takes room, and can still be read by other means."""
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


def plain_url(text: str, advice: str) -> str:
    """Spells `SCHEME://HOST[:PORT]/PATH` without a final slash. `advice` says where secrets go."""
    scheme, _, rest = text.partition("://")
    host = rest.partition("/")[0]
    # A password with a slash in it ends the host early, and then looks like a port.
    is_port = re.fullmatch("[0-9]*", host.rpartition("]")[2].partition(":")[2])
    if "@" in host or not is_port or "?" in rest or "#" in rest:
        # The URL is not repeated, since those parts are where secrets go.
        raise InputError(
            f"a remote's URL is SCHEME://HOST[:PORT]/PATH, with no password and no query; {advice}"
        )
    if not host or not text.isprintable():
        raise InputError(f"{abridge(text, 200)!r} is not a remote; check its host and its path")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def head_tag(head: bytes) -> str:
    """Works out a head's ETag. Each side does so, since a proxy may rewrite the header."""
    return f'"{blake3(head).hexdigest()}"'


class NetworkSettings:
    """What the environment says about reaching mirrors, read once, when a mirror is opened."""

    def __init__(self, token: str | None = None) -> None:
        self.environment: Mapping[str, str] = dict(os.environ)
        self.token = token
        """The caller's token for `kstore serve`."""

    def first(self, *variables: str) -> str | None:
        """Returns the value of the first of these variables that is set and not empty."""
        return next(filter(None, map(self.environment.get, variables)), None)

    @property
    def timeout(self) -> float:
        """How many seconds a peer may stay silent."""
        text = self.first("KSTORE_TIMEOUT")
        try:
            seconds = float(text or _DEFAULT_TIMEOUT_SECONDS)
        except ValueError:
            seconds = 0
        if not 0 < seconds <= _LONGEST_TIMEOUT_SECONDS:
            raise InputError(
                f"KSTORE_TIMEOUT is {abridge(text or '')!r}; give a number of seconds, up to a day"
            )
        return seconds


def pause(attempt: int) -> None:
    """Sleeps for a random, growing time, so that writers who collided do not collide again."""
    longest = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 16), _LONGEST_PAUSE_SECONDS)
    time.sleep(longest * os.urandom(1)[0] / 255)


class Pace:
    """Keeps one exchange's deadline, which each byte that moves puts off a little.

    A socket's time-out starts again with every byte, so a peer that drips them could hold it for
    ever. The exchange therefore runs in a thread, which the caller can walk away from.
    """

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def metered(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            self._deadline += len(chunk) / SLOWEST_BYTES_A_SECOND
            yield chunk

    def run(self, exchange: Callable[[], T]) -> T:
        """Raises TimeoutError, or whatever `exchange` raises."""
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(exchange())
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            while thread.is_alive() and (left := self._deadline - time.monotonic()) > 0:
                thread.join(left)
        finally:
            self._deadline = 0  # Stops a thread that was left behind, at its next chunk.
        if results:
            return results[0]
        raise errors[0] if errors else TimeoutError


def capped(chunks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    """Stops one byte past `limit`, so that the caller can tell a body that is too long."""
    left = limit + 1
    for chunk in chunks:
        yield chunk[:left]
        left -= len(chunk)
        if left <= 0:
            return
