"""Many writers, a merger and readers on one mirror."""

import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kstore
from kstore.core.sync.pull import pull
from kstore.core.sync.transports import open_transport
from tests.core.sync.helpers import fingerprint, head_of, run_names
from tests.core.sync.hosts import hosting
from tests.support import manifests
from tests.support.program import KSTORE

WRITERS = 16


@pytest.mark.parametrize("writable", ["folder", "served", "bucket"], indirect=True)
def test_sixteen_processes_push_while_one_merges_and_others_pull(writable, new_store, folder):
    writers = [new_store(manifests.runs(3, first=3 * n)) for n in range(WRITERS)]
    merger, readers, done = new_store(), [new_store(), new_store()], threading.Event()
    merger.push(writable)

    def until_done(work):
        while not done.wait(0.05):
            work()

    def merge():
        if writable.startswith("s3:"):
            merger.push(writable)
        else:
            with kstore.Store.open(folder) as mirror:
                mirror.gc()

    with ThreadPoolExecutor(3) as threads:
        others = [threads.submit(until_done, lambda r=r: r.pull(writable)) for r in readers]
        others.append(threads.submit(until_done, merge))
        try:
            outcomes = push_at_once(writers, writable)
        finally:
            done.set()
    for other in others:
        other.result()

    waits = rb"Waiting for the lock.*\n"
    assert [(code, re.sub(waits, b"", said)) for code, said in outcomes] == [(0, b"")] * WRITERS
    for reader in readers:
        reader.pull(writable)
        assert run_names(reader) == {f"run-{n}" for n in range(3 * WRITERS)}
        assert reader.verify().ok
    assert len(head_of(writable).packs) < WRITERS / 2


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_writers_who_race_to_make_the_mirror_all_get_in(kind, request, new_store, clone):
    url = str(request.getfixturevalue(kind))
    writers = [new_store(run) for run in manifests.runs(8)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda writer: writer.push(url), writers))
    assert len(run_names(clone(url))) == 8


def test_writers_of_the_same_objects_leave_one_copy_and_no_litter(folder, new_store):
    writers = [new_store(manifests.runs(5)) for _ in range(6)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda writer: writer.push(folder), writers))
    (pack,) = head_of(folder).packs
    assert [path.name for path in (folder / "packs").iterdir()] == [pack.name]


@pytest.mark.parametrize("sealed", [False, True])
def test_a_pull_follows_a_merge_that_takes_its_packs(sealed, new_store, root):
    source, reader = new_store(manifests.runs(40)), new_store()
    for store in (source, reader):
        store.trust_root(root)
    source.seal(root)
    with open_transport(str(source.path)) as transport:
        read_range = transport.read_range

        def merge_then_read(*arguments):
            source.gc()
            return read_range(*arguments)

        transport.read_range = merge_then_read
        pull(reader._repository, transport, sealed=sealed)
    assert fingerprint(reader) == fingerprint(source)


@pytest.mark.parametrize("flaw", ["ignores the conditions", "checks and writes in two steps"])
def test_a_server_that_cannot_swap_is_refused(flaw, use_s3, closing, cli, leaderboard):
    objects = {}

    def respond(handler):
        def tag():
            return f'"{objects[handler.path].hex()}"' if handler.path in objects else None

        if "list-type" in handler.path:
            handler.reply(200, b"<ListBucketResult></ListBucketResult>")
        elif handler.command == "GET":
            handler.reply(*((200, objects[handler.path], {"ETag": tag()}) if tag() else (404,)))
        elif handler.command != "PUT":
            objects.clear()
            handler.reply(200, b"<DeleteResult></DeleteResult>")
        elif flaw != "ignores the conditions" and handler.headers["If-Match"] != tag():
            handler.reply(412)
        else:
            time.sleep(0.5)
            objects[handler.path] = handler.body
            handler.reply(200, headers={"ETag": tag()})

    server = closing(hosting(respond))
    use_s3(server.url)
    assert "ignores conditional writes" in cli("push", "s3://bucket/mirror", code=3).stderr
    assert all("/probe-" in sent.path for sent in server.log if sent.method == "PUT")
    assert objects == {}


def push_at_once(writers, url):
    commands = ([*KSTORE, "--store", writer.path, "push", url] for writer in writers)
    running = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        for command in commands
    ]
    errors = [process.communicate()[1] for process in running]
    return [(process.returncode, error) for process, error in zip(running, errors, strict=True)]
