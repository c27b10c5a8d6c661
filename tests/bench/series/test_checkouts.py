"""Working trees with changes, CI's variables, and checkouts of depth 1."""

import json

import pytest

import kstore
from tests.support.importing import Project, go


@pytest.fixture
def measured(store, project):
    """The project has one commit with a tracked file, and its results."""
    (project.folder / "code").write_text("fast")
    project.git("add", ".")
    head = project.commit()
    store.import_results(go(A=100), checkout=".")
    return head


@pytest.fixture
def github(monkeypatch, tmp_path):
    def set_job(name, event=(), **variables):
        file = tmp_path / "event.json"
        file.write_text(json.dumps({"repository": {"default_branch": "main"}, **dict(event)}))
        for key, value in {"event_name": name, "event_path": file, **variables}.items():
            monkeypatch.setenv(f"GITHUB_{key.upper()}", str(value))

    return set_job


def main_values(store):
    return [point.value for point in store.history(checkout=".")[0].points]


def test_results_of_a_changed_tree_get_a_revision_of_their_own(store, cli, project, measured):
    (project.folder / "code").write_text("slow")
    imported = cli("import", "-", stdin=go(A=300))
    assert f"--revision {measured[:7]} files them as that commit" in imported.stderr
    assert main_values(store) == [100]
    name = store.compare(checkout=".").head.id
    assert name in imported.stderr
    for sides in (["main", "HEAD"], ["HEAD", name], [name], []):
        shown = cli.json("compare", *sides, "--fail-on", "regression", code=1)
        assert (shown["base"]["id"], shown["rows"][0]["ratio"]) == (measured, 3)


def test_each_state_of_the_tree_is_another_revision(store, project, measured):
    for text, time in (("slow", 300), ("slower", 900)):
        (project.folder / "code").write_text(text)
        store.import_results(go(A=time), checkout=".")
    assert store.compare(checkout=".").rows[0].head == 900
    (project.folder / "code").write_text("slow")
    assert store.compare(checkout=".").rows[0].head == 300
    (project.folder / "code").write_text("not measured")
    assert "it may have changed since" in store.compare(checkout=".").notes[0]


def test_the_revision_option_overrides_a_changed_tree(store, project, measured):
    (project.folder / "code").write_text("slow")
    assert store.import_results(go(A=300), revision="HEAD", checkout=".").revisions == (measured,)


def test_untracked_files_the_results_and_a_tracked_store_are_no_changes(project):
    with kstore.Store.init() as tracked:
        (project.folder / "bench.txt").write_bytes(go(A=1))
        project.git("add", ".")
        head = project.commit()
        (project.folder / "untracked").touch()
        for time in (2, 3):
            (project.folder / "bench.txt").write_bytes(go(A=time))
            assert tracked.import_results("bench.txt", checkout=".").revisions == (head,)


def test_a_file_that_says_its_tree_had_changes_is_believed(store, measured):
    output = {
        "machine_info": {},
        "commit_info": {"id": measured, "dirty": True},
        "benchmarks": [{"fullname": "test_a", "stats": {"mean": 1}}],
    }
    assert store.import_results(output, checkout=".").revisions == (f"{measured[:7]}-dirty",)


def test_in_a_job_that_names_its_commit_changes_only_draw_a_note(store, project, measured, github):
    github("push", sha=measured, ref_name="main")
    (project.folder / "code").write_text("touched by the build")
    imported = store.import_results(go(A=102), checkout=".")
    assert imported.revisions == (measured,)
    assert any("tracked files differ" in note for note in imported.notes)


def test_comparing_a_revision_with_itself_says_so(store, project, measured):
    assert store.compare("main", "HEAD", checkout=".").summary == (
        f"Nothing to compare: {measured[:7]} is compared with itself."
    )
    (project.folder / "code").write_text("slow")
    assert (
        "uncommitted changes, which have no results"
        in store.compare("main", "HEAD", checkout=".").notes[0]
    )


@pytest.mark.parametrize("name", ["issue_comment", "workflow_run", "pull_request_target"])
@pytest.mark.parametrize("switch", [["--detach"], ["-c", "pr"], ["main"]], ids=str)
def test_ci_variables_apply_only_to_their_own_commit(
    store, project, measured, github, name, switch
):
    project.git("switch", *switch)
    project.commit()
    github(name, sha=measured, ref_name="main")
    store.import_results(go(A=900), checkout=".")
    assert main_values(store) == [100]
    assert store.compare(checkout=".").base.id == measured


def test_the_event_names_the_branch_of_a_commit_that_it_describes(store, project, measured, github):
    project.git("switch", "--detach")
    event = {"workflow_run": {"head_sha": project.commit(), "head_branch": "topic"}}
    github("workflow_run", event, sha=measured, ref_name="main")
    assert store.import_results(go(A=1), checkout=".").branches == ("topic",)


def test_a_pull_requests_job_can_measure_its_base_too(store, project, measured, github):
    project.git("switch", "-c", "topic")
    github("pull_request", sha=project.commit(), head_ref="topic", base_ref="main")
    project.git("switch", "--detach", measured)
    assert store.import_results(go(A=101), checkout=".").branches == ("main",)


def test_gitlab_variables_apply_only_to_their_own_commit(store, project, measured, monkeypatch):
    project.git("switch", "--detach")
    project.commit()
    monkeypatch.setenv("CI_COMMIT_SHA", measured)
    monkeypatch.setenv("CI_COMMIT_REF_NAME", "main")
    store.import_results(go(A=900), checkout=".")
    assert main_values(store) == [100]


@pytest.mark.parametrize("named_by", ["the merge commit", "GitHub", "GitLab"])
def test_at_depth_1_the_base_is_the_one_that_the_change_was_made_on(
    store, project, measured, github, monkeypatch, tmp_path, named_by
):
    project.git("switch", "-c", "docs")
    project.commit()
    head = project.commit()
    if named_by == "the merge commit":
        project.git("switch", "-c", "merged", "main")
        project.git("merge", "--no-ff", "docs", "-m", "merge")
        head = project.git("rev-parse", "HEAD")
    project.git("clone", "--depth=1", project.folder.as_uri(), tmp_path / "job" / "codec")
    Project(tmp_path / "job" / "codec").git("switch", "--detach")
    project.git("switch", "main")
    project.commit()
    store.import_results(go(A=10), checkout=".")
    monkeypatch.chdir(tmp_path / "job" / "codec")
    if named_by == "GitLab":
        variables = {"COMMIT_SHA": head, "COMMIT_REF_NAME": "docs", "DEFAULT_BRANCH": "main"}
        variables |= {"MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
        for key, value in (variables | {"MERGE_REQUEST_DIFF_BASE_SHA": measured}).items():
            monkeypatch.setenv(f"CI_{key}", value)
    else:
        event = {"pull_request": {"base": {"sha": measured}}} if named_by == "GitHub" else {}
        github("pull_request", event, sha=head, head_ref="docs", base_ref="main")
    store.import_results(go(A=100), checkout=".")
    for folder in (tmp_path / "job" / "codec", tmp_path):
        monkeypatch.chdir(folder)
        comparison = store.compare(head, checkout=".")
        assert (comparison.base.id, comparison.fails()) == (measured, False)
    assert main_values(store) == [100, 10]


def test_an_event_that_cannot_be_read_stops_nothing(store, measured, github, tmp_path):
    github("push", sha=measured, ref_name="main")
    (tmp_path / "event.json").write_text("[1, ")
    assert store.import_results(go(A=1), checkout=".").branches == ("main",)
