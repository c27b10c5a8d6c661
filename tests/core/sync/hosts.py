"""Web hosts on loopback: honest ones that keep a log, and ones that a test can corrupt."""

import re
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit


class Exchange(NamedTuple):
    method: str
    path: str
    headers: dict
    sent: int


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client may hang up at any time.
        with suppress(ConnectionError):
            super().handle()

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                self.body += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        self.server.respond(self)

    do_GET = do_HEAD = do_PATCH = do_PUT = do_POST = do_DELETE = answer  # noqa: N815

    def reply(self, status, body=b"", headers=None):
        self.server.log.append(Exchange(self.command, self.path, dict(self.headers), len(body)))
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def send_for_ever(self, start, piece, pause=0):
        self.close_connection = True
        with suppress(OSError):
            self.wfile.write(start)
            while not self.server.closing.wait(pause):
                self.wfile.write(piece)

    def log_message(self, *arguments):
        """The server's own `log` is the record."""


@contextmanager
def hosting(respond, tls=None):
    """Gives a server with `url`, `log`, and a `respond` that can be replaced."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.respond, server.log, server.closing = respond, [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def files_of(folder, ranges=True):
    def respond(handler):
        file = folder / urlsplit(handler.path).path.lstrip("/")
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers.get("Range", ""))
        if handler.command != "GET":
            handler.reply(405)
        elif not file.is_file():
            handler.reply(404)
        elif wanted and ranges:
            handler.reply(206, file.read_bytes()[int(wanted[1]) : int(wanted[2]) + 1])
        else:
            handler.reply(200, file.read_bytes())

    return respond


def forward(handler, url):
    """Passes a request on, and returns the arguments of `reply`."""
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request(handler.command, handler.path, handler.body, dict(handler.headers))
    with connection.getresponse() as response:
        dropped = ("content-length", "transfer-encoding", "connection", "date", "server")
        headers = {k: v for k, v in response.getheaders() if k.lower() not in dropped}
        answer = response.status, response.read(), headers
    connection.close()
    return answer
