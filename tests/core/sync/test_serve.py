"""`kstore serve`: what it shows, whom it lets push, and what it refuses."""

import os
import socket
import subprocess
import threading
from hashlib import sha256
from http.client import HTTPConnection

import pytest
import urllib3

import kstore
from kstore.core.storage.head import encode_head
from kstore.core.storage.packs import PackReader
from kstore.core.sync.summarising import summary_of
from kstore.core.sync.transports import open_transport
from kstore.web.server.app import Tokens
from kstore.web.site.routes import LiveSite
from tests.core.sync.helpers import (
    TOKEN,
    add_unchecked,
    damage_block,
    files_in,
    fingerprint,
    head_of,
    list_pack,
)
from tests.support import manifests
from tests.support.program import KSTORE

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def ask(method, url, body=None, headers=None):
    return urllib3.request(method, url, body=body, headers=headers, retries=False)


def put_head(url, head):
    tag = ask("GET", f"{url}/head").headers["ETag"]
    return ask("PUT", f"{url}/head", encode_head(head), {**BEARER, "If-Match": tag})


def put_pack(url, store, pack):
    return ask("PUT", f"{url}/{pack.path}", (store.path / pack.path).read_bytes(), BEARER)


def connection_to(url, start):
    """A connection that has sent the start of a request."""
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    connection.sendall(start.encode())
    return connection


def start_of_upload(path):
    return (
        f"PUT /{path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
        "Content-Length: 1000\r\n\r\na start"
    )


@pytest.fixture
def endless_page(monkeypatch):
    """Makes each page look things up until it is stopped. Gives events for its start and end."""
    started, stopped = threading.Event(), threading.Event()

    def page(site, view, *more):
        started.set()
        try:
            while True:
                view.objects.all_ids()
        finally:
            stopped.set()

    monkeypatch.setattr(LiveSite, "page", page)
    return started, stopped


def test_the_command_serves_on_loopback_and_stops_cleanly(store, tmp_path, new_store):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"# CI\nsha256:{sha256(TOKEN.encode()).hexdigest()}  # nightly\n\n")
    command = [*KSTORE, "--store", store.path, "serve", "--port", "0", "--tokens", tokens]
    command += ["--title", "Codec <b> benchmarks"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            url = server.stdout.readline().decode().split()[2]
            assert url.startswith("http://127.0.0.1:")
            new_store(manifests.runs(2)).push(url, token=TOKEN)
            assert b"Codec &lt;b&gt; benchmarks" in ask("GET", url).data
        finally:
            server.terminate()
        assert (server.communicate()[1], server.returncode) == (b"", 0)
    assert store.status().runs == 2


def test_without_tokens_it_is_read_only(leaderboard, closing, new_store, clone):
    url = closing(leaderboard.serve(port=0)).url
    assert fingerprint(clone(url)) == fingerprint(leaderboard)
    with pytest.raises(kstore.RemoteError, match="read-only"):
        new_store(manifests.run()).push(url, token=TOKEN)
    assert put_head(url, head_of(url)._replace(counter=9)).status == 403


@pytest.mark.parametrize("token", ["", "a-wrong-token-for-tests@{url}", f"{TOKEN}@127.0.0.1:1"])
def test_a_push_without_the_right_token_is_refused_and_prints_none(served, leaderboard, cli, token):
    outcome = cli("push", served, code=3, env={"KSTORE_TOKEN": token.format(url=served)})
    assert (
        f"401: it {'does not know this' if 'wrong' in token else 'needs a'} token" in outcome.stderr
    )
    assert "for-tests" not in outcome.stderr + outcome.stdout
    assert head_of(served).packs == ()


def test_a_token_is_kept_nowhere(served, leaderboard, cli, tmp_path):
    cli("remote", "add", "origin", served)
    cli("push")
    assert not any(TOKEN.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    assert TOKEN not in repr(vars(Tokens([TOKEN])))


def test_a_hash_is_not_a_token(served, leaderboard):
    with pytest.raises(kstore.RemoteError, match="401"):
        leaderboard.push(served, token=f"sha256:{sha256(TOKEN.encode()).hexdigest()}")


@pytest.mark.parametrize("token", ["short", "sha256:abc", "it has spaces in it and more"])
def test_a_weak_or_malformed_token_is_refused_without_being_repeated(store, token):
    with pytest.raises(kstore.InputError, match="token 1") as caught:
        store.serve(port=0, tokens=token)
    assert token not in str(caught.value)


@pytest.mark.parametrize(
    "path",
    [
        "/local/index.sqlite",
        "/local/lock",
        "/local/",
        "/packs/",
        "/packs/../local/lock",
        "/packs/..%2Flocal%2Flock",
        "/%2e%2e/mirror/local/lock",
        "//local/lock",
    ],
)
def test_nothing_local_is_served(served, path):
    connection = HTTPConnection(served.removeprefix("http://"))
    connection.request("GET", path, headers=BEARER)
    assert connection.getresponse().status == 404
    connection.close()


def test_it_shows_the_pages_of_what_was_pushed(served, leaderboard):
    before = ask("GET", served).data
    leaderboard.push(served)
    page = ask("GET", served)
    assert page.headers["Content-Type"].startswith("text/html")
    assert page.data != before


def test_a_pack_with_one_invalid_object_never_lands(served, store, folder):
    pack = list_pack(store.path, lambda writer: add_unchecked(writer, manifests.run(), b"{}"))
    refusal = put_pack(served, store, pack)
    assert (refusal.status, b"is invalid" in refusal.data) == (422, True)
    assert put_head(served, head_of(served).swapped([], [pack])).status == 422
    assert list((folder / "packs").iterdir()) == []


@pytest.mark.parametrize("body", [b"", b"<html>", os.urandom(5000)], ids=["empty", "html", "noise"])
def test_bytes_that_are_no_pack_and_no_head_are_refused(served, body):
    assert ask("PUT", f"{served}/packs/{'0' * 64}", body, BEARER).status == 422
    assert ask("PUT", f"{served}/head", body, {**BEARER, "If-Match": "*"}).status == 422


def test_a_pack_must_match_its_name(served, leaderboard):
    (pack,) = head_of(leaderboard.path).packs
    body = (leaderboard.path / pack.path).read_bytes()
    assert ask("PUT", f"{served}/packs/{'0' * 64}", body, BEARER).status == 422


def test_a_pack_is_hidden_until_the_head_lists_it(served, leaderboard):
    (pack,) = head_of(leaderboard.path).packs
    assert put_pack(served, leaderboard, pack).status == 204
    assert ask("GET", f"{served}/{pack.path}").status == 404
    assert put_head(served, head_of(served).swapped([], [pack])).status == 204
    assert ask("GET", f"{served}/{pack.path}").data == (leaderboard.path / pack.path).read_bytes()


def test_a_token_can_only_add(served, leaderboard):
    leaderboard.push(served)
    head = head_of(served)
    later = head._replace(counter=head.counter + 1)
    for wrong in (
        later._replace(packs=()),
        later._replace(store_id=bytes(16)),
        later._replace(counter=0),
        later._replace(counter=2**62),
    ):
        assert put_head(served, wrong).status == 422
    assert ask("PUT", f"{served}/head", encode_head(later), BEARER).status == 428
    assert ask("DELETE", f"{served}/{head.packs[0].path}", headers=BEARER).status == 405
    assert head_of(served) == head


def test_sizes_are_capped(store, closing, new_store):
    url = closing(store.serve(port=0, tokens=TOKEN, max_pack_bytes=100_000)).url
    writer = new_store()
    writer.add_blob(os.urandom(3_000_000))
    with pytest.raises(kstore.RemoteError, match="at most 100,000 bytes"):
        writer.push(url, token=TOKEN)
    assert ask("PUT", f"{url}/packs/{'0' * 64}", iter([b"no length"]), BEARER).status == 411


def test_an_upload_that_stalls_is_dropped(store, closing, monkeypatch):
    monkeypatch.setenv("KSTORE_TIMEOUT", "0.2")
    url = closing(store.serve(port=0, tokens=TOKEN)).url
    headers = {**BEARER, "Content-Length": "1000"}
    assert ask("PUT", f"{url}/packs/{'0' * 64}", b"a start", headers).status == 408


def test_stalled_uploads_hold_up_no_other_push(served, closing, leaderboard, monkeypatch):
    for _ in range(20):
        closing(connection_to(served, start_of_upload(f"packs/{'0' * 64}")))
    monkeypatch.setenv("KSTORE_TIMEOUT", "10")
    assert leaderboard.push(served).objects > 0


@pytest.mark.parametrize("earlier", ["", "GET /head HTTP/1.1\r\nHost: a\r\n\r\n"])
@pytest.mark.parametrize("start", ["", "GET /head HTTP/1.1\r\nHo"])
def test_stalled_headers_are_cut_off(store, closing, monkeypatch, earlier, start):
    monkeypatch.setenv("KSTORE_TIMEOUT", "0.2")
    connection = closing(connection_to(closing(store.serve(port=0)).url, earlier))
    answers = connection.recv(4096) if earlier else b""
    connection.sendall(start.encode())
    connection.settimeout(60)
    answers += connection.makefile("rb").read()
    assert answers.count(b"200 OK") == bool(earlier)


def test_a_slow_page_holds_up_no_push_and_stops_once_it_is_abandoned(
    endless_page, served, leaderboard, caplog
):
    started, stopped = endless_page
    leaderboard.push(served)
    visitors = [connection_to(served, "GET / HTTP/1.1\r\nHost: a\r\n\r\n") for _ in range(50)]
    assert started.wait(60)
    leaderboard.add(manifests.run("while-drawing"))
    assert leaderboard.push(served).objects == 1
    assert not stopped.is_set()
    for visitor in visitors:
        visitor.close()
    assert stopped.wait(60)
    assert caplog.messages == []


def test_stopping_waits_for_no_page_and_no_upload(endless_page, leaderboard, closing):
    with leaderboard.serve(port=0, tokens=TOKEN) as server:
        closing(connection_to(server.url, start_of_upload(f"packs/{'0' * 64}")))
        closing(connection_to(server.url, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"))
        assert endless_page[0].wait(60)
    assert endless_page[1].wait(60)


def test_the_command_says_that_it_waits_for_a_lock_and_still_stops(store):
    command = [*KSTORE, "--store", store.path, "serve", "--port", "0"]
    variables = {**os.environ, "KSTORE_SERVE_TOKENS": TOKEN}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, **pipes) as server:
        try:
            url = server.stdout.readline().decode().split()[2]
            with store._repository.exclusive():
                upload = HTTPConnection(url.removeprefix("http://"))
                upload.request(
                    "PUT", "/head", encode_head(head_of(url)), {**BEARER, "If-Match": "*"}
                )
                assert b"Waiting for the lock on" in server.stderr.readline()
                server.terminate()
                assert server.wait(60) == 0
                upload.close()
        finally:
            server.kill()


def test_what_its_root_has_purged_goes_and_stays_gone(served, folder, new_store, root):
    secret = os.urandom(200)
    old, maintainer = new_store(manifests.run()), new_store()
    digest = old.add_blob(secret).digests[0]
    old.push(served)
    with kstore.Store.open(folder) as same:
        same.trust_root(root)
    maintainer.trust_root(root)
    maintainer.pull(served)
    maintainer.purge(digest, reason="a leaked token", key=root)
    maintainer.push(served)
    assert not any(secret in data for data in files_in(folder).values())
    # A client of an earlier release knows nothing of the list of what was purged.
    packs = head_of(old.path).packs
    assert [put_pack(served, old, pack).status for pack in packs] == [204, 204]
    assert put_head(served, head_of(served).swapped([], packs)).status == 204
    assert not any(secret in data for data in files_in(folder).values())
    assert b'"payload"' in ask("GET", f"{served}/purged").data
    assert old.push(served).objects == 0


def test_it_summarises_its_packs_as_a_pusher_would(served, leaderboard):
    leaderboard.push(served)
    (pack,) = head_of(served).packs
    with open_transport(served) as transport:
        reader = PackReader(lambda name, offset, length: transport.read_range(pack, offset, length))
        assert transport.read_file(f"summaries/{pack.name}", 10**6) == summary_of(reader, pack)
        assert transport.read_file(f"summaries/{'0' * 64}", 10**6) is None
        assert transport.read_file("purged", 10**6) is None


def test_a_damaged_pack_can_be_replaced_only_by_all_that_it_held(served, folder, new_store, clone):
    whole, part = new_store(manifests.runs(3)), new_store(manifests.runs(2))
    whole.push(served)
    head = head_of(served)
    replacements = {store: head_of(store.path).packs for store in (whole, part)}
    for store, (pack,) in replacements.items():
        put_pack(served, store, pack)
    assert b"not damaged" in put_head(served, head.swapped(head.packs, replacements[whole])).data
    damage_block(folder, head.packs[0], 0)
    assert b"lacks 1 " in put_head(served, head.swapped(head.packs, replacements[part])).data
    assert put_head(served, head.swapped(head.packs, replacements[whole])).status == 204
    assert fingerprint(clone(served)) == fingerprint(whole)
    assert not (folder / head.packs[0].path).exists()


def test_rates_are_capped(store, closing):
    url = closing(store.serve(port=0, requests_a_second=0.001)).url
    first, second = ask("GET", f"{url}/head"), ask("GET", f"{url}/head")
    assert (first.status, second.status, second.headers["Retry-After"]) == (200, 429, "1")


def test_damage_is_an_error_that_names_none_of_the_servers_paths(served, folder, store):
    (folder / "head").unlink()
    answer = ask("GET", f"{served}/head")
    assert answer.status == 500
    assert str(folder) not in answer.data.decode()


def test_a_port_in_use_is_a_clear_error(served, cli):
    port = served.rpartition(":")[2]
    assert f"cannot listen on 127.0.0.1:{port}" in cli("serve", "--port", port, code=3).stderr
