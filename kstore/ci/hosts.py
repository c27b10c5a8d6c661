"""Reads from GitHub's or GitLab's variables where a job's report goes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from kstore.system.ci_job import github_event, text_at

OWN_TOKEN = "KSTORE_COMMENT_TOKEN"


class HostApi(NamedTuple):
    """A host's REST API, for one repository."""

    repository_url: str
    comments_path: str
    """A GET lists a pull request's comments here, and a POST adds one. It has `{number}`."""
    edit_path: str
    """A comment is edited here. It has `{id}`, and may have `{number}`."""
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
    api: HostApi | None = None
    pull_request: str | None = None
    """The job comments on the pull request of this number."""
    proposing_run: Any = None
    """Under `workflow_run`, this is the event's run if a pull request started that."""
    builds_pages: bool = False
    """The host serves pages from a branch, but a job's push does not make it build them."""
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
    url, repository = variables.get("GITHUB_API_URL"), variables.get("GITHUB_REPOSITORY")
    summary, event = variables.get("GITHUB_STEP_SUMMARY"), github_event(variables)
    is_proposed = (text_at(event, "workflow_run.event") or "").startswith("pull_request")
    api = None
    if url and repository:
        api = HostApi(
            repository_url=f"{url.rstrip('/')}/repos/{quote(repository)}",
            comments_path="issues/{number}/comments",
            edit_path="issues/comments/{id}",
            edit_method="PATCH",
            user_url=f"{url.rstrip('/')}/user",
            author_field="user",
            token_header="Authorization",
            token_prefix="Bearer ",
            advice="it takes GITHUB_TOKEN with `pull-requests: write`, "
            "which for a fork only a `workflow_run` job gets",
        )
    runner = (variables.get(name) for name in ("RUNNER_OS", "RUNNER_ARCH"))
    return CiHost(
        testbed="-".join(filter(None, runner)).lower() or None,
        summary_file=Path(summary) if summary else None,
        api=api,
        pull_request=_pull_request(event),
        proposing_run=event["workflow_run"] if is_proposed else None,
        builds_pages=True,
        token_variable=_first_set(variables, OWN_TOKEN, "GITHUB_TOKEN", "GH_TOKEN"),
        push_advice="give the job `permissions: contents: write`" if repository else "",
    )


def _pull_request(event: object) -> str | None:
    """Finds the number of the pull request in any of the events that are about one."""
    match event:
        case (
            {"pull_request": {"number": int(number)}}
            | {"pull_request": {}, "number": int(number)}
            | {"issue": {"pull_request": {}, "number": int(number)}}
        ):
            return str(number)
    return None


def _gitlab(variables: Mapping[str, str]) -> CiHost:
    url, number = variables.get("CI_API_V4_URL"), variables.get("CI_MERGE_REQUEST_IID")
    project = variables.get("CI_MERGE_REQUEST_PROJECT_ID") or variables.get("CI_PROJECT_ID")
    api = None
    if url and project:
        api = HostApi(
            repository_url=f"{url.rstrip('/')}/projects/{quote(project, safe='')}",
            comments_path="merge_requests/{number}/notes",
            edit_path="merge_requests/{number}/notes/{id}",
            edit_method="PUT",
            user_url=f"{url.rstrip('/')}/user",
            author_field="author",
            token_header="PRIVATE-TOKEN",
            token_prefix="",
            advice="it takes an access token with the scope `api` in GITLAB_TOKEN",
        )
    return CiHost(
        testbed=variables.get("CI_RUNNER_EXECUTABLE_ARCH", "").replace("/", "-") or None,
        api=api,
        pull_request=number and quote(number, safe=""),
        token_variable=_first_set(variables, OWN_TOKEN, "GITLAB_TOKEN"),
        push_advice="allow Git push requests under the project's job token permissions",
    )


def _first_set(variables: Mapping[str, str], *names: str) -> str | None:
    return next((name for name in names if name in variables), None)
