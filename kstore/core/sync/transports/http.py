"""Reaches a mirror on any host of static files, or on `kstore serve`, which also takes pushes.

A token is sent only to the host that it is for, and no message repeats one.
"""

import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import IO, NoReturn
from urllib.parse import quote

from urllib3.util import Url, parse_url

from kstore.core.model.errors import InputError, RemoteError
from kstore.core.storage.head import HEAD, MAX_HEAD_BYTES
from kstore.core.storage.packs import PackRef
from kstore.core.sync.results import BadPackError, UnreachableError, quoted
from kstore.core.sync.transports.base import (
    PROTOCOL,
    PROTOCOL_HEADER,
    PUSH,
    Content,
    HeadFile,
    ListedFile,
    NetworkSettings,
    ReadOnlyError,
    WritableTransport,
    checked_path,
    head_tag,
    plain_url,
)
from kstore.core.sync.transports.http_client import HttpClient, Reply, Request

# A bucket that is served as a site answers 403 for a file that is not there.
_NO_SUCH_FILE = (403, 404, 410)
_MOST_WHOLE_PACKS = 32
_TOKEN_VARIABLE = "KSTORE_TOKEN"
_PORTS = {"http": 80, "https": 443}


def normal_address(text: str) -> str:
    return plain_url(text, "give a token in KSTORE_TOKEN")


def connect(url: str, settings: NetworkSettings) -> "HttpTransport":
    try:
        parse_url(url)
    except ValueError:
        raise InputError(f"{quoted(url)} is not a URL; check its host and port") from None
    return HttpTransport(url, settings)


class HttpTransport(WritableTransport):
    merges_itself = True

    def __init__(self, url: str, settings: NetworkSettings) -> None:
        super().__init__(url)
        self._client = HttpClient(settings)
        self._settings = settings
        self._credentials: dict[str, str] = {}
        self._is_kstore = False
        self._compresses_packs = False
        self._whole_packs: dict[PackRef, IO[bytes]] = {}
        """Keeps what a host that ignores Range has sent, so that it sends each pack once."""

    def read_head(self) -> HeadFile | None:
        reply = self._send("GET", HEAD, {"Cache-Control": "no-cache"}, {200: MAX_HEAD_BYTES})
        self._is_kstore = reply.headers.get(PROTOCOL_HEADER) == PROTOCOL
        if reply.status == 404:
            return None
        self._require(reply, HEAD, 200)
        return HeadFile(reply.body.read())

    def read_range(self, pack: PackRef, offset: int, length: int) -> bytes:
        if pack not in self._whole_packs:
            reply = self._get_range(pack, offset, length)
            if reply.status in (*_NO_SUCH_FILE, 416):
                raise BadPackError(f"{pack.path} is missing or cut short (HTTP {reply.status})")
            self._require(reply, pack.path, 200, 206)
            if reply.size != (pack.size if reply.status == 200 else length):
                reply.body.close()
                raise BadPackError(f"{pack.path} is not of the size that the head lists")
            if reply.status == 206:
                with reply.body:
                    return reply.body.read()
            if len(self._whole_packs) == _MOST_WHOLE_PACKS:
                self._whole_packs.pop(next(iter(self._whole_packs))).close()
            self._whole_packs[pack] = reply.body
        self._whole_packs[pack].seek(offset)
        return self._whole_packs[pack].read(length)

    def read_file(self, path: str, limit: int) -> bytes | None:
        path = quote(checked_path(path))
        reply = self._send("GET", path, {"Cache-Control": "no-cache"}, {200: limit})
        with reply.body:
            if reply.status in _NO_SUCH_FILE:
                return None
            self._require(reply, path, 200)
            return reply.body.read()

    def prepare(self) -> None:
        if not self._is_kstore:
            raise ReadOnlyError(
                f"{self.url} is read-only: it serves static files, and is not `kstore serve`; "
                "push to the folder or the bucket behind it"
            )
        if token := token_for(self.url, self._settings):
            self._credentials = {"Authorization": f"Bearer {token}"}
        self._require(self._send("POST", PUSH, {"Content-Length": "0"}), PUSH, 204)

    def has_packs(self) -> bool:
        """`kstore serve` always has a store behind it, so there a missing head is damage."""
        return self._is_kstore

    def write_pack(self, pack: PackRef, content: Content) -> None:
        reply = self._send("PUT", pack.path, {"Content-Length": str(pack.size)}, body=content)
        self._require(reply, pack.path, 204)

    def swap_head(self, expected: HeadFile | None, data: bytes) -> bool:
        tag = head_tag(expected.data if expected else b"")
        headers = {"Content-Length": str(len(data)), "If-Match": tag}
        reply = self._send("PUT", HEAD, headers, body=lambda: iter([data]))
        self._require(reply, HEAD, 204, 412)
        return reply.status == 204

    def remove_pack(self, pack: PackRef) -> None:
        """A token can only add. The server's own `gc` clears away unlisted packs."""

    def write_file(self, path: str, data: bytes) -> None:
        self.remove_file(path)

    def swap_file(self, path: str, expected: bytes, data: bytes) -> bool:
        self.remove_file(path)

    def remove_file(self, path: str) -> NoReturn:
        raise RemoteError(f"{self.url} takes only objects: it makes its pages and other files")

    def list_files(self, folder: str) -> list[ListedFile]:
        return []

    def close(self) -> None:
        self._client.close()
        for file in self._whole_packs.values():
            file.close()

    def _get_range(self, pack: PackRef, offset: int, length: int) -> Reply:
        """Takes the whole pack from a host that compresses, whose ranges count other bytes."""
        if not self._compresses_packs:
            headers = {"Range": f"bytes={offset}-{offset + length - 1}"}
            reply = self._send("GET", pack.path, headers, {200: pack.size, 206: length})
            if reply.status != 416 and not (reply.status == 206 and reply.is_compressed):
                return reply
            reply.body.close()
        reply = self._send("GET", pack.path, {}, {200: pack.size})
        self._compresses_packs = reply.is_compressed
        return reply

    def _send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        limits: Mapping[int, int] | None = None,
        body: Content | None = None,
    ) -> Reply:
        headers = {**headers, **self._credentials}
        reply = self._client.send(
            Request(method, f"{self.url}/{path}", headers, limits or {}, body)
        )
        self.received += reply.size
        return reply

    def _require(self, reply: Reply, path: str, *statuses: int) -> None:
        if reply.status in statuses:
            return
        message = f"{self.url}/{path}: the server answered HTTP {reply.status}"
        if PROTOCOL_HEADER in reply.headers:
            reason = reply.body.read().decode(errors="replace")
            for credential in self._credentials.values():
                reason = reason.replace(credential.removeprefix("Bearer "), "(the token)")
            message += f": {quoted(reason)}"
            if reply.status == 401:
                message += f"; set {_setting_for(self.url)}"
            if reply.status in (401, 403):
                raise ReadOnlyError(message)
        raise UnreachableError(message) if reply.status >= 500 else RemoteError(message)


def token_for(url: str, settings: NetworkSettings) -> str | None:
    """Returns the caller's token, or this host's `TOKEN@HOST[:PORT]` from KSTORE_TOKEN."""
    token = settings.token
    if token is None:
        token = _from_entries(settings.first(_TOKEN_VARIABLE) or "", parse_url(url))
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise InputError("the token is empty, or has a space or a character outside ASCII")
    return token


def _setting_for(url: str) -> str:
    """Says how to give a token for this URL, for messages."""
    target = parse_url(url)
    scheme = "http://" if target.scheme == "http" and not _is_loopback(target) else ""
    return f"{_TOKEN_VARIABLE}=TOKEN@{scheme}{target.netloc}"


def _from_entries(entries: str, target: Url) -> str | None:
    for entry in entries.replace(",", " ").split():
        token, _, host = entry.rpartition("@")
        if not token:
            raise InputError(
                f"{_TOKEN_VARIABLE} must say which host a token is for: {_setting_for(target.url)}"
            )
        if _names(host, target):
            return token
    return None


def _names(host: str, target: Url) -> bool:
    """Without a scheme, a host means HTTPS, or either scheme on this machine."""
    implied = target.scheme if _is_loopback(target) else "https"
    try:
        named = parse_url(host if "://" in host else f"{implied}://{host}")
    except ValueError:
        return False
    return _origin(named) == _origin(target)


def _origin(url: Url) -> tuple[str | None, str | None, int | None]:
    return url.scheme, url.host, url.port or _PORTS.get(url.scheme or "")


def _is_loopback(url: Url) -> bool:
    try:
        return url.host == "localhost" or ip_address((url.host or "").strip("[]")).is_loopback
    except ValueError:
        return False
