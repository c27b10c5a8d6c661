"""Naming revisions, and finding the base."""

import json

import pytest

import kstore
from tests.support.importing import Project, commit, data_js, go


def measure(store, project, time=100):
    head = project.commit()
    store.import_results(go(A=time), project="codec", checkout=".")
    return head


def test_the_base_is_the_nearest_ancestor_of_the_merge_base_with_results(store, cli, project):
    measure(store, project)
    wanted = measure(store, project)
    project.commit()
    project.git("switch", "-c", "topic")
    measure(store, project)
    measure(store, project)
    project.git("switch", "main")
    measure(store, project)
    project.git("switch", "topic")
    assert (
        store.compare(checkout=".").base.id
        == store.compare("topic", checkout=".").base.id
        == wanted
    )
    line = cli("compare", "HEAD").stdout.splitlines()[1]
    assert f"{wanted[:7]} (1 commit before the merge base with main), from 2026-01-02" in line
    assert "days old" in line


def test_on_the_main_branch_the_base_is_an_earlier_commit(store, project):
    first, second, _ = (measure(store, project) for _ in range(3))
    assert store.compare(second, checkout=".").base.id == first


def test_the_base_has_results_on_the_heads_testbed(store, project):
    wanted = measure(store, project)
    project.commit()
    store.import_results(go(A=1), testbed="other", checkout=".")
    measure(store, project)
    assert store.compare(checkout=".").base.id == wanted


def test_the_base_ran_the_heads_benchmarks(store, project):
    wanted = measure(store, project)
    project.commit()
    store.import_results(go(OfAnotherJob=1), checkout=".")
    measure(store, project)
    assert store.compare(checkout=".").base.id == wanted


def test_the_base_has_results_on_the_testbed_that_is_asked_for(store, project):
    commits = []
    for testbeds in (["arm"], ["x86"], ["arm", "x86"]):
        commits.append(project.commit())
        for testbed in testbeds:
            store.import_results(go(A=1), testbed=testbed, checkout=".")
    assert store.compare(testbed="arm", checkout=".").base.id == commits[0]


def test_the_base_is_the_branchs_own_commit_rather_than_a_merged_one(store, project):
    measure(store, project)
    project.git("branch", "topic")
    wanted = measure(store, project)
    project.git("switch", "topic")
    measure(store, project, 900)
    project.git("switch", "main")
    project.git("merge", "--no-ff", "topic", "-m", "merge")
    project.git("switch", "-c", "next")
    measure(store, project)
    comparison = store.compare(checkout=".")
    assert comparison.base.id == wanted
    assert comparison.base_choice == "2 commits before the merge base with main"


@pytest.mark.parametrize("spelling", ["origin/main", "refs/heads/main", "upstream/main"])
def test_the_base_branch_can_be_spelled_as_git_does(store, project, spelling):
    project.git("remote", "add", "upstream", "https://example.org/codec.git")
    *_, wanted = (measure(store, project) for _ in range(3))
    project.git("switch", "-c", "topic")
    measure(store, project)
    comparison = store.compare(base_branch=spelling, checkout=".")
    assert (comparison.base.id, comparison.earlier) == (wanted, 2)


def test_a_pull_request_from_a_forks_main_is_not_on_main(store, project, monkeypatch):
    own = measure(store, project)
    project.git("switch", "--detach")
    monkeypatch.setenv("GITHUB_HEAD_REF", "main")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    measure(store, project)
    assert [point.revision for point in store.history(checkout=".")[0].points] == [own]


def test_folders_do_not_hide_the_revisions_that_they_are_named_like(store, cli, tmp_path):
    for name, time in (("v1", 1), ("v2", 3), ("old", 5), ("new", 7)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "bench.txt").write_bytes(go(A=time))
    for name, time in (("v1", 10), ("v2", 30)):
        store.import_results(go(A=time), revision=name)
    for sides, head in ((("v1", "v2"), 30), (("old", "new"), 7)):
        assert json.loads(cli("compare", *sides, "--json").stdout)["rows"][0]["head"] == head


def test_a_shallow_checkout_takes_the_base_branchs_newest_if_it_knows_no_ancestor(
    store, project, tmp_path, monkeypatch
):
    measure(store, project)
    project.git("branch", "topic")
    newest = measure(store, project)
    project.git("switch", "topic")
    project.commit()
    project.commit()
    project.git("clone", "--depth=1", project.folder.as_uri(), tmp_path / "shallow")
    Project(tmp_path / "shallow").git("switch", "--detach")
    monkeypatch.chdir(tmp_path / "shallow")
    monkeypatch.setenv("GITHUB_HEAD_REF", "topic")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    store.import_results(go(A=100), checkout=".")
    comparison = store.compare(checkout=".")
    assert (comparison.base.id, comparison.base_choice) == (newest, "the newest results on main")
    assert comparison.head.branches == ("topic",)


def test_without_any_base_the_error_says_what_to_do(store, project):
    measure(store, project)
    with pytest.raises(kstore.NotFoundError, match="give BASE or --base-branch"):
        store.compare(checkout=".")


def test_pull_requests_do_not_pollute_the_noise_of_the_base_branch(store):
    for n in range(8):
        for branch, time in (("pr", 100 * 3 ** (n % 2)), ("stable", 100 + n % 2)):
            day = f"2026-01-0{n + 1}"
            store.import_results(
                go(A=time), revision=f"{branch}-{n}", branch=branch, observed_at=day
            )
    store.import_results(go(A=120), revision="head", branch="pr")
    comparison = store.compare("head", base_branch="stable")
    assert (comparison.base.id, comparison.earlier) == ("stable-7", 7)
    assert (
        comparison.rows[0].verdict
        == store.compare("stable-7", "head").rows[0].verdict
        == "regressed"
    )


def test_merged_commits_of_a_pull_request_are_no_evidence_either(store, project):
    measure(store, project)
    project.git("switch", "-c", "topic")
    measure(store, project, 900)
    project.git("switch", "main")
    project.git("merge", "--no-ff", "topic", "-m", "merge")
    measure(store, project)
    measure(store, project)
    assert store.compare(checkout=".").earlier == 1


def test_a_revision_joins_a_further_branch_when_its_file_is_imported_there(store):
    for branch in ("topic", "main"):
        store.import_results(go(A=1), revision="v1", branch=branch)
    store.import_results(go(A=1), revision="v2", branch="next")
    assert store.compare("v2").base.branches == ("main", "topic")


def test_a_revision_is_a_commit_a_prefix_a_version_or_a_ref(store):
    store.import_results(go(A=1), revision=commit(0))
    key = kstore.PrivateKey.generate()
    store.trust_root(key.public)
    store.ref_set("baseline/main", store.query("kind:SourceRevision")[0].digest, key=key)
    store.import_results(go(A=2), revision="v2")
    for name in (commit(0), commit(0)[:7].upper(), "baseline/main"):
        assert store.compare(name, "v2").base.id == commit(0)
    with pytest.raises(kstore.NotFoundError, match="'v3' has results; the newest are v2, 0000001"):
        store.compare("v3", "v2")


def test_an_abbreviated_commit_is_the_same_revision_as_the_whole_one(store):
    store.import_results(data_js([[{"name": "BenchmarkA", "value": 1, "unit": "ns/op"}]] * 2))
    store.import_results(go(A=1), revision=commit(1)[:7])
    (series,) = store.history()
    assert [(point.revision, point.runs) for point in series.points] == [
        (commit(0), 1),
        (commit(1), 2),
    ]


def test_a_version_of_two_projects_is_ambiguous_until_one_is_named(store):
    for project, time in (("a", 1), ("b", 2)):
        for revision in ("v1", "v2"):
            store.import_results(go(A=time), project=project, revision=revision)
    with pytest.raises(kstore.AmbiguousError, match="--project"):
        store.compare("v1", "v2")
    assert store.compare("v1", "v2", project="b").rows[0].head == 2


def test_variants_pair_with_their_like_unless_two_are_named(store):
    for revision in ("v1", "v2"):
        for variant, time in (("eager", 300), ("compiled", 100)):
            store.import_results(go(A=time), revision=revision, variant=variant)
    rows = store.compare("v1", "v2").rows
    assert [(row.variant, row.ratio) for row in rows] == [("compiled", 1), ("eager", 1)]
    (row,) = store.compare("v2:eager", "v2:compiled").rows
    assert (row.base, row.head, row.verdict) == (300, 100, "improved")


def test_traces_of_two_revisions_compare_case_by_case(store, results):
    for revision in ("v1", "v2"):
        store.import_results(results / "sol-execbench" / "linear_backward", revision=revision)
    assert [row.ratio for row in store.compare("v1", "v2").rows] == [1, 1, 1]
