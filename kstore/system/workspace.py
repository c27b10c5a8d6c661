"""Holds what surrounds a command, so that it is read once and passed down."""

import os
from functools import cached_property
from pathlib import Path

from kstore.model.commits import short_revision
from kstore.rules.settings import Settings
from kstore.system.checkout import Checkout, NoCheckout
from kstore.system.ci_job import CiJob

USUAL_DEFAULT_BRANCHES = ("main", "master", "trunk", "develop")
_DETACHED = "detached"


class Workspace:
    """A workspace is a git checkout, the CI job that runs in it, and the project's settings."""

    def __init__(self, folder: Path, checkout: Checkout, job: CiJob) -> None:
        self.folder, self.checkout, self.job = folder, checkout, job

    @classmethod
    def at(cls, place: "Workspace | str | os.PathLike[str] | None" = None) -> "Workspace":
        """Reads the surroundings of a folder, by default the current one."""
        if isinstance(place, Workspace):
            return place
        return cls(Path(place or "."), Checkout(place), CiJob.read(os.environ))

    @classmethod
    def of_settings(cls, settings: Settings) -> "Workspace":
        """Makes a workspace without a checkout or a job, for answers that rest on the store."""
        made = cls(Path(), NoCheckout(), CiJob())
        made.settings = settings
        return made

    @cached_property
    def settings(self) -> Settings:
        from kstore.system.settings_file import read_settings

        return read_settings(self.checkout.top or self.folder)

    @property
    def project(self) -> str | None:
        return self.settings.project or self.checkout.project

    @property
    def default_branch(self) -> str | None:
        """This is the default branch if the settings, the CI service or the remote state it."""
        remote = self.checkout.default_branch
        # A clone of a local repository takes whichever branch was checked out there.
        is_proposed = self.job.target_branch and remote == self.job.branch
        stated = self.settings.default_branch or self.job.default_branch
        return stated or (None if is_proposed else remote)

    @property
    def likely_default_branch(self) -> str | None:
        usual = filter(self.checkout.branch_tip, USUAL_DEFAULT_BRANCHES)
        return self.default_branch or next(usual, None)

    def target_branch(self, commit: str) -> str | None:
        """Finds the branch that the commit is proposed for, if this job is its pull request's."""
        return self.job.target_branch if self.job.is_change(commit) else None

    def branch_of(self, commit: str) -> str | None:
        """Finds the branch that a commit is on. CI's variables count only for their own commit."""
        checkout, job = self.checkout, self.job
        if branch := job.branches.get(commit):
            return branch
        default, is_head = self.likely_default_branch, commit == checkout.head
        named = checkout.branch if is_head else None
        # A job may have merged or checked out a stranger's commit under the default branch's name.
        is_foreign = bool(job.branches) and commit not in job.branches
        if named and not (is_foreign and named == default):
            return named
        if is_head and job.branch and not job.branches:
            return job.branch
        tips = [sha for sha, branch in job.branches.items() if branch == default]
        refs = [f"refs/remotes/origin/{default}", *([] if named else [f"refs/heads/{default}"])]
        tips += filter(None, map(checkout.commit, refs if default else ()))
        if any(commit in checkout.first_parents(tip) for tip in tips):
            return default
        others = [name for name in checkout.branches_with(commit) if name != default]
        if others:
            return others[0]
        is_elsewhere = job.branches or (tips and not checkout.is_shallow)
        return _DETACHED if is_elsewhere else None

    def base_of(self, commit: str, branch: str | None) -> str | None:
        """Finds where the commit left the branch: by git, or else as the CI event says."""
        tip = branch and not self.checkout.is_shallow and self.checkout.branch_tip(branch)
        named = self.job.base if self.job.is_change(commit) else None
        return (tip and self.checkout.merge_base(commit, tip)) or named


def uncommitted_revision(commit: str, changes: str | None) -> str:
    """Names a working tree by its commit and by the hash of its changes, if that is known."""
    return "-".join(filter(None, (short_revision(commit), "dirty", changes)))
