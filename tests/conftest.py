import gc
import os
import shutil
import sys
from pathlib import Path

import pytest

import kstore
from tests.support import FIXTURES, REPOSITORY, windows
from tests.support.needs import lacking
from tests.support.program import Program

if sys.platform == "win32":

    def pytest_collection_modifyitems(items):
        for item in items:
            if reason := windows.reason_to_skip(item.nodeid):
                item.add_marker(pytest.mark.skip(reason))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call():
        try:
            return (yield)
        except OSError as error:
            windows.skip_if_the_test_cannot_work(error)
            raise

    pytest_runtest_setup = pytest_runtest_call


def pytest_collection_finish():
    # Searching all of the imported tests for cycles, again and again, would slow each of them.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _no_settings_of_the_developer(monkeypatch):
    """The tests may themselves run in CI, and must not write to its pull request."""
    starts = ("KSTORE_", "GITHUB_", "GH_", "GITLAB_", "CI_", "RUNNER_", "BUILDKITE")
    for name in list(os.environ):
        if name.startswith(starts) and not name.startswith("KSTORE_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's reference files, which are not part of this project."""
    named = os.environ.get("KSTORE_TEST_DATA")
    if named == "none":
        pytest.skip("KSTORE_TEST_DATA=none leaves out the tests on reference data")
    folder = Path(named or REPOSITORY.parent / "shared" / "data")
    if not folder.is_dir():
        give_up = pytest.fail if named else lacking
        give_up("the reference data is absent; set KSTORE_TEST_DATA to its folder, or to `none`")
    return folder


@pytest.fixture
def store(tmp_path):
    with kstore.Store.init(tmp_path / "store") as made:
        yield made


@pytest.fixture
def cli(store):
    """The program, working on `store`."""
    return Program(store.path)


@pytest.fixture
def leaderboard(store):
    """`store`, filled with the illustrative fixtures."""
    store.add(FIXTURES / "leaderboard")
    return store


@pytest.fixture(scope="session")
def _catalog_folder(shared_data, tmp_path_factory):
    with kstore.Store.init(tmp_path_factory.mktemp("catalog")) as made:
        made.add(shared_data / "catalog" / "kernels.jsonl.zst")
    return made.path


@pytest.fixture
def catalog(_catalog_folder, tmp_path):
    """A store of the test's own that holds KernelIndex's kernel catalog."""
    with kstore.Store.open(shutil.copytree(_catalog_folder, tmp_path / "catalog")) as copy:
        yield copy
