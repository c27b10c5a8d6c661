import os

import pytest

from tests.ci.project import Project
from tests.ci.stand_ins import GitHub, GitLab

_OF_A_REAL_JOB = ("GITHUB_", "GH_", "GITLAB_", "CI_", "RUNNER_", "BUILDKITE")


@pytest.fixture(autouse=True)
def _no_real_host(monkeypatch):
    """These tests may themselves run in CI, and must not write to its pull request."""
    for name in [name for name in os.environ if name.startswith(_OF_A_REAL_JOB)]:
        monkeypatch.delenv(name)


@pytest.fixture
def host(request):
    chosen = {"github": GitHub, "gitlab": GitLab}[getattr(request, "param", "github")]
    with chosen().running() as running:
        yield running


@pytest.fixture
def project(tmp_path, host):
    return Project(tmp_path, host)
