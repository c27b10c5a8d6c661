"""kstore removes and replaces only the files that it can tell it wrote."""

import os
import sqlite3
import time
from contextlib import closing, suppress

import pytest

import kstore
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.s3_bucket import S3Transport
from tests.core.sync.helpers import files_in, run_names
from tests.support import manifests
from tests.support.git_hosts import git

THEIRS = b"Someone else wrote this.\n"
DIGEST, TEMPORARY = "ab" * 32, "tmp-0123456789abcdef"
NEIGHBOURS = [
    *(f"summaries/{name}" for name in ("2024-q1.html", DIGEST, TEMPORARY)),
    *(f"packs/{name}" for name in ("starter.zip", DIGEST, TEMPORARY, "tmp-notes.txt")),
    *(TEMPORARY, "tmp-notes-of-january", "probe-0123456789abcdef", "assets/logo.css"),
    *(f"runs/{DIGEST}.html", f"history/{DIGEST[:32]}.js", "local/.gitignore", "local/notes.txt"),
]
"""kstore can work beside these."""
IN_THE_WAY = ["head", "purged", "index.html", "assets/site.css", "local/index.sqlite"]
everywhere = pytest.mark.parametrize("writable", ["folder", "bucket", "branch"], indirect=True)


def plant(url, paths):
    with open_transport(normal_url(url)) as transport:
        for path in paths:
            transport.write_file(path, THEIRS)
        transport.flush()


def changed(url, paths):
    with open_transport(normal_url(url)) as transport:
        return [path for path in paths if transport.read_file(path, 100) != THEIRS]


@pytest.fixture
def source(store, root):
    store.trust_root(root)
    store.add(manifests.setup(), manifests.runs(3))
    store.import_results(b"BenchmarkA 1 5 ns/op\n", revision="v1", project="p", testbed="t")
    return store


@pytest.fixture
def commands(source, root, tmp_path, monkeypatch):
    """Gives every command that writes to a place, at a time when all leftovers count as old."""
    project = tmp_path / "project"
    git(tmp_path, "init", "--quiet", "--initial-branch=main", project)
    (project / "kstore.toml").write_text("site = true\n", encoding="utf-8")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "-m", "Start")
    monkeypatch.chdir(project)

    def later(command):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time: now() + 3 * 24 * 3600)
            command()

    def in_place(url, command):
        with kstore.Store.open(url) as opened:
            opened.trust_root(root)
            command(opened)

    def for_place(url):
        yield lambda: source.push(url)
        source.purge("run-0", reason="it is wrong", key=root)
        yield lambda: source.push(url)
        yield lambda: source.verify_remote(url, repair=True, accept_loss=True)
        yield lambda: later(lambda: source.gc_remote(url))
        yield lambda: kstore.Store.ci(b"BenchmarkA 1 6 ns/op\n", mirror=url)
        if os.path.isabs(url):  # noqa: PTH117
            yield lambda: source.site(url)
            yield lambda: source.bundle(f"{url}/packs/starter.zip")
            yield lambda: kstore.Store.clone(source.path, url).close()
            yield lambda: kstore.Store.init(url).close()
            yield lambda: in_place(url, lambda store: store.repair(accept_loss=True))
            yield lambda: in_place(url, lambda store: later(store.gc))
            yield lambda: in_place(url, lambda store: store.purge("run-1", reason="r", key=root))

    return for_place


@everywhere
def test_every_command_works_beside_strangers_files_and_leaves_them_alone(
    writable, commands, new_store, clone
):
    new_store().push(writable)
    plant(writable, NEIGHBOURS)
    refused = []
    for command in commands(writable):
        try:
            command()
        except kstore.InputError as error:
            refused.append(str(error))
        assert changed(writable, NEIGHBOURS) == []
    assert all("is not a bundle" in why or "is a store already" in why for why in refused)
    assert "run-2" in run_names(clone(writable))
    with open_transport(normal_url(writable)) as transport:
        assert b"kstore site writes" in transport.read_file("index.html", 100)


@everywhere
@pytest.mark.parametrize(
    "paths",
    [NEIGHBOURS + IN_THE_WAY, IN_THE_WAY[1:], ["purged", "index.html", "summaries/2024-q1.html"]],
    ids=["all", "no head", "no local"],
)
def test_a_place_full_of_strangers_files_is_left_as_it_is(writable, paths, commands):
    plant(writable, paths)
    for command in commands(writable):
        with suppress(kstore.KstoreError):
            command()
        assert changed(writable, paths) == []


def test_a_strangers_database_is_not_taken_for_the_mirrors_index(source, root, folder):
    source.push(folder)
    with closing(sqlite3.connect(folder / "local" / "index.sqlite")) as database:
        database.execute("CREATE TABLE customers (name)")
    before = files_in(folder / "local")
    source.purge("run-0", reason="it is wrong", key=root)
    assert "index.sqlite" in source.push(folder).warnings[0]
    assert files_in(folder / "local") == before


def test_a_site_does_not_replace_a_strangers_page_that_has_a_runs_name(source, folder):
    source.site(folder)
    page = next((folder / "runs").iterdir())
    page.write_bytes(THEIRS)
    with pytest.raises(kstore.InputError, match="was not written by kstore"):
        source.site(folder)
    assert page.read_bytes() == THEIRS


def test_pages_spare_strangers_files_in_a_bucket_that_may_not_be_listed(
    bucket, commands, monkeypatch
):
    plant(bucket, ["index.html"])
    monkeypatch.setattr(S3Transport, "list_files", lambda self, folder: [])
    *others, ci = commands(bucket)
    others[0]()
    with pytest.raises(kstore.StoreError, match="was not written by kstore"):
        ci()
    assert changed(bucket, ["index.html"]) == []


@everywhere
def test_kstores_own_leftovers_are_still_removed(writable, source):
    source.push(writable)
    with open_transport(normal_url(writable)) as transport:
        name = transport.list_files("summaries")[0].name
        transport.write_file(f"summaries/{DIGEST}", transport.read_file(f"summaries/{name}", 10**6))
        transport.flush()
    assert source.gc_remote(writable).removed == (f"summaries/{DIGEST}",)
