import pytest

from tests.bench.ci.project import Project
from tests.bench.ci.stand_ins import GitHub, GitLab


@pytest.fixture
def host(request):
    chosen = {"github": GitHub, "gitlab": GitLab}[getattr(request, "param", "github")]
    with chosen().running() as running:
        yield running


@pytest.fixture
def project(tmp_path, host):
    return Project(tmp_path, host)
