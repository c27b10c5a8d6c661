"""Reaches a mirror on a git branch. The swap is a fast-forward push, so nothing is ever forced.

Writes wait until the head is swapped, and then go in the same commit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kstore.core.model.errors import RemoteError
from kstore.core.model.limits import MIB
from kstore.core.storage.files import system_errors
from kstore.core.storage.head import HEAD, MAX_HEAD_BYTES
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.sync.results import BadPackError, UnreachableError
from kstore.core.sync.transports.base import (
    SUMMARIES,
    Content,
    HeadFile,
    ListedFile,
    NetworkSettings,
    PushRefusedError,
    WritableTransport,
    checked_path,
    packs_of,
    pause,
)
from kstore.core.sync.transports.git_address import parse_address
from kstore.core.sync.transports.git_branch import GitBranch
from kstore.core.system.git import GitError

Changes = dict[str, str | None]
"""Maps each file's path to the id of its new content. None deletes the file."""

_ATTEMPTS = 40


def normal_address(text: str) -> str:
    return str(parse_address(text))


def connect(address: str, settings: NetworkSettings) -> "GitTransport":
    return GitTransport(address, settings)


class GitTransport(WritableTransport):
    keeps_history = True
    largest_pack = 24 * MIB
    """Hosts of static sites refuse a file of more than 25 MiB."""

    def __init__(self, url: str, settings: NetworkSettings) -> None:
        super().__init__(url)
        self._address, self._settings = parse_address(url), settings
        self._opened: GitBranch | None = None
        self._staged: Changes = {}
        self._closing = ExitStack()

    def read_head(self) -> HeadFile | None:
        with self._branch(refresh=True) as branch:
            return _head_of(branch)

    def read_range(self, pack: PackRef, offset: int, length: int) -> bytes:
        data = self._read(pack.path, offset, length)
        if data is None:
            raise BadPackError(f"{pack.path} is missing")
        return data

    def read_file(self, path: str, limit: int) -> bytes | None:
        return self._read(path, 0, limit + 1)

    def prefetch(self, paths: Sequence[str]) -> None:
        with self._branch() as branch:
            branch.fetch(filter(None, (self._blob_at(branch, path) for path in paths)))

    def has_packs(self) -> bool:
        return bool(self.list_files(PACKS))

    def list_files(self, folder: str) -> list[ListedFile]:
        with self._branch() as branch:
            paths = (path for path, blob in (branch.files | self._staged).items() if blob)
            places = (path.rpartition("/") for path in sorted(paths))
            return [ListedFile(name, 0, 0.0) for parent, _, name in places if parent == folder]

    def write_pack(self, pack: PackRef, content: Content) -> None:
        with self._branch() as branch:
            self._staged[pack.path] = branch.blobs.add(content())

    def write_file(self, path: str, data: bytes) -> None:
        with self._branch() as branch:
            self._staged[checked_path(path)] = branch.blobs.add([data])

    def swap_file(self, path: str, expected: bytes, data: bytes) -> bool:
        if (self.read_file(path, len(expected)) or b"") != expected:
            return False
        with self._branch() as branch:
            changes: Changes = {checked_path(path): branch.blobs.add([data])}
        return self._commit(changes, "Update the kstore mirror", lambda head: True)

    def remove_file(self, path: str) -> None:
        self._staged[checked_path(path)] = None

    def swap_head(self, expected: HeadFile | None, data: bytes) -> bool:
        dropped = packs_of(expected.data if expected else None) - packs_of(data)
        changes: Changes = {
            f"{folder}/{pack.name}": None for pack in dropped for folder in (PACKS, SUMMARIES)
        }
        with self._branch() as branch:
            changes[HEAD] = branch.blobs.add([data])
        return self._commit(changes, "Update the kstore mirror", lambda head: head == expected)

    def flush(self) -> None:
        if self._staged:
            self._commit({}, "Tidy the kstore mirror", lambda head: True)

    def change_files(self, changes: Mapping[str, bytes | None], made_from: HeadFile) -> bool:
        with self._branch() as branch:
            blobs = {
                checked_path(path): None if data is None else branch.blobs.add([data])
                for path, data in changes.items()
            }
        return self._commit(blobs, "Update the kstore pages", lambda head: head == made_from)

    def close(self) -> None:
        self._closing.close()

    def _commit(
        self, changes: Changes, message: str, may_follow: Callable[[HeadFile | None], bool]
    ) -> bool:
        """Pushes these changes and the staged ones, for as long as `may_follow` takes the head.

        Gives up if a rival changes one of the files, since the changes were made from the old ones.
        """
        with self._branch() as branch:
            old = {path: branch.files.get(path) for path in changes if path != HEAD}
            if not may_follow(_head_of(branch)):
                branch.refresh()
            for attempt in range(_ATTEMPTS):
                is_stale = any(branch.files.get(p) not in (old[p], changes[p]) for p in old)
                if is_stale or not may_follow(_head_of(branch)):
                    return False
                wanted = (self._staged | changes).items()
                differing = {path: blob for path, blob in wanted if branch.files.get(path) != blob}
                if not differing or branch.push(differing, message):
                    self._staged.clear()
                    return True
                if may_follow(_head_of(branch)):
                    pause(attempt)
                    branch.refresh()
            raise PushRefusedError(
                f"{self.url}: the branch was busy or locked {_ATTEMPTS} times "
                f"({branch.last_failure}); nothing was lost, push again"
            )

    def _read(self, path: str, offset: int, length: int) -> bytes | None:
        with self._branch() as branch:
            blob = self._blob_at(branch, path)
            if blob is None:
                return None
            branch.fetch([blob])
            return branch.blobs.read(blob, offset, length)

    def _blob_at(self, branch: GitBranch, path: str) -> str | None:
        return self._staged.get(path, branch.files.get(path))

    @contextmanager
    def _branch(self, refresh: bool = False) -> Iterator[GitBranch]:
        """Gives the branch as it was last seen, and turns git's failures into a remote's."""
        try:
            with system_errors(self.url, RemoteError):
                branch = self._opened or self._open()
                if refresh or self._opened is None:
                    branch.refresh()
                self._opened = branch
                yield branch
                self.received = branch.received
        except GitError as error:
            raise UnreachableError(f"{self.url}: {error}") from None

    def _open(self) -> GitBranch:
        scratch = TemporaryDirectory(prefix="kstore-git-", ignore_cleanup_errors=True)
        branch = GitBranch(
            self._address, self._settings, Path(self._closing.enter_context(scratch))
        )
        self._closing.callback(branch.blobs.close)
        return branch


def _head_of(branch: GitBranch) -> HeadFile | None:
    if HEAD not in branch.files:
        return None
    branch.fetch([branch.files[HEAD]])
    return HeadFile(branch.blobs.read(branch.files[HEAD], 0, MAX_HEAD_BYTES + 1))
