"""Tools' output, and a git checkout, for the tests of importing and comparing."""

import json
import os
import subprocess

import pytest

from tests.support.needs import program


@pytest.fixture(autouse=True)
def outside_any_checkout(tmp_path, monkeypatch):
    """An import reads the checkout around it, and the branch that CI names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "CI_", "BUILDKITE_")):
            monkeypatch.delenv(name)


@pytest.fixture
def results(shared_data):
    return shared_data / "results"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, as an empty repository on the branch main."""
    folder = tmp_path / "codec"
    folder.mkdir()
    monkeypatch.chdir(folder)
    made = Project(folder)
    made.git("init", "-b", "main")
    return made


class Project:
    def __init__(self, folder):
        self.folder, self.day = folder, 0

    def git(self, *arguments):
        time = f"2026-01-{max(self.day, 1):02}T00:00:00Z"
        variables = {"GIT_AUTHOR_DATE": time, "GIT_COMMITTER_DATE": time}
        variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.run(
            [program("git"), *identity, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=True,
        ).stdout.strip()

    def commit(self):
        """Each is a day after the last."""
        self.day += 1
        self.git("commit", "--allow-empty", "-m", f"day {self.day}")
        return self.git("rev-parse", "HEAD")


def go(**benchmarks):
    """Each is a time in nanoseconds, the metrics as Go prints them, or a list of these."""
    lines = [
        f"Benchmark{name}-4\t100\t{figure if isinstance(figure, str) else f'{figure} ns/op'}"
        for name, given in benchmarks.items()
        for figure in (given if isinstance(given, list) else [given])
    ]
    return "\n".join(lines).encode()


def custom(**benchmarks):
    """github-action-benchmark's custom JSON, from pairs of a value and a unit."""
    return [{"name": name, "value": v, "unit": unit} for name, (v, unit) in benchmarks.items()]


def commit(number):
    return f"{number + 1:07x}".ljust(40, "a")


def data_js(entries, tool="go", suite="Benchmark"):
    """A history with an entry a day. Each entry is its list of rows."""
    listed = [
        {"commit": {"id": commit(n)}, "date": 1.6e12 + n * 864e5, "tool": tool, "benches": rows}
        for n, rows in enumerate(entries)
    ]
    return f"window.BENCHMARK_DATA = {json.dumps({'entries': {suite: listed}})}".encode()


def values(store):
    """By benchmark and unit. A run that did not pass gives its status."""
    return {
        (row.benchmark, row.unit): row.status if row.value is None else row.value
        for row in store.query()
    }
