import os
import tempfile
from functools import partial

import pytest

import kstore
from tests.bench.measuring.support import BENCH, Project


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder that gets the checkouts. It must be empty again after every test."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    assert list(folder.glob("kstore-*")) == []


@pytest.fixture
def project(tmp_path, temporary, monkeypatch):
    """The current folder: a repository with one commit on `main`."""
    for name in [name for name in os.environ if name.startswith(("GIT", "CI_"))]:
        monkeypatch.delenv(name)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("BENCH_LOG", str(tmp_path / "log"))
    made = Project.create(tmp_path / "project", tmp_path / "log")
    monkeypatch.chdir(made.top)
    return made


@pytest.fixture
def bench(project):
    with kstore.Store.memory() as store:
        yield partial(store.bench, command=BENCH, rounds=3, keep=False)
