"""Packs that the head does not list, and the folder that git must not see."""

import shutil
import subprocess

import pytest

from kstore import Store
from kstore.core.storage.folder import PackFolder
from tests.support import manifests as make
from tests.support.damage import flip_byte


def test_verify_names_what_an_older_head_forgot_and_a_repair_adopts_it(store, cli):
    store.add(make.runs(1))
    older = (store.path / "head").read_bytes()
    store.add(make.runs(2))
    store.add_blob(b"log")
    whole = store.status().fingerprint
    (store.path / "head").write_bytes(older)
    for flags in ([], ["--quick"]):
        found = cli.json("verify", *flags, code=1)
        assert len(found["unlisted"]) == 2
    assert "holds 1 object that the store lacks" in cli("verify", code=1).stdout
    assert "Adopted 2 objects" in cli("verify", "--repair").stdout
    assert store.status().fingerprint == whole


def test_an_older_head_whose_packs_were_merged_away_is_not_called_lost(store, cli):
    store.add(make.runs(1))
    older = (store.path / "head").read_bytes()
    store.add(make.runs(2))
    store.gc()
    whole = store.status().fingerprint
    (store.path / "head").write_bytes(older)
    assert "Unlisted packs hold 2 objects" in cli("verify", "--repair", code=1).stdout
    cli("verify", "--repair", "--accept-loss")
    assert store.status().fingerprint == whole


def test_a_repair_takes_damaged_objects_from_an_unlisted_pack(store, tmp_path):
    store.add(make.runs(2))
    flip_byte(next((store.path / "packs").iterdir()), 60)
    with Store.init(tmp_path / "other") as other:
        other.add(make.runs(3))
    shutil.copytree(other.path / "packs", store.path / "packs", dirs_exist_ok=True)
    found = store.verify(repair=True)
    assert (found.ok, found.repaired.packs, found.repaired.adopted) == (True, 1, 1)
    assert len(store.log()) == 3


def test_what_a_crash_left_of_an_unacknowledged_write_is_no_problem(store, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(PackFolder, "publish", lambda folder, writer: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            store.add(make.run())
    assert len(list((store.path / "packs").iterdir())) == 1
    found = store.verify(repair=True)
    assert (found.ok, found.repaired.adopted, store.log()) == (True, 0, [])


def _checked_out(source, path):
    shutil.copytree(source.path, path, ignore=shutil.ignore_patterns("local"))
    with Store.open(path) as opened:
        opened.log()


@pytest.mark.parametrize(
    "make_store",
    [
        lambda source, path: Store.init(path).close(),
        lambda source, path: Store.clone(source.path, path).close(),
        lambda source, path: source.push(path),
        _checked_out,
    ],
    ids=["init", "clone", "push", "checkout"],
)
def test_local_ignores_itself_in_git_however_it_came_to_be(leaderboard, tmp_path, make_store):
    work = tmp_path / "work"
    subprocess.run(["git", "init", "-q", work], check=True)
    make_store(leaderboard, work / "store")
    listing = ["git", "-C", work, "ls-files", "--others", "--exclude-standard"]
    seen = subprocess.run(listing, check=True, capture_output=True, text=True).stdout.split()
    assert (work / "store" / "local").is_dir()
    assert {name.split("/")[1] for name in seen} <= {"head", "packs"}
    assert "store/head" in seen
