"""Checks revisions out of the user's git repository, and changes nothing in it.

A checkout is a small repository of its own that borrows the user's objects. Unlike
`git worktree`, it leaves no trace there, even if kstore is killed.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from kstore.core.model.errors import InputError, NotFoundError
from kstore.core.system.git import (
    GitOutcome,
    ScratchRepository,
    git_settings,
    run_git,
    without_hooks,
)

REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)
"""Variables that git sets for hooks. In another checkout they would lead back to the user's."""

_SETTINGS = (
    *("core.fsmonitor=false", "core.splitIndex=false"),
    *("core.sparseCheckout=false", "index.sparse=false", "submodule.recurse=false"),
)
_SUBMODULE_MODE = "160000"


class SourceRepository:
    """The user's git repository, or that of one of its submodules."""

    def __init__(self, git_folder: Path, top: Path) -> None:
        self._git_folder, self.top = git_folder, top

    @classmethod
    def around(cls, folder: Path) -> tuple[SourceRepository, str]:
        """Finds the repository that holds a folder, and the folder's path from its top."""
        asked = ("--absolute-git-dir", "--show-toplevel", "--show-prefix")
        found = run_git("-C", str(folder), "rev-parse", *asked, check=False)
        if found.code:
            raise InputError(
                f"measuring needs a git checkout to take revisions from: {found.reason}"
            )
        git_folder, top, subfolder = os.fsdecode(found.stdout).split("\n")[:3]
        return cls(Path(git_folder), Path(top)), subfolder

    def changes(self) -> dict[str, bool]:
        """Lists the working tree's paths that differ from HEAD, and whether each is tracked."""
        flags = ("--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=none")
        entries = _fields(self.git("status", *flags))
        found = {entry[3:].rstrip("/"): not entry.startswith("??") for entry in entries}
        # Git does not look at files that are marked assume-unchanged or skip-worktree.
        tagged = _fields(self.git("ls-files", "-v", "-z"))
        unseen = (entry[2:] for entry in tagged if entry[0] == "S" or entry[0].islower())
        return found | {path: True for path in unseen if (self.top / path).is_file()}

    def check_out(self, commit: str, target: Path, changes: Mapping[str, bool] = {}) -> list[str]:
        """Fills `target` with a commit and the working tree's `changes`.

        Returns the paths of the submodules that stay empty, because the user has none either.
        """
        target.mkdir(parents=True, exist_ok=True)
        own = SourceRepository(target / ".git", target)
        own.git("init", "--quiet", "--template=", f"--object-format={self._object_format}")
        if self._origin:
            own.git("config", "remote.origin.url", self._origin)
        if self.git("cat-file", "-e", f"{commit}^{{commit}}", check=False).code:
            self._fetch(commit, own)
        self._lend_objects(own)
        # A build may take its version from `git describe`.
        own.git("update-ref", "--no-deref", "--stdin", stdin=f"update HEAD {commit}\n{self._tags}")
        # The user's own configuration has the filters, such as LFS, and a partial clone's remote.
        SourceRepository(self._git_folder, target).git(
            *("read-tree", "--reset", "-u", commit),
            GIT_INDEX_FILE=str(own._git_folder / "index"),
            GIT_ALTERNATE_OBJECT_DIRECTORIES=str(own._git_folder / "objects"),
        )
        absent = list(self._check_out_submodules(own, changes))
        return absent + list(self._copy_changes(target, changes))

    def git(
        self, *arguments: str, stdin: str = "", check: bool = True, **variables: str
    ) -> GitOutcome:
        """Runs git here, without hooks and without taking locks that it can do without."""
        return run_git(
            "--no-optional-locks",
            *(word for setting in self._settings for word in ("-c", setting)),
            *arguments,
            folder=self.top,
            stdin=os.fsencode(stdin),
            environment=self._environment() | variables,
            check=check,
        )

    def _environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
        return inherited | {"GIT_DIR": str(self._git_folder), "GIT_WORK_TREE": str(self.top)}

    @cached_property
    def _settings(self) -> list[str]:
        hooks = without_hooks(git_settings(self.top, self._environment()))
        return [*_SETTINGS, *map("=".join, hooks)]

    @cached_property
    def _common_folder(self) -> Path:
        """The folder that holds the objects, which in a linked worktree is not the git folder."""
        return self.top / _line(self.git("rev-parse", "--git-common-dir"))

    @cached_property
    def _object_format(self) -> str:
        return self.git("rev-parse", "--show-object-format").text

    @cached_property
    def _origin(self) -> str:
        url = _line(self.git("config", "--get", "remote.origin.url", check=False))
        return str(self.top / url) if url.startswith(".") else url

    @cached_property
    def _tags(self) -> str:
        listed = self.git("for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
        return os.fsdecode(listed.stdout)

    def _lend_objects(self, own: SourceRepository) -> None:
        alternates = own._git_folder / "objects" / "info" / "alternates"
        alternates.write_bytes(os.fsencode(self._common_folder / "objects") + b"\n")
        if (shallow := self._common_folder / "shallow").exists():
            with (own._git_folder / "shallow").open("ab") as boundary:
                boundary.write(shallow.read_bytes())

    def _fetch(self, commit: str, own: SourceRepository) -> None:
        """Fetches a commit into `own`, since a fetch would change the user's clone's depth."""
        missing = f"the commit {commit} is not in {self.top}"
        if not self._origin:
            raise NotFoundError(f"{missing}, which has no remote `origin` to fetch it from")
        settings = git_settings(self.top, self._environment())
        scratch = ScratchRepository(own._git_folder, settings, os.environ, self._object_format)
        flags = ("--quiet", "--depth=1", "--no-tags")
        fetched = scratch.run("fetch", *flags, "origin", commit, check=False)
        if fetched.code:
            raise NotFoundError(f"{missing}, and cannot be fetched: {fetched.reason}")
        own.git("config", "core.bare", "false")

    def _check_out_submodules(
        self, own: SourceRepository, changes: Mapping[str, bool]
    ) -> Iterator[str]:
        if not (own.top / ".gitmodules").exists():
            return
        listed = own.git(
            "config", "-z", "-f", ".gitmodules", "--get-regexp", r"\.path$", check=False
        )
        keys = {path: key for key, _, path in (entry.partition("\n") for entry in _fields(listed))}
        for entry in _fields(own.git("ls-files", "--stage", "-z")):
            facts, _, path = entry.partition("\t")
            mode, commit, _ = facts.split()
            if mode != _SUBMODULE_MODE or path in changes:
                continue
            name = keys.get(path, path).removeprefix("submodule.").removesuffix(".path")
            if source := self._submodule(path, name):
                yield from (f"{path}/{inner}" for inner in source.check_out(commit, own.top / path))
            else:
                yield path

    def _submodule(self, path: str, name: str) -> SourceRepository | None:
        """Git keeps a submodule's repository under its name even after its folder has gone."""
        kept = self._git_folder / "modules" / name
        if (kept / "HEAD").exists():
            return SourceRepository(kept, self.top / path if (self.top / path).is_dir() else kept)
        return self._nested(path)

    def _nested(self, path: str) -> SourceRepository | None:
        top = self.top / path
        return SourceRepository(top / ".git", top) if (top / ".git").exists() else None

    def _copy_changes(self, target: Path, changes: Mapping[str, bool]) -> Iterator[str]:
        for path in sorted(changes):
            old = target / path
            if old.is_symlink() or old.is_file():
                old.unlink()
            elif old.is_dir():
                shutil.rmtree(old)
        for path, is_tracked in changes.items():
            source, copy = self.top / path, target / path
            # A deleted file can seem to exist, through a link that replaced its folder.
            if source.parent.resolve() != self.top.resolve() / Path(path).parent:
                continue
            if source.is_symlink() or source.is_file():
                copy.parent.mkdir(parents=True, exist_ok=True)
                # An untracked file may be a stale product of a build, so it keeps its age.
                (shutil.copy if is_tracked else shutil.copy2)(source, copy, follow_symlinks=False)
            elif nested := self._nested(path):
                head = nested.git("rev-parse", "--verify", "--quiet", "HEAD", check=False).text
                absent = nested.check_out(head, copy, nested.changes()) if head else ["."]
                yield from (f"{path}/{inner}".removesuffix("/.") for inner in absent)


def _fields(outcome: GitOutcome) -> list[str]:
    return os.fsdecode(outcome.stdout).split("\0")[:-1]


def _line(outcome: GitOutcome) -> str:
    return os.fsdecode(outcome.stdout).removesuffix("\n")
