"""A seeded year of a project, in which each job must agree with `compare` on everything.

A job has a checkout of depth 1 and pulls only recent results. `compare` gets the whole repository
and the whole mirror, and the base is checked against git alone. `KSTORE_TEST_SEED` chooses a year.
"""

import json
import os
import shutil
from collections import Counter
from random import Random

import pytest

import kstore
from kstore.bench.series.verdicts import HISTORY_WINDOW
from tests.bench.ci.project import USUAL, Job, results
from tests.support.git_hosts import git

_WEEKS = 52
_SUITES = {"daily": USUAL, "monthly": {"Soak": 9000}}


class Year:
    def __init__(self, project, whole, seed):
        self.project, self.whole, self.random = project, whole, Random(seed)
        self.speeds = {"main": USUAL | _SUITES["monthly"]}
        """What each branch's newest commit would measure, without noise."""
        self.measured = {suite: set() for suite in _SUITES}
        self.commits, self.seen = [], Counter()

    def week(self, number):
        if number % 20 == 10:
            self.project.branch(name := f"release/{number}")
            self.speeds[name] = self.speeds["main"]
        last = self.push("main")
        events = (self.merge, self.merge, self.revert, self.backport, self.push_a_topic)
        self.random.choice(events)()
        if number % 9 == 0:
            self.job(self.project.push(self.speeds["main"]) if number else last, "monthly")

    def changed(self, speeds):
        name = self.random.choice(sorted(speeds))
        return speeds | {name: speeds[name] * self.random.choice((1, 1, 1, 0.6, 1.6, 2.5))}

    def push(self, branch, speeds=None):
        self.speeds[branch] = speeds or self.changed(self.speeds[branch])
        settings = 'branches = ["release/*"]'
        return self.landed(self.project.push(self.speeds[branch], branch, kstore=settings))

    def landed(self, job):
        if job.branch == "main":
            self.commits.append((job.commit, self.speeds["main"]))
        if self.random.random() < 0.15 and self.measured["daily"]:
            self.seen["skipped"] += 1
        elif self.job(job).json["regression"] and self.random.random() < 0.5:
            self.seen["run again"] += 1
            self.job(job._replace(attempt=2))
        return job

    def merge(self):
        """A pull request starts from an older commit, and is then merged with its own history."""
        start, speeds = self.random.choice(self.commits[-45:])
        proposal = self.project.propose(speeds := self.changed(speeds), start=start)
        self.job(self.random.choice((proposal, proposal._replace(commit=proposal.head))))
        before, work = self.project.tips["main"], self.project.work
        git(work, "merge", "--quiet", "--ff-only", proposal.commit)
        git(work, "push", "--quiet", self.project.origin, "main")
        self.project.tips["main"], self.speeds["main"] = proposal.commit, speeds
        self.landed(Job(proposal.commit, "main", before))

    def revert(self):
        self.push("main", self.commits[-2:][0][1])

    def backport(self):
        target = self.random.choice(sorted(self.speeds))
        self.job(self.project.propose(self.changed(self.speeds[target]), target=target))
        self.push(target)

    def push_a_topic(self):
        start, speeds = self.random.choice(self.commits)
        self.project.branch(name := f"topic-{len(self.commits)}-{len(self.project.tips)}", start)
        self.job(self.project.push(self.changed(speeds), name))

    def job(self, job, suite="daily"):
        project, file = self.project, self.project.folder / "results.json"
        speeds = git(project.work, "show", f"{job.commit}:bench.json")
        host = self.random.choice((1,) * 9 + (2,))
        noisy = {
            row["name"]: row["value"] * host * self.random.lognormvariate(0, 0.01)
            for row in json.loads(speeds)
            if row["name"] in _SUITES[suite]
        }
        file.write_text(results(noisy), encoding="utf-8")
        outcome = project.run(job, "--suite", suite, "--json", files=[file], code=None)
        self.check(job, suite, file, outcome)
        return outcome

    def check(self, job, suite, file, outcome):
        work, found = self.project.work, outcome.json
        line = git(work, "rev-list", "--first-parent", job.commit).split()[1:]
        base = next((commit for commit in line if commit in self.measured[suite]), None)
        if found["pushed"]:
            self.measured[suite].add(job.commit)
        assert found["pushed"] == (not job.head and job.branch in self.speeds)
        if base is None:
            assert (outcome.code, found["rows"]) == (0, [])
            return
        branch = job.branch if found["pushed"] else job.target
        expected = self.on_everything(job, branch, suite, None if found["pushed"] else file)
        assert (found["base"]["id"], found["earlier"]) == (expected.base.id, expected.earlier)
        assert found["base"]["id"] == base
        judged = {row["benchmark"]: (row["verdict"], row["ratio"]) for row in found["rows"]}
        assert judged == {row.benchmark: (row.verdict, row.ratio) for row in expected.rows}
        assert outcome.code == expected.fails()
        self.seen.update([f"exit {outcome.code}", suite, branch.partition("/")[0]])
        self.seen["long history"] += len(self.measured[suite]) > 2 * HISTORY_WINDOW

    def on_everything(self, job, branch, suite, unpushed):
        project = self.project
        self.whole.pull(f"git+{project.url}")
        with kstore.Store.open(shutil.copytree(self.whole.path, project.runner / "all")) as store:
            if unpushed:
                place = {"project": "codec", "revision": job.commit, "branch": job.branch}
                place |= {"testbed": "linux-x64", "suite": suite, "checkout": project.work}
                store.import_results(unpushed, better="lower", **place)
            return store.compare(job.commit, base_branch=branch, checkout=project.work)


@pytest.mark.slow
def test_each_job_of_a_year_gives_the_verdict_of_compare_on_the_whole_history(project, tmp_path):
    with kstore.Store.init(tmp_path / "whole") as whole:
        year = Year(project, whole, int(os.environ.get("KSTORE_TEST_SEED", "1")))
        for number in range(_WEEKS):
            year.week(number)
    kinds = ("exit 0", "exit 1", "skipped", "run again", "release", "monthly", "long history")
    assert all(year.seen[kind] for kind in kinds), year.seen
