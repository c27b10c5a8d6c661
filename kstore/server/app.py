"""The ASGI application. No path of a request ever names a file but the head or a pack."""

import asyncio
import logging
import re
from collections.abc import Callable
from functools import partial
from io import BytesIO
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kstore.model.errors import InputError, KstoreError
from kstore.model.limits import MAX_BLOB_BYTES, MIB
from kstore.server.access import Rates, Tokens
from kstore.server.receiving import receive_head, receive_pack
from kstore.storage.head import HEAD, MAX_HEAD_BYTES
from kstore.storage.pack import PACKS, compressed_bound
from kstore.storage.repository import Repository
from kstore.sync.protocol import PROTOCOL, PROTOCOL_HEADER, PUSH, head_tag
from kstore.sync.streams import read_stream
from kstore.sync.transports.folder import FolderTransport
from kstore.sync.transports.pace import SLOWEST_BYTES_A_SECOND
from kstore.sync.transports.settings import NetworkSettings

Pages = Callable[[str], tuple[bytes, str] | None]
"""Gives the body and the content type for a path without its leading slash."""

_LARGEST_PACK_BYTES = compressed_bound(MAX_BLOB_BYTES) + MIB
_MOST_UPLOADS = 8
_BINARY = "application/octet-stream"
_LOG = logging.getLogger("kstore.serve")


def make_app(
    repository: Repository,
    tokens: Tokens,
    rates: Rates,
    max_pack_bytes: int | None = None,
    pages: Pages | None = None,
) -> ASGIApp:
    views = _Views(repository, tokens, max_pack_bytes or _LARGEST_PACK_BYTES, pages)
    app = Starlette(
        routes=[
            Route(f"/{HEAD}", views.get_head),
            Route(f"/{HEAD}", views.put_head, methods=["PUT"]),
            Route(f"/{PACKS}/{{name}}", views.get_pack),
            Route(f"/{PACKS}/{{name}}", views.put_pack, methods=["PUT"]),
            Route(f"/{PUSH}", views.may_push, methods=["POST"]),
            Route("/{path:path}", views.get_page),
        ],
        exception_handlers=dict.fromkeys((KstoreError, OSError, ClientDisconnect), _failure),
    )
    return partial(_front_door, app, rates)


async def _front_door(
    app: ASGIApp, rates: Rates, scope: Scope, receive: Receive, send: Send
) -> None:
    async def send_marked(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.update({PROTOCOL_HEADER: PROTOCOL, "X-Content-Type-Options": "nosniff"})
        await send(message)

    if not rates.allow((scope.get("client") or [""])[0]):
        app = PlainTextResponse("too many requests", 429, {"Retry-After": "1"})
    await app(scope, receive, send_marked)


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, InputError | ClientDisconnect):
        return PlainTextResponse(str(error), 422)
    # The cause names the server's own paths, so it goes only to the server's log.
    _LOG.error("%s", error)
    return PlainTextResponse("the server could not read or write its store", 500)


class _Views:
    """Those that are not `async` run in threads."""

    def __init__(
        self, repository: Repository, tokens: Tokens, max_pack_bytes: int, pages: Pages | None
    ) -> None:
        self._repository, self._folder = repository, repository.folder
        self._tokens, self._max_pack_bytes, self._pages = tokens, max_pack_bytes, pages
        self._timeout = NetworkSettings().timeout
        self._uploads = asyncio.Semaphore(_MOST_UPLOADS)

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
            "Cache-Control": "max-age=31536000, immutable" if is_listed else "no-store",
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

    def get_page(self, request: Request) -> Response:
        page = self._pages(request.path_params["path"]) if self._pages else None
        if page is None:
            raise HTTPException(404)
        return Response(page[0], media_type=page[1])

    def may_push(self, request: Request) -> Response:
        self._require_token(request)
        # A push that finds its objects here already relies on a write that may have failed late.
        FolderTransport(self._repository.files).prepare()
        return Response(status_code=204)

    async def put_pack(self, request: Request) -> Response:
        self._require_token(request)
        name = _pack_name(request)
        async with self._uploads:
            with TemporaryFile() as upload:
                await self._read_body(request, upload, self._max_pack_bytes)
                await run_in_threadpool(receive_pack, self._repository, name, upload)
        return Response(status_code=204)

    async def put_head(self, request: Request) -> Response:
        self._require_token(request)
        tag, body = request.headers.get("If-Match"), BytesIO()
        if tag is None:
            raise HTTPException(428, "a head is replaced only with If-Match")
        await self._read_body(request, body, MAX_HEAD_BYTES)
        if not await run_in_threadpool(receive_head, self._repository, tag, body.getvalue()):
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

    async def _read_body(self, request: Request, target: IO[bytes], limit: int) -> None:
        length = request.headers.get("Content-Length")
        if length is None or "Transfer-Encoding" in request.headers:
            raise HTTPException(411)
        if int(length) > limit:
            raise HTTPException(413, f"it takes at most {limit:,} bytes here")
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                async for chunk in request.stream():
                    target.write(chunk)
                    deadline.reschedule(
                        (deadline.when() or 0) + len(chunk) / SLOWEST_BYTES_A_SECOND
                    )
        except TimeoutError:
            raise HTTPException(408, headers={"Connection": "close"}) from None
        target.flush()


def _pack_name(request: Request) -> str:
    name: str = request.path_params["name"]
    if not re.fullmatch("[0-9a-f]{64}", name):
        raise HTTPException(404)
    return name


def _range_of(request: Request, size: int) -> tuple[int, int] | None:
    """One `first-last` or `first-` range. HTTP lets a server ignore any other."""
    parts = re.fullmatch("bytes=([0-9]{1,18})-([0-9]{0,18})", request.headers.get("Range", ""))
    if parts is None:
        return None
    start, end = int(parts[1]), min(int(parts[2] or size) + 1, size)
    if start >= end:
        raise HTTPException(416, headers={"Content-Range": f"bytes */{size}"})
    return start, end
