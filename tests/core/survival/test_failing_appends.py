"""Every call fails in turn, and power is lost at every call, while a program keeps recording."""

import shutil
from contextlib import suppress
from itertools import count

import pytest

import kstore
from kstore import Store
from kstore.core.storage import tail
from kstore.core.storage.head import CUT_OFF
from tests.core.survival.disk import (
    FailingDisk,
    VolatileDisk,
    before_each_call,
    each_failure,
    restore,
)

_RECORDS = 6
"""They go into a file, a new tail, its end twice, the tail after a merge, and its end."""


@pytest.fixture(autouse=True)
def _short_tail(monkeypatch):
    monkeypatch.setattr(tail, "_MOST_PACKS", 3)


def _record(store, number):
    store.record("k", [1, 2 + number], "ms", source=f"{number}\n", observed_at="2026-03-01")


def _held(path, lost_power=False):
    """Returns the numbers of the records that a store has, each of which must be whole."""
    with Store.open(path) as store:
        held = sorted(int(store.source(row.digest)) for row in store.log())
        found = store.verify()
    others = [problem for problem in found.problems if CUT_OFF not in problem or not lost_power]
    assert len(others) == len(found.unlisted) * lost_power
    assert (found.index_rebuilt, found.incomplete) == (False, ())
    return held


@pytest.mark.slow
@each_failure
def test_the_nth_call_fails(tmp_path, monkeypatch, error_code, stays_down):
    path = tmp_path / "store"
    for number in count(1):
        shutil.rmtree(path, ignore_errors=True)
        store, acknowledged = Store.init(path), set()
        with monkeypatch.context() as patches, store:
            disk = FailingDisk(patches, number, error_code, stays_down)
            for record in range(_RECORDS):
                with suppress(kstore.StoreError):
                    _record(store, record)
                    acknowledged.add(record)
        assert acknowledged <= set(_held(path))
        assert stays_down or len(acknowledged) >= _RECORDS - 1
        if not disk.has_failed:
            break
    assert number > 100


def _lose_power_at_every_call(path, monkeypatch, skipped_flush=None):
    """Returns the number of flushes."""
    promised, done = {}, 0
    with monkeypatch.context() as patches, Store.init(path) as store:
        disk = VolatileDisk(patches, path, skipped_flush)

        def look(*call):
            promised.update(dict.fromkeys(disk.images(), done))

        before_each_call(patches, look)
        while done < _RECORDS:
            _record(store, done)
            done += 1
            look()
    disk.close()
    for image, least in promised.items():
        crashed = restore(image, path.with_name("crashed"))
        held = _held(crashed, lost_power=True)
        assert held in (list(range(least)), list(range(least + 1)))
        with Store.open(crashed) as store:
            for number in range(len(held), len(held) + 3):
                _record(store, number)
            assert CUT_OFF not in str(store.verify().problems)
        assert _held(crashed, lost_power=True) == list(range(len(held) + 3))
    return disk.flushes


def test_power_is_lost_at_the_nth_call(tmp_path, monkeypatch):
    assert _lose_power_at_every_call(tmp_path / "store", monkeypatch) == 19


@pytest.mark.parametrize("skipped", [5, 6, 7], ids=["new-head", "store-folder", "append"])
def test_that_test_fails_when_any_fsync_is_taken_out(tmp_path, monkeypatch, skipped):
    with pytest.raises((AssertionError, kstore.DamagedError)):
        _lose_power_at_every_call(tmp_path / "store", monkeypatch, skipped)


@pytest.mark.parametrize(
    ("missed", "earlier"),
    [("sync_folder", 1), ("sync", 2)],
    ids=["appends-to-its-new-head", "finds-its-append"],
)
def test_a_record_does_not_rely_on_a_sync_that_a_killed_program_missed(
    tmp_path, monkeypatch, missed, earlier
):
    with Store.init(tmp_path / "store") as store, Store.open(store.path) as killed:
        _record(store, 0)
        for own in range(earlier):
            _record(killed, own)
        with monkeypatch.context() as patches:
            disk = VolatileDisk(patches, store.path)
            patches.setattr(killed._repository.files, missed, lambda what: None)
            _record(killed, earlier)
            _record(store, 2)
            images = set(disk.images())
        disk.close()
    for image in images:
        assert _held(restore(image, tmp_path / "crashed"), lost_power=True) == [0, 1, 2]
