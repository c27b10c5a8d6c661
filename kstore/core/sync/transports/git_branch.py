"""Reads and changes the files in one folder of a remote branch, through a scratch repository.

Only the newest commit is fetched, and where the host allows it, only the files that are read.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from kstore.core.model.errors import RemoteError
from kstore.core.storage.head import HEAD
from kstore.core.sync.results import UnreachableError, quoted
from kstore.core.sync.transports.base import (
    NetworkSettings,
    PushRefusedError,
    ReadOnlyError,
)
from kstore.core.sync.transports.git_address import GitAddress, remote_settings
from kstore.core.system.disk import read_at, read_stream
from kstore.core.system.git import (
    GitError,
    GitOutcome,
    ScratchRepository,
    git_settings,
)

_REMOTE = "kstore-mirror"
_FETCHED, _OUTGOING = "refs/kstore/fetched", "refs/kstore/outgoing"
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")
_PUSH = ("push", "--porcelain", "--no-follow-tags", "--recurse-submodules=no")
_LONGEST_TRANSFER_SECONDS = 15 * 60
_SHA256_DIGITS = 64
_LONGEST_HEADER = 128
_NO_ACCESS = re.compile(
    r"(?i)returned error: 40[13]|HTTP 40[13]|authentication failed|could not read (username|passw)"
    r"|permission denied|permission to .* denied|access denied|read.only|write access"
    r"|not allowed to (push code to this project|upload)"
)
_LOST_RACE = re.compile(
    r"\[rejected\]|\.lock'|but expected|reference already exists|incorrect old value"
)


class GitBranch:
    def __init__(self, address: GitAddress, settings: NetworkSettings, scratch: Path) -> None:
        self.files: dict[str, str] = {}
        """Maps the path of each file under the folder to its id, as of the last `refresh`."""
        self.blobs = _BlobFile(scratch / "blobs")
        self.received = 0
        self.last_failure = ""
        """What git said of the last push that lost a race."""
        self._address, self._timeout = address, settings.timeout
        self._ref = f"refs/heads/{address.branch}"
        self._prefix = f"{address.folder}/" if address.folder else ""
        self._tip: str | None = None
        self._entries: set[str] = set()
        """The path of every file, link and submodule on the branch."""
        self._fetches_all = False
        self._scratch, self._environment = scratch, settings.environment
        self._start("sha1")

    def _start(self, object_format: str) -> None:
        """Makes the scratch repository, which must use the same hash as the remote."""
        address, checkout = self._address, git_settings(None, self._environment)
        self.blobs.object_format = object_format
        self._git = ScratchRepository(
            self._scratch / object_format, checkout, self._environment, object_format
        )
        remote = remote_settings(address, checkout)
        if address.is_local:
            remote.setdefault("uploadpack", "git -c uploadpack.allowFilter=true upload-pack")
        self._git.configure((f"remote.{_REMOTE}.{key}", value) for key, value in remote.items())
        self._git.configure(
            [
                ("http.lowSpeedLimit", "1"),
                ("http.lowSpeedTime", str(max(round(self._timeout), 1))),
                ("fetch.unpackLimit", "1"),
                ("core.compression", "1"),
                # The user's settings for pushes suit their own hosts, and others refuse them.
                ("push.gpgSign", "false"),
                ("push.pushOption", ""),
                ("push.negotiate", "false"),
            ]
        )

    def refresh(self) -> bool:
        """Moves to the branch's newest commit, and says whether that is another one."""
        listing = self._ask("ls-remote", "--heads", _REMOTE, self._ref, timeout=self._timeout)
        tips = (line.split("\t") for line in listing.text.splitlines())
        tip = next((row[0] for row in tips if row[1:] == [self._ref]), None)
        if tip == self._tip:
            return False
        if tip and len(tip) == _SHA256_DIGITS and self.blobs.object_format == "sha1":
            self._start("sha256")
        self._move_to(tip and self._fetch_tip())
        return True

    def fetch(self, ids: Iterable[str]) -> None:
        """Brings the files with these ids into `blobs`."""
        wanted = "".join(f"{blob}\n" for blob in set(ids) if blob not in self.blobs).encode()
        if not wanted:
            return
        if not self._fetches_all:
            only_these = ("-c", "fetch.negotiationAlgorithm=noop", *_FETCH, "--filter=blob:none")
            try:
                self._ask(*only_these, "--stdin", _REMOTE, stdin=wanted)
            except UnreachableError as error:
                if not re.search("unadvertised object|not our ref", str(error)):
                    raise
                self._fetch_all()
        with self.blobs.receiving() as file:
            self._git.run("cat-file", "--batch", stdin=wanted, stdout=file)

    def push(self, changes: Mapping[str, str | None], message: str) -> bool:
        """Adds one commit, which sets these files or deletes them. False if it lost a race."""
        commit = self._commit(changes, message)
        # A thin pack would need the old versions of the changed files.
        outcome = self._git.run(
            *_PUSH,
            *("--no-thin", _REMOTE, f"{commit}:{self._ref}"),
            timeout=_LONGEST_TRANSFER_SECONDS,
            check=False,
        )
        if outcome.code == 0:
            self._move_to(commit)
            return True
        # A repository that lacks the branch shows its hash only by refusing the other.
        if "hash algorithm" in outcome.stderr and self.blobs.object_format == "sha1":
            self._start("sha256")
            return self.push(changes, message)
        if self.refresh() or _LOST_RACE.search(outcome.text + outcome.stderr):
            self.last_failure = _push_reason(outcome)
            return False
        raise self._refusal(outcome)

    def _fetch_tip(self) -> str:
        only_folders = () if self._fetches_all else ("--filter=blob:none",)
        outcome = self._ask(
            *_FETCH, "--depth=1", *only_folders, _REMOTE, f"+{self._ref}:{_FETCHED}"
        )
        self._fetches_all |= "filtering not recognized" in outcome.stderr
        return self._git.run("rev-parse", _FETCHED).text

    def _fetch_all(self) -> None:
        """Starts again with every file, for a host that leaves files out but sends none by id."""
        self._fetches_all = True
        self._git.run("update-ref", "-d", _FETCHED)
        self._git.run("update-ref", "-d", _OUTGOING)
        self._git.run("config", "--remove-section", f"remote.{_REMOTE}")
        (self._git.path / "objects" / "pack").rename(self._git.path / "set-aside")
        (self._git.path / "shallow").unlink(missing_ok=True)
        # The commits since the one that was read come too, since its files may be gone from them.
        self._ask(*_FETCH, "--depth=100", _REMOTE, f"+{self._ref}:{_FETCHED}")

    def _move_to(self, tip: str | None) -> None:
        listing = self._git.run("ls-tree", "-r", "-z", tip).stdout if tip else b""
        self._tip, self._entries, self.files = tip, set(), {}
        for line in listing.decode(errors="replace").split("\0")[:-1]:
            facts, _, path = line.partition("\t")
            mode, _, blob = facts.split()
            self._entries.add(path)
            if path.startswith(self._prefix) and mode.startswith("100"):
                self.files[path.removeprefix(self._prefix)] = blob

    def _commit(self, changes: Mapping[str, str | None], message: str) -> str:
        self._require_room({self._prefix + path for path, blob in changes.items() if blob})
        lines = [f"commit {_OUTGOING}", "mark :1", f"committer {self._committer}"]
        lines += [f"data {len(message.encode())}", message]
        lines += [f"from {self._tip}"] if self._tip else []
        with TemporaryFile() as script:
            script.write("".join(f"{line}\n" for line in lines).encode())
            for path, blob in changes.items():
                name = '"{}"'.format((self._prefix + path).replace('"', r"\""))
                if blob is None:
                    script.write(f"D {name}\n".encode())
                else:
                    script.write(f"M 100644 inline {name}\ndata {self.blobs.size(blob)}\n".encode())
                    script.writelines(self.blobs.chunks(blob))
            script.write(b"\nget-mark :1\n")
            script.seek(0)
            return self._git.run("fast-import", "--quiet", "--force", stdin=script).text

    def _require_room(self, paths: set[str]) -> None:
        """Git would silently put a file in the place of a folder or a link, or the reverse."""
        links = self._entries - {self._prefix + path for path in self.files}
        clashes = _folders_of(paths) & self._entries | (_folders_of(self._entries) | links) & paths
        if clashes:
            raise RemoteError(
                f"{self._address}: {quoted(min(clashes))} is in the way on that branch; "
                "choose another folder for the mirror"
            )

    @cached_property
    def _committer(self) -> str:
        """Gives the user's own name, where git knows it, since some hosts check it."""
        known = self._git.run(
            "-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT", check=False
        )
        return known.text or f"kstore <kstore@localhost> {int(time.time())} +0000"

    def _ask(
        self, *arguments: str, stdin: bytes = b"", timeout: float = _LONGEST_TRANSFER_SECONDS
    ) -> GitOutcome:
        """Runs a command that reads from the host."""
        before = self._fetched_bytes()
        outcome = self._git.run(*arguments, stdin=stdin, timeout=timeout, check=False)
        self.received += max(self._fetched_bytes() - before, 0)
        if outcome.code and _NO_ACCESS.search(outcome.stderr):
            raise RemoteError(
                f"{self._address}: git has no credentials that may read it ({outcome.reason}); "
                "they come from a credential helper, SSH or the checkout's settings, not a prompt"
            )
        if outcome.code:
            raise UnreachableError(f"{self._address}: {outcome.reason}")
        return outcome

    def _fetched_bytes(self) -> int:
        return sum(path.stat().st_size for path in self._git.path.glob("objects/pack/*.pack"))

    def _refusal(self, outcome: GitOutcome) -> RemoteError:
        reason = _push_reason(outcome)
        if "[remote rejected]" in outcome.text:
            return PushRefusedError(
                f"{self._address}: the host refused the push ({reason}); if the branch "
                f"{self._address.branch} is protected, allow this push or name another branch"
            )
        if _NO_ACCESS.search(outcome.stderr):
            return ReadOnlyError(
                f"{self._address}: the push was refused, since git's credentials are missing or "
                f"read-only ({reason}); use a token or a key that may write"
            )
        # Sync tries again if the mirror exists. Otherwise it would report only that none does.
        kind = UnreachableError if HEAD in self.files else RemoteError
        return kind(f"{self._address}: the push failed ({reason})")


def _push_reason(outcome: GitOutcome) -> str:
    """Quotes git's verdict on the branch, and then the host's own words."""
    verdicts = re.findall(r"(?m)^!\t.*\t(.*)$", outcome.text)
    words = re.sub("(?m)^error: failed to push some refs.*|^remote:", "", outcome.stderr)
    return outcome._replace(stderr="\n".join([*verdicts, words])).reason


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}


class _BlobFile:
    """Keeps git blobs in a scratch file, so that any range of one can be read by its id."""

    def __init__(self, path: Path) -> None:
        self.object_format = "sha1"
        self._file = path.open("w+b")
        self._places: dict[str, tuple[int, int]] = {}
        """Maps each blob's id to its offset and its size."""

    def __contains__(self, blob: str) -> bool:
        return blob in self._places

    def size(self, blob: str) -> int:
        return self._places[blob][1]

    def read(self, blob: str, offset: int, length: int) -> bytes:
        start, size = self._places[blob]
        return self._read(start + offset, max(min(length, size - offset), 0))

    def chunks(self, blob: str) -> Iterator[bytes]:
        return read_stream(partial(self.read, blob), 0, self.size(blob))

    def add(self, chunks: Iterable[bytes]) -> str:
        """Keeps a file's bytes, and returns the id that git will give them."""
        start = self._file.seek(0, os.SEEK_END)
        self._file.writelines(chunks)
        self._file.flush()
        end = self._file.tell()
        digest = hashlib.new(
            self.object_format, b"blob %d\0" % (end - start), usedforsecurity=False
        )
        for chunk in read_stream(self._read, start, end):
            digest.update(chunk)
        self._places[digest.hexdigest()] = start, end - start
        return digest.hexdigest()

    @contextmanager
    def receiving(self) -> Iterator[IO[bytes]]:
        """Gives the file for `git cat-file --batch` to append to, and then notes what it wrote."""
        position = self._file.seek(0, os.SEEK_END)
        yield self._file
        while header := self._read(position, _LONGEST_HEADER).partition(b"\n")[0]:
            blob, *facts = header.decode().split()
            if facts[0] != "blob":
                raise GitError(f"the host did not send the file {blob}")
            start, size = position + len(header) + 1, int(facts[1])
            self._places[blob] = start, size
            position = start + size + 1

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int, length: int) -> bytes:
        return read_at(self._file.fileno(), offset, length)
