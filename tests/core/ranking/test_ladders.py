"""The rank that `record` returns is the one that ranking the whole group gives."""

import random
import shutil

import pytest

import kstore
from kstore import Store
from kstore.core.ranking import ranks
from tests.support import manifests as make

_SAMPLES = {
    "no-intervals": lambda chance: chance.uniform(1, 2),
    "few-values": lambda chance: chance.randrange(1, 9),
    "large-ties": lambda chance: _around(chance.uniform(1, 2), 0.2),
    "small-ties": lambda chance: _around(chance.uniform(1, 2), chance.uniform(0, 0.03)),
    "equal-values": lambda chance: _around(chance.randrange(20, 40), chance.randrange(6)),
    "lopsided": lambda chance: [chance.randrange(10, 40) + n for n in (-9, 0, chance.random())],
    "mixed": lambda chance: chance.choice(list(_SAMPLES.values()))(chance),
}


def _around(value, margin):
    return [value - margin, value, value + margin]


def _record(store, like, value, unit="ms"):
    row = store.record("k", value, unit, like=like)
    assert row.rank == store.show(row.digest).rank
    return row


@pytest.mark.parametrize("unit", ["ms", "GB/s"])
@pytest.mark.parametrize("samples", _SAMPLES)
def test_ranks_stay_right_as_a_group_grows(samples, unit):
    chance, draw = random.Random(samples + unit), _SAMPLES[samples]
    with Store.memory() as store:
        like = store.record("matmul", [1.5, 1.5, 1.5], unit).digest
        for _ in range(60):
            _record(store, like, draw(chance), unit)
            with store.batch() as batch:
                for _ in range(chance.choice([0, 0, 1, 5])):
                    batch.record("k", draw(chance), unit, like=like)
                batch.record("k", None, like=like, status="runtime_error")


def test_a_record_does_not_read_its_whole_group(monkeypatch):
    chance, read, ties = random.Random(1), [], ranks.ties

    def counted(*arguments):
        for tie in ties(*arguments):
            read.extend(tie)
            yield tie

    monkeypatch.setattr(ranks, "ties", counted)
    with Store.memory() as store:
        with store.batch() as batch:
            like = batch.record("matmul", [1, 2], "ms")
            for _ in range(1000):
                batch.record("k", _SAMPLES["small-ties"](chance), "ms", like=like)
        for _ in range(50):
            store.record("k", _SAMPLES["small-ties"](chance), "ms", like=like)
    assert 1000 < len(read) < 4000


@pytest.fixture
def rows(store):
    like = store.record("matmul", 1.0, "ms")
    return [like, *(_record(store, like.digest, value) for value in (2.0, 3.0, 4.0))]


def test_ranks_follow_another_programs_records_and_retractions(store, rows):
    like, root = rows[0].digest, kstore.PrivateKey.generate()
    with Store.open(store.path) as other:
        other.record("k", 0.5, "ms", like=like)
        assert _record(store, like, 5.0).rank == 6
        other.trust_root(root)
        assert _record(store, like, 6.0).rank == 7
        other.retract(rows[1].digest, reason="wrong", key=root)
        assert _record(store, like, 7.0).rank == 7


def test_a_write_that_failed_leaves_no_rank_behind(store, rows, monkeypatch):
    def fail(handle):
        raise OSError("the disk is full")

    with monkeypatch.context() as patches:
        patches.setattr(store._repository.files, "sync", fail)
        with pytest.raises(kstore.StoreError):
            store.record("k", 0.5, "ms", like=rows[0].digest)
    assert _record(store, rows[0].digest, 5.0).rank == 5


def test_ranks_follow_a_store_that_was_put_back_from_a_copy(store, rows, tmp_path):
    copy = shutil.copytree(store.path, tmp_path / "copy", ignore=shutil.ignore_patterns("local"))
    _record(store, rows[0].digest, 0.5)
    shutil.copytree(copy, store.path, dirs_exist_ok=True)
    assert _record(store, rows[0].digest, 5.0).rank == 5


def test_a_contender_that_arrives_late_can_unrank_an_older_run(store):
    impostor = make.protocol("wall_clock")
    wrong = make.run("wrong", 500, implementationDigest=kstore.manifest_digest(impostor))
    *_, like, _ = store.add(make.setup(), make.run(), wrong).digests
    given = {"like": like, "testbed": "NVIDIA H100"}
    assert store.record("k", 2000, "ns", **given).rank == 3
    store.add(impostor)
    assert store.record("k", 3000, "ns", **given).rank == 3
