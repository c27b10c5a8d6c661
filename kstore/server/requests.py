"""Reads a request's body and its range, and works on it only while its client waits."""

import asyncio
import re
from collections.abc import Callable
from threading import Event
from typing import IO, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from kstore.storage.abandoning import stop_if
from kstore.sync.transports.pace import SLOWEST_BYTES_A_SECOND

T = TypeVar("T")


async def read_body(request: Request, target: IO[bytes], limit: int, timeout: float) -> None:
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


async def while_wanted(request: Request, turns: asyncio.Semaphore, work: Callable[[Event], T]) -> T:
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


def range_of(request: Request, size: int) -> tuple[int, int] | None:
    """Reads one `first-last` or `first-` range. HTTP lets a server ignore any other."""
    parts = re.fullmatch("bytes=([0-9]{1,18})-([0-9]{0,18})", request.headers.get("Range", ""))
    if parts is None:
        return None
    start, end = int(parts[1]), min(int(parts[2] or size) + 1, size)
    if start >= end:
        raise HTTPException(416, headers={"Content-Range": f"bytes */{size}"})
    return start, end
