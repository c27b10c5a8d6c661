"""Reads from GitHub's or GitLab's variables where a job's report goes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from kstore.system.ci_job import github_event

OWN_TOKEN = "KSTORE_COMMENT_TOKEN"


class CommentApi(NamedTuple):
    """These are the addresses of one pull request's comments in a host's REST API."""

    comments_url: str
    """A GET lists the comments here, and a POST adds one."""
    edit_url: str
    """A comment is edited at this address, with its id added."""
    edit_method: str
    user_url: str
    """A GET says whose the token is."""
    author_field: str
    token_header: str
    token_prefix: str
    advice: str
    """This says how to get a token that may comment."""


class CiHost(NamedTuple):
    """Outside GitHub Actions and GitLab CI, every member is empty."""

    testbed: str | None = None
    """This names the runner's system and architecture."""
    summary_file: Path | None = None
    comments: CommentApi | None = None
    """A job that is not a pull request's has none."""
    token_variable: str | None = None
    """The token for comments is in this variable."""
    push_advice: str = ""


def read_host(environment: Mapping[str, str]) -> CiHost:
    """An API's address always comes from the variables, so a token goes only to its own host."""
    variables = {name: value for name, value in environment.items() if value}
    if variables.keys() & {"GITLAB_CI", "CI_API_V4_URL"}:
        return _gitlab(variables)
    return _github(variables)


def _github(variables: Mapping[str, str]) -> CiHost:
    api, repository = variables.get("GITHUB_API_URL"), variables.get("GITHUB_REPOSITORY")
    summary, number = variables.get("GITHUB_STEP_SUMMARY"), _pull_request(github_event(variables))
    comments = None
    if api and repository and number:
        issues = f"{api.rstrip('/')}/repos/{quote(repository)}/issues"
        comments = CommentApi(
            comments_url=f"{issues}/{number}/comments",
            edit_url=f"{issues}/comments/",
            edit_method="PATCH",
            user_url=f"{api.rstrip('/')}/user",
            author_field="user",
            token_header="Authorization",
            token_prefix="Bearer ",
            advice="it takes GITHUB_TOKEN with `pull-requests: write`, which a fork never gets",
        )
    runner = (variables.get(name) for name in ("RUNNER_OS", "RUNNER_ARCH"))
    return CiHost(
        testbed="-".join(filter(None, runner)).lower() or None,
        summary_file=Path(summary) if summary else None,
        comments=comments,
        token_variable=_first_set(variables, OWN_TOKEN, "GITHUB_TOKEN", "GH_TOKEN"),
        push_advice="give the job `permissions: contents: write`" if repository else "",
    )


def _pull_request(event: object) -> int | None:
    """Finds the number of the pull request in any of the events that are about one."""
    match event:
        case (
            {"pull_request": {"number": int(number)}}
            | {"pull_request": {}, "number": int(number)}
            | {"issue": {"pull_request": {}, "number": int(number)}}
            | {"workflow_run": {"pull_requests": [{"number": int(number)}]}}
        ):
            return number
    return None


def _gitlab(variables: Mapping[str, str]) -> CiHost:
    api, number = variables.get("CI_API_V4_URL"), variables.get("CI_MERGE_REQUEST_IID")
    project = variables.get("CI_MERGE_REQUEST_PROJECT_ID") or variables.get("CI_PROJECT_ID")
    comments = None
    if api and project and number:
        request = f"projects/{quote(project, safe='')}/merge_requests/{quote(number, safe='')}"
        notes = f"{api.rstrip('/')}/{request}/notes"
        comments = CommentApi(
            comments_url=notes,
            edit_url=f"{notes}/",
            edit_method="PUT",
            user_url=f"{api.rstrip('/')}/user",
            author_field="author",
            token_header="PRIVATE-TOKEN",
            token_prefix="",
            advice="it takes an access token with the scope `api` in GITLAB_TOKEN",
        )
    return CiHost(
        testbed=variables.get("CI_RUNNER_EXECUTABLE_ARCH", "").replace("/", "-") or None,
        comments=comments,
        token_variable=_first_set(variables, OWN_TOKEN, "GITLAB_TOKEN"),
        push_advice="allow Git push requests under the project's job token permissions",
    )


def _first_set(variables: Mapping[str, str], *names: str) -> str | None:
    return next((name for name in names if name in variables), None)
