"""Naming remotes, and the commands as a user meets them."""

import shlex
import shutil
import subprocess
import sys

import pytest

import kstore
from kstore.core.sync.push import push
from kstore.core.sync.transports import open_transport
from tests.core.sync.helpers import damage_block, files_in, fingerprint, head_of
from tests.support import manifests
from tests.support.program import Program


def test_remotes_are_added_listed_and_removed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("remote", "add", "backup", "mirror")
    cli("remote", "add", "public", "https://evidence.example/store/", "--sealed")
    assert cli.json("remote", "list") == [
        {"name": "backup", "url": str(tmp_path / "mirror"), "sealed": False},
        {"name": "public", "url": "https://evidence.example/store", "sealed": True},
    ]
    assert "exists" in cli("remote", "add", "backup", "other", code=2).stderr
    assert "name one of backup, public" in cli("push", code=2).stderr
    assert "did you mean 'public'" in cli("remote", "remove", "publik", code=2).stderr
    cli("remote", "remove", "public")
    assert cli.json("push")["created"]
    assert (tmp_path / "mirror" / "head").exists()


@pytest.mark.parametrize(
    "url",
    [
        "https://user:hunter2@evidence.example",
        "https://evidence.example/?token=hunter2",
        "s3://key:hunter2@bucket",
        "s3://key:hunter2/more@bucket",
        "ftp://evidence.example",
        "folder://somewhere",
        "https://",
        "evidence.example:8750",
        "user:hunter2@evidence.example",
        "git@evidence.example:team/store",
        "s3:/bucket",
        "https//evidence.example",
        "",
    ],
)
def test_a_url_that_is_unknown_or_holds_a_secret_is_refused(cli, url):
    assert "hunter2" not in cli("remote", "add", "origin", url, code=2).stderr
    assert cli.json("remote", "list") == []


@pytest.mark.parametrize("name", ["", "../up", "a b", "a\nb"])
def test_an_odd_name_is_refused(store, name):
    with pytest.raises(kstore.InputError, match="name"):
        store.remote_add(name, "mirror")


def test_a_missing_origin_is_not_taken_for_a_new_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "kstore remote add origin" in cli("push", "origin", code=2).stderr


@pytest.mark.parametrize("typed", ["orign", "Origin", "orgin"])
def test_a_mistyped_name_is_not_taken_for_a_new_folder(cli, tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    cli("remote", "add", "origin", "mirror")
    assert "did you mean 'origin'" in cli("push", typed, code=2).stderr
    assert not (tmp_path / typed).exists()
    assert cli.json("push", f"./{typed}")["created"]
    assert not cli.json("push", typed)["created"]
    assert cli.json("push", "backup")["created"]


def test_a_folder_may_have_a_colon_in_its_name(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli.json("push", "./12:00")["created"]
    assert cli.json("pull", "12:00")["remote"] == str(tmp_path / "12:00")


def test_damaged_remotes_are_an_error_and_a_damaged_ledger_is_not(leaderboard, clone):
    copy = clone(leaderboard.path)
    (state,) = (copy.path / "local" / "mirrors").glob("*/state.json")
    state.write_text('{"endpoint": "", "counter": []')
    assert copy.pull().objects == 0
    (copy.path / "local" / "remotes.json").write_text("[]")
    with pytest.raises(kstore.StoreError, match=r"remotes\.json is damaged"):
        copy.pull(leaderboard.path)


def test_a_store_whose_head_was_put_back_pulls_again(leaderboard, new_store):
    reader = new_store()
    backup = (reader.path / "head").read_bytes()
    reader.pull(leaderboard.path)
    (reader.path / "head").write_bytes(backup)
    reader.pull(leaderboard.path)
    assert fingerprint(reader) == fingerprint(leaderboard)


def test_a_mirror_that_was_made_anew_is_followed(leaderboard, folder, clone, new_store):
    leaderboard.push(folder)
    copy = clone(folder)
    shutil.rmtree(folder)
    new_store(manifests.run()).push(folder)
    assert copy.pull().objects == 1
    assert leaderboard.push(folder).objects == copy.cloned.objects


def test_a_folder_that_contains_a_store_is_a_remote(leaderboard, tmp_path, clone):
    kstore.Store.init(tmp_path / "project" / ".kstore").close()
    leaderboard.push(tmp_path / "project")
    assert not (tmp_path / "project" / "head").exists()
    assert fingerprint(clone(f"file://{tmp_path}/project")) == fingerprint(leaderboard)


def test_a_push_leaves_other_files_alone_and_publishes_nothing_local(leaderboard, folder, root):
    folder.mkdir()
    (folder / "index.html").write_text("mine")
    leaderboard.trust_root(root)
    leaderboard.push(folder)
    names = {path.relative_to(folder).as_posix() for path in files_in(folder)} - {"local/lock"}
    own = {"head", "local/.gitignore", head_of(folder).packs[0].path}
    assert names == {"index.html", *own}


def test_dry_runs_write_nothing(leaderboard, cli, folder, new_store):
    other = new_store(manifests.run())
    before = files_in(leaderboard.path)
    assert "Would push" in cli("push", folder, "--dry-run").stdout
    assert "Would pull 1 object" in cli("pull", other.path, "--dry-run").stdout
    assert not folder.exists()
    assert files_in(leaderboard.path) == before


def test_damage_in_the_store_is_not_pushed(leaderboard, folder):
    damage_block(leaderboard.path, head_of(leaderboard.path).packs[0], 0)
    with pytest.raises(kstore.DamagedError, match="the block at byte"):
        leaderboard.push(folder)
    assert head_of(folder).packs == ()


def test_a_large_table_is_fetched_for_one_push_only(new_store, served):
    store = new_store(manifests.runs(1000))
    store.push(served)
    read = []
    for run in manifests.runs(2, first=1000):
        store.add(run)
        with open_transport(served) as transport:
            push(store._repository, transport)
        read.append(transport.received)
    assert read[1] < 2000 < 32 * 1000 < read[0]


def test_clone_names_untrusted_keys_and_how_to_pin_one(leaderboard, cli, root, tmp_path):
    leaderboard.trust_root(root)
    leaderboard.trust_grant(kstore.PrivateKey.generate(), operator="lab", key=root)
    lines = cli("clone", leaderboard.path, tmp_path / "a copy").stdout.splitlines()
    assert f"{root.public.fingerprint} signed 1 grant" in lines[-2]
    cli(*shlex.split(lines[-1])[1:])
    assert len(Program(tmp_path / "a copy").json("trust", "list")) == 2
    pinned = cli.json("clone", leaderboard.path, tmp_path / "b", "--trust", root.public.line)
    assert pinned["untrustedKeys"] == []


def test_clone_never_touches_what_is_there(leaderboard, cli, folder):
    folder.mkdir()
    cli("clone", folder.parent / "nowhere", folder, code=3)
    assert list(folder.iterdir()) == []
    (folder / "notes").write_text("mine")
    assert "not an empty folder" in cli("clone", leaderboard.path, folder, code=2).stderr
    assert "kstore pull" in cli("clone", folder, leaderboard.path, code=2).stderr
    assert list(folder.iterdir()) == [folder / "notes"]


def test_progress_is_reported(leaderboard, tmp_path, folder):
    heard = {}

    def progress(task, done, total):
        heard[task] = done == total

    with kstore.Store.clone(leaderboard.path, tmp_path / "copy", progress=progress) as copy:
        copy.push(folder)
    assert heard == {"Fetching": True, "Checking": True, "Sending": True}


def test_a_pull_with_nothing_new_loads_no_validator_and_no_network_library(leaderboard, clone):
    program = "import kstore, sys; kstore.Store.open(sys.argv[1]).pull(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, clone(leaderboard.path).path])
    assert {b"jsonschema_rs", b"cryptography", b"urllib3", b"tempfile"}.isdisjoint(loaded.split())


_SYNC_AND_VERIFY = """
import kstore, sys
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and print("a-process"))
with kstore.Store.clone(sys.argv[1], "copy") as store:
    assert store.push("mirror").objects and store.pull("mirror") and store.verify().ok
print(*sys.modules)
"""


def test_pull_push_and_verify_need_only_the_core_and_no_project(leaderboard, tmp_path):
    (tmp_path / "kstore.toml").write_text("[broken", encoding="utf-8")
    command = [sys.executable, "-c", _SYNC_AND_VERIFY, leaderboard.path]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert "kstore.core.sync.push" in printed
    assert [w for w in printed if w.startswith(("kstore.bench", "kstore.web", "a-process"))] == []
