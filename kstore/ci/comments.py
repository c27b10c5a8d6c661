"""Keeps one comment of a job's own on a pull request."""

import json
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from kstore.ci.hosts import CommentApi
from kstore.model.errors import RemoteError
from kstore.model.limits import MIB
from kstore.sync.transports.http_client import HttpClient, Reply, Request
from kstore.sync.transports.settings import NetworkSettings

_PAGE_SIZE = 100
_MOST_PAGES = 50
_LONGEST_ANSWER = 64 * MIB
_REFUSALS = (401, 403, 404)


def write_comment(api: CommentApi, token: str, marker: str, body: str) -> None:
    """Edits the job's comment, which starts with `marker`, or adds it. Raises RemoteError."""
    if not (token.isascii() and token.isprintable() and token):
        raise RemoteError(f"there is no usable token; {api.advice}")
    with closing(HttpClient(NetworkSettings())) as client:
        _Thread(client, api, token).write(marker, body)


class _Thread:
    """A thread is the comments of one pull request. No message repeats what the host answered."""

    def __init__(self, client: HttpClient, api: CommentApi, token: str) -> None:
        self._client, self._api, self._token = client, api, token

    def write(self, marker: str, body: str) -> None:
        marked = (c for c in self._comments() if str(c.get("body")).startswith(marker))
        own = next(filter(self._is_own, marked), None)
        if own is not None:
            reply = self._send(self._api.edit_method, f"{self._api.edit_url}{own['id']}", body)
            # Someone may have deleted it meanwhile, or an earlier token may own it.
            if reply.status not in _REFUSALS:
                self._answer(reply)
                return
        self._answer(self._send("POST", self._api.comments_url, body))

    def _comments(self) -> Iterator[dict[str, Any]]:
        for page in range(1, _MOST_PAGES + 1):
            reply = self._send("GET", f"{self._api.comments_url}?per_page={_PAGE_SIZE}&page={page}")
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
        if body is None:
            return self._client.send(Request(method, url, headers, limits))
        data = json.dumps({"body": body}).encode()
        headers |= {"Content-Type": "application/json", "Content-Length": str(len(data))}
        return self._client.send(Request(method, url, headers, limits, lambda: iter([data])))

    def _answer(self, reply: Reply) -> Any:
        with reply.body:
            if reply.status not in (200, 201):
                advice = f"; {self._api.advice}" if reply.status in _REFUSALS else ""
                raise RemoteError(f"the host answered {reply.status}{advice}")
            try:
                return json.load(reply.body)
            except (ValueError, RecursionError):
                raise RemoteError("the host's answer is not JSON") from None
