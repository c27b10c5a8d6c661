import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kstore import Store
from tests.support import REPOSITORY
from tests.support import manifests as make

_WRITER = """
import sys, kstore
from tests.support import manifests as make
with kstore.Store.init(sys.argv[1]) as store:
    for run in make.runs(15, 15 * int(sys.argv[2])):
        (digest,) = store.add(run).digests
        assert store.show(digest).manifest == run
    print(store.add(make.setup()).added)
"""


def test_eight_processes_that_init_and_add_at_once_lose_nothing(tmp_path):
    commands = ([sys.executable, "-c", _WRITER, tmp_path / "store", str(n)] for n in range(8))
    writers = [
        subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE) for command in commands
    ]
    assert sum(int(writer.communicate()[0]) for writer in writers) == len(make.setup())
    with Store.open(tmp_path / "store") as store:
        assert store.status().runs == 120
        verification = store.verify()
        assert (verification.ok, verification.index_rebuilt) == (True, False)


@pytest.mark.parametrize("in_memory", [True, False])
def test_threads_share_one_store(tmp_path, in_memory):
    def work(run):
        (digest,) = store.add(run).digests
        assert digest in {row.digest for row in store.rank(digest)}
        store.gc()

    with Store.memory() if in_memory else Store.init(tmp_path) as store:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, make.runs(60)))
        assert [row.rank for row in store.rank("run-0")] == list(range(1, 61))
        assert store.verify().ok


def test_an_embedding_program_gets_no_child_process_unless_it_asks(store, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert store.add(make.runs(12_000)).added == 12_000
    assert store.verify().ok


def test_a_paused_export_does_not_block_a_writer(store):
    store.add(make.runs(3))
    paused = store.export()
    next(paused)
    with Store.open(store.path) as other:
        other.add(make.runs(1, 3))
        other.gc()
    assert len(list(paused)) >= 2


@pytest.mark.parametrize("writer", ["thread", "process"])
def test_a_slow_read_blocks_no_write_and_keeps_its_view_through_merges(store, writer):
    store.add(make.runs(3, 100))
    (blob,) = store.add_blob(b"log").digests
    attempts = []

    def write():
        if writer == "process":
            command = [sys.executable, "-c", _WRITER, store.path, "0"]
            subprocess.run(command, cwd=REPOSITORY, check=True, capture_output=True, timeout=120)
        else:
            for run in make.runs(15):
                store.add(run)
        store.gc()
        return len(store.log())

    def slow_read(view):
        attempts.append(view)
        with ThreadPoolExecutor(1) as other:
            assert other.submit(write).result() == 18
        stored = list(view.objects.every())
        assert b"".join(view.blob_chunks(stored.pop())) == b"log"
        return [view.parsed(run) for run in stored]

    assert store._repository.read(slow_read) == make.runs(3, 100)
    assert len(attempts) == 1
    verification = store.verify()
    assert (verification.ok, verification.index_rebuilt) == (True, False)
    assert store.cat(blob) == b"log"


def test_verify_blocks_no_write(tmp_path):
    def progress(task, done, total):
        if task == "Verifying" and not added:
            with ThreadPoolExecutor(1) as other:
                added.append(other.submit(store.add, make.run("meanwhile")).result().added)

    added = []
    with Store.init(tmp_path, progress=progress) as store:
        store.add(make.runs(3))
        assert (store.verify().ok, added) == (True, [1])


def test_a_bulk_load_leaves_its_words_to_the_first_search(store, monkeypatch):
    monkeypatch.setattr("kstore.core.storage.index.loader._MOST_WITH_WORDS", 5)
    for first in (0, 10):
        store.add(make.runs(10, first))
        assert store._repository.read(lambda view: view.words_indexed()) < first + 10
        assert [row.name for row in store.query(f"run-{first + 7}")] == [f"run-{first + 7}"]
    store.add(make.run("small"))
    assert store._repository.read(lambda view: view.words_indexed()) == 21
