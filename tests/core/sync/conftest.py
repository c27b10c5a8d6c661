import os
from contextlib import ExitStack
from datetime import timedelta
from itertools import count

import obstore
import pytest
import urllib3
from obstore.store import S3Store

import kstore
from tests.core.sync.helpers import TOKEN
from tests.core.sync.hosts import files_of, hosting
from tests.support.git_hosts import bare_repository
from tests.support.needs import lacking


@pytest.fixture(autouse=True)
def _no_proxy_and_no_real_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    # Whatever a test gets wrong, nothing is asked of AWS or of a real instance.
    for name in ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell, and those are simulated in `tests/core/survival`."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setenv("GIT_TEST_FSYNC", "0")


@pytest.fixture
def closing():
    """Enters a context that lasts until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def new_store(tmp_path, closing):
    """Makes a store that holds the given manifests."""
    numbers = count()

    def make(*manifests):
        made = closing(kstore.Store.init(tmp_path / f"store-{next(numbers)}"))
        if manifests:
            made.add(*manifests)
        return made

    return make


@pytest.fixture
def clone(tmp_path, closing):
    numbers = count()
    return lambda url, **options: closing(
        kstore.Store.clone(url, tmp_path / f"clone-{next(numbers)}", **options)
    )


@pytest.fixture
def root():
    return kstore.PrivateKey.generate()


@pytest.fixture
def folder(tmp_path):
    """Room for a mirror."""
    return tmp_path / "mirror"


@pytest.fixture
def host(folder, closing):
    """A static web host of `folder`."""
    return closing(hosting(files_of(folder)))


@pytest.fixture
def served(folder, closing, monkeypatch):
    """The URL of `kstore serve` over an empty store in `folder`. The token for it is set."""
    url = closing(closing(kstore.Store.init(folder)).serve(port=0, tokens=TOKEN)).url
    monkeypatch.setenv("KSTORE_TOKEN", f"{TOKEN}@{url}")
    return url


@pytest.fixture
def use_s3(monkeypatch):
    def use(endpoint, access_key="dummy", secret_key="dummy"):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", access_key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret_key)

    return use


@pytest.fixture
def bucket(use_s3):
    """The URL of a prefix in a new bucket on a real server."""
    names = [f"KSTORE_TEST_S3_{name}" for name in ("ENDPOINT", "ACCESS_KEY", "SECRET_KEY")]
    if not all(map(os.environ.get, names)):
        lacking(f"there is no S3 server to test against; set {', '.join(names)}")
    use_s3(*map(os.environ.get, names))
    name = f"kstore-{os.urandom(6).hex()}"
    signer = S3Store(name, client_options={"allow_http": True})
    assert urllib3.request("PUT", obstore.sign(signer, "PUT", "", timedelta(hours=1))).status == 200
    return f"s3://{name}/a/mirror"


@pytest.fixture
def bare(tmp_path):
    """An empty bare git repository."""
    return bare_repository(tmp_path / "origin.git")


@pytest.fixture
def branch(bare):
    """The URL of room for a mirror on a git branch."""
    return f"git+{bare}#pages:bench"


@pytest.fixture(params=["folder", "served", "bucket", "branch"])
def writable(request):
    """The URL of each kind of mirror that takes pushes."""
    return str(request.getfixturevalue(request.param))
