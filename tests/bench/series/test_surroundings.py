"""The library looks at a project's folder only when it is given one, and the commands give it."""

import subprocess
from pathlib import Path

import pytest

import kstore
from tests.support.importing import go

CALLS = {
    "compare": lambda store, **given: store.compare("v1", "v2", **given),
    "compare files": lambda store, **given: store.compare(go(A=10), go(A=30), **given),
    "history": lambda store, **given: store.history(**given),
    "score": lambda store, **given: store.score(baseline="v1", **given),
    "export": lambda store, **given: list(store.export(format="csv", **given)),
    "export_to": lambda store, **given: store.export_to("rows.csv", **given),
    "table": lambda store, **given: store.table(**given),
}


@pytest.fixture
def measured(store):
    for revision, time in (("v1", 10), ("v2", 30)):
        store.import_results(go(A=time), revision=revision, testbed="ci")
    return store


@pytest.mark.parametrize("name", CALLS)
def test_settings_are_read_and_git_is_started_only_with_a_checkout(measured, monkeypatch, name):
    if name == "table":
        pytest.importorskip("pyarrow")
    Path("kstore.toml").write_text("miror = 1", encoding="utf-8")
    with monkeypatch.context() as patched:
        patched.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("a process"))
        assert CALLS[name](measured)
    with pytest.raises(kstore.InputError, match="did you mean 'mirror'"):
        CALLS[name](measured, checkout=".")


def test_comparing_nothing_without_a_checkout_asks_for_one(measured):
    with pytest.raises(kstore.InputError, match="checkout="):
        measured.compare()
