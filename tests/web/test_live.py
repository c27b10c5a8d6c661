"""The pages that a server asks for one at a time."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kstore.web.site import board, paths
from kstore.web.site.routes import LiveSite
from tests.support import manifests
from tests.web.helpers import group_page, live_page, pages_in, results


def test_every_live_page_of_the_catalog_is_the_built_one(contest, folder):
    contest.add(manifests.runs(301, first=5000))
    contest.add(manifests.run("orphan", workloadDigest="sha256:" + "0" * 64))
    contest.site(folder)
    # A served search asks the API, so its page and its data are other ones.
    searching = ("search", "index.html")
    built = {k: v for k, v in pages_in(folder).items() if not k.startswith(searching)}
    site = LiveSite()
    with ThreadPoolExecutor(4) as threads:
        assert dict(threads.map(lambda path: live_page(contest, path, site), built)) == built


def test_a_server_has_every_address_of_a_built_history(store, folder):
    for day in range(1, 5):
        store.add(results({"parse": 100 * day}, f"v{day}", day=day))
    store.site(folder)
    built, site = [path for path in pages_in(folder) if path.endswith(".html")], LiveSite()
    assert all(live_page(store, path, site) for path in built)


@pytest.mark.parametrize(
    ("path", "content_type"),
    [("", "text/html"), ("assets/site.css", "text/css"), ("assets/site.js", "text/javascript")],
)
def test_content_types(contest, path, content_type):
    assert live_page(contest, path).content_type == f"{content_type}; charset=utf-8"


@pytest.mark.parametrize(
    "path",
    [
        "local/index.sqlite",
        "assets/../templates/base.html",
        "index.html\n",
        f"runs/{'0' * 64}.html",
        f"groups/{'0' * 64}.html",
        f"revisions/{'0' * 32}-{'0' * 32}.html",
        f"history/{'0' * 32}-ff-ff.js",
        paths.dashboard("absent"),
        paths.suite("source:absent"),
        "revisions/index.html",
        "groups/index.1.html",
        "groups/index.2.html",
        "search/0.js",
    ],
)
def test_a_path_that_a_build_does_not_write_has_no_page(contest, path):
    assert live_page(contest, path) is None


def test_a_folder_gives_its_index_as_on_a_file_host(contest):
    assert live_page(contest, "groups/") == live_page(contest, "groups/index.html") is not None


def test_the_front_page_follows_the_store(contest):
    site = LiveSite()
    assert b"5 runs" in live_page(contest, "", site).body
    contest.add(manifests.run("later"))
    assert b"6 runs" in live_page(contest, "", site).body


def test_a_large_group_shows_its_leaders_without_reading_the_rest(store, monkeypatch):
    monkeypatch.setattr(board, "_LARGE_FROM", 30)
    store.add([*manifests.setup(), *manifests.runs(40)])
    path = group_page(store, "run-0")
    with monkeypatch.context() as patch:
        patch.delattr("kstore.core.storage.index.runs.Runs.in_group")
        patch.delattr("kstore.core.ranking.rows.RowMaker._table")
        leaders = live_page(store, path).body.decode()
    whole = live_page(store, re.search(r'"\.\./(groups/\w+\.all\.html)"', leaders)[1]).body.decode()
    assert re.findall(r">run-(\d+)<", leaders) == list(map(str, range(20)))
    assert re.findall(r">run-(\d+)<", whole) == list(map(str, range(40)))


def test_serving_without_the_extra_says_what_to_install():
    script = "import sys; sys.modules['uvicorn'] = None\n"
    script += "import kstore; kstore.Store.memory().serve(port=0)"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert b"InputError: serving needs the `serve` extra" in ran.stderr
