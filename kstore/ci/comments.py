"""Talks to the host's API: finds the pull request, keeps one comment on it, and asks for pages."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from time import sleep
from typing import Any, TypeVar
from urllib.parse import urlencode

from kstore.ci.hosts import HostApi
from kstore.model.errors import RemoteError
from kstore.model.limits import MIB
from kstore.sync.errors import UnreachableError
from kstore.sync.transports.http_client import BUSY, HttpClient, Reply, Request, retry_after
from kstore.sync.transports.pace import pause
from kstore.sync.transports.settings import NetworkSettings
from kstore.system.ci_job import text_at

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
