"""Retries, redirects, compression, tokens, proxies and TLS."""

import gzip
import re
import socket
import ssl
import time
import tracemalloc
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import kstore
from kstore.core.sync.transports import open_transport
from kstore.core.sync.transports.base import NetworkSettings
from kstore.core.sync.transports.http import token_for
from tests.core.sync.helpers import TOKEN, fingerprint, head_of
from tests.core.sync.hosts import files_of, hosting


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("kstore.core.sync.transports.http_client.pause", lambda attempt: None)


@pytest.fixture
def published(leaderboard, folder):
    leaderboard.push(folder)
    return fingerprint(leaderboard)


@pytest.fixture
def certificate(tmp_path):
    """The path of a self-signed certificate for loopback, and a server's context that uses it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "certificate.pem"
    path.write_bytes(signed.public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "key.pem").write_bytes(secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, tmp_path / "key.pem")
    return str(path), context


def redirect_to(url):
    return lambda handler: handler.reply(302, headers={"Location": url + handler.path})


def test_a_host_that_ignores_range_sends_each_pack_once(published, folder, host, clone):
    host.respond = files_of(folder, ranges=False)
    assert fingerprint(clone(host.url)) == published
    assert [exchange.path for exchange in host.log] == [
        "/head",
        f"/{head_of(folder).packs[0].path}",
    ]


def test_passing_failures_are_retried(published, host, clone):
    honest = host.respond
    failures = [lambda h: h.reply(503), lambda h: h.reset(), lambda h: h.reply(429)]
    host.respond = lambda handler: (failures.pop() if failures else honest)(handler)
    assert fingerprint(clone(host.url)) == published


def test_retries_are_bounded_and_an_error_is_never_an_empty_mirror(host, store):
    host.respond = lambda handler: handler.reply(500, b"\x1b[2J")
    for sync in (store.pull, store.push):
        with pytest.raises(kstore.RemoteError, match=r"/head: the server answered HTTP 500$"):
            sync(host.url)
    assert [exchange.method for exchange in host.log] == ["GET"] * 10


def test_a_closed_port_is_named(cli, closing, use_s3):
    bound = closing(socket.socket())
    bound.bind(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{bound.getsockname()[1]}"
    assert f"{url}/head: cannot connect" in cli("pull", url, code=3).stderr
    use_s3(url)
    assert "s3://bucket: head: " in cli("pull", "s3://bucket", code=3).stderr


@pytest.mark.parametrize("is_s3", [False, True])
def test_a_silent_server_times_out(cli, closing, use_s3, is_s3):
    listener = closing(socket.create_server(("127.0.0.1", 0)))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    use_s3(url)
    outcome = cli("pull", "s3://bucket" if is_s3 else url, code=3, env={"KSTORE_TIMEOUT": "0.2"})
    assert "timed out" in outcome.stderr


def test_a_write_or_a_listing_that_s3_leaves_unanswered_times_out(closing, use_s3, monkeypatch):
    listener = closing(socket.create_server(("127.0.0.1", 0)))
    use_s3(f"http://127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("KSTORE_TIMEOUT", "0.2")
    with open_transport("s3://bucket") as transport:
        for request in (
            lambda: transport.write_file("index.html", b"page"),
            lambda: transport.list_files("packs"),
            transport.probe,
        ):
            with pytest.raises(kstore.RemoteError, match=r"timed out \(see KSTORE_TIMEOUT\)"):
                request()


def test_redirects_are_followed_but_not_for_ever(published, host, closing, clone):
    moved = closing(hosting(redirect_to(host.url)))
    assert fingerprint(clone(moved.url)) == published
    host.respond = redirect_to(moved.url)
    with pytest.raises(kstore.RemoteError, match="redirects more than"):
        clone(moved.url)


def test_a_token_goes_neither_with_a_pull_nor_after_a_redirect(
    published, host, closing, store, monkeypatch
):
    def respond(handler):
        if handler.command == "GET":
            handler.reply(200, head_bytes, {"Kstore-Protocol": "1"})
        else:
            handler.reply(307, f"{TOKEN}!".encode(), {"Location": host.url, "Kstore-Protocol": "1"})

    head_bytes, front = (store.path / "head").read_bytes(), closing(hosting(respond))
    monkeypatch.setenv("KSTORE_TOKEN", f"{TOKEN}@{front.url},{TOKEN}@{host.url}")
    store.pull(host.url)
    with pytest.raises(kstore.RemoteError, match="307") as caught:
        store.push(front.url)
    assert TOKEN not in str(caught.value)
    assert all("Authorization" not in exchange.headers for exchange in host.log)
    assert {exchange.method for exchange in host.log} == {"GET"}


@pytest.mark.parametrize(
    ("named", "url", "is_sent"),
    [
        ("evidence.example", "https://evidence.example/store", True),
        ("Evidence.example:443", "https://evidence.example", True),
        ("evidence.example", "http://evidence.example", False),
        ("http://evidence.example", "http://evidence.example", True),
        ("evidence.example", "https://evidence.example:8443", False),
        ("evidence.example", "https://evidence.example.other.example", False),
        ("example", "https://evidence.example", False),
        ("127.0.0.1:8750", "http://127.0.0.1:8750", True),
        ("[::1]:8750", "http://[::1]:8750", True),
        ("127.0.0.1:8750", "http://127.0.0.1:8751", False),
    ],
)
def test_a_token_is_only_for_the_host_that_it_names(named, url, is_sent, monkeypatch):
    monkeypatch.setenv("KSTORE_TOKEN", f"other@other.example, {TOKEN}@{named}")
    assert token_for(url, NetworkSettings()) == (TOKEN if is_sent else None)


def test_a_token_that_names_no_host_is_refused(served, cli):
    outcome = cli("push", served, code=2, env={"KSTORE_TOKEN": TOKEN})
    assert "KSTORE_TOKEN=TOKEN@127.0.0.1:" in outcome.stderr
    assert TOKEN not in outcome.stderr


def test_the_proxy_settings_are_honoured(published, folder, host, closing, clone, monkeypatch):
    proxy = closing(hosting(files_of(folder)))
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//user:pass%40word@"))
    assert fingerprint(clone(host.url)) == published
    assert (proxy.log[0].path, host.log) == (f"{host.url}/head", [])
    assert proxy.log[0].headers["proxy-authorization"] == "Basic dXNlcjpwYXNzQHdvcmQ="
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    clone(host.url)
    assert host.log


def test_https_needs_a_trusted_certificate_and_stays_https(
    published, folder, host, certificate, closing, clone, monkeypatch
):
    path, context = certificate
    secure = closing(hosting(files_of(folder), tls=context))
    with pytest.raises(kstore.RemoteError, match="SSL_CERT_FILE"):
        clone(secure.url)
    monkeypatch.setenv("SSL_CERT_FILE", path)
    assert fingerprint(clone(secure.url)) == published
    secure.respond = redirect_to(host.url)
    with pytest.raises(kstore.RemoteError, match="less secure"):
        clone(secure.url)


def test_s3_takes_a_private_ca(certificate, closing, use_s3, store, monkeypatch):
    path, context = certificate
    server = closing(hosting(lambda handler: handler.reply(404), tls=context))
    use_s3(server.url)
    monkeypatch.setenv("AWS_CA_BUNDLE", path)
    with pytest.raises(kstore.RemoteError, match="no mirror is there"):
        store.pull("s3://bucket")
    assert [exchange.path for exchange in server.log] == ["/bucket/head"]


@pytest.mark.parametrize(
    ("header", "shortest", "longest"),
    [
        (lambda: "3", 3, 3),
        (lambda: formatdate(time.time() + 3600, usegmt=True), 10, 10),
        (lambda: formatdate(0, usegmt=True), 0, 0),
        (lambda: "soon", 0, 0),
        (lambda: "9" * 400, 0, 10),
    ],
)
def test_retry_after_is_a_number_or_a_date(
    published, host, clone, monkeypatch, header, shortest, longest
):
    honest, waits = host.respond, []
    monkeypatch.setattr("kstore.core.sync.transports.http_client.sleep", waits.append)
    busy = (429, b"", {"Retry-After": header()})
    host.respond = lambda handler: honest(handler) if host.log else handler.reply(*busy)
    assert fingerprint(clone(host.url)) == published
    assert shortest <= waits[0] <= longest


@pytest.mark.parametrize("ranges", ["ignored", "of the file", "of the compressed file"])
def test_a_host_that_forces_gzip_is_read(published, folder, host, clone, ranges):
    def respond(handler):
        file, encoding = folder / handler.path[1:], {"Content-Encoding": "gzip"}
        wanted = [int(n) for n in re.findall("[0-9]+", handler.headers.get("Range", ""))]
        if not file.is_file():
            handler.reply(404)
        elif not wanted or ranges == "ignored":
            handler.reply(200, gzip.compress(file.read_bytes()), encoding)
        elif ranges == "of the file":
            part = file.read_bytes()[wanted[0] : wanted[1] + 1]
            handler.reply(206, gzip.compress(part), encoding)
        else:
            part = gzip.compress(file.read_bytes())[wanted[0] : wanted[1] + 1]
            handler.reply(206 if part else 416, part, encoding)

    host.respond = respond
    assert fingerprint(clone(host.url)) == published


def test_a_compressed_answer_is_expanded_only_to_its_limit(host):
    bomb = gzip.compress(bytes(50_000_000))
    host.respond = lambda handler: handler.reply(200, bomb, {"Content-Encoding": "gzip"})
    with open_transport(host.url) as transport:
        tracemalloc.start()
        try:
            assert len(transport.read_file("purged", 1000)) == 1001
            assert tracemalloc.get_traced_memory()[1] < 10_000_000
        finally:
            tracemalloc.stop()
