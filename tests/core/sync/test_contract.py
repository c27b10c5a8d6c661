"""What every transport promises."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

import kstore
from kstore.core.storage.head import decode_head, encode_head
from kstore.core.storage.packs import PackRef
from kstore.core.sync.results import BadPackError
from kstore.core.sync.transports import open_transport
from tests.core.sync.helpers import fingerprint, folder_at, head_of, run_names
from tests.support import manifests


class Mirror(NamedTuple):
    url: str
    publish: Callable


@pytest.fixture(params=["folder", "static", "served", "bucket", "bundle", "branch"])
def mirror(request, folder):
    if request.param == "bundle":
        return Mirror(str(folder), lambda store: store.bundle(folder))
    if request.param == "static":
        return Mirror(request.getfixturevalue("host").url, lambda store: store.push(folder))
    url = str(request.getfixturevalue(request.param))
    return Mirror(url, lambda store: store.push(url))


@pytest.fixture
def full(new_store, root):
    """A store with every type of object, and two variants of one run."""
    store = new_store(manifests.setup(), manifests.runs(150))
    store.add(manifests.with_metadata(manifests.run("run-0"), name="renamed"))
    store.add_blob(os.urandom(100_000), b"")
    store.trust_root(root)
    store.retract("run-1", reason="a bad clock", key=root)
    return store


class TestEveryTransport:
    def test_a_clone_holds_the_same_objects(self, mirror, full, clone):
        mirror.publish(full)
        copy = clone(mirror.url)
        assert fingerprint(copy) == fingerprint(full)
        assert copy.cloned.objects == full.verify().objects
        assert copy.verify().ok
        assert run_names(copy) == run_names(full)

    def test_roots_do_not_travel(self, mirror, full, clone, root):
        mirror.publish(full)
        copy = clone(mirror.url)
        assert copy.trust_list() == []
        assert [key.fingerprint for key in copy.untrusted_keys()] == [root.public.fingerprint]

    def test_a_pull_adds_what_is_new_and_keeps_what_is_ours(self, mirror, full, clone):
        mirror.publish(full)
        copy = clone(mirror.url)
        copy.add(manifests.run("ours", 5))
        full.add(manifests.run("theirs", 7))
        mirror.publish(full)
        assert copy.pull().objects == 1
        assert {"ours", "theirs"} <= run_names(copy)
        assert copy.pull().objects == 0

    def test_a_dry_run_counts_and_stores_nothing(self, mirror, full, store):
        mirror.publish(full)
        planned = store.pull(mirror.url, dry_run=True)
        assert store.status().packs == 0
        assert planned.objects == store.pull(mirror.url).objects > 0

    def test_a_seal_survives(self, mirror, full, clone, root):
        full.seal(root)
        mirror.publish(full)
        assert fingerprint(clone(mirror.url, trust=root, sealed=True)) == fingerprint(full)

    def test_an_empty_mirror_clones(self, mirror, store, clone):
        mirror.publish(store)
        assert fingerprint(clone(mirror.url)) == fingerprint(store)

    def test_a_store_in_memory_can_publish_and_pull(self, mirror):
        with kstore.Store.memory() as first, kstore.Store.memory() as second:
            first.add(manifests.runs(3))
            mirror.publish(first)
            second.pull(mirror.url)
            assert fingerprint(second) == fingerprint(first)

    def test_ranges_are_parts_of_the_pack(self, mirror, full):
        mirror.publish(full)
        with open_transport(mirror.url) as transport:
            pack = decode_head(transport.read_head().data, "head").packs[0]
            whole = transport.read_range(pack, 0, pack.size)
            assert len(whole) == pack.size
            assert transport.read_range(pack, 100, 50) == whole[100:150]
            assert transport.read_range(pack, pack.size - 1, 1) == whole[-1:]

    def test_a_pack_that_is_not_there_is_named(self, mirror, full):
        mirror.publish(full)
        with open_transport(mirror.url) as transport:
            transport.read_head()
            with pytest.raises(BadPackError, match="packs/0000"):
                transport.read_range(PackRef("0" * 64, 500, 1, 100), 0, 10)

    def test_no_mirror_is_an_error_and_leaves_no_clone(self, mirror, tmp_path):
        with pytest.raises(kstore.RemoteError, match="no mirror is there"):
            kstore.Store.clone(f"{mirror.url}/elsewhere", tmp_path / "new" / "clone")
        assert not (tmp_path / "new").exists()


class TestEveryWritableTransport:
    def test_a_push_sends_only_what_is_lacking(self, writable, new_store):
        assert new_store(manifests.runs(5)).push(writable).objects == 5
        other = new_store(manifests.runs(7))
        assert other.push(writable).objects == 2
        head = head_of(writable)
        again = other.push(writable)
        assert (again.objects, again.bytes, head_of(writable)) == (0, 0, head)

    def test_a_dry_run_counts_and_writes_nothing(self, writable, new_store):
        new_store().push(writable)
        store = new_store(manifests.runs(5))
        planned = store.push(writable, dry_run=True)
        assert head_of(writable).packs == ()
        pushed = store.push(writable)
        assert (planned.objects, planned.bytes) == (pushed.objects, pushed.bytes)

    def test_of_racing_swaps_exactly_one_wins(self, writable, store):
        store.push(writable)
        with open_transport(writable) as transport:
            seen = transport.read_head()
        head = decode_head(seen.data, "head")

        def swap(step):
            with open_transport(writable) as racer:
                racer.read_head()
                racer.prepare()
                return racer.swap_head(
                    seen, encode_head(head._replace(counter=head.counter + step))
                )

        with ThreadPoolExecutor(6) as threads:
            wins = list(threads.map(swap, range(1, 7)))
        assert wins.count(True) == 1
        assert head_of(writable).counter == head.counter + 1 + wins.index(True)

    def test_a_head_is_not_created_over_another(self, writable, new_store):
        store = new_store(manifests.runs(1))
        store.push(writable)
        head = head_of(writable)
        with open_transport(writable) as transport:
            transport.read_head()
            transport.prepare()
            assert not transport.swap_head(None, folder_at(store.path).head_bytes())
        assert head_of(writable) == head

    @pytest.mark.parametrize("writable", ["folder", "served", "bucket"], indirect=True)
    def test_a_mirror_that_is_only_pushed_to_keeps_few_packs(self, writable, store, clone):
        for run in manifests.runs(24):
            store.add(run)
            store.push(writable)
        assert len(head_of(writable).packs) <= 6
        assert fingerprint(clone(writable)) == fingerprint(store)

    def test_a_blob_larger_than_one_request_arrives(self, writable, store, clone):
        data = os.urandom(9 << 20)
        digest = store.add_blob(data).digests[0]
        store.push(writable)
        assert clone(writable).cat(digest) == data


@pytest.mark.parametrize("writable", ["folder", "bucket", "branch"], indirect=True)
class TestEveryTransportThatTakesFiles:
    def test_files_are_written_replaced_listed_and_removed(self, writable, store):
        store.push(writable)
        with open_transport(writable) as transport:
            for path, data in (
                ("a/kept", b"old"),
                ("a/kept", b"newer"),
                ("a/gone", b""),
                ("a/b/c", b""),
            ):
                transport.write_file(path, data)
                transport.flush()
            transport.remove_file("a/gone")
            transport.remove_file("a/never-there")
            transport.flush()
        with open_transport(writable) as transport:
            transport.prefetch(["a/kept", "a/gone"])
            assert [file.name for file in transport.list_files("a")] == ["kept"]
            assert transport.list_files("absent") == []
            assert transport.read_file("a/kept", 5) == b"newer"
            assert transport.read_file("a/kept", 2) == b"new"
            assert transport.read_file("a/gone", 5) is None
            with pytest.raises(kstore.InputError):
                transport.write_file("../outside", b"")

    def test_pages_of_an_older_head_are_told_so(self, writable, store):
        store.push(writable)
        with open_transport(writable) as transport:
            head = transport.read_head()
            assert transport.change_files({"index.html": b"first"}, head)
            store.add(manifests.run())
            store.push(writable)
            assert not transport.change_files({"index.html": b"stale"}, head)
            assert transport.change_files({"index.html": None}, transport.read_head())
            assert transport.read_file("index.html", 10) is None


def test_a_static_host_takes_no_push(host, folder, store):
    store.push(folder)
    with pytest.raises(kstore.RemoteError, match="read-only"):
        store.push(host.url)
    assert {exchange.method for exchange in host.log} == {"GET"}


def test_a_bundle_takes_no_push(folder, store):
    store.bundle(folder)
    with pytest.raises(kstore.RemoteError, match="read-only"):
        store.push(folder)
