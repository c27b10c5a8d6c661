"""A damaged mirror is found out and mended from afar, and a store notices what it has lost."""

import shutil

import pytest

import kstore
from kstore.core.sync.mirror import Mirror
from kstore.core.sync.transports import normal_url, open_transport
from tests.core.sync.helpers import (
    add_unchecked,
    damage_block,
    fingerprint,
    head_of,
    list_pack,
    run_names,
)
from tests.support import manifests
from tests.support.damage import flip_byte


@pytest.fixture
def source(store):
    store.add(manifests.setup(), manifests.runs(150))
    store.add_blob(b"a log")
    return store


@pytest.fixture
def a_day_later(monkeypatch):
    return lambda: monkeypatch.setattr("kstore.core.maintenance.collection._GRACE_SECONDS", -60)


def change_byte(url, folder, position):
    pack = head_of(url).packs[0]
    with open_transport(str(folder) if url.startswith("http") else normal_url(url)) as transport:
        data = bytearray(Mirror(transport).read(pack, 0, pack.size))
        data[position] ^= 1
        transport.write_pack(pack, lambda: iter([bytes(data)]))
        transport.flush()


@pytest.mark.parametrize("position", [100, -50], ids=["block", "table"])
def test_one_damaged_byte_is_named_and_repaired(
    position, source, writable, folder, new_store, clone
):
    source.push(writable)
    assert source.verify_remote(writable).ok
    change_byte(writable, folder, position)
    with pytest.raises(kstore.IncompletePullError, match=r"kstore verify --remote .* --repair"):
        new_store().pull(writable)
    found = source.verify_remote(writable)
    assert not found.ok
    assert head_of(writable).packs[0].path in found.problems[0]
    assert source.verify_remote(writable, repair=True).ok
    assert fingerprint(clone(writable)) == fingerprint(source)


@pytest.mark.parametrize("fault", ["header", "missing", "cut short", "no head", "bad head"])
def test_other_damage_is_repaired(fault, source, folder, cli, clone):
    source.push(folder)
    pack, head = folder / head_of(folder).packs[0].path, folder / "head"
    {
        "header": lambda: flip_byte(pack, 20),
        "missing": pack.unlink,
        "cut short": lambda: pack.write_bytes(pack.read_bytes()[:3000]),
        "no head": head.unlink,
        "bad head": lambda: flip_byte(head, 20),
    }[fault]()
    assert "add --repair" in cli("verify", "--remote", folder, code=1).stdout
    assert "OK: " in cli("verify", "--remote", folder, "--repair").stdout
    assert fingerprint(clone(folder)) == fingerprint(source)


def test_a_store_that_lacks_the_objects_gives_nothing_up_unasked(source, folder, new_store, clone):
    source.push(folder)
    before = head_of(folder)
    lost = len(damage_block(folder, before.packs[0], 0).ids)
    found = new_store().verify_remote(folder, repair=True)
    assert (found.ok, head_of(folder)) == (False, before)
    assert f"{lost} objects could not be recovered" in found.notes[0]
    assert new_store().verify_remote(folder, repair=True, accept_loss=True).ok
    assert source.push(folder).objects == lost
    assert fingerprint(clone(folder)) == fingerprint(source)


def test_a_repair_of_two_packs_keeps_the_objects_that_they_share(source, folder, new_store, clone):
    source.push(folder)
    shared, one, two = manifests.run("shared", 5), manifests.run("one", 6), manifests.run("two", 7)
    list_pack(folder, lambda writer: add_unchecked(writer, shared, one))
    list_pack(folder, lambda writer: add_unchecked(writer, shared, two))
    for pack in head_of(folder).packs[1:]:
        flip_byte(folder / pack.path, 20)
    found = new_store().verify_remote(folder, repair=True)
    assert (found.ok, len(found.repaired)) == (True, 2)
    assert run_names(clone(folder)) == run_names(source) | {"shared", "one", "two"}


def test_a_store_whose_own_copy_is_damaged_gives_nothing_up_unasked(source, folder):
    source.push(folder)
    before = head_of(folder)
    (folder / before.packs[0].path).unlink()
    damage_block(source.path, head_of(source.path).packs[0], 0)
    found = source.verify_remote(folder, repair=True)
    assert (found.ok, head_of(folder)) == (False, before)
    assert "could not be recovered" in found.notes[0]


def test_an_invalid_object_can_be_given_up(store, folder, clone):
    store.push(folder)
    list_pack(folder, lambda writer: add_unchecked(writer, b"{}", manifests.run("good")))
    assert not store.verify_remote(folder, repair=True).ok
    assert store.verify_remote(folder, repair=True, accept_loss=True).ok
    assert run_names(clone(folder)) == {"good"}


def test_a_static_host_can_be_verified_and_not_repaired(source, folder, host):
    source.push(folder)
    assert source.verify_remote(host.url).ok
    damage_block(folder, head_of(folder).packs[0], 0)
    assert not source.verify_remote(host.url).ok
    with pytest.raises(kstore.RemoteError, match="read-only"):
        source.verify_remote(host.url, repair=True)


@pytest.mark.parametrize("writable", ["folder", "bucket"], indirect=True)
def test_gc_clears_old_unlisted_packs_only_when_the_mirror_has_their_objects(
    writable, store, new_store, a_day_later, clone
):
    store.add(manifests.run("listed"))
    store.push(writable)
    paths = []
    with open_transport(writable) as transport:
        for left in (new_store(manifests.run("listed")), new_store(manifests.run("stranded", 7))):
            (pack,) = head_of(left.path).packs
            transport.write_file(pack.path, (left.path / pack.path).read_bytes())
            paths.append(pack.path)
    assert store.gc_remote(writable).removed == ()
    assert store.verify_remote(writable).ok

    a_day_later()
    done = store.gc_remote(writable)
    assert [*done.removed, *done.kept] == paths
    assert paths[1] in store.verify_remote(writable).problems[0]
    assert store.verify_remote(writable, repair=True).ok
    assert store.gc_remote(writable).removed == (paths[1],)
    assert run_names(clone(writable)) == {"listed", "stranded"}


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize("arrives_by", ["pull", "push"])
def test_a_pull_notices_an_earlier_head_that_was_put_back_and_written_to(
    sealed, arrives_by, source, root, folder, clone, tmp_path
):
    source.trust_root(root)
    source.seal(root)
    source.push(folder)
    reader = clone(folder, trust=root, sealed=sealed)
    backup = shutil.copytree(reader.path, tmp_path / "backup", ignore=lambda *_: ["local"])
    writer = source if arrives_by == "pull" else reader
    writer.retract("run-0", reason="a bad clock", key=root)
    writer.seal(root)
    writer.push(folder)
    reader.pull()

    shutil.copytree(backup, reader.path, dirs_exist_ok=True)
    for run in manifests.runs(3, first=500):
        reader.add(run)
    assert reader.pull().objects == 3
    assert reader.status().statements == 3


def test_local_merges_do_not_make_a_pull_read_tables_again(source, folder, host, clone):
    source.push(folder)
    reader = clone(host.url)
    for run in manifests.runs(9, first=500):
        reader.add(run)
    reader.gc()
    host.log.clear()
    reader.pull()
    assert [exchange.path for exchange in host.log] == ["/head"]
