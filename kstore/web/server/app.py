"""Answers HTTP requests. No path of a request ever names a file but the head or a pack."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import sha256
from hmac import compare_digest
from io import BytesIO
from itertools import chain
from tempfile import TemporaryFile
from threading import Event
from typing import IO, TypeVar

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kstore.core.model.digests import DIGEST_PREFIX, digest_bytes
from kstore.core.model.errors import DamagedError, InputError, KstoreError, NotFoundError
from kstore.core.model.limits import MAX_BLOB_BYTES, MIB
from kstore.core.storage.head import HEAD, MAX_HEAD_BYTES
from kstore.core.storage.local import partial_mirrors
from kstore.core.storage.packs import PACKS, compressed_bound
from kstore.core.storage.page_views import AbandonedError, stop_if, stopping_when
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.purge_list import encode_purge_list
from kstore.core.sync.summarising import summary_of
from kstore.core.sync.transports.base import (
    PROTOCOL,
    PROTOCOL_HEADER,
    PURGED,
    PUSH,
    SLOWEST_BYTES_A_SECOND,
    SUMMARIES,
    head_tag,
)
from kstore.core.sync.transports.folder import FolderTransport
from kstore.core.system.disk import read_stream
from kstore.web.answers import Answers
from kstore.web.server import api
from kstore.web.server.openapi import openapi_document
from kstore.web.server.receiving import receive_head, receive_pack
from kstore.web.site.paths import NOT_FOUND
from kstore.web.site.routes import LiveSite

_LARGEST_PACK_BYTES = compressed_bound(MAX_BLOB_BYTES) + MIB
_MOST_PAGES_AT_ONCE = 2
_MOST_ANSWERS_AT_ONCE = 2
_MOST_CHECKS_AT_ONCE = 8
_MOST_KEPT_SUMMARIES = 256
_FOR_EVER = "max-age=31536000, immutable"
_BINARY = "application/octet-stream"
_LOG = logging.getLogger("kstore.serve")
_SHORTEST_TOKEN = 16
_BURST_SECONDS = 5
_MOST_CLIENTS = 10_000

T = TypeVar("T")


def make_app(
    repository: Repository,
    site: LiveSite,
    answers: Answers,
    tokens: Iterable[str],
    max_pack_bytes: int | None,
    requests_a_second: float,
    timeout: float,
) -> ASGIApp:
    """Makes the application that serves the store as a mirror, the API, and `site` elsewhere."""
    views = _Views(repository, site, Tokens(tokens), max_pack_bytes or _LARGEST_PACK_BYTES, timeout)
    answering = asyncio.Semaphore(_MOST_ANSWERS_AT_ONCE)
    failures = (HTTPException, KstoreError, OSError, ClientDisconnect)
    app = Starlette(
        routes=[
            Route(f"/{HEAD}", views.get_head),
            Route(f"/{HEAD}", views.put_head, methods=["PUT"]),
            Route(f"/{PACKS}/{{name}}", views.get_pack),
            Route(f"/{PACKS}/{{name}}", views.put_pack, methods=["PUT"]),
            Route(f"/{SUMMARIES}/{{name}}", views.get_summary),
            Route(f"/{PURGED}", views.get_purge_list),
            Route(f"/{PUSH}", views.may_push, methods=["POST"]),
            Route(f"{api.API}openapi.json", lambda _: api.json_response(openapi_document())),
            Route(f"{api.API}{{name:path}}", partial(_get_answer, answers, answering)),
            Route("/{path:path}", views.get_page),
        ],
        exception_handlers=dict.fromkeys(failures, _failure),
    )
    return partial(_front_door, app, _Rates(requests_a_second))


async def _front_door(
    app: ASGIApp, rates: "_Rates", scope: Scope, receive: Receive, send: Send
) -> None:
    async def send_marked(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.update({PROTOCOL_HEADER: PROTOCOL, "X-Content-Type-Options": "nosniff"})
        await send(message)

    if not rates.allow((scope.get("client") or [""])[0]):
        app = _refusal(scope, "too many requests", 429, {"Retry-After": "1"})
    await app(scope, receive, send_marked)


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _refusal(request.scope, error.detail, error.status_code, error.headers)
    if isinstance(error, InputError | ClientDisconnect | AbandonedError):
        status = 404 if isinstance(error, NotFoundError) else 400
        return _refusal(request.scope, str(error), status if _is_for_api(request.scope) else 422)
    # The cause names the server's own paths, so it goes only to the server's log.
    _LOG.error("%s", error)
    return _refusal(request.scope, "the server could not read or write its store", 500)


def _refusal(
    scope: Scope, message: str, status: int, headers: Mapping[str, str] | None = None
) -> Response:
    if _is_for_api(scope):
        return api.json_response({"error": message}, status, headers)
    return PlainTextResponse(message, status, headers)


def _is_for_api(scope: Scope) -> bool:
    return str(scope["path"]).startswith(api.API)


async def _get_answer(answers: Answers, turns: asyncio.Semaphore, request: Request) -> Response:
    ask = partial(api.answer, answers, request.path_params["name"], request.query_params)
    return await _while_wanted(request, turns, ask)


class _Views:
    """Handles each route. Methods that are not `async` run in threads.

    Each kind of slow work takes turns with its like, so that it holds up no other kind.
    """

    def __init__(
        self,
        repository: Repository,
        site: LiveSite,
        tokens: "Tokens",
        max_pack_bytes: int,
        timeout: float,
    ) -> None:
        self._repository, self._folder, self._site = repository, repository.folder, site
        self._tokens, self._max_pack_bytes, self._timeout = tokens, max_pack_bytes, timeout
        self._summary_of = lru_cache(_MOST_KEPT_SUMMARIES)(partial(summary_of, self._folder.reader))
        self._summarising = asyncio.Semaphore()
        self._drawing = asyncio.Semaphore(_MOST_PAGES_AT_ONCE)
        self._checking = asyncio.Semaphore(_MOST_CHECKS_AT_ONCE)
        self._swapping = asyncio.Semaphore()

    def get_head(self, request: Request) -> Response:
        data = self._folder.head_bytes()
        return Response(data, 200, {"ETag": head_tag(data), "Cache-Control": "no-cache"}, _BINARY)

    def get_pack(self, request: Request) -> Response:
        name = _pack_name(request)
        is_listed = any(pack.name == name for pack in self._folder.head().packs)
        # A pusher may look for its own unlisted pack, to resume.
        if not is_listed and not self._has_token(request):
            raise HTTPException(404)
        headers = {
            "Accept-Ranges": "bytes",
            "Cache-Control": _FOR_EVER if is_listed else "no-store",
        }
        read = partial(self._repository.files.read, f"{PACKS}/{name}")
        try:
            size = self._repository.files.stat(f"{PACKS}/{name}")[0]
            wanted = _range_of(request, size)
            start, end = wanted or (0, size)
            first = read(start, min(MIB, end - start))
        except FileNotFoundError:
            raise HTTPException(404) from None
        headers["Content-Length"] = str(end - start)
        if wanted:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        chunks = chain([first], read_stream(read, start + len(first), end))
        return StreamingResponse(chunks, 206 if wanted else 200, headers, _BINARY)

    async def get_summary(self, request: Request) -> Response:
        name = _pack_name(request)

        def summary(abandoned: Event) -> Response:
            for pack in self._folder.head().packs:
                with suppress(DamagedError):
                    if pack.name == name:
                        data = self._summary_of(pack)
                        return Response(data, 200, {"Cache-Control": _FOR_EVER}, _BINARY)
            raise HTTPException(404)

        return await _while_wanted(request, self._summarising, summary)

    def get_purge_list(self, request: Request) -> Response:
        data = self._repository.read(encode_purge_list, whole=False)
        return Response(data, 200 if data else 404, {"Cache-Control": "no-cache"}, _BINARY)

    async def get_page(self, request: Request) -> Response:
        draw = partial(self._page, request.path_params["path"])
        return await _while_wanted(request, self._drawing, draw)

    def _page(self, path: str, abandoned: Event) -> Response:
        is_partial, headers = bool(partial_mirrors(self._repository)), {"Cache-Control": "no-cache"}

        def draw(view: Snapshot) -> Response:
            with stopping_when(abandoned, view):
                for wanted, status in ((path, 200), (NOT_FOUND, 404)):
                    if page := self._site.page(view, wanted, is_partial):
                        return Response(page.body, status, headers, page.content_type)
            raise HTTPException(404)

        return self._repository.read(draw)

    def may_push(self, request: Request) -> Response:
        self._require_token(request)
        # A push that finds its objects here already relies on a write that may have failed late.
        FolderTransport(self._repository.files).prepare()
        return Response(status_code=204)

    async def put_pack(self, request: Request) -> Response:
        self._require_token(request)
        name = _pack_name(request)
        with TemporaryFile() as upload:
            await _read_body(request, upload, self._max_pack_bytes, self._timeout)
            receive = partial(receive_pack, self._repository, name, upload)
            await _while_wanted(request, self._checking, receive)
        return Response(status_code=204)

    async def put_head(self, request: Request) -> Response:
        self._require_token(request)
        tag, body = request.headers.get("If-Match"), BytesIO()
        if tag is None:
            raise HTTPException(428, "a head is replaced only with If-Match")
        await _read_body(request, body, MAX_HEAD_BYTES, self._timeout)
        receive = partial(receive_head, self._repository, tag, body.getvalue())
        if not await _while_wanted(request, self._swapping, receive):
            raise HTTPException(412, "the head has changed")
        return Response(status_code=204)

    def _has_token(self, request: Request) -> bool:
        return self._tokens.accept(request.headers.get("Authorization", ""))

    def _require_token(self, request: Request) -> None:
        if not self._tokens:
            raise HTTPException(403, "this server is read-only, since it has no tokens")
        if not self._has_token(request):
            fault = "does not know this" if "Authorization" in request.headers else "needs a"
            raise HTTPException(401, f"it {fault} token", {"WWW-Authenticate": "Bearer"})


def _pack_name(request: Request) -> str:
    name: str = request.path_params["name"]
    if not re.fullmatch("[0-9a-f]{64}", name):
        raise HTTPException(404)
    return name


async def _read_body(request: Request, target: IO[bytes], limit: int, timeout: float) -> None:
    """Gives up on a body that is silent for `timeout` seconds, or is too slow on the whole."""
    length = request.headers.get("Content-Length")
    if length is None or "Transfer-Encoding" in request.headers:
        raise HTTPException(411)
    if int(length) > limit:
        raise HTTPException(413, f"it takes at most {limit:,} bytes here")
    now = asyncio.get_running_loop().time
    due = now() + timeout
    try:
        async with asyncio.timeout_at(due) as deadline:
            async for chunk in request.stream():
                target.write(chunk)
                due += len(chunk) / SLOWEST_BYTES_A_SECOND
                deadline.reschedule(min(due, now() + timeout))
    except TimeoutError:
        raise HTTPException(408, headers={"Connection": "close"}) from None
    target.flush()


async def _while_wanted(
    request: Request, turns: asyncio.Semaphore, work: Callable[[Event], T]
) -> T:
    """Runs `work` in a thread when its turn comes, with an event that is set if the client goes."""
    abandoned = Event()

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        abandoned.set()

    watcher = asyncio.create_task(watch())
    try:
        async with turns:
            stop_if(abandoned)
            return await run_in_threadpool(work, abandoned)
    finally:
        watcher.cancel()
        abandoned.set()


def _range_of(request: Request, size: int) -> tuple[int, int] | None:
    """Reads one `first-last` or `first-` range. HTTP lets a server ignore any other."""
    parts = re.fullmatch("bytes=([0-9]{1,18})-([0-9]{0,18})", request.headers.get("Range", ""))
    if parts is None:
        return None
    start, end = int(parts[1]), min(int(parts[2] or size) + 1, size)
    if start >= end:
        raise HTTPException(416, headers={"Content-Range": f"bytes */{size}"})
    return start, end


class Tokens:
    """Who may push. Only hashes are kept, and a plain one protects a long, random token."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._hashes = [_hash_of(token, number) for number, token in enumerate(tokens, 1)]

    def __bool__(self) -> bool:
        return bool(self._hashes)

    def accept(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        given = sha256(token.encode(errors="replace")).digest()
        return scheme.lower() == "bearer" and any(compare_digest(given, h) for h in self._hashes)


def _hash_of(token: str, number: int) -> bytes:
    if re.fullmatch(DIGEST_PREFIX + "[0-9a-f]{64}", token):
        return digest_bytes(token)
    if token.startswith(DIGEST_PREFIX) or not re.fullmatch(
        f"[!-+.-~-]{{{_SHORTEST_TOKEN},}}", token
    ):
        raise InputError(
            f"token {number} is neither sha256: and 64 hex digits, nor {_SHORTEST_TOKEN} or more "
            "ASCII characters without spaces or commas; `openssl rand -hex 32` makes one"
        )
    return sha256(token.encode()).digest()


class _Rates:
    """Limits each client's rate of requests, and allows a burst of a few seconds' worth."""

    def __init__(self, a_second: float) -> None:
        self._a_second, self._burst = a_second, max(a_second * _BURST_SECONDS, 1)
        self._buckets: dict[str, tuple[float, float]] = {}

    def allow(self, client: str) -> bool:
        now = time.monotonic()
        left, then = self._buckets.pop(client, (self._burst, now))
        left = min(left + (now - then) * self._a_second, self._burst)
        if len(self._buckets) >= _MOST_CLIENTS:
            del self._buckets[next(iter(self._buckets))]
        self._buckets[client] = (left - 1 if left >= 1 else left), now
        return left >= 1
