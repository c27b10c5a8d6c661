"""`Store.batch`, and what a store remembers from one `record` to the next."""

import inspect
import io
import os
import sys
from datetime import UTC, datetime

import pytest

import kstore
from kstore import Store
from tests.support import manifests as make

_WHEN = "2026-03-01T12:00:00Z"


@pytest.fixture
def base(store):
    return store.record("matmul", 2.0, "ms", parameters={"m": 64}).digest


def _head(store):
    return store._repository.folder.head()


def test_a_batch_is_one_write_that_nobody_sees_before_its_end(store, base):
    before = _head(store)
    with store.batch() as batch, Store.open(store.path) as other:
        digests = [
            batch.record("tiled", [n, n + 0.5], "ms", like=base, source=f"#{n}\n", config={"B": n})
            for n in (1, 3, 5)
        ]
        assert batch.add(make.run()) == [kstore.manifest_digest(make.run())]
        (log,) = batch.add_blob(b"a log")
        assert (_head(store), other.status().runs) == (before, 1)
        assert store.measured(like=base, source="#1\n", config={"B": 1}) == []
    assert (_head(store).counter, len(_head(store).packs)) == (before.counter + 1, 2)
    assert [store.show(digest).rank for digest in digests] == [1, 3, 4]
    assert (store.source(digests[1]), store.cat(log)) == (b"#3\n", b"a log")
    assert store.verify().ok


def test_a_batch_takes_the_arguments_of_record_and_stores_the_same(store):
    def arguments(method):
        return [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]

    assert arguments(kstore.Batch.record) == arguments(Store.record)
    given = {"source": "x\n", "config": {"B": 1}, "labels": {"a": "b"}, "observed_at": _WHEN}
    given |= {"language": "c", "project": "p", "revision": "v1", "testbed": "t", "suite": "s"}
    with store.batch() as batch:
        batch.record("k", [1, 2], "ms", **given)
    with Store.memory() as other:
        other.record("k", [1, 2], "ms", **given)
        assert list(store.export()) == list(other.export())


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_block_that_raises_stores_nothing(store, base, error):
    def fill():
        with store.batch() as batch:
            batch.record("tiled", 1.0, "ms", like=base, source="x\n")
            batch.add(make.run())
            batch.add_blob(b"a log")
            raise error

    before = _head(store)
    with pytest.raises(error):
        fill()
    assert _head(store) == before


def test_a_refused_call_raises_at_once_and_spoils_nothing(store, base):
    with store.batch() as batch:
        for call in (
            lambda: batch.record("k", 1.0, "GB/s", like=base),
            lambda: batch.record("k", 1.0, "ms", like="nothing"),
            lambda: batch.record("k", 1.0, "ms", like=base, parent="sha256:" + "0" * 64),
            lambda: batch.add(make.run(), {"kind": "Typo"}),
            lambda: batch.add_blob(b"fine", kstore.PrivateKey.generate().openssh()),
        ):
            with pytest.raises(kstore.KstoreError):
                call()
        kept = batch.record("k", 1.0, "ms", like=base)
    assert [row.digest for row in store.log()] == [kept, base]
    assert not store._repository.read(lambda view: view.objects.has_statements_or_blobs())


def test_like_and_parent_may_be_in_the_same_batch(store):
    with store.batch() as batch:
        base = batch.record("matmul", 2.0, "ms", parameters={"m": 64})
        child = batch.record("tiled", 1.0, "ms", like=base, source="a\n", parent=base)
        *_, added = batch.add(make.setup(), make.run())
        rival = batch.record("k", 1.0, "ns", like=added, testbed="NVIDIA H100", source="b\n")
        with pytest.raises(kstore.InputError, match="parameter m"):
            batch.record("tiled", 1.0, "ms", like=child, parameters={"m": 128})
    assert [row.digest for row in store.rank(base)] == [child, base]
    assert [row.digest for row in store.rank(added)] == [rival, added]
    assert [row.digest for row in store.query(f"parent:{base}")] == [child]


def test_files_are_read_at_the_call_so_one_name_can_serve_again(store, base, tmp_path):
    path, runs, logs = tmp_path / "scratch", [], []
    with store.batch() as batch:
        for text in (b"one\n", b"", b"three\n" * 500_000):
            path.write_bytes(text)
            logs += batch.add_blob(path)
            runs.append(batch.record("k", 1.0, "ms", like=base, source=path if text else "-\n"))
        logs += batch.add_blob(io.BytesIO(b"streamed"))
        path.unlink()
    assert list(map(store.cat, logs)) == [b"one\n", b"", b"three\n" * 500_000, b"streamed"]
    assert store.source(runs[0]) == b"one\n"


def test_other_writers_need_not_wait_for_an_open_batch(store, base, cli):
    with store.batch() as batch:
        batch.record("k", 1.0, "ms", like=base)
        with Store.open(store.path) as other:
            other.record("j", 3.0, "ms", like=base)
    assert store.status().runs == 3


def test_equal_measurements_stay_apart_under_a_coarse_clock(store, base, monkeypatch):
    class Stopped(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2026, 3, 1, tzinfo=UTC)

    monkeypatch.setattr("kstore.bench.importing.recording.datetime", Stopped)
    with store.batch() as batch:
        for _ in range(3):
            batch.record("k", 1.0, "ms", like=base)
    assert store.status().runs == 4


def test_a_batch_that_has_ended_refuses_more(store):
    before = _head(store)
    with store.batch() as batch:
        pass
    assert _head(store) == before
    for call in (lambda: batch.record("k", 1, "ms"), lambda: batch.add(make.run()), batch.add_blob):
        with pytest.raises(kstore.InputError, match="inside its `with` block"):
            call()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_record_into_a_batch_that_nobody_would_write(store):
    with store.batch() as batch:
        if not (child := os.fork()):
            try:
                batch.record("k", 1.0, "ms")
            finally:
                os._exit(isinstance(sys.exc_info()[1], kstore.InputError))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def test_a_purged_part_keeps_the_whole_batch_out(store):
    root = kstore.PrivateKey.generate()
    store.trust_root(root)
    store.purge(*store.add_blob(b"a token").digests, reason="a leak", key=root)
    batching = store.batch()
    batch = batching.__enter__()
    batch.record("k", 1.0, "ms")
    batch.add_blob(b"a token")
    with pytest.raises(kstore.InputError, match="purged"):
        batching.__exit__(None, None, None)
    assert store.status().runs == 0


def test_record_notices_that_its_like_has_been_purged_since(store, base):
    root = kstore.PrivateKey.generate()
    store.trust_root(root)
    store.record("k", 1.0, "ms", like=base)
    with Store.open(store.path) as other:
        other.purge(base, reason="a leak", key=root)
    with pytest.raises(kstore.NotFoundError):
        store.record("k", 1.5, "ms", like=base)
    assert store.status().runs == 1


def test_record_checks_a_parent_although_it_remembers_the_like(store, base):
    store.record("k", 1.0, "ms", like=base)
    with pytest.raises(kstore.NotFoundError):
        store.record("k", 1.5, "ms", like=base, parent="sha256:" + "0" * 64)
    assert store.status().runs == 2
