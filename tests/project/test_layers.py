"""Imports point down only."""

import ast

import pytest

from tests.support import REPOSITORY

_LAYERS = (
    *("model", "rules", "system", "storage", "queries", "manifests", "importers", "history"),
    *("evidence", "sync", "maintenance", "site", "server", "measuring", "ci", "store"),
)
_INPUT_AND_OUTPUT = {"os", "pathlib", "sqlite3", "subprocess", "socket", "tempfile", "shutil"}


def _imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path}: a relative import hides its layer"
                yield from (
                    (path.name, [*node.module.split("."), alias.name]) for alias in node.names
                )


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in REPOSITORY.glob("kstore/*/__init__.py")} == set(_LAYERS)


@pytest.mark.parametrize("layer", _LAYERS)
def test_a_layer_imports_only_from_itself_and_below(layer):
    allowed = ("__version__", *_LAYERS[: _LAYERS.index(layer) + 1])
    upward = [
        (file, name)
        for file, name in _imports(REPOSITORY / "kstore" / layer)
        if name[0] in ("kstore_cli", "click", "rich")
        or (name[0] == "kstore" and name[-len(name) + 1] not in allowed)
    ]
    assert upward == []


def test_the_rules_do_no_input_or_output():
    assert [
        found
        for found in _imports(REPOSITORY / "kstore" / "rules")
        if found[1][0] in _INPUT_AND_OUTPUT
    ] == []
