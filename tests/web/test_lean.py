"""Lean builds, and how they continue an earlier build from recent results."""

import pytest

import kstore
from kstore.bench.ci.job import publish_pages
from kstore.bench.settings import Settings
from kstore.store import _page_changes
from kstore.web.site import files as paths
from kstore.web.site import publishing
from kstore.web.site.projects.series import RECENT_REVISIONS
from tests.support import manifests
from tests.support.importing import data_js, go
from tests.web.helpers import chart_points, open_chart, pages_in, results, run_page, text_of

SECRET = "hunter2secret"


def add_version(store, number, **more):
    """`parse` doubles at the versions 5 and 52."""
    time = 1000 * (1 + (number >= 5)) * (1 + (number >= 52)) + number % 3
    store.import_results(
        go(Parse=time, **more),
        project="demo",
        revision=f"v{number}",
        observed_at=f"2026-01-01T{number // 60:02}:{number % 60:02}:00Z",
    )


@pytest.fixture
def long_history(store, folder):
    """Fifty versions with their lean pages. Only the second has a benchmark with a secret."""
    for number in range(50):
        add_version(store, number, **({SECRET.title(): 1} if number == 1 else {}))
    store.site(folder, lean=True)
    return store


def job(folder, number=None):
    """Does what a CI job does, and tells whether it got by with recent results."""
    were_partial = []

    def changes(transport, whole):
        with kstore.Store.memory() as store:
            store.pull(folder, recent=None if whole else RECENT_REVISIONS)
            were_partial.append(store.is_partial)
            return _page_changes(store._repository, transport, Settings())

    with kstore.Store.memory() as store:
        store.pull(folder, recent=RECENT_REVISIONS)
        if number is not None:
            add_version(store, number)
            store.push(folder)
    publish_pages(str(folder), changes)
    return were_partial[-1]


def test_lean_writes_no_page_for_imported_runs_but_keeps_the_others(contest, cli, folder):
    contest.add(results({"parse": 100}, "v1", day=7))
    cli("site", folder, "--lean")
    runs = {path for path in pages_in(folder) if path.startswith("runs/")}
    assert runs == {run_page(contest, n) for n in ("slow", "tied-a", "tied-b", "fast", "broken")}
    assert cli.json("site", folder, "--lean")["written"] == 0
    cli("site", folder)
    assert (folder / run_page(contest, "run-7-3")).exists()


@pytest.mark.parametrize("builder", ["job", "recent store", "whole store"])
def test_a_rebuild_keeps_older_points_changes_and_files(
    long_history, folder, visit, builder, monkeypatch
):
    monkeypatch.setattr("kstore.web.site.projects.project._MOST_RUNS_READ_AGAIN", 0)
    before = {path for path, body in pages_in(folder).items() if b'"values"' in body}
    for number in range(50, 56):
        add_version(long_history, number)
        if builder == "job":
            assert job(folder, number)
        elif builder == "whole store":
            long_history.site(folder, lean=True)
        else:
            with kstore.Store.memory() as recent:
                recent.pull(folder, recent=RECENT_REVISIONS)
                add_version(recent, number)
                assert recent.site(folder, lean=True).warnings == ()
    assert len(before & pages_in(folder).keys()) == len(before) - 1 == 3
    (series,) = long_history.history("BenchmarkParse")
    page = open_chart(visit, "Parse")
    assert [name for name, _ in chart_points(page)] == [point.revision for point in series.points]
    places = page.locator("#changes code").all_text_contents()
    assert places == [change.place for change in series.changes[::-1]] == ["v52", "v5"]
    front = text_of(folder / "index.html")
    assert long_history.compare("v55").summary.partition(": ")[2] in front
    assert "only recent results" not in front


@pytest.mark.parametrize("lean", [True, False])
def test_a_purged_name_is_nowhere_in_a_rebuilt_site(long_history, folder, lean):
    def holders():
        files = (path for path in folder.rglob("*") if path.is_file())
        return [path for path in files if SECRET.encode() in path.read_bytes().lower()]

    long_history.site(folder, lean=lean)
    assert holders()
    root = kstore.PrivateKey.generate()
    long_history.trust_root(root.public)
    long_history.purge(containing=SECRET.title(), reason="a leak", key=root)
    if lean:
        long_history.push(folder)
        assert not job(folder, 50)
        assert job(folder, 51)
    else:
        long_history.site(folder)
    assert holders() == []
    with kstore.Store.memory() as clone:
        clone.pull(folder)
        assert clone.query(SECRET.title()) == clone.query(f"Benchmark{SECRET.title()}") == []


def test_a_retraction_reaches_an_old_chunk(long_history, folder, visit):
    root = kstore.PrivateKey.generate()
    long_history.trust_root(root.public)
    long_history.site(folder, lean=True)
    (run,) = long_history.query("revision:v3")
    long_history.retract(run.digest, reason="a busy host", key=root)
    long_history.push(folder)
    with kstore.Store.memory() as recent:
        recent.trust_root(root.public)
        recent.pull(folder, recent=RECENT_REVISIONS)
        with pytest.raises(kstore.InputError, match="run a plain `kstore pull` first"):
            recent.site(folder, lean=True)
        recent.pull(folder)
        recent.site(folder, lean=True)
    assert [name for name, _ in chart_points(open_chart(visit, "Parse"))][:4] == [
        "v0",
        "v1",
        "v2",
        "v4",
    ]


def test_a_history_that_is_migrated_later_makes_a_job_read_everything(long_history, folder, visit):
    row = {"name": "BenchmarkParse", "value": 1000, "unit": "ns/op"}
    long_history.import_results(data_js([[row]] * 3), project="demo")
    long_history.push(folder)
    assert not job(folder)
    assert len(chart_points(open_chart(visit, "Parse"))) == 53


@pytest.mark.parametrize("lost", [b'"revisions":["v0"', b'"commit_url"'])
def test_a_job_replaces_data_that_was_lost(long_history, folder, lost):
    pages = pages_in(folder)
    (path,) = (path for path, body in pages.items() if lost in body)
    (folder / path).unlink()
    assert not job(folder)
    assert pages_in(folder) == pages


def test_a_partial_store_says_so(long_history, folder, tmp_path):
    with kstore.Store.memory() as recent:
        recent.pull(folder, recent=3)
        recent.site(tmp_path / "other")
        run = recent.query()[0]
    assert "may lack older revisions" in text_of(tmp_path / "other" / "index.html")
    for path in (paths.run(run.digest), paths.group(run.group), paths.SEARCH):
        assert "ranks and records may be incomplete" in text_of(tmp_path / "other" / path)


def test_site_warns_of_objects_that_only_the_folder_has(contest, cli, folder):
    assert cli("site", folder).stderr == ""
    with kstore.Store.memory() as other:
        other.add(manifests.run("theirs", 1))
        other.push(folder)
    assert "holds 1 object that this store lacks" in cli("site", folder).stderr


def test_site_warns_before_it_outgrows_github_pages(contest, folder, monkeypatch):
    size = contest.site(folder).bytes
    assert size == sum(map(len, pages_in(folder).values())) + sum(
        p.stat().st_size for p in folder.glob("packs/*")
    )
    monkeypatch.setattr(publishing, "_GITHUB_PAGES_LIMIT", size + 1)
    (warning,) = contest.site(folder).warnings
    assert "at most 1 GB; --lean" in warning
