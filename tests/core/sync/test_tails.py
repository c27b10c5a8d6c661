"""A store in which a program is recording is a mirror like any other."""

import pytest

import kstore
from kstore.core.storage.head import encode_head
from kstore.core.sync.transports import open_transport
from tests.core.survival.traces import files_holding
from tests.core.sync.helpers import fingerprint, head_of
from tests.support import manifests as make


@pytest.fixture
def searching(folder, closing):
    """The store in `folder`, with one record in a file and two in its tail."""
    store = closing(kstore.Store.init(folder))
    for number in range(3):
        _record(store, number)
    return store


def _record(store, number, **more):
    return store.record("k", [1, 2], "ms", source=f"{number}\n", **more)


@pytest.mark.parametrize("way", ["folder", "host", "served"])
def test_a_pull_takes_the_tail_as_it_grows(searching, new_store, request, way):
    url, other = request.getfixturevalue(way), new_store()
    url = getattr(url, "url", url)
    for number in range(3, 6):
        assert any(pack.content for pack in head_of(str(url)).packs)
        assert other.pull(url).objects
        assert fingerprint(other) == fingerprint(searching)
        assert other.verify_remote(url).ok
        _record(searching, number)
    searching.close()
    assert other.pull(url).objects == 3


@pytest.mark.parametrize("way", ["folder", "served"])
def test_a_push_into_the_store_keeps_its_tail(searching, new_store, request, way):
    url, other = request.getfixturevalue(way), new_store()
    for number in range(3, 9):
        other.add(make.run(f"run-{number}"))
        other.push(url)
        _record(searching, number)
    other.pull(url)
    assert (searching.status().runs, fingerprint(searching)) == (10, fingerprint(other))
    assert searching.verify().ok


def test_a_push_from_the_store_gives_a_mirror_of_format_1(searching, clone, tmp_path):
    for number in range(3, 6):
        _record(searching, number)
        searching.push(tmp_path / "own")
        assert searching.pull(tmp_path / "own").objects == 0
    assert (tmp_path / "own" / "head").read_bytes()[11] == 1
    assert fingerprint(clone(tmp_path / "own")) == fingerprint(searching)


def test_a_pushed_purge_erases_what_the_tail_holds(searching, folder, clone, root):
    leak, maintainer = _record(searching, 3, message="ghpsecret4711token"), clone(folder)
    maintainer.trust_root(root)
    maintainer.purge(leak.digest, reason="a token", key=root)
    maintainer.push(folder)
    assert not files_holding(folder, "ghpsecret4711token")
    assert len(searching.log()) == 3


def test_a_server_takes_no_pack_inside_a_pushed_head(searching, served, new_store):
    other = new_store()
    for number in (7, 8):
        _record(other, number)
    pushed = encode_head(head_of(served).extended(head_of(str(other.path)).packs[-1:]))
    with open_transport(served) as transport:
        present = transport.read_head()
        transport.prepare()
        with pytest.raises(kstore.RemoteError, match="has not been pushed"):
            transport.swap_head(present, pushed)
