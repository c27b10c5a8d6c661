from types import SimpleNamespace

import pytest

from kstore import PrivateKey
from tests.support import manifests as make


@pytest.fixture
def keys():
    names = ("root", "runner", "second", "stranger")
    return SimpleNamespace(**{name: PrivateKey.generate() for name in names})


@pytest.fixture
def board(store, keys):
    """A store with a root, runners of two operators, a claim of 1000 ns and a rival of 1020 ns."""
    store.add(make.setup(), make.run("claim", 1000), make.run("rival", 1020, day=2))
    store.trust_root(keys.root)
    store.trust_grant(keys.runner, operator="lab-a", key=keys.root)
    store.trust_grant(keys.second, operator="lab-b", key=keys.root)
    return store
