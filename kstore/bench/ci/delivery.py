"""Delivers a job's report: to the step summary, and as a comment on the pull request."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from time import sleep
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import attrs

from kstore.bench.ci.options import CiOptions
from kstore.bench.ci.report import CiReport, comment_marker, report_markdown
from kstore.bench.project import github_event, text_at
from kstore.core.model.errors import InputError, RemoteError
from kstore.core.model.limits import MIB
from kstore.core.sync.results import UnreachableError
from kstore.core.sync.transports.base import NetworkSettings, pause
from kstore.core.sync.transports.http_client import BUSY, HttpClient, Reply, Request, retry_after

# Reads from GitHub's or GitLab's variables where a job's report goes.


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


def deliver(report: CiReport, host: CiHost, token: str, options: CiOptions) -> CiReport:
    """What cannot be delivered becomes a warning, since a fork's token may not comment."""
    job = options.get("suite"), options.get("variant")
    text, warnings, commented = report_markdown(report, *job), [], False
    try:
        if host.summary_file is not None:
            _append(host.summary_file, text)
    except OSError as error:
        warnings.append(f"the step summary was not written: {error.strerror}")
    if host.api and host.pull_request and options.get("comment", True):
        try:
            write_comment(host.api, token, host.pull_request, comment_marker(report, *job), text)
            commented = True
        except (RemoteError, InputError) as error:
            warnings.append(f"no comment was written: {error}")
    return attrs.evolve(report, commented=commented, warnings=(*report.warnings, *warnings))


def _append(summary_file: Path, text: str) -> None:
    with summary_file.open("a", encoding="utf-8", newline="") as file:
        file.write(f"\n{text}\n")


# Talks to the host's API: finds the pull request, keeps one comment on it, and asks for pages.


_PAGE_SIZE = 100
_MOST_PAGES = 50
_LONGEST_ANSWER = 64 * MIB
_REFUSALS = (401, 403, 404)
_ATTEMPTS = 4
_LONGEST_WAIT_SECONDS = 60

_Result = TypeVar("_Result")


def write_comment(api: HostApi, token: str, number: str, marker: str, body: str) -> None:
    """Edits the job's comment, which starts with `marker`, or adds it. Raises RemoteError."""
    _patiently(api, token, lambda session: session.write_comment(number, marker, body))


def pull_request_of(run: Any, api: HostApi, token: str) -> Any:
    """Finds the open pull request whose head a GitHub workflow ran for. Raises RemoteError."""
    found = run.get("pull_requests")
    if not found:
        # The event lists no pull request of a fork. An artifact could name anyone's.
        owner = (text_at(run, "head_repository.full_name") or "").partition("/")[0]
        query = urlencode({"state": "open", "head": f"{owner}:{text_at(run, 'head_branch')}"})
        found = _patiently(api, token, lambda session: session.ask("GET", f"pulls?{query}"))
    listed = found if isinstance(found, list) else []
    match [pull for pull in listed if text_at(pull, "head.sha") == run.get("head_sha")]:
        case [{"number": int()} as pull]:
            return pull
    raise RemoteError("the measured commit is not the head of exactly one open pull request")


def request_pages_build(api: HostApi, token: str) -> None:
    """Asks GitHub to serve what its Pages branch now holds. Raises RemoteError."""
    api = api._replace(advice="turn Pages on for the branch, and give the job `pages: write`")
    _patiently(api, token, lambda session: session.ask("POST", "pages/builds"))


def _patiently(api: HostApi, token: str, work: "Callable[[_Session], _Result]") -> _Result:
    """Repeats the whole work and never one request, since a POST that failed may have arrived."""
    if not (token.isascii() and token.isprintable() and token):
        raise RemoteError(f"there is no usable token; {api.advice}")
    with closing(HttpClient(NetworkSettings())) as client:
        session = _Session(client, api, token)
        for attempt in range(1, _ATTEMPTS):
            try:
                return work(session)
            except UnreachableError:
                sleep(session.asked_wait)
                pause(attempt)
        return work(session)


class _Session:
    """A job's requests to its host. No message repeats what the host answered."""

    def __init__(self, client: HttpClient, api: HostApi, token: str) -> None:
        self._client, self._api, self._token = client, api, token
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
        """Anyone can copy the marker, and could later edit a report written into their comment."""
        author = comment.get(self._api.author_field)
        if not isinstance(author, dict):
            return True
        if self._own_id is not None:
            return bool(author.get("id") == self._own_id)
        return bool(author.get("type") != "User")

    @cached_property
    def _own_id(self) -> object:
        """This is None for the token of a GitHub Actions job, which is a bot's and no user's."""
        reply = self._send("GET", self._api.user_url)
        user = self._answer(reply) if reply.status == 200 else None
        return user.get("id") if isinstance(user, dict) else None

    def _send(self, method: str, url: str, body: str | None = None) -> Reply:
        api = self._api
        headers = {api.token_header: api.token_prefix + self._token, "Accept": "application/json"}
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
