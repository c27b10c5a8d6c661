"""Which events may push, how a fork is reported on, and a host that is busy."""

import json

import pytest

from tests.bench.ci.project import USUAL, results
from tests.bench.ci.stand_ins import WRITES

_SLOW = {**USUAL, "Decode": 3000}
_OURS = {"full_name": "acme/codec", "default_branch": "main"}
_FORK = {"full_name": "someone/codec"}


@pytest.fixture
def report(project, tmp_path):
    """Runs a job of the event on slow results from an artifact, with `checked_out` at hand."""

    def run(checked_out, name, event=(), code=None, files=(tmp_path / "artifact.json",)):
        (tmp_path / "artifact.json").write_text(results(_SLOW), encoding="utf-8")
        path = tmp_path / "event.json"
        path.write_text(json.dumps({"repository": _OURS, **dict(event)}), encoding="utf-8")
        variables = {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(path)}
        return project.run(checked_out, "--json", files=files, code=code, env=variables)

    return run


def _pull(job):
    head = {"sha": job.head, "ref": job.branch, "label": f"someone:{job.branch}", "repo": _FORK}
    return {"number": 7, "head": head, "base": {"sha": job.base, "ref": "main"}}


def _run_of(commit, event="pull_request", origin=_FORK, branch="main", pulls=()):
    run = {"event": event, "head_sha": commit, "head_branch": branch, "head_repository": origin}
    return {"workflow_run": {**run, "pull_requests": list(pulls)}}


@pytest.mark.parametrize("way", ["fork", "own branch", "pull_request_target"])
def test_an_artifact_is_judged_as_the_pull_requests_and_never_pushed(
    project, host, report, tmp_path, way
):
    ran = tmp_path / "ran"
    project.run(project.push(kstore=f"command = 'echo > {ran}'\n"))
    proposal = project.propose(_SLOW, is_fork=way != "own branch")
    project.run(newer := project.push({**USUAL, "Decode": 900}))
    mirror, pull = project.mirror, _pull(proposal)
    host.pulls = [pull] * (way == "fork")
    name, event = {
        "fork": ("workflow_run", _run_of(proposal.head)),
        "own branch": (
            "workflow_run",
            _run_of(proposal.head, origin=_OURS, branch="change", pulls=[pull]),
        ),
        "pull_request_target": (way, {"pull_request": pull}),
    }[way]
    found = report(newer, name, event, code=1).json
    assert (found["head"]["id"], found["base"]["id"]) == (proposal.head, proposal.base)
    assert found["rows"][0]["ratio"] == 3
    (comment,) = host.bodies
    assert f"Head {proposal.head[:7]} against base {proposal.base[:7]}" in comment
    assert (project.mirror, ran.exists()) == (mirror, False)
    assert "measured again" not in comment


def test_a_run_of_a_commit_that_is_no_longer_the_head_writes_no_comment(project, host, report):
    project.run(main := project.push())
    mirror, old = project.mirror, project.propose(_SLOW, is_fork=True)
    host.pulls = [_pull(project.propose(USUAL, is_fork=True))]
    outcome = report(main, "workflow_run", _run_of(old.head), code=1)
    assert "the pull request was not found" in outcome.stderr
    assert (host.comments, project.mirror) == ([], mirror)


def test_measuring_the_default_branch_is_no_report_on_a_pull_request(project, host, report):
    main = project.push(kstore="command = 'git show HEAD:bench.json'\n")
    proposal = project.propose(_SLOW, is_fork=True)
    host.pulls = [_pull(proposal)]
    report(main, "workflow_run", _run_of(proposal.head), code=0, files=())
    assert (host.comments, project.mirror) == ([], "")


@pytest.mark.parametrize(
    ("name", "run", "pushed"),
    [
        ("schedule", None, True),
        ("workflow_dispatch", None, True),
        ("issue_comment", None, False),
        ("repository_dispatch", None, False),
        ("an_event_of_the_future", None, False),
        ("workflow_run", None, False),
        ("workflow_run", {"event": "push", "origin": _OURS}, True),
        ("workflow_run", {"event": "push", "origin": None}, False),
        ("workflow_run", {"event": "issue_comment", "origin": _OURS}, False),
        ("workflow_run", {"event": "pull_request", "origin": _FORK}, False),
    ],
)
def test_only_an_event_about_the_branchs_own_commit_pushes(project, report, name, run, pushed):
    main = project.push()
    outcome = report(main, name, _run_of(main.commit, **run) if run else {}, code=0)
    assert (bool(project.mirror), "nothing is pushed" in outcome.stderr) == (pushed, not pushed)


def test_results_of_an_earlier_push_are_not_kept_as_the_newest_commits(project, report):
    earlier, newest = project.push(), project.push()
    outcome = report(newest, "workflow_run", _run_of(earlier.commit, "push", _OURS), code=0)
    assert (outcome.json["head"]["id"], project.mirror) == (earlier.commit, "")


@pytest.mark.parametrize("host", ["gitlab"], indirect=True)
def test_a_pipeline_that_another_project_started_does_not_push(project):
    project.run(project.push(), env={"CI_PIPELINE_SOURCE": "pipeline"})
    assert project.mirror == ""


@pytest.mark.parametrize(
    ("method", "fault"),
    [("POST", "502"), ("POST", "reset"), ("POST", "403"), ("PATCH", "403"), ("GET", "403")],
)
def test_a_busy_host_ends_with_exactly_one_comment(project, host, method, fault):
    project.run(project.push())
    if method == "PATCH":
        project.run(project.propose(USUAL))
    respond = host.server.respond

    def fail_once(handler):
        if handler.command != method:
            return respond(handler)
        host.server.respond = respond
        if fault == "403":
            return handler.reply(403, headers={"Retry-After": 0})
        host.add(json.loads(handler.body)["body"], host.own)
        return handler.reset() if fault == "reset" else handler.reply(502)

    host.server.respond = fail_once
    assert project.run(project.propose(_SLOW), "--json", code=1).json["commented"]
    (comment,) = host.bodies
    assert "**Regression" in comment


def test_github_is_asked_to_build_the_pages_that_a_job_pushed(project, host):
    project.run(project.push(kstore='mirror = "git+origin#gh-pages"\nsite = true\n'))
    assert host.pages_builds == 1
    assert "pages: write" in project.run(project.push(), env={"GITHUB_TOKEN": WRITES[:-1]}).stderr
