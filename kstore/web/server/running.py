"""Runs the application under uvicorn, in a thread."""

import socket
import threading
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

from kstore.bench.settings import Settings
from kstore.core.model.errors import InputError, StoreError, abridge
from kstore.core.storage.repository import Repository
from kstore.core.sync.transports.base import NetworkSettings
from kstore.web.site.routes import LiveSite

if TYPE_CHECKING:
    import uvicorn


_MOST_CONNECTIONS = 512


class Server:
    """A running server, as `Store.serve` gives it. Close it, or use it in a `with`."""

    def __init__(self, server: "uvicorn.Server", listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        """The address of the mirror and of the front page."""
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
        """Stops the server, waits until it has stopped, and frees its port."""
        self.stop()
        self.wait()
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def start_server(
    store: object,
    repository: Repository,
    address: tuple[str, int],
    tokens: Iterable[str],
    max_pack_bytes: int | None,
    requests_a_second: float,
    title: str | None,
    settings: Settings,
) -> Server:
    """Starts a server. Its packages are an optional extra, so only this function imports them."""
    try:
        import uvicorn

        from kstore.web.answers import Answers
        from kstore.web.server.app import make_app
        from kstore.web.server.connections import GRACE_SECONDS, TimedConnection
    except ImportError:
        raise InputError("serving needs the `serve` extra: pip install starlette uvicorn") from None
    if not requests_a_second > 0 or (max_pack_bytes is not None and max_pack_bytes < 1):
        raise InputError("the limits on requests and on packs must be positive")
    timeout = NetworkSettings().timeout
    site, answers = LiveSite(title, settings), Answers(store, repository, settings)
    app = make_app(repository, site, answers, tokens, max_pack_bytes, requests_a_second, timeout)
    # Left to the first page, building the index would hold up pushes.
    repository.read(lambda view: None, whole=False)
    config = uvicorn.Config(
        app,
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
