"""Reads what a CI service says about the job that is running."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_NO_COMMIT = ("0" * 40, "0" * 64)
_DETACHED_EVENTS = ("issue_comment", "workflow_run", "pull_request_target")
"""In these, GitHub's variables describe the default or target branch, whatever is checked out."""
_OWN_EVENTS = ("push", "schedule", "workflow_dispatch", "release")
_OWN_GITLAB_EVENTS = (None, "push", "schedule", "web", "api", "parent_pipeline")
"""Any other event may bring results that a stranger's code made."""


class CiJob(NamedTuple):
    """Outside CI, every member is empty."""

    branches: Mapping[str, str | None] = {}
    """This has the commits that the job names, each with its branch. A tag has no branch."""
    branch: str | None = None
    """A job that names no commit has this branch, for whatever is checked out."""
    default_branch: str | None = None
    target_branch: str | None = None
    """A pull request aims at this branch."""
    change: tuple[str, ...] = ()
    """These commits are the pull request: its head, and the merge commit if there is one."""
    base: str | None = None
    """The pull request is based on this commit."""
    before: str | None = None
    """The branch was at this commit before the push."""
    reported: str | None = None
    """The event is about this commit, though by default the job checks out another."""
    is_own: bool = True
    """The event shows that the job is about the repository's own commit."""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "CiJob":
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
