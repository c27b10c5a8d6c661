"""Finds out from git what a job's commit is based on, and which settings were merged there.

A job's checkout has one commit, and its event's word on the base is often out of date. So the job
fetches the commits that it lacks, without their files, into a repository of its own.
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kstore.bench.project import Checkout, Workspace
from kstore.core.system.git import GitOutcome, ScratchRepository, git_settings, run_git

_DEPTHS = (256, 4096, 65_536, 2**31 - 1)
_TIMEOUT_SECONDS = 300
_FETCH = ("fetch", "--quiet", "--no-tags", "--recurse-submodules=no", "--filter=tree:0")


class DeepenedCheckout(Checkout):
    """A checkout that also sees commits fetched into `scratch`. Its repository does not change."""

    def __init__(self, workspace: Workspace, scratch: Path) -> None:
        """Fetches back to where HEAD left its target and the default branch. Raises `GitError`."""
        super().__init__(workspace.folder)
        self.git = _borrowing(workspace, scratch)
        self._upstream = "upstream" if workspace.job.upstream else "origin"
        self._tips: dict[str, str] = {}
        head, is_shallow = self.head or "", self.is_shallow
        # A job may have made commits of its own, but those at which its history ends are fetched.
        ends = (self._text("rev-list", "--max-parents=0", head) or "").split() if is_shallow else []
        self._tips = self._list_tips(
            [workspace.target_branch(head), workspace.likely_default_branch]
        )
        wanted = {"origin": set(ends)}
        wanted.setdefault(self._upstream, set()).update(self._tips.values())
        self._environment = os.environ | {
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(scratch / "objects"),
            "GIT_SHALLOW_FILE": str(scratch / "shallow"),
        }
        for depth in _DEPTHS:
            limit = [f"--depth={depth}"] if is_shallow else []
            for remote in filter(wanted.get, wanted):
                self._ask(*_FETCH, *limit, remote, *sorted(wanted[remote]))
            self._answers.clear()
            if not self.is_shallow or all(map(partial(self.merge_base, head), self._tips.values())):
                break

    @property
    def has_history(self) -> bool:
        return True

    def branch_tip(self, branch: str) -> str | None:
        return self._tips.get(branch) or super().branch_tip(branch)

    def merged_into(self, pull_request: str, head: str) -> str | None:
        """Finds the commit into which GitHub has merged a pull request's head, to test it."""
        ref = f"refs/pull/{pull_request}/merge"
        depth = [f"--depth={_DEPTHS[0]}"] if self.is_shallow else []
        if self._ask(*_FETCH, *depth, self._upstream, f"+{ref}:{ref}", check=False).code:
            return None
        parents = self.read_commit(self.git.run("rev-parse", ref).text).parents
        return parents[0] if parents[1:] == (head,) else None

    def _list_tips(self, branches: Sequence[str | None]) -> dict[str, str]:
        named = {f"refs/heads/{branch}": branch for branch in branches if branch}
        listing = self._ask("ls-remote", "--heads", self._upstream, *named).text if named else ""
        rows = (line.split("\t") for line in listing.splitlines())
        return {named[ref]: commit for commit, ref in rows if ref in named}

    def _ask_for_files(self, *arguments: str) -> GitOutcome:
        """The commits came without their files, which only the scratch repository can fetch."""
        return self._ask(*arguments)

    def _ask(self, *arguments: str, check: bool = True) -> GitOutcome:
        return self.git.run(*arguments, timeout=_TIMEOUT_SECONDS, check=check)


def _borrowing(workspace: Workspace, scratch: Path) -> ScratchRepository:
    """Makes a repository with the checkout's objects, remote and credentials."""
    folder, origin = workspace.checkout.top or workspace.folder, workspace.checkout.origin or ""
    asked = run_git("rev-parse", "--show-object-format", "--git-common-dir", folder=folder)
    object_format, common = os.fsdecode(asked.stdout).splitlines()
    git = ScratchRepository(scratch, git_settings(folder, None), os.environ, object_format)
    urls = {"origin": str(folder / origin) if origin.startswith(".") else origin}
    urls |= {"upstream": workspace.job.upstream} if workspace.job.upstream else {}
    git.configure((f"remote.{name}.url", url) for name, url in urls.items())
    alternates = scratch / "objects" / "info" / "alternates"
    alternates.write_bytes(os.fsencode(folder / common / "objects") + b"\n")
    if (shallow := folder / common / "shallow").exists():
        (scratch / "shallow").write_bytes(shallow.read_bytes())
    return git


def base_of_change(workspace: Workspace) -> str | None:
    """Finds the commit that HEAD is based on, or None if HEAD is on a branch that is kept.

    That commit need not have results yet.
    """
    commit = workspace.checkout.head or ""
    is_proposed = workspace.job.target_branch and workspace.job.is_change(commit)
    if not is_proposed and workspace.keeps(workspace.branch_of(commit)):
        return None
    branch = workspace.target_branch(commit) or workspace.likely_default_branch
    base = workspace.base_of(commit, branch)
    # A tag or a new branch can be at a commit of the default branch.
    return None if base == commit else base
