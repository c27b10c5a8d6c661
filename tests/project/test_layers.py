"""Imports point down only, and each kind of work stays in its own folder."""

import ast
from collections import Counter
from functools import cache

import pytest

from tests.support import REPOSITORY

_LAYERS = (
    *("model", "rules", "system", "storage", "queries", "manifests", "importers", "history"),
    *("evidence", "sync", "maintenance", "site", "server", "measuring", "ci", "store"),
)
_INPUT_AND_OUTPUT = {"os", "pathlib", "sqlite3", "subprocess", "socket", "tempfile", "shutil"}


@cache
def _nodes(folder):
    return [
        (path.relative_to(REPOSITORY).as_posix(), node)
        for path in (REPOSITORY / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]


def _imports(folder):
    for path, node in _nodes(folder):
        if isinstance(node, ast.Import):
            yield from ((path, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: a relative import hides its layer"
            yield from ((path, [*node.module.split("."), alias.name]) for alias in node.names)


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in REPOSITORY.glob("kstore/*/__init__.py")} == set(_LAYERS)


@pytest.mark.parametrize("layer", _LAYERS)
def test_a_layer_imports_only_from_itself_and_below(layer):
    allowed = ("__version__", *_LAYERS[: _LAYERS.index(layer) + 1])
    upward = [
        (file, name)
        for file, name in _imports(f"kstore/{layer}")
        if name[0] in ("kstore_cli", "click", "rich")
        or (name[0] == "kstore" and name[1] not in allowed)
    ]
    assert upward == []


def test_the_rules_do_no_input_or_output():
    assert [found for found in _imports("kstore/rules") if found[1][0] in _INPUT_AND_OUTPUT] == []


@pytest.mark.parametrize(
    ("modules", "home"),
    [
        ({"sqlite3"}, "kstore/storage/"),
        ({"fcntl", "msvcrt", "filelock", "subprocess", "resource"}, "kstore/system/"),
    ],
)
def test_some_modules_are_imported_in_one_folder_only(modules, home):
    users = {
        path for top in ("kstore", "cli") for path, name in _imports(top) if name[0] in modules
    }
    assert users
    assert [path for path in users if not path.startswith(home)] == []


def test_only_storage_touches_the_database():
    nodes = (*_nodes("kstore"), *_nodes("cli"))
    users = {path for path, node in nodes if isinstance(node, ast.Attribute) and node.attr == "db"}
    assert users
    assert [path for path in users if not path.startswith("kstore/storage/")] == []


def test_no_two_classes_share_a_name():
    nodes = (*_nodes("kstore"), *_nodes("cli"))
    names = Counter(node.name for _, node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, number in names.items() if number > 1 and name[0] != "_"] == []
