"""A program that writes often stops flushing the index, which is then trusted until a restart."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kstore import Store
from kstore.core.storage.files import LocalFiles
from kstore.core.storage.index.schema import VERSION
from kstore.core.system import disk
from tests.support import manifests as make

_OFTEN = 33


@pytest.fixture
def restart(monkeypatch):
    """Stands in for a local disk under Linux. Calling it starts the machine again."""
    boots = []
    monkeypatch.setattr(disk, "cache_identity", lambda path: f"boot {len(boots)}")
    return lambda: boots.append(None)


def _write_often(store, first=0):
    for run in make.runs(_OFTEN, first):
        store.add(run)


def _on_index(path, statement):
    with closing(sqlite3.connect(path / "local" / "index.sqlite")) as db, db:
        return db.execute(statement).fetchone()


def _is_marked(path):
    return _on_index(path, "PRAGMA user_version") != (VERSION,)


def _epoch(path):
    """An index that is built again has another epoch."""
    return _on_index(path, "SELECT epoch FROM reflects")


def _runs(path):
    with Store.open(path) as store:
        return len(store.log())


def _flushing(store):
    """Gives SQLite's level in a write: 0 for none, and 2 for all."""
    return store._repository.write(
        lambda transaction: transaction.view().db.execute("PRAGMA synchronous").fetchone()[0]
    )


@pytest.mark.parametrize("is_writable", [True, False])
def test_an_unflushed_index_is_not_believed_after_a_restart(
    store, tmp_path, restart, monkeypatch, is_writable
):
    _write_often(store)
    crashed = shutil.copytree(store.path, tmp_path / "crashed")
    # The page that notes the head reached the disk, and those with the runs did not.
    _on_index(crashed, "DELETE FROM runs")
    restart()
    monkeypatch.setattr(LocalFiles, "is_writable", lambda files: is_writable)
    assert _runs(crashed) == _OFTEN


@pytest.mark.parametrize("is_writable", [True, False])
def test_others_use_an_unflushed_index_as_it_is(store, restart, monkeypatch, is_writable):
    _write_often(store)
    epoch = _epoch(store.path)
    monkeypatch.setattr(LocalFiles, "is_writable", lambda files: is_writable)
    with Store.open(store.path) as other:
        assert (other.verify().index_rebuilt, len(other.log())) == (False, _OFTEN)
    assert (_is_marked(store.path), _epoch(store.path)) == (True, epoch)


def test_closing_the_store_keeps_the_index_through_a_restart(store, restart):
    _write_often(store)
    epoch = _epoch(store.path)
    store.close()
    restart()
    assert (_runs(store.path), _epoch(store.path)) == (_OFTEN, epoch)


def test_flushes_are_left_out_only_while_the_index_is_marked(store, restart):
    assert _flushing(store) == 2
    _write_often(store)
    assert _flushing(store) == 0
    with Store.open(store.path) as other:
        _write_often(other, 100)
    assert (_is_marked(store.path), _flushing(store)) == (False, 2)
    _write_often(store, 200)
    assert (_is_marked(store.path), _flushing(store)) == (True, 0)
    store._repository.drop_index()
    assert (_flushing(store), _is_marked(store.path)) == (2, False)


def test_where_a_restart_cannot_be_noticed_the_index_is_always_flushed(store, monkeypatch):
    monkeypatch.setattr(disk, "cache_identity", lambda path: None)
    _write_often(store)
    assert (_is_marked(store.path), _flushing(store)) == (False, 2)


def test_only_a_file_on_a_disk_has_a_cache_identity(tmp_path):
    assert disk.cache_identity(Path("/proc/version")) is None
    assert disk.cache_identity(tmp_path / "absent") is None
    (tmp_path / "file").touch()
    assert disk.cache_identity(tmp_path / "file") == disk.cache_identity(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot delete an open file")
def test_a_store_that_was_deleted_closes_quietly(tmp_path, restart):
    with Store.init(tmp_path / "gone") as store:
        _write_often(store)
        shutil.rmtree(store.path)
    assert not store.path.exists()
