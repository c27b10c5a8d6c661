"""The order of revisions, and which of them are in a series."""

import json

import pytest

import kstore
from tests.support.importing import commit, data_js, go


def points(store, *terms, **options):
    (series,) = store.history(*terms, checkout=".", **options)
    return [(point.revision, point.value) for point in series.points]


def commit_on(project, day):
    project.day = day - 1
    return project.commit()


def test_a_version_is_no_abbreviation_of_a_longer_one(store, cli):
    for revision, time in (("20260102", 100), ("2026010202", 300)):
        store.import_results(go(A=time), revision=revision)
    assert points(store) == [("20260102", 100), ("2026010202", 300)]
    shown = cli("compare", "20260102", "2026010202", "--fail-on", "regression", code=1).stdout
    assert "Head 2026010202 against base 20260102" in shown
    for absent in ("2026010", "2026010203"):
        with pytest.raises(kstore.NotFoundError):
            store.compare("20260102", absent)


@pytest.mark.parametrize("days", [(5, 5, 5, 5), (9, 7, 5, 3)], ids=["one date", "backwards"])
@pytest.mark.parametrize("step", [1, 3], ids=["every commit", "some commits"])
def test_order_follows_ancestry_also_away_from_the_checkout(
    store, project, tmp_path, monkeypatch, days, step
):
    commits = [commit_on(project, day) for day in days for _ in range(step)][::step]
    for at in (2, 0, 3, 1):
        store.import_results(go(A=10 + at), revision=commits[at], checkout=".")
    for folder in (project.folder, tmp_path):
        monkeypatch.chdir(folder)
        assert points(store) == [(name, 10 + at) for at, name in enumerate(commits)]
        assert [store.compare(head, checkout=".").base.id for head in commits[1:]] == commits[:-1]


def test_an_old_commit_that_is_measured_again_keeps_its_place(store, project):
    commits = []
    for _ in range(3):
        commits.append(project.commit())
        store.import_results(go(A=1), checkout=".")
    project.git("switch", "--detach", commits[0])
    store.import_results(go(A=3), observed_at="2026-06-01", checkout=".")
    assert points(store) == [(commits[0], 2), (commits[1], 1), (commits[2], 1)]
    assert store.compare(commits[1], checkout=".").base.subject == "day 1"


def test_versions_that_are_tags_are_ordered_by_their_commits(store, project):
    for version in ("v1", "v2"):
        project.commit()
        project.git("tag", version)
    for version in ("v2", "v1"):
        store.import_results(go(A=1), revision=version, checkout=".")
    assert points(store) == [("v1", 1), ("v2", 1)]


@pytest.mark.parametrize("is_stated", [True, False])
def test_the_default_branch_is_the_real_one(store, project, tmp_path, monkeypatch, is_stated):
    project.git("switch", "-c", "next")
    own = [project.commit()]
    if is_stated:
        project.git("update-ref", "refs/remotes/origin/next", "HEAD")
        project.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/next")
    store.import_results(go(A=1), checkout=".")
    other = "main" if is_stated else "topic"
    project.git("switch", "-c", other)
    project.commit()
    store.import_results(go(A=9), checkout=".")
    project.git("switch", "next")
    own.append(project.commit())
    store.import_results(go(A=1), checkout=".")
    monkeypatch.chdir(tmp_path)
    assert points(store) == [(name, 1) for name in own]
    assert (
        store.compare(own[1], checkout=".").base.id
        == store.compare(other, checkout=".").base.id
        == own[0]
    )


def test_a_renamed_default_branch_keeps_its_series(store, project):
    first = project.commit()
    store.import_results(go(A=1), branch="master", checkout=".")
    second = project.commit()
    store.import_results(go(A=2), checkout=".")
    assert points(store) == [(first, 1), (second, 2)]


def test_a_detached_commit_of_another_branch_stays_out(store, project):
    own = project.commit()
    store.import_results(go(A=1), checkout=".")
    project.git("switch", "--detach")
    project.commit()
    assert store.import_results(go(A=9), checkout=".").branches == ("detached",)
    assert points(store) == [(own, 1)]


def test_a_revision_that_passed_and_then_failed_is_failed(store):
    failure = b"--- FAIL: BenchmarkA"
    outputs = [("v1", go(A=1)), ("v2", go(A=1)), ("v2", failure), ("v3", failure), ("v3", go(A=2))]
    for revision, output in outputs:
        store.import_results(output, revision=revision)
    assert points(store) == [("v1", 1), ("v2", None), ("v3", 2)]
    assert [store.compare("v1", head).rows[0].head for head in ("v2", "v3")] == [None, 2]


def test_a_failure_does_not_revive_a_metric_that_was_dropped(store):
    outputs = [go(A="1 ns/op 5 B/op"), go(A=1), b"--- FAIL: BenchmarkA"]
    for number, output in enumerate(outputs):
        store.import_results(output, revision=f"v{number}")
    assert [(row.unit, row.verdict) for row in store.compare("v2").rows] == [("ns", "failed")]


def test_two_projects_benchmarks_of_one_name_are_two_series(store, cli):
    for project, time in (("a", 1), ("b", 5)):
        store.import_results(go(A=time), project=project, revision="v1")
    found = [(s.project, [point.value for point in s.points]) for s in store.history("BenchmarkA")]
    assert found == [("a", [1]), ("b", [5])]
    assert " · b on main" in cli("history").stdout


def test_a_migrated_history_and_other_processor_counts_are_one_series(store):
    store.import_results(data_js([[{"name": "BenchmarkA", "value": 1, "unit": "ns/op"}]] * 2))
    store.import_results(go(A=2), revision="v1")
    store.import_results(go(A=3).replace(b"-4", b"-8"), revision="v2")
    assert points(store) == [(commit(0), 1), (commit(1), 1), ("v1", 2), ("v2", 3)]


def test_every_series_of_a_comment_runs_forwards(store, results):
    store.import_results(results / "gab-comment" / "lux-1041.txt")
    orders = [tuple(point.revision for point in series.points) for series in store.history()]
    assert orders == [("900c21c", "ba4dc25")] * 1420


@pytest.mark.parametrize("unmeasured", [0, 2])
def test_a_change_across_unmeasured_commits_names_the_range(store, cli, project, unmeasured):
    commits = []
    for at in range(8):
        for _ in range(unmeasured * (at == 4)):
            project.commit()
        commits.append(project.commit())
        store.import_results(go(A=100 if at < 4 else 200), checkout=".")
    (change,) = cli.json("history")[0]["changes"]
    assert (change["previous"], change["revision"]) == (commits[3], commits[4])
    assert change["commits"] == unmeasured + 1
    line = cli("history").stdout.splitlines()[-1]
    assert line.split()[1] == f"{commits[3][:7]}.." * bool(unmeasured) + commits[4][:7]
    assert line.endswith("in one of 3 commits") == bool(unmeasured)


def test_a_result_from_the_future_is_never_the_newest_base(store, cli):
    store.import_results(go(A=100), revision="v1", branch="main")
    options = ("--revision", "wrong", "--branch", "main", "--observed-at", "2135-01-01")
    assert "dated 2135-01-01, in the future" in cli("import", "-", *options, stdin=go(A=900)).stderr
    store.import_results(go(A=900), revision="pr", branch="topic")
    comparison = store.compare("pr")
    assert (comparison.base.id, comparison.rows[0].ratio, comparison.fails()) == ("v1", 9, True)
    assert "wrong is dated 2135-01-01, in the future" in comparison.notes[0]
    assert store.compare("main", "pr").base.id == points(store)[-1][0] == "v1"
    assert store.compare("wrong").base.id == "v1"


def test_a_run_from_the_future_does_not_outlast_a_later_failure(store):
    store.import_results(go(A=1), revision="v1", observed_at="2135-01-01")
    store.import_results(b"--- FAIL: BenchmarkA", revision="v1")
    assert points(store) == [("v1", None)]


def test_labels_that_make_a_circle_lose_no_revision(store):
    for old, new in (("aaaaaaa", "bbbbbbb"), ("bbbbbbb", "aaaaaaa")):
        header = f"| Benchmark suite | Current: {new} | Previous: {old} | Ratio |\n|-|-|-|-|\n"
        store.import_results(f"{header}| `A` | `1` ns | `1` ns | `1` |".encode())
    assert sorted(points(store)) == [("aaaaaaa", 1), ("bbbbbbb", 1)]


def test_the_csv_of_a_history_says_whose_each_point_is(store, cli):
    rows = json.dumps([{"name": "a", "value": 1, "unit": "ms"}])
    names = ("--project", "p", "--revision", "v", "--testbed", "t", "--branch", "main")
    cli("import", "-", *names, "--better", "lower", stdin=rows)
    header, row = (line.split(",") for line in cli("history", "--format", "csv").stdout.split())
    cells = dict(zip(header, row, strict=True))
    assert [cells[key] for key in ("project", "revision", "testbed", "branch")] == list(names[1::2])


def test_commits_that_a_forced_push_removed_leave_the_series(store, project):
    commits = []
    for time in (1, 2, 90, 91, 3):
        if time == 3:
            project.git("reset", "--hard", "HEAD~2")
        commits.append(project.commit())
        store.import_results(go(A=time), checkout=".")
    assert [value for _, value in points(store)] == [1, 2, 3]
    assert (store.compare(checkout=".").base.id, store.compare(checkout=".").earlier) == (
        commits[1],
        1,
    )
    assert store.compare(commits[3], checkout=".").head.id == commits[3]


def test_a_head_whose_base_failed_is_set_beside_the_last_result(store):
    for number, output in enumerate([go(A=100), b"--- FAIL: BenchmarkA", go(A=860)]):
        store.import_results(output, revision=f"v{number}")
    comparison = store.compare("v2")
    assert comparison.summary.startswith("No regression shown")
    assert comparison.rows[0].reason == "the base failed; 8.60× the last result, 100 ns"
