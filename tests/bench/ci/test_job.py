"""`kstore ci`, against real git and stand-ins for the hosts."""

import re
from contextlib import chdir

import pytest

import kstore
from tests.bench.ci.project import USUAL, results
from tests.bench.ci.stand_ins import WRITES
from tests.support import FIXTURES
from tests.support.git_hosts import READER, WRITER, git, git_over_http

_SLOW = {**USUAL, "Decode": 3000}


def _verdicts(outcome):
    return {row["benchmark"]: row["verdict"] for row in outcome.json["rows"]}


def _wobbled(values, step):
    return {name: value + step % 3 * 5 for name, value in values.items()}


def test_a_repository_from_its_first_run_to_a_rename(project, host):
    first = project.run(project.push(), "--json").json
    assert (first["rows"], first["pushed"], first["regression"]) == ([], True, False)
    assert "Nothing to compare yet: 2 results" in project.summary
    for step in range(8):
        found = project.run(project.push(_wobbled(USUAL, step)), "--json").json
        assert (found["pushed"], found["earlier"], len(found["rows"])) == (True, step, 2)
    assert host.comments == []

    slower, mirror = {**USUAL, "Decode": 1300}, project.mirror
    proposal = project.propose(slower)
    assert _verdicts(project.run(proposal, "--json", code=1)) == {
        "Decode": "regressed",
        "Encode": "unchanged",
    }
    (comment,) = host.bodies
    assert "**Regression" in comment
    assert f"Head {proposal.head[:7]} against base {proposal.base[:7]}" in comment
    assert proposal.commit[:7] not in comment
    assert comment in project.summary

    accepted = re.search(r"(?s)```toml\n(.*)```", comment)[1].replace("say why", "checks bounds")
    project.run(project.propose(slower, kstore=accepted))
    (comment,) = host.bodies
    assert "**No regression" in comment
    assert "checks bounds" in comment
    project.run(project.propose({**USUAL, "Decode": 1600}, kstore=accepted), code=1)
    assert "beyond the accepted" in host.bodies[0]
    assert project.mirror == mirror

    squashed = project.run(project.push(slower, kstore=accepted), "--json")
    assert (_verdicts(squashed)["Decode"], squashed.json["pushed"]) == ("accepted", True)

    renamed = '[renamed]\n"Encode" = "Write"\n'
    for value, verdict, code in ((2600, "regressed", 1), (2000, "unchanged", 0)):
        proposal = project.propose({"Decode": 1300, "Write": value}, kstore=renamed)
        outcome = project.run(proposal, "--json", code=code)
        assert _verdicts(outcome) == {"Decode": "unchanged", "Write": verdict}
        (comment,) = host.bodies
        assert f"| {verdict} | Write |" in comment


@pytest.mark.parametrize("host", ["github", "gitlab"], indirect=True)
def test_each_testbed_keeps_one_comment_and_touches_nobody_elses(project, host):
    project.run(project.push())
    for number in range(120):
        host.add(f"Coverage is {number}%", host.own)
    proposal = project.propose(_SLOW)
    project.run(proposal, code=1)
    marker = host.bodies[-1].partition("\n")[0]
    host.comments[0] |= {"body": f"{marker}\nA copy", host.field: host.stranger}
    others = host.bodies[:120]

    project.run(proposal, "--testbed", "arm")
    project.run(project.propose(USUAL))
    assert host.bodies[:120] == others
    usual, arm = host.bodies[120:]
    assert ("**No regression" in usual, "**Nothing to compare yet" in arm) == (True, True)


def test_a_read_only_token_serves_a_fork_and_fails_the_default_branch(project, host):
    with git_over_http(project.origin) as project.url:
        project.token = WRITER
        project.run(project.push())
        mirror, project.token = project.mirror, READER
        fork = project.run(project.propose(_SLOW, is_fork=True), code=1)
        assert "**Regression" in project.summary
        own = project.run(project.push(), code=3)
    assert (host.comments, project.mirror) == ([], mirror)
    assert "no comment was written: the host answered 403" in fork.stderr
    assert "contents: write" in own.stderr
    assert "dummy-token" not in fork.stdout + fork.stderr + own.stdout + own.stderr


@pytest.mark.parametrize("token", ["", "a-wrong-token", "two\nlines"])
def test_a_missing_or_wrong_token_costs_only_the_comment(project, token):
    project.push()
    outcome = project.run(project.propose(USUAL), env={"GITHUB_TOKEN": token})
    assert "pull-requests: write" in outcome.stderr
    assert not re.search("a-wrong-token|two", outcome.stdout + outcome.stderr)
    assert project.mirror == ""


def test_another_branch_is_compared_and_not_pushed(project):
    project.run(project.push())
    mirror, job = project.mirror, project.propose(_SLOW)
    project.run(job._replace(commit=job.head, head=None), code=1)
    assert project.mirror == mirror


def test_a_budget_fails_even_the_first_run_which_is_kept_all_the_same(project):
    job = project.push(kstore='[benchmarks.Decode]\nbudget = "900 ns"\n')
    outcome = project.run(job, "--json", code=1)
    assert (_verdicts(outcome), outcome.json["pushed"]) == ({"Decode": "regressed"}, True)
    assert "Over budget" in project.summary


@pytest.mark.parametrize("files", [(), ("bench.json",), ("absent.json",)])
def test_no_results_is_a_failure(project, files):
    project.run(project.push({}), files=files, code=2)
    assert project.mirror == ""


def test_a_mirror_that_cannot_be_read_is_no_first_run(project, tmp_path):
    project.run(project.push(), "--mirror", f"git+{tmp_path / 'absent.git'}", code=3)


def test_a_refused_push_fails_the_job_after_the_report(project):
    job = project.push()
    hook = project.origin / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\necho the branch is protected\nexit 1\n", encoding="utf-8")
    hook.chmod(0o755)
    outcome = project.run(job, "--json", code=3)
    assert "the branch is protected" in outcome.stderr
    assert outcome.json["pushed"] is False
    assert "Nothing to compare yet" in project.summary


@pytest.mark.parametrize("asked", [False, True])
def test_raw_logs_are_published_only_if_asked(project, tmp_path, asked):
    log = tmp_path / "go.txt"
    log.write_text("connecting with hunter2\nBenchmarkA-8 100 5.0 ns/op\n", encoding="utf-8")
    mirror = tmp_path / "mirror"
    project.run(project.push(), "--mirror", mirror, *["--keep-file"] * asked, files=[log])
    with kstore.Store.clone(mirror, tmp_path / "copy") as copy:
        assert copy.has_statements_or_blobs() == asked


def test_a_name_cannot_become_a_workflow_command_a_mention_or_a_reference(project, host):
    names = ["::stop-commands::x", "a\n::error::b", "##[error]c", "@octocat", "GH-26", "#12"]
    project.run(project.push(dict.fromkeys(names, 1000)))
    proposal = project.propose(dict.fromkeys(names, 3000))
    for layout in ("table", "csv"):
        outcome = project.run(proposal, "--format", layout, code=1)
        assert "octocat" in outcome.stdout
        assert not re.search(r"(?m)^\s*::|##\[", outcome.stdout + outcome.stderr)
    outside_code = re.sub(r"(?s)```toml.*```", "", host.bodies[0])
    assert "octocat" in outside_code
    assert not re.search(r"@octocat|GH-26|#12", outside_code)


@pytest.mark.parametrize(
    ("values", "verdict", "code"), [(USUAL, "unchanged", 0), (_SLOW, "regressed", 1)]
)
def test_a_suspected_regression_is_measured_again(project, tmp_path, values, verdict, code):
    settings = 'command = "test -z $GITHUB_TOKEN && cat bench.json"\n'
    project.run(project.push(kstore=settings), files=())
    # The job's own measurement met a slow moment, whatever the commit does.
    (tmp_path / "slow.json").write_text(
        (project.work / "bench.json").read_text().replace("1000", "3000")
    )
    proposal = project.propose(values, kstore=settings)
    outcome = project.run(proposal, "--json", files=[tmp_path / "slow.json"], code=code)
    assert _verdicts(outcome) == {"Decode": verdict, "Encode": "unchanged"}
    assert [bool(row["rounds"]) for row in outcome.json["rows"]].count(True) == 1
    assert "measured 1 suspected regression again" in project.summary
    assert WRITES not in outcome.stdout + outcome.stderr


def test_a_suspicion_that_cannot_be_measured_again_stands(project):
    project.run(project.push())
    settings = 'build = "test -f kstore.toml"\ncommand = "cp bench.json {out}"\n'
    project.run(project.propose(_SLOW, kstore=settings), files=(), code=1)
    assert "could not be measured again" in project.summary


def test_a_failing_command_fails_the_job_with_its_output(project):
    job = project.push(kstore='command = "echo it broke; exit 4"\n')
    assert "it broke" in project.run(job, files=(), code=2).stderr.splitlines()[-1]


def test_the_pages_are_published_beside_the_mirror_and_other_files_stay(project):
    settings = 'mirror = "git+origin#gh-pages:bench"\nsite = true\n'
    job = project.push(kstore=settings)
    git(project.work, "push", "--quiet", project.origin, "main:gh-pages")
    assert project.run(job, "--json").json["pagesPublished"]
    front = git(project.origin, "show", "gh-pages:bench/index.html")
    project.run(project.push(_wobbled(USUAL, 1)))
    assert git(project.origin, "show", "gh-pages:bench/index.html") != front
    files = git(project.origin, "ls-tree", "-r", "--name-only", "gh-pages").split()
    assert {"bench.json", "bench/head", "bench/assets/site.css"} <= set(files)


def test_pages_never_replace_a_file_of_the_users(project):
    (project.work / "index.html").write_text("ours", encoding="utf-8")
    job = project.push(kstore='mirror = "git+origin#gh-pages"\nsite = true\n')
    git(project.work, "push", "--quiet", project.origin, "main:gh-pages")
    assert "index.html was not written by kstore" in project.run(job, code=3).stderr
    assert git(project.origin, "show", "gh-pages:index.html") == "ours"


@pytest.mark.parametrize("option", ["--suite", "--variant"])
def test_jobs_that_share_a_testbed_answer_only_for_their_own_results(project, tmp_path, option):
    steady = tmp_path / "steady.json"
    steady.write_text(results(USUAL), encoding="utf-8")
    for values, code, summary in ((USUAL, 0, "Nothing to"), (_SLOW, 1, "No regression")):
        job = project.push(values)
        project.run(job, option, "one", code=code)
        assert project.run(job, option, "two", files=[steady]).stdout.startswith(summary)


def test_results_that_are_only_of_other_commits_are_no_results(project):
    outcome = project.run(project.push(), files=[FIXTURES / "results" / "data.js"], code=2)
    assert "no results of the checked-out commit" in outcome.stderr


def test_a_retraction_counts_in_a_job_that_trusts_its_root(project, tmp_path):
    root, mirror = kstore.PrivateKey.generate(), tmp_path / "mirror"
    for values in (USUAL, {**USUAL, "Decode": 1}):
        project.run(project.push(values), "--mirror", mirror)
    with kstore.Store.clone(mirror, tmp_path / "copy", trust=[root.public]) as copy:
        bad = [row.digest for row in copy.log() if row.value == 1]
        copy.retract(*bad, reason="it was optimised away", key=root)
        copy.push(mirror)
    proposal = project.propose(USUAL)
    project.run(proposal, "--mirror", mirror, code=1)
    project.run(proposal, "--mirror", mirror, "--trust", root.public.line)


def test_a_change_is_measured_against_its_own_base_even_if_that_has_no_results_yet(project):
    settings = 'command = "cat bench.json"\n'
    project.run(project.push(kstore=settings), files=())
    unmeasured = project.push(_SLOW)
    project.run(project.propose(_SLOW), files=())
    assert f"in pairs with {unmeasured.commit[:7]}" in project.summary


def test_a_slowdown_that_history_cannot_judge_is_measured_again(project):
    project.run(project.push(kstore='command = "cat bench.json"\n'), files=())
    outcome = project.run(project.propose({**USUAL, "Decode": 1500}), "--json", files=(), code=1)
    assert _verdicts(outcome)["Decode"] == "regressed"


def test_removing_every_benchmark_is_a_removal_and_a_new_testbed_is_not(project):
    project.run(project.push())
    proposal, gate = project.propose({"Other": 5}), ("--fail-on", "removal", "--json")
    assert _verdicts(project.run(proposal, *gate, code=1)) == dict.fromkeys(USUAL, "removed")
    assert _verdicts(project.run(proposal, *gate, "--testbed", "arm")) == {}


def test_what_is_missing_after_a_crash_fails(project, tmp_path):
    log, first = tmp_path / "go.txt", "BenchmarkA-2 1 100 ns/op\n"
    log.write_text(f"{first}BenchmarkB-2 1 100 ns/op\nPASS\n", encoding="utf-8")
    project.run(project.push(), files=[log])
    log.write_text(f"{first}panic: boom\nexit status 2\n", encoding="utf-8")
    outcome = project.run(project.propose(USUAL), "--json", files=[log], code=1)
    assert _verdicts(outcome)["BenchmarkB-2"] == "failed"


def test_the_top_of_the_default_branch_is_no_place_for_the_mirror(project):
    outcome = project.run(project.push(), "--mirror", "git+origin#main", code=2)
    assert "git+origin#main:bench" in outcome.stderr


def test_a_threshold_of_zero_is_not_taken_for_none(project, tmp_path):
    mirror = tmp_path / "mirror"
    project.run(project.push(), "--mirror", mirror, "--testbed", "ci")
    project.commit({**USUAL, "Decode": 1001})
    with chdir(project.work):
        report = kstore.Store.ci(
            "bench.json", mirror=mirror, testbed="ci", project="codec", better="lower", threshold=0
        )
    assert {row.threshold for row in report.rows} == {0}
