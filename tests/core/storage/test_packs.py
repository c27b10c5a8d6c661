import io
import os
import shutil
from hashlib import sha256

import pytest

import kstore
from kstore import Store
from tests.support import manifests as make


@pytest.mark.parametrize(("writes_a_program", "limit"), [(10, 12), (200, 36)])
def test_small_packs_merge_by_themselves_and_keep_the_order_of_arrival(
    store, writes_a_program, limit
):
    runs = make.runs(200)
    most_packs = 0
    for start in range(0, len(runs), writes_a_program):
        with Store.open(store.path) as program:
            for run in runs[start : start + writes_a_program]:
                program.add(run)
                most_packs = max(most_packs, len(list((store.path / "packs").iterdir())))
    assert most_packs <= limit
    assert store.gc().packs_after == 1
    assert list(store.export()) == [kstore.canonical_json(run) + b"\n" for run in runs]
    verification = store.verify()
    assert (verification.ok, verification.index_rebuilt) == (True, False)


def test_a_write_merges_only_so_many_blobs_at_once(store, monkeypatch):
    monkeypatch.setattr("kstore.core.storage.folder._MOST_MERGED_BLOCKS", 100)
    for turn in range(60):
        store.add_blob(b"%d %d" % (turn, number) for number in range(10))
    sizes = [pack.objects for pack in store._repository.folder.head().packs]
    assert (sum(sizes), max(sizes) <= 110, len(sizes) <= 16) == (600, True, True)
    assert store.gc().packs_after == 1


def test_gc_removes_an_unlisted_pack_only_if_it_is_old_and_redundant(store, tmp_path):
    def stray(name, manifests, age):
        with Store.init(tmp_path / name) as other:
            other.add(manifests)
        (pack,) = (other.path / "packs").iterdir()
        copy = shutil.copy(pack, store.path / "packs")
        os.utime(copy, (0, pack.stat().st_mtime - age))
        return f"packs/{pack.name}"

    store.add(make.runs(3))
    young, old, unique = (
        stray("a", make.runs(1), 60),
        stray("b", make.runs(2), 90_000),
        stray("c", make.runs(4), 90_000),
    )
    done = store.gc()
    assert (done.removed, set(done.kept)) == ((old,), {young, unique})
    assert not (store.path / old).exists()


@pytest.mark.parametrize("size", [0, 5, 20 * 2**20])
def test_a_blob_comes_back_whole_from_any_source(store, tmp_path, size):
    data = os.urandom(size)
    (tmp_path / "blob").write_bytes(data)
    digest = "sha256:" + sha256(data).hexdigest()
    counts = [store.add_blob(source) for source in (tmp_path / "blob", data, io.BytesIO(data))]
    assert [(added.digests, added.added) for added in counts] == [
        ([digest], 1),
        ([digest], 0),
        ([digest], 0),
    ]
    assert store.cat(digest) == data
    assert store.show(digest).size == size


def test_a_blob_cannot_stand_in_for_the_manifest_whose_bytes_it_holds(store):
    with Store.memory() as other:
        (digest,) = other.add(make.run()).digests
        assert store.add_blob(other.cat(digest)).digests == [digest]
    assert store.add(make.run()).added == 1
    assert store.show(digest).rank == 1


def test_the_nearest_store_is_found_from_below(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    with pytest.raises(kstore.StoreError, match="kstore init"):
        Store.find(tmp_path / "a" / "b")
    Store.init(tmp_path / ".kstore").close()
    with Store.find(tmp_path / "a" / "b") as found, Store.open(tmp_path) as opened:
        assert found.path == opened.path == tmp_path / ".kstore"
    with pytest.raises(kstore.StoreError, match="is closed"):
        found.status()


def test_blobs_and_canon_take_the_streams_and_buffers_that_add_takes(store, tmp_path):
    (tmp_path / "log").write_bytes(b"[1.0]\r\n")
    (digest,) = store.add_blob(tmp_path / "log").digests
    for use, expected in (
        (lambda source: store.add_blob(source).digests, [digest]),
        (store.canon, b"[1]"),
    ):
        with (tmp_path / "log").open() as as_text:
            for source in (as_text, io.StringIO("[1.0]\r\n"), bytearray(b"[1.0]\r\n")):
                assert use(source) == expected
    assert store.add_blob(tmp_path.glob("lo*"), [b"a", b"b"]).added == 2
