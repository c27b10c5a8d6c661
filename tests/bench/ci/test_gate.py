"""What a change may do to its own gate, and jobs that repeat or race each other."""

import pytest

from kstore.bench.ci import mirror
from tests.bench.ci.project import USUAL, results, verdicts
from tests.support.git_hosts import git

_SLOW = {**USUAL, "Decode": 3000}
both_hosts = pytest.mark.parametrize("host", ["github", "gitlab"], indirect=True)


@pytest.fixture
def spike(tmp_path):
    (tmp_path / "spike.json").write_text(results(_SLOW), encoding="utf-8")
    return [tmp_path / "spike.json"]


def test_no_setting_of_a_change_loosens_its_own_gate(project):
    project.run(project.push())
    for loosening in (
        'threshold = "500%"',
        "fail-on = []",
        'project = "other"',
        'mirror = "git+origin#elsewhere"',
        '[benchmarks.Decode]\nbetter = "higher"',
    ):
        outcome = project.run(project.propose(_SLOW, kstore=loosening), "--json", code=1)
        assert verdicts(outcome)["Decode"] == "regressed", loosening
    assert "takes effect once merged" in project.summary


def test_a_looser_gate_takes_effect_once_merged(project):
    project.run(project.push(pyproject='[tool.kstore.benchmarks.Decode]\nbudget = "1 us"'))
    looser = '[tool.kstore]\nthreshold = "500%"'
    project.run(project.propose({**USUAL, "Decode": 1001}, pyproject=looser), code=1)
    project.run(project.push(pyproject=looser))
    project.run(project.propose(_SLOW))


def test_a_tighter_gate_takes_effect_at_once(project):
    project.run(project.push())
    project.run(project.propose(USUAL, kstore='[benchmarks.Decode]\nbudget = "900 ns"'), code=1)


def test_a_change_can_mend_settings_that_cannot_be_read(project):
    project.run(project.push())
    project.push(kstore="treshold = 1")
    project.run(project.propose(USUAL, kstore=""))


@both_hosts
def test_a_later_attempt_replaces_an_earlier_one(project, spike):
    project.run(project.push())
    job = project.push()
    for attempt, code in enumerate((1, 0, 1, 0), 1):
        project.run(
            job._replace(attempt=attempt), files=spike if code else ["bench.json"], code=code
        )
    (row, _) = project.run(project.propose(_SLOW), "--json", code=1).json["rows"]
    assert row["base"] == USUAL["Decode"]


@both_hosts
def test_two_jobs_of_a_matrix_cannot_share_a_series(project, spike):
    project.run(job := project.push())
    kept, sibling = project.mirror, {"CI_JOB_NAME": "benchmark: [arm]", "CI_JOB_ID": "9"}
    assert "its own --testbed" in project.run(job, files=spike, code=2, env=sibling).stderr
    assert project.mirror == kept
    project.run(job, "--testbed", "arm", files=spike, env=sibling)


def test_of_two_jobs_that_push_one_series_at_once_the_later_fails(project, spike, monkeypatch):
    job, push = project.push(), mirror.push

    def after_a_sibling(*arguments):
        monkeypatch.setattr(mirror, "push", push)
        project.run(job, files=spike)
        return push(*arguments)

    monkeypatch.setattr(mirror, "push", after_a_sibling)
    assert "its own --testbed" in project.run(job, code=2).stderr


def test_a_job_whose_siblings_keep_pushing_leaves_the_pages_to_the_last(project, monkeypatch):
    job, publish = project.push(kstore="site = true"), mirror.publish_pages
    siblings = iter(range(7))

    def among_siblings(url, changes):
        def outrun(transport, whole):
            found = changes(transport, whole)
            with monkeypatch.context() as patch:
                patch.setattr(mirror, "publish_pages", lambda *arguments: False)
                project.run(job, "--testbed", f"host-{next(siblings)}")
            return found

        return publish(url, outrun)

    with monkeypatch.context() as patch:
        patch.setattr(mirror, "publish_pages", among_siblings)
        patch.setattr(mirror, "_PUBLISHING_ATTEMPTS", 2)
        found = project.run(job, "--testbed", "outrun", "--json").json
    assert (found["pushed"], found["pagesPublished"]) == (True, False)
    assert project.run(job, "--testbed", "last", "--json").json["pagesPublished"]
    assert ".html" in git(project.origin, "grep", "--name-only", "outrun", "kstore")
