"""Sends HTTP requests with bounded size, time and retries, and the usual proxy and CA settings.

Retries and redirects are followed here rather than by urllib3, which reads to its end the body of
a response that it passes over.
"""

from collections.abc import Mapping
from functools import partial
from io import BytesIO
from time import sleep
from typing import IO, NamedTuple
from urllib.parse import unquote, urljoin

import urllib3
from urllib3.exceptions import DecodeError, HTTPError, NewConnectionError, ProtocolError, SSLError
from urllib3.util import parse_url

from kstore.core import __version__
from kstore.core.model.errors import InputError, RemoteError
from kstore.core.model.limits import KIB, MIB
from kstore.core.sync.results import UnreachableError, quoted
from kstore.core.sync.transports.base import (
    SLOWEST_BYTES_A_SECOND,
    Content,
    NetworkSettings,
    Pace,
    capped,
    pause,
)

_ATTEMPTS = 5
_MOST_REDIRECTS = 5
BUSY = (429, 500, 502, 503, 504)
_REDIRECTS = (301, 302, 303, 307, 308)
_LONGEST_RETRY_AFTER_SECONDS = 10
_ERROR_BYTES = 2 * KIB
_MOST_BYTES_IN_MEMORY = 8 * MIB
_TOKEN_HEADERS = ("authorization", "private-token", "job-token")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    limits: Mapping[int, int] = {}
    """Maps a status to the longest body that is expected. One byte more is read."""
    body: Content | None = None
    attempts: int = _ATTEMPTS

    @property
    def has_token(self) -> bool:
        return any(name.lower() in _TOKEN_HEADERS for name in self.headers)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: IO[bytes]
    size: int

    @property
    def is_compressed(self) -> bool:
        return self.headers.get("Content-Encoding", "identity").lower() != "identity"


class HttpClient:
    def __init__(self, settings: NetworkSettings) -> None:
        self._settings, self._timeout = settings, settings.timeout
        self._pools: dict[str | None, urllib3.PoolManager] = {}

    def send(self, request: Request) -> Reply:
        """Follows redirects only for a plain read, so a token goes nowhere but to its own URL."""
        may_move = request.method == "GET" and not request.has_token
        first_url = request.url
        for _ in range(_MOST_REDIRECTS + 1):
            reply = self._send_until_answered(request, first_url)
            if not (may_move and reply.status in _REDIRECTS and "Location" in reply.headers):
                return reply
            request = request._replace(url=_redirected(request.url, reply, first_url))
        raise RemoteError(f"{first_url}: it redirects more than {_MOST_REDIRECTS} times")

    def close(self) -> None:
        for pool in self._pools.values():
            pool.clear()

    def _send_until_answered(self, request: Request, place: str) -> Reply:
        attempt = 0
        while True:
            attempt += 1
            try:
                pace = Pace(self._timeout)
                reply = pace.run(partial(self._exchange, request, pace))
            except (HTTPError, TimeoutError) as error:
                is_passing = isinstance(error, ProtocolError | NewConnectionError)
                if not is_passing or attempt == request.attempts:
                    raise UnreachableError(f"{place}: {self._explain(error)}") from None
            else:
                if reply.status not in BUSY or attempt == request.attempts:
                    return reply
                sleep(retry_after(reply))
            pause(attempt)

    def _exchange(self, request: Request, pace: Pace) -> Reply:
        # A server checks a pack before it answers, which takes longer the larger the pack is.
        checking = int(request.headers.get("Content-Length", 0)) / SLOWEST_BYTES_A_SECOND / 4
        response = self._pool(request).urlopen(
            request.method,
            request.url,
            body=pace.metered(request.body()) if request.body else None,
            headers={"User-Agent": f"kstore/{__version__}", **request.headers},
            timeout=urllib3.Timeout(connect=self._timeout, read=self._timeout + checking),
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        limit = request.limits.get(response.status, _ERROR_BYTES)
        body = _buffer_for(limit)
        # Some hosts compress unasked. A part of a compressed file cannot be decoded.
        read = partial(response.read1, 256 * KIB, decode_content=response.status == 200)
        try:
            chunks = iter(read, b"")
            body.writelines(capped(pace.metered(chunks), limit))
        except BaseException:
            body.close()
            raise
        finally:
            # A response that was read to its end has given its connection back already.
            response.close()
        size = body.tell()
        body.seek(0)
        return Reply(response.status, response.headers, body, size)

    def _pool(self, request: Request) -> urllib3.PoolManager:
        # A proxy would see a token that is not inside TLS.
        is_exposed = request.has_token and request.url.startswith("http:")
        proxy = None if is_exposed else _proxy_for(request.url, self._settings)
        if proxy not in self._pools:
            self._pools[proxy] = _new_pool(proxy, self._settings)
        return self._pools[proxy]

    def _explain(self, error: Exception) -> str:
        if isinstance(error, NewConnectionError):
            return f"cannot connect ({quoted(error.__cause__)}); check the address"
        if isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError):
            return f"timed out: too slow, or silent for {self._timeout:g} s (see KSTORE_TIMEOUT)"
        if isinstance(error, DecodeError):
            return "the answer is not compressed in the way that its Content-Encoding says"
        if isinstance(error, SSLError):
            return f"TLS failed ({quoted(error)}); for a private CA, set SSL_CERT_FILE"
        return f"the connection failed: {quoted(error)}"


def _buffer_for(limit: int) -> IO[bytes]:
    if limit <= _MOST_BYTES_IN_MEMORY:
        return BytesIO()
    from tempfile import TemporaryFile

    return TemporaryFile()


def _redirected(url: str, reply: Reply, place: str) -> str:
    try:
        target = urljoin(url, reply.headers["Location"])
    except ValueError:
        target = ""
    if not target.startswith(
        ("https://",) if url.startswith("https:") else ("http://", "https://")
    ):
        raise RemoteError(f"{place}: it redirects to an address that is malformed or less secure")
    return target


def retry_after(reply: Reply, longest: float = _LONGEST_RETRY_AFTER_SECONDS) -> float:
    """Reads the wait that the server asks for, as a number or as a date, up to `longest`."""
    try:
        seconds = urllib3.Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except (HTTPError, ValueError, OverflowError):
        return 0
    return min(seconds, longest)


def _proxy_for(url: str, settings: NetworkSettings) -> str | None:
    if not any(name.lower().endswith("_proxy") for name in settings.environment):
        return None
    # Slow to import, and so only where a proxy may be set.
    from urllib.request import getproxies, proxy_bypass

    target, proxies = parse_url(url), getproxies()
    if proxy_bypass(target.netloc or ""):
        return None
    return proxies.get(target.scheme or "") or proxies.get("all")


def _new_pool(proxy: str | None, settings: NetworkSettings) -> urllib3.PoolManager:
    ca_file = settings.first(*_CA_VARIABLES)
    ca_folder = settings.first("SSL_CERT_DIR")
    if proxy is None:
        return urllib3.PoolManager(ca_certs=ca_file, ca_cert_dir=ca_folder)
    try:
        address = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        return urllib3.ProxyManager(
            address._replace(auth=None).url,
            proxy_headers=urllib3.make_headers(
                proxy_basic_auth=address.auth and unquote(address.auth)
            ),
            ca_certs=ca_file,
            ca_cert_dir=ca_folder,
        )
    except HTTPError:
        # The setting is not repeated, since it may hold a password.
        raise InputError("the proxy setting is not an http:// or https:// URL") from None
