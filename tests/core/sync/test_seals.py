"""What `--sealed` catches, and what it lets through."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

import kstore
from kstore.core.model.digests import ObjectType, object_id
from kstore.core.storage.packs import checked_objects
from tests.core.sync.helpers import (
    damage_block,
    fingerprint,
    folder_at,
    head_of,
    list_pack,
    run_names,
)
from tests.support import manifests

FORGED = manifests.run("forged", 1)
EMPTY_LIST = b"KSTSEAL\n\0\0\0\1"


@pytest.fixture
def source(store, root):
    store.add(manifests.setup(), manifests.runs(3))
    store.trust_root(root)
    return store


@pytest.fixture
def reader(source, folder, host, clone, root):
    """A sealed clone, over HTTP, of `source` as it was first sealed."""
    source.seal(root)
    source.push(folder)
    return clone(host.url, trust=root, sealed=True)


@pytest.fixture
def in_forty_days(monkeypatch):
    later = (datetime.now(UTC) + timedelta(days=40)).isoformat()
    return lambda: monkeypatch.setattr("kstore.core.sync.seals.now", lambda: later)


def repack(source, folder, without=None):
    """Makes `folder` a new mirror of all but the object with these bytes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder_at(folder).create()
    reader = folder_at(source.path).reader

    def fill(writer):
        for block in (b for pack in head_of(source.path).packs for b in reader.table(pack)):
            if block.type == ObjectType.BLOB:
                objects = [b"".join(reader.blob_chunks(block))]
            else:
                objects = checked_objects(block, reader.stored(block))
            for data in (data for data in objects if data != without):
                if block.type == ObjectType.BLOB:
                    writer.add_blob(block.packed_ids, len(data), [data])
                else:
                    writer.add(block.type, object_id(block.type, data), data)

    return list_pack(folder, fill)


def test_a_run_that_the_mirror_added_stays_out_of_a_first_clone(
    source, root, folder, new_store, cli, tmp_path
):
    cli("seal", "--key", root.openssh().decode())
    source.push(folder)
    new_store(FORGED, manifests.with_metadata(manifests.run("run-0"), name="renamed")).push(folder)
    outcome = cli("clone", folder, tmp_path / "copy", "--sealed", "--trust", root.public.line)
    assert "Left out 2 objects" in outcome.stderr
    with kstore.Store.open(tmp_path / "copy") as copy:
        assert fingerprint(copy) == fingerprint(source)


def test_a_run_in_the_same_block_as_sealed_ones_stays_out(source, root, folder, clone):
    source.seal(root)
    source.add(FORGED)
    repack(source, folder)
    assert "forged" not in run_names(clone(folder, trust=root, sealed=True))


def test_sealed_is_remembered_and_a_later_seal_admits_what_was_left_out(
    source, reader, root, folder
):
    source.add(manifests.run("late", 5))
    source.push(folder)
    pulled = reader.pull()
    assert (pulled.sealed, pulled.objects, pulled.unsealed) == (True, 0, 1)
    assert reader.remote_list()[0].sealed

    assert source.seal(root).objects == 1
    source.push(folder)
    reader.pull()
    assert fingerprint(reader) == fingerprint(source)


def test_a_withheld_retraction_is_caught(source, reader, root, folder, host, clone):
    before = fingerprint(reader)
    source.add(FORGED)
    retraction = source.retract("forged", reason="a bad clock", key=root)
    source.seal(root)
    repack(source, folder, without=source.cat(retraction.digest))
    for attempt in (reader.pull, lambda: clone(host.url, trust=root, sealed=True)):
        with pytest.raises(kstore.SealError, match=f"{host.url}: it withholds 1 object"):
            attempt()
    assert fingerprint(reader) == before


def test_a_retraction_that_is_listed_and_damaged_keeps_its_run_out(source, reader, root, folder):
    before = fingerprint(reader)
    source.add(FORGED)
    source.retract("forged", reason="a bad clock", key=root)
    source.push(folder)
    damage_block(folder, head_of(folder).packs[-1], 1)
    source.seal(root)
    source.push(folder)
    with pytest.raises(kstore.SealError, match="sealed objects are damaged"):
        reader.pull()
    assert fingerprint(reader) == before


def test_a_withheld_earlier_seal_or_list_is_caught(source, root, folder, clone):
    first = source.seal(root)
    source.seal(root)
    for withheld, words in ((source.cat(first.digest), "earlier seal"), (EMPTY_LIST, "the list")):
        repack(source, folder, without=withheld)
        with pytest.raises(kstore.SealError, match=f"{words} .* is withheld"):
            clone(folder, trust=root, sealed=True)


def test_an_expired_seal_is_caught_even_when_the_head_is_unchanged(
    reader, host, clone, root, in_forty_days
):
    host.log.clear()
    assert reader.pull().objects == 0
    assert len(host.log) == 1
    in_forty_days()
    for attempt in (reader.pull, lambda: clone(host.url, trust=root, sealed=True)):
        with pytest.raises(kstore.SealError, match=f"{host.url}: its seal .* expired"):
            attempt()


def test_a_fresh_seal_revives_an_expired_chain(source, reader, root, folder, clone, in_forty_days):
    source.seal(root, expires="1y")
    source.push(folder)
    in_forty_days()
    assert fingerprint(clone(folder, trust=root, sealed=True)) == fingerprint(source)


def test_an_older_seal_is_caught_under_a_new_head_and_on_another_mirror(
    source, reader, root, folder, tmp_path
):
    source.push(tmp_path / "stale")
    source.seal(root)
    source.push(folder)
    reader.pull()
    with kstore.Store.open(tmp_path / "stale") as stale:
        repack(stale, folder)
    for remote in ("origin", tmp_path / "stale"):
        with pytest.raises(kstore.SealError, match="is older than"):
            reader.pull(remote, sealed=True)


def test_a_seal_by_another_key_counts_for_nothing(reader, new_store, folder, clone, root):
    impostor, key = new_store(FORGED), kstore.PrivateKey.generate()
    impostor.trust_root(key)
    impostor.seal(key)
    impostor.push(folder)
    assert reader.pull().objects == 0
    with pytest.raises(kstore.SealError, match="no seal by a root"):
        clone(impostor.path, trust=root, sealed=True)


def test_a_revoked_root_cannot_seal_its_way_in(source, root, new_store, folder, clone):
    stolen = kstore.PrivateKey.generate()
    thief = new_store(FORGED)
    thief.trust_root(stolen)
    thief.seal(stolen)
    thief.push(folder)
    source.trust_revoke(stolen, key=root)
    source.seal(root)
    source.push(folder)
    assert fingerprint(clone(folder, trust=[root, stolen], sealed=True)) == fingerprint(source)


def test_concurrent_seals_are_both_admitted_and_then_joined(source, reader, root, folder, clone):
    other = clone(folder, trust=root)
    for number, store in enumerate((source, other)):
        store.add(manifests.run(f"by-{number}", number + 1))
        store.seal(root)
        store.push(folder)
    reader.pull()
    assert {"by-0", "by-1"} <= run_names(reader)
    source.pull(folder)
    joined = source.seal(root)
    assert (len(joined.previous), joined.objects) == (2, 0)


def test_a_seal_does_not_build_on_one_whose_objects_are_absent(source, root, new_store, clone):
    partial = new_store(source.cat(source.seal(root).digest), manifests.run("own"))
    partial.trust_root(root)
    assert partial.seal(root).previous == ()
    assert fingerprint(clone(partial.path, trust=root, sealed=True)) == fingerprint(partial)


def test_a_failed_sealed_pull_is_still_remembered_until_the_remote_is_removed(
    source, new_store, root
):
    reader = new_store()
    with pytest.raises(kstore.InputError, match="pinned root"):
        reader.pull(source.path, sealed=True)
    reader.trust_root(root)
    for sealed in (True, False):
        with pytest.raises(kstore.SealError, match="no seal"):
            reader.pull(source.path, sealed=sealed)
    reader.remote_remove(str(source.path))
    assert reader.pull(source.path).objects == 8


def test_a_sealed_dry_run_changes_and_remembers_nothing(source, root, new_store):
    source.seal(root)
    source.add(FORGED)
    reader = new_store()
    reader.trust_root(root)
    assert reader.pull(source.path, sealed=True, dry_run=True).objects == 10
    assert reader.pull(source.path).objects == 11


def test_only_a_root_seals(source):
    with pytest.raises(kstore.NotMaintainerError):
        source.seal(kstore.PrivateKey.generate())


@pytest.mark.parametrize("expires", ["", "30", "soon", "-1d", "0d", "999999y", timedelta(0)])
def test_an_expiry_that_is_no_time_ahead_is_refused(source, root, expires):
    with pytest.raises(kstore.InputError):
        source.seal(root, expires=expires)
    assert source.status().statements == 0


def test_every_pull_says_what_it_leaves_out_until_that_is_sealed(source, reader, root, folder):
    source.add(manifests.run("late"))
    source.push(folder)
    assert [reader.pull().unsealed for _ in range(2)] == [1, 1]
    source.seal(root)
    source.push(folder)
    assert [reader.pull().unsealed for _ in range(2)] == [0, 0]


def test_a_seal_after_the_stores_own_does_not_follow_the_chain(
    source, root, folder, clone, monkeypatch
):
    source.seal(root)
    with monkeypatch.context() as patch:
        patch.setattr("kstore.core.sync.sealing.covered_by", None)
        for run in manifests.runs(6, first=10):
            source.add(run)
            assert source.seal(root).objects == 1
    source.push(folder)
    assert fingerprint(clone(folder, trust=root, sealed=True)) == fingerprint(source)


def test_a_seal_does_not_build_on_one_that_a_restored_head_has_lost(source, root, clone, tmp_path):
    first = source.seal(root)
    backup = shutil.copytree(source.path, tmp_path / "backup", ignore=lambda *_: ["local"])
    source.add(FORGED)
    source.seal(root)
    shutil.copytree(backup, source.path, dirs_exist_ok=True)
    source.add(manifests.runs(3, first=10))
    assert source.seal(root).previous == (first.digest,)
    assert fingerprint(clone(source.path, trust=root, sealed=True)) == fingerprint(source)


def test_a_reader_who_pinned_the_first_root_accepts_its_successors_seal(
    source, reader, root, folder, clone
):
    heir = kstore.PrivateKey.generate()
    source.trust_delegate(heir, key=root)
    source.trust_retire(root, key=heir)
    source.seal(heir)
    source.push(folder)
    reader.pull()
    for store in (reader, clone(folder, trust=root, sealed=True)):
        assert fingerprint(store) == fingerprint(source)
