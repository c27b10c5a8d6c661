"""Cuts off connections that stall, which uvicorn would keep for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from kstore.core.model.limits import MIB
from kstore.core.sync.transports.base import SLOWEST_BYTES_A_SECOND

GRACE_SECONDS = 1
"""A request may go on for this long once the server has been told to stop."""


class TimedConnection(H11Protocol):
    """A connection that ends if its client is silent, or does not read, for `timeout` seconds."""

    def __init__(self, *, timeout: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._timeout = timeout
        self._request_due = 0.0
        """The next request's headers must be complete by this time."""
        self._watch: asyncio.TimerHandle | None = None
        self._unread: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def data_received(self, data: bytes) -> None:
        # The body of a refused upload still arrives, and its sender reads the answer only then.
        self._request_due += len(data) / SLOWEST_BYTES_A_SECOND
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        waiting = min(self.transport.get_write_buffer_size(), MIB)
        seconds = self._timeout + waiting / SLOWEST_BYTES_A_SECOND
        self._unread = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        _cancel(self._unread)
        super().resume_writing()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(GRACE_SECONDS, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._watch)
        _cancel(self._unread)
        super().connection_lost(exc)

    def _await_request(self) -> None:
        _cancel(self._watch)
        self._request_due = self.loop.time() + self._timeout
        self._watch = self.loop.call_at(self._request_due, self._close_if_stalled)

    def _close_if_stalled(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            return
        if self.loop.time() < self._request_due:
            self._watch = self.loop.call_at(self._request_due, self._close_if_stalled)
        else:
            self.transport.close()


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()
