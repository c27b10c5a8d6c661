"""What a git checkout knows. Without git, or outside a checkout, it knows nothing."""

import os
import re
import subprocess
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike

_TIMEOUT_SECONDS = 60
_MOST_ANCESTORS = 100_000
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_REMOTE = re.compile(r"(?:[a-z+]+://)?(?:[^@/]*@)?([\w.-]+)(?::[0-9]+/|[:/])([\w./~-]+)", re.ASCII)
# CI checks out a detached commit, and names the branch in the environment.
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH")
_TARGET_VARIABLES = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")


def is_commit(text: str) -> bool:
    return _COMMIT.fullmatch(text) is not None


def short_revision(name: str) -> str:
    return name[:7] if is_commit(name) else name


def repository_url(remote: str) -> str | None:
    """Any spelling of a remote as an https URL, without the credentials that CI puts in it."""
    found = _REMOTE.fullmatch(remote[:1000])
    if found is None or "." not in found[1].strip("."):
        return None
    return f"https://{found[1]}/{found[2].strip('/').removesuffix('.git')}"


class Checkout:
    def __init__(self, folder: str | PathLike[str] | None = None) -> None:
        self._folder = folder
        self._answers: dict[tuple[str, ...], str | None] = {}

    @cached_property
    def head(self) -> str | None:
        return self._git("rev-parse", "--verify", "--quiet", "HEAD")

    @property
    def branch(self) -> str | None:
        named = self._git("symbolic-ref", "--quiet", "--short", "HEAD")
        in_ci = _first_set(_BRANCH_VARIABLES)
        # A pull request from a fork's `main` is not on ours.
        is_fork = in_ci is not None and in_ci == _first_set(_TARGET_VARIABLES)
        return named or (f"fork/{in_ci}" if is_fork else in_ci)

    @property
    def target_branch(self) -> str | None:
        """The branch that a pull request aims at, or else the remote's default branch."""
        default = self._git("symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD")
        return _first_set(_TARGET_VARIABLES) or (default and default.removeprefix("origin/"))

    @property
    def repository(self) -> str | None:
        return repository_url(self._git("config", "--get", "remote.origin.url") or "")

    @property
    def project(self) -> str | None:
        remote = self.head and self._git("config", "--get", "remote.origin.url")
        place = remote or self._git("rev-parse", "--show-toplevel") or ""
        return place.rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2] or None

    @property
    def is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository") == "true"

    def commit(self, name: str) -> str | None:
        if self.head is None or name.startswith("-"):
            return None
        return self._git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def branch_tip(self, branch: str) -> str | None:
        """The remote's tip comes first, because a local copy of a branch is often behind."""
        return self.commit(f"refs/remotes/origin/{branch}") or self.commit(branch)

    def branch_name(self, ref: str) -> str:
        """`origin/main` and `refs/heads/main` as `main`, which is how results name a branch."""
        remotes = "|".join(map(re.escape, ["origin", *(self._git("remote") or "").split()]))
        return re.sub(f"^(?:refs/heads|(?:refs/remotes/)?(?:{remotes}))/", "", ref)

    def committed_at(self, commit: str) -> datetime | None:
        known = self.commit(commit)
        seconds = known and self._git("log", "-1", "--no-show-signature", "--format=%ct", known)
        return datetime.fromtimestamp(int(seconds), UTC) if seconds else None

    def merge_base(self, one: str, other: str) -> str | None:
        return self._git("merge-base", one, other)

    def ancestors(self, commit: str, first_parents: bool = False) -> list[str]:
        """The commit itself, then its ancestors, nearest first."""
        walk = "--first-parent" if first_parents else "--date-order"
        return (self._git("rev-list", walk, f"-n{_MOST_ANCESTORS}", commit, "--") or "").split()

    def commits_between(self, ancestor: str, commit: str) -> int:
        return int(self._git("rev-list", "--count", f"{ancestor}..{commit}", "--") or 0)

    def _git(self, *arguments: str) -> str | None:
        if arguments not in self._answers:
            try:
                done = subprocess.run(
                    ["git", *arguments],
                    cwd=self._folder,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_TIMEOUT_SECONDS,
                    check=True,
                )
                self._answers[arguments] = done.stdout.decode(errors="replace").strip() or None
            except (OSError, ValueError, subprocess.SubprocessError):
                self._answers[arguments] = None
        return self._answers[arguments]


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)
