"""A purge reaches mirrors, and what it removed stays gone."""

import pytest

import kstore
from kstore.core.storage.packs import PACK_MAGIC, PackReader, split_block
from kstore.core.sync.mirror import Mirror
from kstore.core.sync.mirror_writer import MirrorWriter
from kstore.core.sync.push import push
from kstore.core.sync.transports import normal_url, open_transport
from tests.core.sync.helpers import (
    add_unchecked,
    damage_block,
    files_in,
    fingerprint,
    folder_at,
    head_of,
    run_names,
)
from tests.support import manifests
from tests.support.damage import flip_byte

LEAKY = manifests.with_metadata(manifests.run("leaky", 5), description="token=hunter2")


@pytest.fixture
def source(store, root):
    store.add(manifests.setup(), manifests.runs(3), LEAKY)
    store.trust_root(root)
    return store


def purge(store, key):
    store.purge("leaky", reason="it holds a token", key=key)


def has_secret(url):
    """Reads the packs themselves, so that no filter can hide what the mirror holds."""
    with open_transport(normal_url(url)) as transport:
        mirror = Mirror(transport)
        packs = {pack.name: pack for pack in mirror.head.packs}
        assert {file.name for file in transport.list_files("packs")} <= packs.keys()
        reader = PackReader(lambda name, *span: mirror.read(packs[name], *span))
        blocks = [b for pack in packs.values() for b in reader.table(pack) if b.type.name != "BLOB"]
        return any(b"hunter2" in data for b in blocks for data in split_block(b, reader.stored(b)))


def test_a_secret_stays_gone_after_an_old_clone_pushes_and_a_sealed_clone_works(
    source, root, writable, folder, clone
):
    if writable.startswith("http"):
        with kstore.Store.open(folder) as served:
            served.trust_root(root)
    source.seal(root)
    source.push(writable)
    old, sealed = clone(writable), clone(writable, trust=root, sealed=True)
    assert has_secret(writable)

    purge(source, root)
    pushed = source.push(writable)
    assert not has_secret(writable)
    assert any("history" in warning for warning in pushed.warnings) == writable.startswith("git+")

    old.add(manifests.run("later", 77))
    pushed = old.push()
    assert pushed.objects == 1
    assert root.public.fingerprint in pushed.warnings[0]
    assert not has_secret(writable)

    sealed.pull()
    for reader in (sealed, clone(writable, trust=root, sealed=True)):
        assert fingerprint(reader) == fingerprint(source)
    assert len(source.seal(root).previous) == 1


def test_an_old_clone_with_the_root_follows_a_delegation_that_it_has_not_pulled(
    source, root, folder, clone
):
    source.push(folder)
    old, heir = clone(folder, trust=root), kstore.PrivateKey.generate()
    source.trust_delegate(heir, key=root)
    source.seal(heir)
    purge(source, heir)
    source.push(folder)
    assert old.push().objects == 0
    assert not has_secret(folder)
    assert fingerprint(clone(folder, trust=root, sealed=True)) == fingerprint(source)


def test_a_variant_that_the_purger_never_saw_is_cleaned_too(source, root, folder, new_store):
    source.push(folder)
    other = new_store(manifests.with_metadata(LEAKY, name="renamed"))
    other.push(folder)
    purge(source, root)
    assert source.push(folder).purged == 2
    assert other.push(folder).objects == 0
    assert not has_secret(folder)


def test_what_a_pusher_puts_back_regardless_is_cleaned_again(source, root, folder):
    purge(source, root)
    source.push(folder)
    writer = folder_at(folder).writer()
    add_unchecked(writer, LEAKY)
    folder_at(folder).publish(writer)
    assert "still holds 1 purged object" in source.verify_remote(folder).problems[0]
    assert source.push(folder).purged == 1
    assert source.verify_remote(folder).ok
    assert not has_secret(folder)


def test_a_push_that_races_with_the_cleaning_puts_nothing_back(
    source, root, folder, new_store, clone, monkeypatch
):
    new_store().push(folder)
    purge(source, root)
    send = MirrorWriter.send

    def send_then_purge(writer, outgoing):
        send(writer, outgoing)
        monkeypatch.setattr(MirrorWriter, "send", send)
        source.push(folder)

    monkeypatch.setattr(MirrorWriter, "send", send_then_purge)
    new_store(LEAKY, manifests.run("later", 77)).push(folder)
    assert not has_secret(folder)
    assert "later" in run_names(clone(folder))


@pytest.mark.parametrize("writable", ["folder", "bucket", "branch"], indirect=True)
def test_two_purges_that_are_pushed_at_once_both_stay_on_the_list(
    source, root, writable, clone, monkeypatch
):
    source.push(writable)
    rival, old = clone(writable, trust=root), clone(writable)
    purge(source, root)
    rival.purge("run-0", reason="it is wrong", key=root)
    with open_transport(normal_url(writable)) as transport:
        overtaken = []

        def after_the_rival(write):
            def late_write(path, *contents):
                if path == "purged" and not overtaken:
                    overtaken.append(rival.push(writable))
                return write(path, *contents)

            return late_write

        for name in {"write_file", "swap_file"}.intersection(dir(transport)):
            monkeypatch.setattr(transport, name, after_the_rival(getattr(transport, name)))
        push(source._repository, transport)
    assert overtaken
    assert old.push(writable).objects == 0
    assert run_names(clone(writable)) == {"run-1", "run-2"}


def test_a_cleaning_that_is_cut_off_is_finished_by_the_next_push(source, root, folder, monkeypatch):
    source.push(folder)
    purge(source, root)
    with monkeypatch.context() as patch:
        patch.setattr(MirrorWriter, "remove", None)
        with pytest.raises(TypeError):
            source.push(folder)
    assert len(list((folder / "packs").iterdir())) > len(head_of(folder).packs)
    source.push(folder)
    assert not has_secret(folder)


def test_a_pack_that_cannot_be_cleaned_fails_the_push_until_it_is_repaired(source, root, folder):
    source.push(folder)
    damage_block(folder, head_of(folder).packs[0], 0)
    purge(source, root)
    with pytest.raises(kstore.RemoteError, match="purged objects may remain"):
        source.push(folder)
    assert source.verify_remote(folder, repair=True).repaired
    source.push(folder)
    assert not has_secret(folder)


def test_a_folder_mirrors_index_and_half_written_packs_are_cleared(source, root, folder):
    source.push(folder)
    with kstore.Store.open(folder) as opened:
        assert "leaky" in run_names(opened)
    (folder / "packs" / "tmp-0123456789abcdef").write_bytes(PACK_MAGIC + b"leaky")
    purge(source, root)
    source.push(folder)
    assert not any(b"leaky" in data for data in files_in(folder).values())


def test_a_purged_revision_leaves_the_summaries(store, root, folder):
    store.trust_root(root)
    store.import_results(b"BenchmarkA 1 5 ns/op\n", revision="hunter2", project="p", testbed="t")
    store.push(folder)
    before = set((folder / "summaries").iterdir())
    store.purge(containing="hunter2", reason="it holds a token", key=root)
    store.push(folder)
    assert before.isdisjoint((folder / "summaries").iterdir())
    assert not has_secret(folder)


@pytest.fixture
def stranger(source, new_store):
    """A copy of `source` that has pinned a key of its own, and purged with it."""
    store, key = new_store(), kstore.PrivateKey.generate()
    store.pull(source.path)
    store.trust_root(key)
    purge(store, key)
    return store


def test_a_strangers_purge_changes_nothing_in_a_store_or_on_a_server(
    source, stranger, served, clone
):
    assert "not cleaned" in stranger.push(source.path).warnings[0]
    assert "leaky" in run_names(source)
    source.push(served)
    assert "keeps those objects" in stranger.push(served).warnings[0]
    assert "leaky" in run_names(clone(served))


def test_a_strangers_purge_does_not_hold_back_a_maintainer_or_excuse_a_mirror(
    source, stranger, root, folder, clone
):
    source.seal(root)
    source.push(folder)
    stranger.push(folder)
    with pytest.raises(kstore.SealError, match="withholds 1 object"):
        clone(folder, trust=root, sealed=True)
    assert "1 object went there despite" in source.push(folder).warnings[0]
    assert "leaky" in run_names(clone(folder, trust=root, sealed=True))


def test_a_damaged_list_stops_only_a_pusher_who_cannot_judge(source, root, folder, new_store):
    purge(source, root)
    source.push(folder)
    flip_byte(folder / "purged", 80)
    old = new_store(LEAKY)
    with pytest.raises(kstore.RemoteError, match="purged is damaged"):
        old.push(folder)
    source.push(folder)
    assert old.push(folder).objects == 0


@pytest.mark.parametrize("sealed", [False, True])
def test_a_mirror_that_was_not_cleaned_is_not_fetched_from_for_ever(
    sealed, source, root, folder, host
):
    source.seal(root)
    source.push(folder)
    purge(source, root)
    for _ in range(2):
        host.log.clear()
        assert source.pull(host.url, sealed=sealed).objects == 0
    assert [exchange.path for exchange in host.log] == ["/head"]
    assert "leaky" not in run_names(source)


def test_objects_come_back_once_their_purge_is_void(source, root, folder, clone):
    thief = kstore.PrivateKey.generate()
    source.push(folder)
    reader = clone(folder, trust=[root, thief])
    purge(reader, thief)
    assert reader.pull().objects == 0
    reader.trust_revoke(thief, key=root)
    assert reader.pull().objects == 1
    assert "leaky" in run_names(reader)


def test_a_bundle_carries_the_purge_and_an_old_bundle_brings_nothing_back(
    source, root, clone, tmp_path
):
    old = source.bundle(tmp_path / "old.bundle").path
    reader = clone(old, trust=root)
    purge(source, root)
    reader.pull(source.bundle(tmp_path / "new.bundle", "run-0").path)
    assert reader.pull(old).objects == 0
    assert "leaky" not in run_names(reader)
