"""Pushes and pulls that are cut off, at every point."""

import os
from contextlib import suppress
from itertools import count

import pytest

import kstore
from kstore.core.sync import mirror_writer as outgoing
from kstore.core.sync.pull import pull
from kstore.core.sync.push import push
from kstore.core.sync.transports import open_transport
from tests.core.sync.helpers import TOKEN, fingerprint, head_of, run_names
from tests.core.sync.hosts import forward, hosting
from tests.support import manifests

CALLS = {
    pull: ("read_head", "read_range"),
    push: ("read_head", "write_pack", "swap_head", "remove_pack"),
}


class Cut(BaseException):
    """Like the end of the process, which no handler of errors gets to see."""


def watched(transport, calls, done, cut_at):
    """Notes each finished call in `done`. There are two points for a cut at each: before, after."""
    points = count()

    def wrap(name, method):
        def call(*arguments):
            if next(points) == cut_at:
                raise Cut
            result = method(*arguments)
            done.append((name, *arguments))
            if next(points) == cut_at:
                raise Cut
            return result

        return call

    for name in calls:
        setattr(transport, name, wrap(name, getattr(transport, name)))
    return transport


def is_cut(sync, store, url, done, point):
    with suppress(Cut), open_transport(url) as transport:
        sync(store._repository, watched(transport, CALLS[sync], done, point))
        return False
    return True


def in_memory(*runs):
    store = kstore.Store.memory()
    for run in runs:
        store.add(run)
    return store


@pytest.mark.slow
@pytest.mark.parametrize("writable", ["folder", "served", "bucket"], indirect=True)
def test_a_push_cut_anywhere_leaves_a_valid_mirror_and_sends_no_pack_twice(writable, monkeypatch):
    monkeypatch.setattr(outgoing, "BATCH_BYTES", 1)
    monkeypatch.setattr("kstore.core.sync.push.MirrorWriter.merge_if_due", lambda *arguments: None)
    in_memory().push(writable)
    reader = in_memory()
    for point in count():
        store, done = in_memory(manifests.runs(2, first=2 * point)), []
        store.add_blob(os.urandom(100))
        was_cut = is_cut(push, store, writable, done, point)
        reader.pull(writable)
        assert not is_cut(push, store, writable, done, None)
        assert [call[1].objects for call in done if call[0] == "write_pack"] == [2, 1]
        reader.pull(writable)
        assert store.push(writable, dry_run=True).objects == 0
        assert run_names(store) <= run_names(reader)
        assert store.verify().ok
        if not was_cut:
            break
    assert point > 12


@pytest.mark.slow
def test_a_merge_cut_anywhere_loses_nothing(tmp_path):
    for point in count():
        url, store = str(tmp_path / str(point)), in_memory()
        for run in manifests.runs(4):
            store.push(url)
            store.add(run)
        was_cut = is_cut(push, store, url, [], point)
        with kstore.Store.open(url) as mirror:
            found = mirror.verify()
            assert len(found.problems) == len(found.unlisted)
            store.push(url)
            assert mirror.verify().ok
            assert fingerprint(mirror) == fingerprint(store)
        assert len(head_of(url).packs) == 1
        if not was_cut:
            break
    assert point > 16


@pytest.mark.slow
def test_a_pull_cut_anywhere_leaves_a_valid_store_and_fetches_no_pack_twice(folder, new_store):
    for first, size in ((0, 200), (200, 60), (260, 5)):
        new_store(manifests.runs(size, first)).push(folder)
    packs = head_of(folder).packs
    for point in count():
        store, done = new_store(), []
        was_cut = is_cut(pull, store, str(folder), [], point)
        assert store.verify().ok
        finished = {0: 0, 200: 1, 260: 2, 265: 3}[store.status().runs]
        assert not is_cut(pull, store, str(folder), done, None)
        assert {call[1] for call in done if call[0] == "read_range"} == set(packs[finished:])
        assert store.status().runs == 265
        if not was_cut:
            break
    assert point == 2 * (1 + 2 * len(packs))


@pytest.mark.parametrize("kind", ["served", "bucket"])
@pytest.mark.parametrize("is_delivered", [False, True])
def test_a_swap_whose_connection_is_reset_is_looked_into(
    kind, is_delivered, request, new_store, closing, monkeypatch
):
    url = request.getfixturevalue(kind)
    new_store().push(url)
    server, resets = os.environ.get("AWS_ENDPOINT_URL", url), []

    def respond(handler):
        is_swap = handler.command == "PUT" and handler.path.endswith("/head")
        if not is_swap or (resets and not is_delivered):
            return handler.reply(*forward(handler, server))
        resets.append(forward(handler, server) if is_delivered else None)
        return handler.reset()

    relay = closing(hosting(respond)).url
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay)
    pushed = new_store(manifests.runs(3)).push(relay if kind == "served" else url, token=TOKEN)
    assert resets
    assert pushed.objects == 3
    assert [pack.objects for pack in head_of(url).packs] == [3]
