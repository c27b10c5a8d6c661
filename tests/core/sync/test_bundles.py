"""What a bundle holds, and what happens to one that is damaged."""

import os

import pytest

import kstore
from tests.core.sync.helpers import run_names
from tests.support import manifests
from tests.support.damage import flip_byte


def test_a_selection_holds_all_that_its_runs_need_to_verify_and_no_more(store, root, folder, clone):
    runner, thief = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    samples, unrelated = store.add_blob(b"1 2 3", b"unrelated").digests
    evidence = {"rawSamples": {"uri": "samples.txt", "digest": samples}}
    store.add(
        manifests.setup(), manifests.run("claim", evidence=evidence), manifests.run("other", 5)
    )
    store.trust_root(root)
    for key, operator in ((runner, "lab"), (thief, "another lab")):
        store.trust_grant(key, operator=operator, key=root)
    store.rerun("claim", result=manifests.run("second", 1001, day=2), key=runner)
    store.sign("claim", key=thief)
    store.trust_revoke(thief, key=root)

    store.bundle(folder, "claim")
    copy = clone(folder, trust=root)

    assert run_names(copy) == {"claim", "second"}
    assert copy.show("claim").evidence == store.show("claim").evidence == "verified"
    assert copy.verify().incomplete == ()
    assert copy.cat(samples) == b"1 2 3"
    with pytest.raises(kstore.NotFoundError):
        copy.cat(unrelated)


def test_a_superseded_run_travels_with_its_successor(store, root, folder, clone):
    store.add(manifests.run("wrong", 1), manifests.run("right", 2))
    store.trust_root(root)
    store.supersede("wrong", "right", reason="a bad clock", key=root)
    store.bundle(folder, "wrong")
    rows = {row.name: row.ineligible for row in clone(folder, trust=root).log()}
    assert rows == {"wrong": ("SUPERSEDED",), "right": ()}


def test_terms_that_match_nothing_write_nothing(leaderboard, cli, folder):
    assert "nothing matches" in cli("bundle", folder, "gpu:none", code=2).stderr
    assert not folder.exists()


def test_only_a_bundle_is_overwritten(leaderboard, cli, folder):
    folder.write_text("notes")
    assert "not a bundle" in cli("bundle", folder, code=2).stderr
    assert "not a kstore bundle" in cli("pull", folder, code=3).stderr
    assert "not a kstore bundle" in cli("push", folder, code=3).stderr
    assert folder.read_text() == "notes"


def test_damage_anywhere_in_a_bundle_is_noticed(new_store, folder):
    size = new_store(manifests.run()).bundle(folder).bytes
    for offset in range(0, size, 7):
        flip_byte(folder, offset)
        with kstore.Store.memory() as store, pytest.raises(kstore.RemoteError, match=folder.name):
            store.pull(folder)
        flip_byte(folder, offset)


@pytest.mark.parametrize("size", [0, 8, 10, 300, -1])
def test_a_bundle_that_is_cut_short_is_refused(new_store, store, folder, size):
    os.truncate(folder, size % new_store(manifests.run()).bundle(folder).bytes)
    with pytest.raises(kstore.RemoteError, match="bundle"):
        store.pull(folder)
