"""Lean builds, and how they continue an earlier build from recent results."""

from random import Random

import pytest

import kstore
from kstore.bench.ci.mirror import publish_pages
from kstore.bench.series.change_points import WINDOW
from kstore.bench.settings import Settings
from kstore.store import _page_changes
from kstore.web.site import paths, publishing
from kstore.web.site.files import from_table, read_data
from kstore.web.site.projects import series as series_data
from kstore.web.site.projects.index import ChangeLine, ProjectIndex, SeriesLine
from kstore.web.site.projects.revisions import RECENT_REVISIONS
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


def published_changes(folder):
    def data(path):
        return read_data(path, (folder / path).read_bytes())

    ((_, path),) = data(paths.HISTORY_STATE)["projects"]
    index = ProjectIndex.of_data(data(path))
    names = {line.keys[0]: line.name for line in from_table(SeriesLine, data(index.series))}
    return {
        (names[c.key], c.revision, c.place, c.verdict, f"{c.before:.5g}", f"{c.after:.5g}")
        for c in from_table(ChangeLine, data(index.changes))
    }


def changes_in_history(store):
    return {
        (s.benchmark, c.revision, c.place, c.verdict.value, f"{c.before:.5g}", f"{c.after:.5g}")
        for s in store.history()
        for c in s.changes
    }


def test_jobs_publish_the_changes_of_the_whole_history_from_a_bounded_search(
    store, project, folder, monkeypatch
):
    random, searched, find_changes = Random(1), [], series_data.find_changes

    def counting(trace, values, *others):
        searched.append(len(values))
        return find_changes(trace, values, *others)

    def add(number):
        """The step of `Late` shows only long afterwards, once its noise has died down."""
        times = {
            f"Step{n}": round(1000 * random.gauss(1 + 0.07 * ((number + 9 * n) // 50 % 2), 0.05), 5)
            for n in range(8)
        }
        times["Late"] = 1000 + 100 * (number >= 74) + (number < 88) * (number % 3 - 1) * 150
        times["Late"] += number % 2
        rare = {} if number % 3 else {"Rare": 1000 * (1 + number // 40) + number % 7}
        store.import_results(go(**times, **rare), revision=commits[number], checkout=project.folder)

    monkeypatch.setattr(series_data, "find_changes", counting)
    for number in range(140):
        project.git("commit", "--allow-empty", "-m", f"commit {number}")
    commits = project.git("rev-list", "--reverse", "HEAD").split()[-140:]
    for number in range(110):
        add(number)
    store.site(folder, lean=True)
    assert "BenchmarkLate-4" not in {name for name, *_ in published_changes(folder)}
    searched.clear()
    # Of each five commits, one is never measured, and one is measured after a later one.
    for start in range(110, 140, 5):
        for numbers in ([start + 1], [start, start + 2, start + 4]):
            for number in numbers:
                add(number)
            store.push(folder)
            assert job(folder)
            assert published_changes(folder) == changes_in_history(store)
    assert "BenchmarkLate-4" in {name for name, *_ in published_changes(folder)}
    assert any(".." in place for _, _, place, *_ in published_changes(folder))
    assert max(searched) < 2 * WINDOW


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
