"""Asks a git checkout what it knows. Without git, or outside a checkout, it knows nothing."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from hashlib import file_digest, sha256
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from kstore.system.git import GitError, run_git

_TIMEOUT_SECONDS = 60
_MOST_ANCESTORS = 100_000
_REMOTE = re.compile(r"(?:[a-z+]+://)?(?:[^@/]*@)?([\w.-]+)(?::[0-9]+/|[:/])([\w./~-]+)", re.ASCII)


class Commit(NamedTuple):
    parents: tuple[str, ...]
    time: datetime | None
    subject: str


def repository_url(remote: str) -> str | None:
    """Spells any remote as an https URL, without the credentials that CI puts in it."""
    found = _REMOTE.fullmatch(remote[:1000])
    if found is None or "." not in found[1].strip("."):
        return None
    return f"https://{found[1]}/{found[2].strip('/').removesuffix('.git')}"


class Checkout:
    """Each question is put to git once, so a checkout does not notice later changes."""

    def __init__(self, folder: str | PathLike[str] | None = None) -> None:
        self._folder = folder
        self._answers: dict[tuple[str, ...], bytes] = {}

    @cached_property
    def top(self) -> Path | None:
        found = self._bytes("rev-parse", "--show-toplevel").rstrip(b"\r\n")
        return Path(os.fsdecode(found)) if found else None

    @cached_property
    def head(self) -> str | None:
        return self._text("rev-parse", "--verify", "--quiet", "HEAD")

    @property
    def branch(self) -> str | None:
        named = self._text("symbolic-ref", "--quiet", "HEAD")
        return named and named.removeprefix("refs/heads/")

    @property
    def default_branch(self) -> str | None:
        named = self._text("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
        return named and named.removeprefix("refs/remotes/origin/")

    @property
    def repository(self) -> str | None:
        return repository_url(self._text("config", "--get", "remote.origin.url") or "")

    @property
    def project(self) -> str | None:
        remote = self.head and self._text("config", "--get", "remote.origin.url")
        place = (remote or str(self.top or "")).replace("\\", "/")
        return place.rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2] or None

    @property
    def is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository") == "true"

    def commit(self, name: str) -> str | None:
        if self.head is None or name.startswith("-"):
            return None
        return self._text("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def branch_tip(self, branch: str) -> str | None:
        """The remote's tip comes first, because a local copy of a branch is often behind."""
        return self.commit(f"refs/remotes/origin/{branch}") or self.commit(branch)

    def branch_name(self, ref: str) -> str:
        """Turns `origin/main` and `refs/heads/main` into `main`, as results name a branch."""
        remotes = "|".join(map(re.escape, ["origin", *(self._text("remote") or "").split()]))
        return re.sub(f"^(?:refs/heads|(?:refs/remotes/)?(?:{remotes}))/", "", ref)

    def branches_with(self, commit: str) -> list[str]:
        """Lists the branches, local or the origin's, that have the commit in their history."""
        places = ("refs/heads", "refs/remotes/origin")
        refs = self._text("for-each-ref", "--format=%(refname)", "--contains", commit, *places)
        return sorted(set(map(self.branch_name, (refs or "").split())) - {"HEAD"})

    def read_commit(self, commit: str) -> Commit:
        """Reads the object itself, which names its parents even in a checkout of depth 1."""
        header, _, message = (self._text("cat-file", "commit", commit) or "").partition("\n\n")
        time = None
        with suppress(IndexError, ValueError, OverflowError, OSError):
            seconds = re.findall(r"(?m)^committer .* (\d+) \S+$", header)[0]
            time = datetime.fromtimestamp(int(seconds), UTC)
        parents = tuple(re.findall(r"(?m)^parent (\w+)$", header))
        return Commit(parents, time, message.strip().partition("\n")[0])

    def merge_base(self, one: str, other: str) -> str | None:
        return self._text("merge-base", one, other)

    def first_parents(self, commit: str, most: int = _MOST_ANCESTORS) -> list[str]:
        """Lists the commit itself, its first parent, that one's first parent, and so on."""
        return (self._text("rev-list", "--first-parent", f"-n{most}", commit, "--") or "").split()

    def parents_from(self, commits: Iterable[str]) -> dict[str, list[str]]:
        """Finds the parents of those of the commits that git has, and of all their ancestors."""
        wanted = "".join(f"{commit}\n" for commit in commits)
        if not wanted or self.head is None:
            return {}
        # Without --missing, a partial clone would try to fetch the commits that it lacks.
        walk = ("--parents", "--missing=allow-any", "--ignore-missing", f"-n{_MOST_ANCESTORS}")
        lines = self._run("rev-list", *walk, "--stdin", stdin=wanted.encode()).decode()
        return {commit: parents for commit, *parents in map(str.split, lines.splitlines())}

    def changes(self, ignored: Collection[Path] = ()) -> str | None:
        """Gives a short hash of the tracked files that differ from HEAD, or None if none does.

        A store's own files do not count, and nor do the `ignored` ones, such as the results.
        """
        if self.top is None or self.head is None:
            return None
        status = ("status", "--porcelain", "-z", "--untracked-files=no", "--no-renames")
        records = self._bytes("--no-optional-locks", *status).split(b"\0")
        paths = {record[3:]: self.top / os.fsdecode(record[3:]) for record in records if record}
        left_out = set(map(os.path.realpath, ignored))
        changed = {
            name: path
            for name, path in paths.items()
            if os.path.realpath(path) not in left_out and not _is_in_store(path)
        }
        hashed = sha256()
        for name, path in sorted(changed.items()):
            hashed.update(name + b"\0")
            with suppress(OSError), path.open("rb") as file:
                hashed.update(file_digest(file, "sha256").digest())
        return hashed.hexdigest()[:7] if changed else None

    def _text(self, *arguments: str) -> str | None:
        return self._bytes(*arguments).decode(errors="replace").strip() or None

    def _bytes(self, *arguments: str) -> bytes:
        if arguments not in self._answers:
            self._answers[arguments] = self._run(*arguments)
        return self._answers[arguments]

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            done = run_git(*arguments, folder=self._folder, stdin=stdin, timeout=_TIMEOUT_SECONDS)
        except GitError:
            return b""
        return done.stdout


class NoCheckout(Checkout):
    """This stands in where an answer must rest on the store alone."""

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return b""


def _is_in_store(path: Path) -> bool:
    return any((up / "head").is_file() and (up / "packs").is_dir() for up in path.parents[:2])
