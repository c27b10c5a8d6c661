"""A repository with a bare origin, whose jobs each start from a fresh checkout of depth 1."""

import json
from contextlib import chdir, contextmanager
from itertools import count
from typing import NamedTuple

from tests.support.git_hosts import authorization, bare_repository, git
from tests.support.program import Program

USUAL = {"Decode": 1000, "Encode": 2000}


class Job(NamedTuple):
    commit: str
    branch: str
    base: str
    head: str | None = None
    """A pull request has this head, and `commit` is its merge with the base."""
    is_fork: bool = False
    target: str = "main"
    attempt: int = 1


def verdicts(outcome):
    """Gives each benchmark's verdict, from a job that ran with `--json`."""
    return {row["benchmark"]: row["verdict"] for row in outcome.json["rows"]}


def results(values):
    return json.dumps([{"name": name, "unit": "ns", "value": v} for name, v in values.items()])


class Project:
    """Each commit holds the results that measuring it gives, as `bench.json`."""

    def __init__(self, folder, host):
        self.folder, self.host, self._numbers = folder, host, count()
        self.origin, self.work = bare_repository(folder / "codec.git"), folder / "work"
        git(folder, "init", "--quiet", "--initial-branch=main", self.work)
        git(self.origin, "config", "uploadpack.allowFilter", "true")
        self.tips = {"main": "0" * 40}
        self.url, self.token = self.origin.as_uri(), None
        """Jobs reach the origin here, with this token."""

    def commit(self, values=USUAL, files=(), **toml):
        """Commits `files` by their paths, and each keyword as a TOML file of that name."""
        files = {"bench.json": results(values), **dict(files)}
        files |= {f"{name}.toml": text for name, text in toml.items()}
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text, encoding="utf-8")
        git(self.work, "add", ".")
        git(self.work, "commit", "--quiet", "--allow-empty", "-m", f"Change {next(self._numbers)}")
        return git(self.work, "rev-parse", "HEAD")

    def branch(self, name, start="main"):
        git(self.work, "branch", name, start)
        git(self.work, "push", "--quiet", self.origin, name)
        self.tips[name] = git(self.work, "rev-parse", name)

    def push(self, values=USUAL, branch="main", **files):
        with self._on(branch):
            before, self.tips[branch] = self.tips[branch], self.commit(values, **files)
        git(self.work, "push", "--quiet", self.origin, branch)
        return Job(self.tips[branch], branch, before)

    def history(self, pushes=6, values=USUAL, *arguments, **files):
        """Pushes commits whose results vary by 1%, and runs the job of each."""
        for step in range(pushes):
            noisy = {name: value * (1 + (step * 2 % 5 - 2) / 200) for name, value in values.items()}
            self.run(job := self.push(noisy, **files), *arguments)
        return job

    def propose(self, values, is_fork=False, target="main", start=None, **files):
        """Opens a pull request of one commit on `start`. Its merge commit has that one's files."""
        with self._on("--detach", start or target):
            head = self.commit(values, **files)
        tree, tip = f"{head}^{{tree}}", self.tips[target]
        merge = git(self.work, "commit-tree", tree, "-p", tip, "-p", head, "-m", "Merge")
        git(self.work, "push", "--quiet", "--force", self.origin, f"{merge}:refs/pull/7/merge")
        return Job(merge, "main" if is_fork else "change", start or tip, head, is_fork, target)

    @contextmanager
    def _on(self, *place):
        if place != ("main",):
            git(self.work, "checkout", "--quiet", *place)
        yield
        if place != ("main",):
            git(self.work, "checkout", "--quiet", "main")

    def check_out(self, job):
        """Gives the checkout and the job's variables."""
        self.runner = self.folder / f"job-{next(self._numbers)}"
        checkout = self.runner / "codec"
        git(self.folder, "init", "--quiet", checkout)
        git(checkout, "remote", "add", "origin", self.url)
        if self.token:
            header = f"AUTHORIZATION: {authorization(self.token)}"
            # GitHub's checkout keeps the token in a file that only this checkout includes.
            file, own = self.runner / "credentials", (checkout / ".git").resolve().as_posix()
            git(checkout, "config", "--file", file, f"http.{self.url}.extraheader", header)
            git(checkout, "config", f"includeIf.gitdir:{own}.path", file)
        git(checkout, "fetch", "--quiet", "--depth=1", "origin", job.commit)
        git(checkout, "checkout", "--quiet", *([] if job.head else ["-B", job.branch]), job.commit)
        return checkout, self.host.variables(job, self.runner)

    def run(self, job, *arguments, **options):
        return self.run_in(*self.check_out(job), *arguments, **options)

    def run_in(self, checkout, variables, *arguments, files=("bench.json",), code=0, env=None):
        with chdir(checkout):
            program = Program(self.runner / "no-store")
            arguments = (*files, "--better", "lower", *arguments)
            return program("ci", *arguments, code=code, env=variables | (env or {}))

    @property
    def summary(self):
        return (self.runner / "summary.md").read_text(encoding="utf-8")

    @property
    def mirror(self):
        """This is the commit that the mirror's branch is at, or empty text."""
        return git(self.origin, "for-each-ref", "--format=%(objectname)", "refs/heads/kstore")
