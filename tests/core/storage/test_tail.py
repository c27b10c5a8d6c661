"""A program that keeps recording appends to the head, and gives the answers that files would."""

import os
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest

import kstore
from kstore import Store
from kstore.core.storage import tail
from kstore.core.storage.index import database
from kstore.core.system import disk
from tests.core.survival.traces import files_holding
from tests.core.sync.helpers import damage_block, folder_at
from tests.support import manifests as make


def _record(store, number, **more):
    return store.record("k", [number + 1, number + 1.5], "ms", source=f"{number}\n", **more)


def _format_of(path):
    return (path / "head").read_bytes()[11]


def _sources(path):
    with Store.open(path) as store:
        return sorted(int(store.source(row.digest)) for row in store.log())


@pytest.fixture
def searching(store):
    """`store`, with one record in a file and three in its tail."""
    for number in range(4):
        _record(store, number)
    return store


def test_a_record_takes_one_sync_and_asking_about_it_takes_none(searching, monkeypatch):
    index, syncs, flush = searching.path / "local" / "index.sqlite", [], disk.flush_to_disk
    monkeypatch.setattr(disk, "flush_to_disk", lambda handle: syncs.append(flush(handle)))
    # A draft that outgrows its cache must still leave the file alone.
    monkeypatch.setattr(database, "_SMALL_CACHE_KIB", 1)
    searching._repository.tail._draft.close()
    before, like = index.read_bytes(), _record(searching, 4)
    for number in range(5, 25):
        row = _record(searching, number, like=like.digest, parent=like.digest)
        plain = searching.record("k", 100 + number, "ms", like=like.digest, config={"n": number})
        assert searching.measured(like=like.digest, source=f"{number}\n") == [row]
        assert searching.measured(like=like.digest, config={"n": number}) == [plain]
    assert len(syncs) == 41
    assert index.read_bytes() == before
    assert len(searching.log()) == 45


@pytest.mark.parametrize("seed", range(4))
def test_programs_that_share_a_store_answer_as_a_store_in_memory_does(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tail, "_MOST_PACKS", 7)
    # A draft then reads the shared index again and again, as it does in a large store.
    monkeypatch.setattr(database, "_SMALL_CACHE_KIB", 1)
    chance, root = random.Random(seed), kstore.PrivateKey.generate()
    with (
        Store.memory() as model,
        Store.init(tmp_path) as first,
        Store.open(tmp_path) as second,
        Store.open(tmp_path) as third,
    ):
        for store in (model, first):
            like = store.record("matmul", [5, 6], "ms", observed_at="2026-01-01").digest
        digests = [like]
        for turn in range(150):
            store, value = chance.choice((first, first, second, third)), chance.uniform(1, 9)
            code = chance.choice((None, f"{chance.randrange(9)}\n", f"{turn}\n"))
            asked = {"like": like, "source": code, "config": {"n": chance.randrange(3)}}
            given = {
                "status": chance.choice([None] * 8 + ["runtime_error", "incorrect_numerical"]),
                "parent": chance.choice(digests),
                "observed_at": f"2026-02-01T00:{turn // 60:02}:{turn % 60:02}Z",
            }
            arguments = chance.choice("ab"), [value, value + chance.random()], "ms"
            assert store.measured(**asked) == model.measured(**asked)
            row = store.record(*arguments, **asked, **given)
            assert row == model.record(*arguments, **asked, **given)
            digests.append(row.digest)
            event, other = chance.randrange(30), chance.choice((first, second, third))
            if event == 0:
                other.gc()
            elif event > 25:
                assert other.log() == model.log()
            elif event == 1:
                other._repository.drop_index()
            elif event == 2:
                assert other.add(make.run(f"run-{turn}")) == model.add(make.run(f"run-{turn}"))
            elif event == 3:
                for own in (other, model):
                    own.trust_root(root)
                other.retract(chance.choice(digests[1:]), reason="wrong", key=root)
                model.pull(tmp_path)
        assert first.status().fingerprint == model.status().fingerprint
        found = first.verify()
        assert (found.problems, found.index_rebuilt) == ((), False)


def test_threads_record_and_ask_beside_merges(store, monkeypatch):
    monkeypatch.setattr(tail, "_MOST_PACKS", 5)
    like = _record(store, 0).digest

    def work(number):
        row = _record(store, number, like=like)
        assert [r.digest for r in store.measured(like=like, source=f"{number}\n")] == [row.digest]
        assert number % 9 or store.source(row.digest) == b"%d\n" % number

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(1, 80)))
    assert _sources(store.path) == list(range(80))
    assert _record(store, 80, like=like).rank == 81


def test_a_purge_between_deciding_and_appending_keeps_the_record_out(searching, monkeypatch):
    root, head, files = (
        kstore.PrivateKey.generate(),
        searching.path / "head",
        searching._repository.files,
    )
    searching.trust_root(root)
    leak = {"like": _record(searching, 4).digest, "message": "a token", "observed_at": "2026-01-01"}
    lock, purged_heads = files.lock, []

    def purge_and_lock():
        if not purged_heads:
            with Store.open(searching.path) as other:
                other.purge(_record(other, 5, **leak).digest, reason="a token", key=root)
            purged_heads.append(head.read_bytes())
        return lock()

    monkeypatch.setattr(files, "lock", purge_and_lock)
    with pytest.raises(kstore.InputError, match="purged"):
        _record(searching, 5, **leak)
    assert purged_heads == [head.read_bytes()]


def test_two_programs_that_record_one_candidate_at_once_store_it_once(searching, monkeypatch):
    files = searching._repository.files
    with Store.open(searching.path) as other:
        like, lock = _record(other, 4).digest, files.lock
        _record(searching, 5)

        def record_and_lock():
            monkeypatch.setattr(files, "lock", lock)
            _record(other, 6, like=like)
            return lock()

        monkeypatch.setattr(files, "lock", record_and_lock)
        _record(searching, 6, like=like)
        assert len(searching.measured(like=like, source="6\n")) == 2
        listed = searching.verify().objects
    # The source, its manifest and the samples were in the tail twice.
    found = searching.verify()
    assert (found.objects, found.problems, found.index_rebuilt) == (listed - 3, (), False)
    assert _sources(searching.path) == [*range(7), 6]


def test_a_root_that_is_pinned_by_hand_counts_at_once(searching):
    root, roots = kstore.PrivateKey.generate(), searching.path / "local" / "roots"
    searching.trust_root(root)
    searching.retract(_record(searching, 0).digest, reason="wrong", key=root)
    like = _record(searching, 4).digest
    assert {row.rank for row in searching.measured(like=like, source="0\n")} == {1, None}
    roots.unlink()
    assert {row.rank for row in searching.measured(like=like, source="0\n")} == {1}


def test_a_purge_erases_what_the_tail_holds(searching):
    root, secret = kstore.PrivateKey.generate(), "ghpsecret4711token"
    searching.trust_root(root)
    row = _record(searching, 4, message=secret)
    _record(searching, 5)
    assert searching.path / "head" in files_holding(searching.path, secret)
    with Store.open(searching.path) as other:
        other.purge(row.digest, reason="a token", key=root)
    assert not files_holding(searching.path, secret)
    assert _record(searching, 6).rank == 6


@pytest.mark.parametrize("has_caught_up", [False, True])
def test_asking_does_not_wait_for_another_programs_lock(searching, has_caught_up):
    like, asked = _record(searching, 4).digest, []
    with Store.open(searching.path) as other, other._repository.exclusive():
        if has_caught_up:
            other.log()
        thread = threading.Thread(
            target=lambda: asked.extend(searching.measured(like=like, source="2\n"))
        )
        thread.start()
        thread.join(60)
        assert [row.rank for row in asked] == [3]


_PROGRAM = """
import os, sys, kstore
store = kstore.Store.open(sys.argv[1])
for number in range(3):
    store.record("k", 1, "ms", source=f"{number}\\n")
"""


@pytest.mark.parametrize(
    ("ending", "number"), [("store.close(); os._exit(0)", 1), ("", 1), ("os._exit(0)", 2)]
)
def test_only_a_killed_program_leaves_a_store_in_format_2(store, ending, number):
    ended = subprocess.run(
        [sys.executable, "-c", _PROGRAM + ending, store.path], capture_output=True, check=True
    )
    assert (ended.stderr, _format_of(store.path), _sources(store.path)) == (b"", number, [0, 1, 2])
    store.gc()
    assert (_format_of(store.path), _sources(store.path)) == (1, [0, 1, 2])
    assert len(list((store.path / "packs").iterdir())) == 1


def test_a_resumed_search_with_nothing_left_to_record_merges_the_tail(store):
    subprocess.run([sys.executable, "-c", _PROGRAM + "os._exit(0)", store.path], check=True)
    assert store.measured(like=store.log()[0].digest, source="1\n")
    store.close()
    assert _format_of(store.path) == 1


@pytest.mark.parametrize("step", ["reopen", "append"])
@pytest.mark.parametrize("handler", [Store.close, Store.gc, lambda store: _record(store, 9)])
def test_a_signal_handler_that_writes_in_the_middle_of_a_record_harms_nothing(
    searching, step, handler
):
    files = searching._repository.files

    def interrupted(*arguments):
        delattr(files, step)
        with pytest.raises(kstore.StoreError) if handler is not Store.close else nullcontext():
            handler(searching)
        return getattr(files, step)(*arguments)

    setattr(files, step, interrupted)
    with suppress(kstore.StoreError):
        _record(searching, 4)
    assert _sources(searching.path) == [0, 1, 2, 3, 4]


def test_a_purged_source_is_refused(searching):
    root = kstore.PrivateKey.generate()
    searching.trust_root(root)
    searching.purge(*searching.add_blob(b"7\n").digests, reason="a token", key=root)
    with pytest.raises(kstore.InputError, match="purged"):
        _record(searching, 7)
    with pytest.raises(kstore.InputError, match="purged"), searching.batch() as batch:
        _record(batch, 7)
    assert _sources(searching.path) == [0, 1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_records_beside_its_parent(searching):
    if not (child := os.fork()):
        try:
            os._exit(_record(searching, 4).rank)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
    assert _record(searching, 5).rank == 6


def test_a_backup_made_of_links_does_not_change(searching, tmp_path):
    ignore = shutil.ignore_patterns("local")
    shutil.copytree(searching.path, tmp_path / "backup", ignore=ignore, copy_function=os.link)
    _record(searching, 4)
    assert (_sources(tmp_path / "backup"), _sources(searching.path)) == ([*range(4)], [*range(5)])


def test_the_head_stays_small_whatever_is_recorded(searching):
    chance, sizes = random.Random(0), []
    for size in (100_000,) * 8 + (900_000,):
        source = chance.randbytes(size)
        row = searching.record("k", 1, "ms", source=source)
        sizes.append((searching.path / "head").stat().st_size)
        assert searching.source(row.digest) == source
    assert 500_000 < max(sizes) < 700_000


def test_a_record_mends_a_damaged_copy_of_its_source(searching):
    folder = folder_at(searching.path)
    sizes = [block.raw_size for block in folder.reader.table(folder.head().packs[0])]
    damage_block(searching.path, folder.head().packs[0], sizes.index(len("0\n")))
    with pytest.raises(kstore.DamagedError):
        _sources(searching.path)
    _record(searching, 0)
    assert _sources(searching.path) == [0, 0, 1, 2, 3]


def test_a_read_only_store_answers_from_its_tail(searching, monkeypatch):
    like = _record(searching, 4)
    before = {path: path.is_file() and path.read_bytes() for path in searching.path.rglob("*")}
    with monkeypatch.context() as patches:
        # Permissions do not bind root, as whom CI runs.
        patches.setattr(os, "access", lambda *arguments, **settings: False)
        with Store.open(searching.path) as reader:
            assert reader.measured(like=like.digest, source="4\n") == [like]
            assert reader.verify().ok
    assert {p: p.is_file() and p.read_bytes() for p in searching.path.rglob("*")} == before


def test_a_closed_store_refuses_to_record(searching):
    like = _record(searching, 4).digest
    searching.close()
    for call in (lambda: _record(searching, 5), lambda: searching.measured(like=like, source="")):
        with pytest.raises(kstore.StoreError, match="closed"):
            call()
