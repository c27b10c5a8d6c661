"""Reads what surrounds a command: the git checkout, the CI job and the project's settings.

A `Workspace` joins the three. It is made once, where a call is about a checkout, and passed down.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from hashlib import file_digest, sha256
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from kstore.bench.settings import SETTINGS_FILES, Settings, matches, read_settings, settings_from
from kstore.core.model.revisions import short_revision
from kstore.core.system.git import GitError, GitOutcome, run_git

USUAL_DEFAULT_BRANCHES = ("main", "master", "trunk", "develop")
_DETACHED = "detached"

_TIMEOUT_SECONDS = 60
_MOST_ANCESTORS = 100_000
_REMOTE = re.compile(r"(?:[a-z+]+://)?(?:[^@/]*@)?([\w.-]+)(?::[0-9]+/|[:/])([\w./~-]+)", re.ASCII)


_NO_COMMIT = ("0" * 40, "0" * 64)
_DETACHED_EVENTS = ("issue_comment", "workflow_run", "pull_request_target")
"""Events in which GitHub's variables describe the default or target branch, not the checkout."""
_OWN_EVENTS = ("push", "schedule", "workflow_dispatch", "release")
_OWN_GITLAB_EVENTS = (None, "push", "schedule", "web", "api", "parent_pipeline")
"""Any other event may bring results that a stranger's code made."""


class Workspace:
    """A workspace is a git checkout, the CI job that runs in it, and the project's settings."""

    def __init__(self, folder: Path, checkout: Checkout, job: CiJob) -> None:
        self.folder, self.checkout, self.job = folder, checkout, job

    @classmethod
    def at(cls, place: Workspace | str | os.PathLike[str] | None = None) -> Workspace:
        """Reads the surroundings of a folder, by default the current one."""
        if isinstance(place, Workspace):
            return place
        return cls(Path(place or "."), Checkout(place), CiJob.read(os.environ))

    @classmethod
    def of_settings(cls, settings: Settings) -> Workspace:
        """Makes a workspace without a checkout or a job, for answers that rest on the store."""
        made = cls(Path(), _NoCheckout(), CiJob())
        made.settings = settings
        return made

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.checkout.top or self.folder)

    @property
    def project(self) -> str | None:
        return self.settings.project or self.checkout.project

    @property
    def default_branch(self) -> str | None:
        """The default branch, if the settings, the CI service or the remote state it."""
        remote = self.checkout.default_branch
        # A clone of a local repository takes whichever branch was checked out there.
        is_proposed = self.job.target_branch and remote == self.job.branch
        stated = self.settings.default_branch or self.job.default_branch
        return stated or (None if is_proposed else remote)

    @property
    def likely_default_branch(self) -> str | None:
        usual = filter(self.checkout.branch_tip, USUAL_DEFAULT_BRANCHES)
        return self.default_branch or next(usual, None)

    def with_settings(self, settings: Settings) -> Workspace:
        made = Workspace(self.folder, self.checkout, self.job)
        made.settings = settings
        return made

    def keeps(self, branch: str | None) -> bool:
        """Tells whether CI jobs keep a branch's results: the default's, and those of `branches`."""
        if branch in (None, _DETACHED):
            return False
        is_listed = any(matches(pattern, branch or "") for pattern in self.settings.branches)
        return is_listed or branch == self.likely_default_branch

    def target_branch(self, commit: str) -> str | None:
        """Finds the branch that a commit is judged against, where that need not be the default.

        A pull request names one. A commit of one of the settings' `branches` has its own.
        """
        if self.job.target_branch and self.job.is_change(commit):
            return self.job.target_branch
        own = self.branch_of(commit) if self.settings.branches else None
        return own if self.keeps(own) and own != self.likely_default_branch else None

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
        checkout, job = self.checkout, self.job
        named = job.base if job.is_change(commit) else None
        if named and commit == job.reported != checkout.head:
            # Another job measured this commit, as it was merged into that one.
            return named
        if commit in job.change[1:] and len(parents := checkout.read_commit(commit).parents) > 1:
            return parents[0]
        tip = branch and checkout.has_history and checkout.branch_tip(branch)
        fork = tip and checkout.merge_base(commit, tip)
        if named and fork == commit:
            # The pull request has been merged since the event.
            fork = checkout.merge_base(commit, named)
        return fork or named


def uncommitted_revision(commit: str, changes: str | None) -> str:
    """Names a working tree by its commit and by the hash of its changes, if that is known."""
    return "-".join(filter(None, (short_revision(commit), "dirty", changes)))


class Commit(NamedTuple):
    parents: tuple[str, ...]
    time: datetime | None
    subject: str


class Checkout:
    """Asks git about a folder. Without git, or outside a checkout, it knows nothing.

    Each question is put to git once, so a checkout does not notice later changes.
    """

    def __init__(self, folder: str | PathLike[str] | None = None) -> None:
        self._folder = folder
        self._environment: Mapping[str, str] | None = None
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
        return repository_url(self.origin or "")

    @property
    def project(self) -> str | None:
        """The last name in the remote's path, or else the folder's. It never holds a host."""
        remote = self.head and self.origin
        path = re.sub(r"^(?:[a-z+]+://[^/]*|[^/]*:)", "", (remote or "").replace("\\", "/"))
        places = (path, self.top.as_posix() if self.top else "")
        names = (p.rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2] for p in places)
        return next(filter(None, names), None)

    @property
    def is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository") == "true"

    @property
    def has_history(self) -> bool:
        """Tells whether git knows enough commits to say where a branch left another."""
        return not self.is_shallow

    @property
    def origin(self) -> str | None:
        """The address of the remote `origin`, which may hold credentials."""
        return self._text("config", "--get", "remote.origin.url")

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

    def settings_at(self, commit: str) -> Settings:
        """Reads a commit's settings. Raises `GitError` or `InputError`."""
        listed = self._ask_for_files("ls-tree", "--name-only", commit, *SETTINGS_FILES).text.split()

        def read(name: str) -> bytes | None:
            wanted = ("cat-file", "blob", f"{commit}:{name}")
            return self._ask_for_files(*wanted).stdout if name in listed else None

        return settings_from(read)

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

    def _ask_for_files(self, *arguments: str) -> GitOutcome:
        return run_git(*arguments, folder=self.top, timeout=_TIMEOUT_SECONDS)

    def _text(self, *arguments: str) -> str | None:
        return self._bytes(*arguments).decode(errors="replace").strip() or None

    def _bytes(self, *arguments: str) -> bytes:
        if arguments not in self._answers:
            self._answers[arguments] = self._run(*arguments)
        return self._answers[arguments]

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            done = run_git(
                *arguments,
                folder=self._folder,
                stdin=stdin,
                environment=self._environment,
                timeout=_TIMEOUT_SECONDS,
            )
        except GitError:
            return b""
        return done.stdout


class _NoCheckout(Checkout):
    """Stands in for a checkout where an answer must rest on the store alone."""

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return b""


def repository_url(remote: str) -> str | None:
    """Spells any remote as an https URL, without the credentials that CI puts in it."""
    found = _REMOTE.fullmatch(remote[:1000])
    if found is None or "." not in found[1].strip("."):
        return None
    return f"https://{found[1]}/{found[2].strip('/').removesuffix('.git')}"


def _is_in_store(path: Path) -> bool:
    return any((up / "head").is_file() and (up / "packs").is_dir() for up in path.parents[:2])


class CiJob(NamedTuple):
    """What a CI service says about the running job. Outside CI, every member is empty."""

    branches: Mapping[str, str | None] = {}
    """The commits that the job names, each with its branch. A tag has no branch."""
    branch: str | None = None
    """A job that names no commit has this branch, for whatever is checked out."""
    default_branch: str | None = None
    target_branch: str | None = None
    """A pull request aims at this branch."""
    change: tuple[str, ...] = ()
    """The commits of the pull request: its head, and the merge commit if there is one."""
    base: str | None = None
    """The event says that the pull request is based on this commit, which is often out of date."""
    before: str | None = None
    """The branch was at this commit before the push."""
    reported: str | None = None
    """The event is about this commit, though by default the job checks out another."""
    is_own: bool = True
    """The event shows that the job is about the repository's own commit."""
    upstream: str | None = None
    """The address of the repository that a pull request aims at, if the job runs in a fork."""
    attempt: str | None = None
    """The label with which `kstore ci` marks the runs that it stores."""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> CiJob:
        variables = {name: value for name, value in environment.items() if value}
        if variables.keys() & {
            "GITHUB_SHA",
            "GITHUB_HEAD_REF",
            "GITHUB_REF_NAME",
            "GITHUB_BASE_REF",
        }:
            return _github(variables, github_event(variables))
        return _buildkite(variables) if "BUILDKITE_BRANCH" in variables else _gitlab(variables)

    def is_change(self, commit: str) -> bool:
        """Tells whether `target_branch` and `base` are about this commit."""
        return commit in self.change or not self.branches


def github_event(environment: Mapping[str, str]) -> Any:
    """Reads the event that started a GitHub Actions job. It is None if it cannot be read."""
    with suppress(KeyError, OSError, ValueError, RecursionError):
        return json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes())
    return None


def text_at(event: Any, path: str) -> str | None:
    """Finds the text at a dotted path in an event."""
    for step in path.split("."):
        event = event.get(step) if isinstance(event, dict) else None
    return event if isinstance(event, str) and event else None


def _github(variables: Mapping[str, str], event: Any) -> CiJob:
    commit, name = variables.get("GITHUB_SHA"), variables.get("GITHUB_EVENT_NAME")
    default = text_at(event, "repository.default_branch")
    target = variables.get("GITHUB_BASE_REF") or text_at(event, "pull_request.base.ref")
    source = variables.get("GITHUB_HEAD_REF") or text_at(event, "pull_request.head.ref")
    head = text_at(event, "pull_request.head.sha")
    origin = text_at(event, "pull_request.head.repo.full_name")
    is_own = name in _OWN_EVENTS
    if name == "workflow_run":
        source, head, origin = (
            text_at(event, f"workflow_run.{field}")
            for field in ("head_branch", "head_sha", "head_repository.full_name")
        )
        is_here = origin is not None and origin == text_at(event, "repository.full_name")
        is_own = is_here and text_at(event, "workflow_run.event") in _OWN_EVENTS
    is_fork = origin not in (None, text_at(event, "repository.full_name") or origin)
    proposed = source if is_own else _proposed(source, is_fork, target, default)
    is_tag = variables.get("GITHUB_REF_TYPE") == "tag"
    pushed = None if is_tag else variables.get("GITHUB_REF_NAME")
    is_detached = name in _DETACHED_EVENTS
    branch = pushed if is_detached else proposed or pushed
    # After a forced push, the branch's earlier tip is no ancestor.
    is_added_to = name == "push" and isinstance(event, dict) and not event.get("forced")
    named = {head: proposed, commit: branch}
    return CiJob(
        branches={sha: its_branch for sha, its_branch in named.items() if sha},
        branch=None if is_detached else branch,
        default_branch=default or (pushed if name in ("issue_comment", "workflow_run") else None),
        target_branch=target,
        change=tuple(filter(None, (head, None if is_detached else commit))) if source else (),
        base=text_at(event, "pull_request.base.sha"),
        before=_real(text_at(event, "before")) if is_added_to else None,
        reported=head if is_detached else None,
        is_own=is_own,
    )


def _gitlab(variables: Mapping[str, str]) -> CiJob:
    def request(field: str) -> str | None:
        return variables.get(f"CI_MERGE_REQUEST_{field}")

    default, target = variables.get("CI_DEFAULT_BRANCH"), request("TARGET_BRANCH_NAME")
    branch = None if "CI_COMMIT_TAG" in variables else variables.get("CI_COMMIT_REF_NAME")
    if target:
        is_fork = request("SOURCE_PROJECT_ID") not in (None, request("PROJECT_ID"))
        branch = _proposed(request("SOURCE_BRANCH_NAME") or branch, is_fork, target, default)
    runs_in = variables.get("CI_PROJECT_ID") or request("SOURCE_PROJECT_ID")
    commits = tuple(filter(None, (request("SOURCE_BRANCH_SHA"), variables.get("CI_COMMIT_SHA"))))
    return CiJob(
        branches=dict.fromkeys(commits, branch),
        branch=branch,
        default_branch=default,
        target_branch=target,
        change=commits if target or request("DIFF_BASE_SHA") else (),
        base=request("DIFF_BASE_SHA"),
        before=None if target else _real(variables.get("CI_COMMIT_BEFORE_SHA")),
        is_own=variables.get("CI_PIPELINE_SOURCE") in _OWN_GITLAB_EVENTS,
        upstream=None if runs_in == request("PROJECT_ID") else request("PROJECT_URL"),
    )


def _buildkite(variables: Mapping[str, str]) -> CiJob:
    default = variables.get("BUILDKITE_PIPELINE_DEFAULT_BRANCH")
    target = variables.get("BUILDKITE_PULL_REQUEST_BASE_BRANCH")
    branch = None if "BUILDKITE_TAG" in variables else variables["BUILDKITE_BRANCH"]
    branch = _proposed(branch, False, target, default) if target else branch
    commit = variables.get("BUILDKITE_COMMIT", "HEAD")
    commits = () if commit == "HEAD" else (commit,)
    return CiJob(dict.fromkeys(commits, branch), branch, default, target, commits if target else ())


def _proposed(
    source: str | None, is_fork: bool, target: str | None, default: str | None
) -> str | None:
    """Names a pull request's branch. One from a fork's `main` is not on ours."""
    if source and (is_fork or source == target):
        return f"fork/{source}"
    return f"pull/{source}" if source and source == default else source


def _real(commit: str | None) -> str | None:
    return None if commit in _NO_COMMIT else commit


NOWHERE = Workspace.of_settings(Settings())
"""The workspace of a call that was given no checkout. It reads no file and starts no process."""
