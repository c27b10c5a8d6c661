"""A job finds its true base from a checkout of depth 1, or says that it cannot."""

import shutil

import pytest

from kstore.core.sync.pull import pull
from tests.bench.ci.project import USUAL, results, verdicts
from tests.support.git_hosts import git

_SLOW = {**USUAL, "Decode": 3000}
_RELEASES = 'branches = ["release/*"]\n'
both_hosts = pytest.mark.parametrize("host", ["github", "gitlab"], indirect=True)


@pytest.fixture
def weekly(tmp_path):
    """Gives the files of another suite, whose one benchmark takes this long."""

    def files(value):
        (tmp_path / "weekly.json").write_text(results({"Soak": value}), encoding="utf-8")
        return [tmp_path / "weekly.json"]

    return files


@pytest.fixture
def short_window(monkeypatch):
    monkeypatch.setattr("kstore.bench.ci.mirror._RECENT_REVISIONS", 2)


@both_hosts
def test_a_slowdown_on_main_is_not_blamed_on_a_change_whose_event_names_an_older_base(project):
    project.run(old := project.push())
    project.run(slowed := project.push(_SLOW), code=1)
    project.push(_SLOW)
    found = project.run(project.propose(_SLOW, start=old.commit), "--json").json
    assert found["base"]["id"] == slowed.commit


@pytest.mark.parametrize("event", ["pull request", "push"])
def test_a_speed_up_on_main_does_not_fail_a_head_that_lacks_it(project, event):
    project.run(fork := project.push(_SLOW))
    project.branch("docs")
    project.push(_SLOW, "docs")
    job = project.push(_SLOW, "docs")
    project.run(faster := project.push())
    if event == "pull request":
        job = job._replace(head=job.commit, base=faster.commit)
    assert project.run(job, "--json").json["base"]["id"] == fork.commit
    checkout = project.runner / "codec"
    assert git(checkout, "rev-list", "--all") == job.commit


def test_a_new_branch_at_a_commit_of_main_is_not_measured_against_itself(project):
    project.run(project.push(kstore='command = "cat bench.json"'))
    project.run(project.push(_SLOW)._replace(branch="topic"), code=1)


def test_the_history_is_fetched_for_as_far_back_as_the_branches_part(project, monkeypatch):
    monkeypatch.setattr("kstore.bench.ci.commits._DEPTHS", (1, 2, 8))
    project.run(fork := project.push())
    project.branch("docs")
    for _ in range(4):
        job = project.push(_SLOW, "docs")
    project.run(project.push(_SLOW), code=1)
    assert project.run(job, "--json", code=1).json["base"]["id"] == fork.commit


@both_hosts
def test_a_change_to_a_release_branch_is_judged_by_its_nearest_ancestor_with_results(project):
    project.run(cut := project.push())
    project.branch("release/1")
    project.push(branch="release/1")
    project.run(project.push(_SLOW), code=1)
    found = project.run(project.propose(_SLOW, target="release/1"), "--json", code=1).json
    assert found["base"]["id"] == cut.commit


def test_a_branch_that_the_settings_list_has_a_history_of_its_own(project):
    project.run(main := project.push(kstore=_RELEASES))
    project.branch("release/1")
    assert project.run(project.push(_SLOW, "release/1"), "--json", code=1).json["pushed"]
    project.run(last := project.push(_SLOW, "release/1"))
    found = project.run(project.propose(_SLOW, target="release/1"), "--json").json
    assert (found["base"]["id"], found["pushed"]) == (last.commit, False)
    assert project.run(project.propose(_SLOW), "--json", code=1).json["base"]["id"] == main.commit


def test_a_branch_that_is_older_than_the_history_does_not_pass_unjudged(project):
    project.push()
    project.branch("release/1")
    project.run(project.push())
    assert "`branches`" in project.run(project.propose(_SLOW, target="release/1"), code=2).stderr
    measured = project.propose(_SLOW, target="release/1", kstore='command = "cat bench.json"')
    assert verdicts(project.run(measured, "--json", code=1))["Decode"] == "regressed"
    project.run(project.propose(USUAL, target="release/1", kstore=_RELEASES))


@pytest.mark.parametrize("named", [(), ("--suite", "weekly"), ("--variant", "weekly")], ids=str)
def test_a_weekly_suite_finds_its_base_behind_the_daily_ones(project, weekly, short_window, named):
    project.run(measured := project.push(), *named, files=weekly(100))
    newest = project.history(5)
    for job in (project.propose(USUAL), newest):
        found = project.run(job, *named, "--json", files=weekly(500), code=1)
        assert (found.json["base"]["id"], verdicts(found)["Soak"]) == (measured.commit, "regressed")


def test_a_new_suite_does_not_pull_the_whole_history(project, weekly, short_window, monkeypatch):
    project.history(4)
    pulls = []
    monkeypatch.setattr(
        "kstore.bench.ci.mirror.pull", lambda *a, **k: pulls.append(1) or pull(*a, **k)
    )
    outcome = project.run(project.propose(USUAL), "--suite", "weekly", files=weekly(100))
    assert (outcome.stdout.startswith("Nothing to compare"), len(pulls)) == (True, 1)


def test_the_history_continues_after_the_repository_is_renamed(project):
    project.run(project.push())
    project.origin = project.origin.rename(project.origin.with_name("transcoder.git"))
    project.url = project.origin.as_uri()
    project.run(project.propose(_SLOW), code=1)
    project.run(project.push())
    found = project.run(project.push(_SLOW), "--json", code=1).json
    assert (found["head"]["project"], found["earlier"]) == ("codec", 1)


@pytest.mark.parametrize("host", ["gitlab"], indirect=True)
def test_a_merge_request_from_a_fork_is_judged_by_the_history_upstream(project, tmp_path):
    project.run(base := project.push())
    proposal, upstream = project.propose(_SLOW, is_fork=True), project.url
    fork = shutil.copytree(project.origin, tmp_path / "my-codec.git")
    git(fork, "branch", "--delete", "--force", "kstore")
    project.url = fork.as_uri()
    variables = {"CI_MERGE_REQUEST_PROJECT_URL": upstream, "CI_PROJECT_ID": "6"}
    job = proposal._replace(commit=proposal.head)
    assert project.run(job, "--json", code=1, env=variables).json["base"]["id"] == base.commit


def test_a_job_that_cannot_fetch_says_so_and_goes_by_its_event(project, tmp_path):
    mirror = ("--mirror", tmp_path / "mirror")
    project.run(project.push(), *mirror)
    checkout, variables = project.check_out(project.propose(_SLOW))
    project.origin.rename(tmp_path / "gone")
    outcome = project.run_in(checkout, variables, *mirror, code=1)
    assert "git could not fetch" in outcome.stderr
    assert "the change's own settings judged it" in project.summary


@both_hosts
@pytest.mark.parametrize("event", ["propose", "push"])
def test_a_slowdown_that_may_come_from_commits_without_results_says_so(project, event):
    change = getattr(project, event)
    project.run(measured := project.push())
    job = change(_SLOW)
    assert not project.run(job, "--no-push", "--json", code=1).json["notes"]

    pending = project.push(_SLOW)
    (note,) = project.run(change(_SLOW), "--no-push", "--json", code=1).json["notes"]
    assert f"may be from {measured.commit[:7]}..{pending.commit[:7]}" in note
    assert not project.run(change(USUAL), "--json").json["notes"]


def test_a_push_to_a_branch_that_is_not_kept_says_why_it_stores_nothing(project):
    project.run(project.push())
    project.branch("release/1")
    outcome = project.run(project.push(branch="release/1"))
    assert "release/1 is neither the default branch nor among the `branches`" in outcome.stderr
