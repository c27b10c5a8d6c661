"""Values and streams are set aside before a write, and keep their order and their numbers."""

import io
import json

import pytest

import kstore
from tests.support import manifests as make


@pytest.fixture(params=["in memory", "partly on disk"])
def _set_aside(request, monkeypatch):
    if request.param == "partly on disk":
        monkeypatch.setattr("kstore.core.manifests.sources._MOST_IN_MEMORY", 1000)


pytestmark = pytest.mark.usefixtures("_set_aside")


def _stream(manifest):
    return io.BytesIO(json.dumps(manifest).encode())


def test_values_streams_and_files_are_added_in_the_order_given(store, tmp_path):
    runs = list(make.runs(6))
    file = tmp_path / "run.json"
    file.write_text(json.dumps(runs[3]), encoding="utf-8")
    added = store.add(runs[0], iter([runs[1], _stream(runs[2]), file]), runs[4], _stream(runs[5]))
    assert added.digests == list(map(kstore.manifest_digest, runs))


def test_a_faulty_value_is_numbered_among_the_values_alone():
    good, not_json, invalid = make.run(), {"kind": object()}, {**make.run(), "extra": 1}
    found = kstore.Store.validate(good, not_json, invalid, _stream(good), good, invalid, not_json)
    assert [error.file for error in found.errors] == ["item 2", "item 3", "item 5", "item 6"]
    assert found.valid == 3
