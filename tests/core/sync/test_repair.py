"""`verify --repair`."""

import os
import shutil

import pytest

import kstore
from tests.core.sync.helpers import (
    add_unchecked,
    damage_block,
    files_in,
    fingerprint,
    head_of,
    list_pack,
    run_names,
)
from tests.support import manifests
from tests.support.damage import flip_byte

HARMS = {
    "a block": lambda path, pack: damage_block(path, pack, 0),
    "the table": lambda path, pack: flip_byte(path / pack.path, -50),
    "all but the start": lambda path, pack: os.truncate(path / pack.path, pack.size // 4),
    "the whole file": lambda path, pack: (path / pack.path).unlink(),
}


@pytest.fixture
def before(store, folder, root):
    """Fills `store` with three packs, mirrors it in `folder`, and gives its fingerprint."""
    renamed = manifests.with_metadata(manifests.run("run-0"), name="renamed")
    store.add(manifests.setup(), manifests.runs(300), renamed)
    store.add_blob(os.urandom(3000))
    store.trust_root(root)
    store.retract("run-1", reason="a bad clock", key=root)
    store.push(folder)
    return fingerprint(store)


def lose(store, *names):
    for name in names:
        (store.path / name).unlink()


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(
    "also_lost", [[], ["head"], ["local/index.sqlite"], ["head", "local/index.sqlite"]]
)
def test_a_mirror_restores_a_damaged_pack(store, cli, folder, before, harm, also_lost):
    HARMS[harm](store.path, head_of(store.path).packs[0])
    lose(store, *also_lost)
    cli("verify", code=1)
    report = cli.json("verify", "--repair", "--from", folder)
    assert report["ok"]
    assert report["repaired"]["headRebuilt"] == ("head" in also_lost)
    assert fingerprint(store) == before
    assert "run-0" in run_names(store)
    assert cli.json("verify")["problems"] == []


def test_a_blob_is_restored(store, folder, before):
    damage_block(store.path, head_of(store.path).packs[1], 0)
    assert store.verify(repair=True, remote=folder).repaired.fetched == 1
    assert fingerprint(store) == before


@pytest.mark.parametrize("harm", HARMS)
def test_only_what_was_lost_is_fetched(store, folder, before, new_store, harm):
    new_store(manifests.run("elsewhere", 5)).push(folder)
    HARMS[harm](store.path, head_of(store.path).packs[0])
    assert store.verify(repair=True, remote=folder).ok
    assert fingerprint(store) == before


@pytest.mark.parametrize("harm", [lambda head: head.unlink(), lambda head: flip_byte(head, 20)])
def test_a_lost_head_is_rebuilt_without_a_mirror(store, cli, before, harm):
    harm(store.path / "head")
    shutil.rmtree(store.path / "local")
    assert "Rebuilt the head" in cli("verify", "--repair").stdout
    assert fingerprint(store) == before


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_lost_table_is_rebuilt_without_a_mirror(store, before, position):
    HARMS["the table"](store.path, head_of(store.path).packs[position])
    lose(store, "local/index.sqlite")
    assert store.verify(repair=True).ok
    assert fingerprint(store) == before


@pytest.mark.parametrize("harm", ["a block", "all but the start", "the whole file"])
def test_loss_is_never_hidden_and_a_later_repair_still_works(
    store, cli, folder, before, new_store, harm
):
    pack = head_of(store.path).packs[0]
    HARMS[harm](store.path, pack)
    packs = files_in(store.path / "packs")
    for source in ([], ["--from", new_store(manifests.run("unrelated", 5)).path]):
        assert "could not be recovered" in cli("verify", "--repair", *source, code=1).stdout
    assert files_in(store.path / "packs") == packs
    cli("verify", "--repair", "--from", folder)
    assert fingerprint(store) == before


def test_no_head_is_written_that_would_hide_an_unreadable_pack(store, before):
    HARMS["all but the start"](store.path, head_of(store.path).packs[0])
    lose(store, "head", "local/index.sqlite")
    assert "may be lost" in store.repair().unrecovered[0]
    assert not (store.path / "head").exists()


def test_accepted_loss_keeps_the_rest_and_a_pull_brings_the_objects_back(store, folder, before):
    pack = head_of(store.path).packs[0]
    lost = len(damage_block(store.path, pack, 1).ids)
    found = store.verify(repair=True, accept_loss=True)
    assert found.ok
    assert found.repaired.unrecovered == (f"{pack.path}: {lost} objects could not be recovered",)
    assert (store.path / found.repaired.set_aside[0]).stat().st_size == pack.size
    assert store.pull(folder).objects == lost
    assert fingerprint(store) == before


def test_an_invalid_object_can_be_given_up(store, before):
    list_pack(store.path, lambda writer: add_unchecked(writer, b"{}"))
    assert not store.verify(repair=True).ok
    assert store.verify(repair=True, accept_loss=True).ok
    assert fingerprint(store) == before


def test_a_repair_from_a_sealed_remote_admits_nothing_unsealed(
    store, folder, before, root, new_store
):
    store.seal(root)
    store.push(folder)
    store.remote_add("origin", folder, sealed=True)
    sealed = fingerprint(store)
    new_store(manifests.run("forged", 1)).push(folder)
    HARMS["the whole file"](store.path, head_of(store.path).packs[0])
    lose(store, "local/index.sqlite")
    assert store.verify(repair=True, remote="origin").ok
    assert fingerprint(store) == sealed


def test_a_sound_store_is_left_alone_and_no_mirror_is_asked(store, before, host):
    head = head_of(store.path)
    assert store.repair(host.url) == kstore.Repaired()
    assert (head_of(store.path), host.log) == (head, [])


@pytest.mark.parametrize("flags", [["--from", "x"], ["--accept-loss"], ["--repair", "--quick"]])
def test_flags_that_do_not_go_together_are_refused(cli, flags):
    assert "--repair" in cli("verify", *flags, code=2).stderr


@pytest.mark.parametrize("lost", ["head", "packs"])
def test_a_damaged_store_is_found_and_not_the_one_above_it(leaderboard, tmp_path, lost):
    kstore.Store.init(tmp_path / ".kstore").close()
    kstore.Store.clone(leaderboard.path, tmp_path / "copy").close()
    (tmp_path / "copy" / lost).rename(tmp_path / lost)
    with kstore.Store.find(tmp_path / "copy") as found:
        assert not found.verify().ok
        assert found.verify(repair=True, remote="origin").ok
        assert found.status().fingerprint == leaderboard.status().fingerprint
