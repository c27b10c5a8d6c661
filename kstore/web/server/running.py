"""Runs the application under uvicorn, in a thread."""

import asyncio
import socket
import threading
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

from uvicorn.protocols.http.h11_impl import H11Protocol

from kstore.bench.settings import Settings
from kstore.core.model.errors import InputError, StoreError, abridge
from kstore.core.model.limits import MIB
from kstore.core.storage.repository import Repository
from kstore.core.sync.transports.base import SLOWEST_BYTES_A_SECOND, NetworkSettings
from kstore.web.server.app import Rates, Tokens

if TYPE_CHECKING:
    import uvicorn


_MOST_CONNECTIONS = 512


class Server:
    """Serves a store in a thread. Close it, or use it in a `with`."""

    def __init__(self, server: "uvicorn.Server", listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._server, self._listener = server, listener
        self._thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Blocks until the server has stopped."""
        while self._thread.is_alive():
            # On Windows, a wait without a limit does not hear Ctrl-C.
            self._thread.join(0.5)

    def stop(self) -> None:
        """Gives the requests under way a second to finish, and stops. Safe in a signal handler."""
        self._server.should_exit = True

    def close(self) -> None:
        self.stop()
        self.wait()
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def start_server(
    repository: Repository,
    address: tuple[str, int],
    tokens: Iterable[str],
    max_pack_bytes: int | None,
    requests_a_second: float,
    title: str | None,
    project: Settings,
) -> Server:
    try:
        import uvicorn

        from kstore.web.server.app import ServerSettings, make_app
    except ImportError:
        raise InputError("serving needs the `serve` extra: pip install starlette uvicorn") from None
    if not requests_a_second > 0 or (max_pack_bytes is not None and max_pack_bytes < 1):
        raise InputError("the limits on requests and on packs must be positive")
    timeout = NetworkSettings().timeout
    settings = ServerSettings(
        Tokens(tokens), Rates(requests_a_second), max_pack_bytes, timeout, title, project
    )
    # Left to the first page, building the index would hold up pushes.
    repository.read(lambda view: None, whole=False)
    config = uvicorn.Config(
        make_app(repository, settings),
        http=cast("Any", partial(TimedConnection, timeout=timeout)),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=GRACE_SECONDS + 1,
    )
    return Server(uvicorn.Server(config), _listen(*address))


def _listen(host: str, port: int) -> socket.socket:
    """Listening begins here, so a client can connect as soon as it has the URL."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_MOST_CONNECTIONS)
    except (OSError, OverflowError, TypeError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StoreError(
            f"cannot listen on {abridge(host)}:{port}: {reason}; choose another --host or --port"
        ) from None
    # Otherwise each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


# Cuts off connections that stall, which uvicorn would keep for ever.


GRACE_SECONDS = 1
"""A request may go on for this long once the server has been told to stop."""


class TimedConnection(H11Protocol):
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
