import json
import re

import pytest

import kstore
from kstore import Store
from kstore.core.model import direction
from spec.write_schemas import schema_files
from tests.support import REPOSITORY

_SPEC = REPOSITORY / "spec"
_VECTORS = json.loads((_SPEC / "vectors.json").read_text())


def test_the_published_schemas_are_those_in_use():
    published = {
        path.name: path.read_text(encoding="utf-8") for path in (_SPEC / "schemas").iterdir()
    }
    assert published == schema_files(), "run spec/write_schemas.py"


def test_the_vectors_of_canonical_json():
    for case in _VECTORS["canonical"]:
        assert Store.canon(case["input"].encode()) == case["output"].encode()
    for text in _VECTORS["refused"]:
        with pytest.raises(kstore.InvalidInputError):
            Store.canon(text.encode())


def test_the_vectors_of_digests_and_groups():
    for case in _VECTORS["digests"]:
        assert kstore.manifest_digest(case["manifest"]) == case["digest"]
    for case in _VECTORS["groups"]:
        with Store.memory() as store:
            store.add(case["run"], case["workload"])
            assert [(ref.name, ref.target) for ref in store.refs()] == [
                (f"groups/{case['comparisonKey']}", case["refTarget"])
            ]


def test_every_unit_and_metric_with_a_direction_is_listed():
    listed = set(re.findall("`([^`\n]+)`", (_SPEC / "groups.md").read_text(encoding="utf-8")))
    known = {word for name, words in vars(direction).items() if name.isupper() for word in words}
    assert len(known) > 40
    assert known <= listed
