"""`site` as a command: which files it writes, keeps and removes."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kstore
from kstore.core.system import disk
from kstore.web.site import paths
from tests.support import manifests
from tests.web.helpers import group_page, pages_in, reachable, results, run_page, stamps


def test_the_command_says_where_the_front_page_is(contest, cli, folder):
    assert str(folder / "index.html") in cli("site", folder, "--title", "Our kernels").stdout
    assert "<h1>Our kernels</h1>" in (folder / "index.html").read_text(encoding="utf-8")


def test_an_empty_store_has_a_site(store, folder):
    store.site(folder)
    assert "no runs yet" in (folder / "index.html").read_text(encoding="utf-8")


def test_links_reach_every_page_and_none_is_broken(contest, folder):
    for day in range(1, 4):
        contest.add(results({"parse": 100 * day}, f"v{day}", day=day))
    contest.add(manifests.run("orphan", workloadDigest="sha256:" + "0" * 64))
    contest.site(folder)
    pages = pages_in(folder)
    unlinked = {path for path in pages.keys() - reachable(pages) if path.endswith(".html")}
    pairs = [("v1", "v2"), ("v2", "v3"), ("v1", "v3")]
    assert unlinked == {paths.pair("demo", *pair) for pair in pairs}


def test_a_rebuild_of_the_same_store_writes_nothing(contest, cli, folder):
    first = cli.json("site", folder)
    before = stamps(folder)
    second = cli.json("site", folder)
    assert first["written"] == first["files"] == len(pages_in(folder))
    assert (second["written"], second["removed"]) == (0, 0)
    assert stamps(folder) == before


def test_a_new_run_leaves_the_pages_of_other_groups_alone(contest, folder):
    contest.add(manifests.workload(rows=16))
    contest.site(folder)
    before = stamps(folder)
    other = kstore.manifest_digest(manifests.workload(rows=16))
    contest.add(manifests.run("new", workloadDigest=other))
    contest.site(folder)
    after = stamps(folder)
    changed = {path for path in pages_in(folder) if after[path] != before.get(path)}
    assert {path for path in changed if not path.startswith("search/")} == {
        "index.html",
        "groups/index.html",
        "search.html",
        group_page(contest, "new"),
        run_page(contest, "new"),
    }


def test_a_rebuild_mends_pages_that_were_lost_or_damaged(contest, folder):
    contest.site(folder)
    whole = pages_in(folder)
    (folder / run_page(contest, "fast")).unlink()
    (folder / run_page(contest, "slow")).write_bytes(bytes(4096))
    (folder / "index.html").write_text("", encoding="utf-8")
    assert contest.site(folder).written == 3
    assert pages_in(folder) == whole


def test_a_stale_page_goes_and_the_users_files_stay(store, folder):
    store.add(manifests.run("run"))
    store.site(folder)
    pending = folder / group_page(store, "run")
    own = [folder / "CNAME", folder / "groups" / "copy.html", folder / "runs" / f"{'a' * 64}.html"]
    for path in own:
        shutil.copy(pending, path)
    (folder / "runs" / "notes").mkdir()

    store.add(manifests.setup())
    assert store.site(folder).removed
    assert not pending.exists()
    assert (folder / group_page(store, "run")).exists()
    assert all(path.exists() for path in own)


def test_someone_elses_front_page_is_refused_before_anything_is_written(contest, cli, folder):
    folder.mkdir()
    (folder / "index.html").write_text("mine", encoding="utf-8")
    assert "index.html was not written by kstore" in cli("site", folder, code=2).stderr
    assert [(path.name, path.read_text(encoding="utf-8")) for path in folder.iterdir()] == [
        ("index.html", "mine")
    ]


@pytest.mark.parametrize("place", [".", "..", "local/site"])
def test_a_folder_that_overlaps_the_store_is_refused(contest, place):
    with pytest.raises(kstore.InputError, match="must not be published"):
        contest.site(contest.path / place)


@pytest.mark.parametrize("name", ["", "a\0b", "s3://bucket/site"])
def test_a_name_that_is_no_folder_is_refused(contest, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kstore.InputError, match="folder"):
        contest.site(name)
    assert list(tmp_path.iterdir()) == [contest.path]


def test_another_store_is_refused(contest, folder):
    with kstore.Store.init(folder) as other:
        other.add(manifests.run())
    with pytest.raises(kstore.InputError, match="holds a store"):
        contest.site(folder)


def test_a_file_in_the_way_is_named(contest, cli, folder):
    folder.write_text("", encoding="utf-8")
    assert f"{folder} is a file" in cli("site", folder, code=2).stderr
    folder.unlink()
    folder.mkdir()
    (folder / "runs").write_text("", encoding="utf-8")
    assert str(folder / "runs") in cli("site", folder, code=3).stderr


def test_the_site_is_a_mirror_without_the_stores_local_files(contest, folder, tmp_path):
    contest.site(folder)
    contest.add(manifests.run("later", 500))
    contest.site(folder)
    assert not (folder / "local").exists()
    with kstore.Store.clone(folder, tmp_path / "clone") as clone:
        assert clone.status().fingerprint == contest.status().fingerprint


def test_a_site_that_was_opened_as_a_store_can_be_built_again(contest, folder):
    contest.site(folder)
    with kstore.Store.open(folder) as mirror:
        assert mirror.status().runs == 5
    assert contest.site(folder).written == 0


def test_builds_that_race_leave_a_whole_site(contest, cli, folder):
    with ThreadPoolExecutor(3) as threads:
        builds = list(threads.map(lambda _: cli.process("site", folder, "--json").json, range(3)))
    assert sorted(build["written"] for build in builds) == [0, 0, len(pages_in(folder))]


def test_a_store_in_memory_has_the_same_pages(contest, folder, tmp_path):
    contest.site(folder)
    with kstore.Store.memory(workers=2) as memory:
        memory.pull(contest.path)
        memory.site(tmp_path / "other")
    assert pages_in(tmp_path / "other") == pages_in(folder)


def test_workers_write_what_one_process_writes(store, folder):
    for day in range(1, 21):
        store.add(results({f"case-{n}": 100 + n + day for n in range(20)}, f"v{day}", day=day))
    files = store.site(folder).files
    with kstore.Store.open(store.path, workers=2) as shared:
        again = shared.site(folder)
    assert (again.files, again.written) == (files, 0)


def test_an_add_during_a_shared_build_neither_blocks_it_nor_shows_in_it(store, cli, folder):
    store.add([*manifests.setup(), *manifests.runs(1100)])
    read_head = (store.path / "head").read_bytes
    head, adding = read_head(), []

    def add_once(task, done, total):
        if task == "Writing pages" and not adding:
            late = json.dumps(manifests.run("late", 1)).encode()
            adding.append(threads.submit(cli.process, "add", "-", stdin=late))
            while disk.when_free(read_head) == head and not adding[0].done():
                time.sleep(0.01)

    with (
        ThreadPoolExecutor(1) as threads,
        kstore.Store.open(store.path, workers=2, progress=add_once) as shared,
    ):
        shared.site(folder)
    assert adding[0].result().code == 0
    assert "1,100 runs" in (folder / "index.html").read_text(encoding="utf-8")
    assert store.status().runs == 1101


def test_only_a_given_checkout_has_its_settings_read(contest, project, folder, cli):
    (project.folder / "kstore.toml").write_text("no = such", encoding="utf-8")
    assert contest.site(folder).written
    contest.serve(port=0).close()
    with pytest.raises(kstore.InputError, match=r"kstore\.toml"):
        contest.site(folder, checkout=".")
    with pytest.raises(kstore.InputError, match=r"kstore\.toml"):
        contest.serve(port=0, checkout=".")
    assert "kstore.toml" in cli("site", folder, code=2).stderr
