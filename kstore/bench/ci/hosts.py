"""Knows the services that run CI jobs: what their variables say, and how to talk to their APIs."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import attrs

from kstore.bench.project import github_event, text_at
from kstore.core.model.digests import hash_json, short
from kstore.core.model.errors import RemoteError
from kstore.core.model.limits import MIB
from kstore.core.sync.results import UnreachableError
from kstore.core.sync.transports.base import NetworkSettings, pause

if TYPE_CHECKING:
    from kstore.core.sync.transports.http_client import HttpClient, Reply

_OWN_TOKEN = "KSTORE_COMMENT_TOKEN"
_PAGE_SIZE = 100
_MOST_PAGES = 50
_LONGEST_ANSWER = 64 * MIB
_REFUSALS = (401, 403, 404)
_ATTEMPTS = 4
_LONGEST_WAIT_SECONDS = 60
_Result = TypeVar("_Result")


class JobAttempt(NamedTuple):
    """One execution of `kstore ci`. The runs that it stores have its words as a label."""

    pipeline: str
    job: str
    number: str
    own: str

    @classmethod
    def of(cls, variables: Mapping[str, str], pipeline: str, number: str, *job: str) -> JobAttempt:
        """Makes a new attempt, given the names of the variables that describe it."""
        names = short(hash_json([variables.get(name) for name in job]))
        run, attempt = (variables.get(name, "-") for name in (pipeline, number))
        return cls(run, names, attempt, os.urandom(4).hex())

    def is_rival(self, label: str) -> bool:
        """Tells whether a label is that of another job of this pipeline."""
        match label.split():
            case [self.pipeline, job, number, own] if self.pipeline != "-" and own != self.own:
                # GitHub's variables are the same for all the jobs of a matrix.
                return job != self.job or number == self.number
        return False


class CiHost(NamedTuple):
    """What the service that runs a job offers it. Outside GitHub and GitLab, that is nothing."""

    attempt: JobAttempt
    testbed: str | None = None
    """The runner's system and architecture."""
    summary_file: Path | None = None
    api: HostApi | None = None
    pull_request: str | None = None
    """The number of the pull request on which the job comments."""
    proposing_run: Any = None
    """Under `workflow_run`, the event's run, if a pull request started that."""
    builds_pages: bool = False
    """Whether the host serves pages from a branch, but must be asked to build them."""
    secret_variables: tuple[str, ...] = ()
    """The variable that holds the token, which the project's commands must not get."""
    push_advice: str = ""
    """How to let the job push."""


def read_host(environment: Mapping[str, str]) -> CiHost:
    """Recognises GitHub Actions and GitLab CI by their variables.

    An API's address always comes from the variables, so a token goes only to its own host.
    """
    variables = {name: value for name, value in environment.items() if value}
    if variables.keys() & {"GITLAB_CI", "CI_API_V4_URL"}:
        return _gitlab(variables)
    return _github(variables)


def _github(variables: Mapping[str, str]) -> CiHost:
    url, repository = variables.get("GITHUB_API_URL"), variables.get("GITHUB_REPOSITORY")
    summary, event = variables.get("GITHUB_STEP_SUMMARY"), github_event(variables)
    secret = _first_set(variables, _OWN_TOKEN, "GITHUB_TOKEN", "GH_TOKEN")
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
            token=variables[secret].strip() if secret else "",
            token_header="Authorization",
            token_prefix="Bearer ",
            advice="it takes GITHUB_TOKEN with `pull-requests: write`, "
            "which for a fork only a `workflow_run` job gets",
        )
    runner = (variables.get(name) for name in ("RUNNER_OS", "RUNNER_ARCH"))
    return CiHost(
        attempt=JobAttempt.of(
            variables, "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "KSTORE_ACTION_JOB"
        ),
        testbed="-".join(filter(None, runner)).lower() or None,
        summary_file=Path(summary) if summary else None,
        api=api,
        pull_request=_pull_request(event),
        proposing_run=event["workflow_run"] if is_proposed else None,
        builds_pages=True,
        secret_variables=(secret,) if secret else (),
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
    secret = _first_set(variables, _OWN_TOKEN, "GITLAB_TOKEN")
    api = None
    if url and project:
        api = HostApi(
            repository_url=f"{url.rstrip('/')}/projects/{quote(project, safe='')}",
            comments_path="merge_requests/{number}/notes",
            edit_path="merge_requests/{number}/notes/{id}",
            edit_method="PUT",
            user_url=f"{url.rstrip('/')}/user",
            author_field="author",
            token=variables[secret].strip() if secret else "",
            token_header="PRIVATE-TOKEN",
            token_prefix="",
            advice="it takes an access token with the scope `api` in GITLAB_TOKEN",
        )
    return CiHost(
        attempt=JobAttempt.of(variables, "CI_PIPELINE_ID", "CI_JOB_ID", "CI_JOB_NAME"),
        testbed=variables.get("CI_RUNNER_EXECUTABLE_ARCH", "").replace("/", "-") or None,
        api=api,
        pull_request=number and quote(number, safe=""),
        secret_variables=(secret,) if secret else (),
        push_advice="allow Git push requests under the project's job token permissions",
    )


def _first_set(variables: Mapping[str, str], *names: str) -> str | None:
    return next((name for name in names if name in variables), None)


@attrs.frozen(kw_only=True)
class HostApi:
    """A host's REST API for one repository, with the job's token. Its calls raise `RemoteError`."""

    repository_url: str
    comments_path: str
    """Where a GET lists a pull request's comments, and a POST adds one. It has `{number}`."""
    edit_path: str
    """Where a comment is edited. It has `{id}`, and may have `{number}`."""
    edit_method: str
    user_url: str
    """Where a GET says whose the token is."""
    author_field: str
    token: str = attrs.field(repr=False)
    token_header: str
    token_prefix: str
    advice: str
    """How to get a token that may comment."""

    def write_comment(self, number: str, marker: str, body: str) -> None:
        """Edits the job's comment on a pull request, which starts with `marker`, or adds it."""
        _patiently(self, lambda session: session.write_comment(number, marker, body))

    def pull_request_of(self, run: Any) -> Any:
        """Finds the open pull request whose head a GitHub workflow ran for."""
        found = run.get("pull_requests")
        if not found:
            # The event lists no pull request of a fork. An artifact could name anyone's.
            owner = (text_at(run, "head_repository.full_name") or "").partition("/")[0]
            query = urlencode({"state": "open", "head": f"{owner}:{text_at(run, 'head_branch')}"})
            found = _patiently(self, lambda session: session.ask("GET", f"pulls?{query}"))
        listed = found if isinstance(found, list) else []
        match [pull for pull in listed if text_at(pull, "head.sha") == run.get("head_sha")]:
            case [{"number": int()} as pull]:
                return pull
        raise RemoteError("the measured commit is not the head of exactly one open pull request")

    def request_pages_build(self) -> None:
        """Asks GitHub to serve what its Pages branch now holds."""
        advice = "turn Pages on for the branch, and give the job `pages: write`"
        api = attrs.evolve(self, advice=advice)
        _patiently(api, lambda session: session.ask("POST", "pages/builds"))


def _patiently(api: HostApi, work: Callable[[_Session], _Result]) -> _Result:
    """Repeats the whole work and never one request, since a POST that failed may have arrived."""
    # Loading the HTTP client is slow, and most jobs on the default branch make no request.
    from kstore.core.sync.transports.http_client import HttpClient

    if not (api.token and api.token.isascii() and api.token.isprintable()):
        raise RemoteError(f"there is no usable token; {api.advice}")
    with closing(HttpClient(NetworkSettings())) as client:
        session = _Session(client, api)
        for attempt in range(1, _ATTEMPTS):
            try:
                return work(session)
            except UnreachableError:
                sleep(session.asked_wait)
                pause(attempt)
        return work(session)


class _Session:
    """A job's requests to its host. No message repeats what the host answered."""

    def __init__(self, client: HttpClient, api: HostApi) -> None:
        self._client, self._api = client, api
        self.asked_wait = 0.0

    def ask(self, method: str, path: str, body: str | None = None) -> Any:
        return self._answer(self._send(method, f"{self._api.repository_url}/{path}", body))

    def write_comment(self, number: str, marker: str, body: str) -> None:
        api = self._api
        path = api.comments_path.format(number=number)
        marked = (c for c in self._comments(path) if str(c.get("body")).startswith(marker))
        own = next(filter(self._is_own, marked), None)
        if own is not None:
            url = f"{api.repository_url}/{api.edit_path.format(number=number, id=own['id'])}"
            reply = self._send(api.edit_method, url, body)
            # Someone may have deleted it meanwhile, or an earlier token may own it.
            if reply.status not in _REFUSALS:
                self._answer(reply)
                return
        self.ask("POST", path, body)

    def _comments(self, path: str) -> Iterator[dict[str, Any]]:
        for page in range(1, _MOST_PAGES + 1):
            url = f"{self._api.repository_url}/{path}?per_page={_PAGE_SIZE}&page={page}"
            reply = self._send("GET", url)
            found = self._answer(reply)
            if not isinstance(found, list):
                raise RemoteError("the host's answer is not a list of comments")
            yield from (c for c in found if isinstance(c, dict) and isinstance(c.get("id"), int))
            if len(found) < _PAGE_SIZE and 'rel="next"' not in reply.headers.get("Link", ""):
                return

    def _is_own(self, comment: dict[str, Any]) -> bool:
        # Anyone can copy the marker, and could later edit a report written into their comment.
        author = comment.get(self._api.author_field)
        if not isinstance(author, dict):
            return True
        if self._own_id is not None:
            return bool(author.get("id") == self._own_id)
        return bool(author.get("type") != "User")

    @cached_property
    def _own_id(self) -> object:
        """The id of the token's user. A GitHub Actions job's token is a bot's, and has none."""
        reply = self._send("GET", self._api.user_url)
        user = self._answer(reply) if reply.status == 200 else None
        return user.get("id") if isinstance(user, dict) else None

    def _send(self, method: str, url: str, body: str | None = None) -> Reply:
        from kstore.core.sync.transports.http_client import BUSY, Request, retry_after

        api = self._api
        headers = {api.token_header: api.token_prefix + api.token, "Accept": "application/json"}
        limits = dict.fromkeys((200, 201), _LONGEST_ANSWER)
        request = Request(method, url, headers, limits, attempts=1)
        if body is not None:
            data = json.dumps({"body": body}).encode()
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(data))}
            request = request._replace(headers=headers, body=lambda: iter([data]))
        reply = self._client.send(request)
        self.asked_wait = retry_after(reply, _LONGEST_WAIT_SECONDS)
        # GitHub answers 403 both to a token that may not write and to one that writes too often.
        if reply.status in BUSY or (reply.status == 403 and "Retry-After" in reply.headers):
            raise UnreachableError(f"the host is busy, and answered {reply.status}")
        return reply

    def _answer(self, reply: Reply) -> Any:
        with reply.body:
            if reply.status not in (200, 201):
                advice = f"; {self._api.advice}" if reply.status in _REFUSALS else ""
                raise RemoteError(f"the host answered {reply.status}{advice}")
            try:
                return json.load(reply.body)
            except (ValueError, RecursionError):
                raise RemoteError("the host's answer is not JSON") from None
