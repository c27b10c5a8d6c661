"""Rules for the whole source that are not about imports, which import-linter checks."""

import ast
from collections import Counter
from functools import cache

from tests.support import REPOSITORY


@cache
def _nodes(folder):
    return [
        (path.relative_to(REPOSITORY).as_posix(), node)
        for path in (REPOSITORY / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]


def test_only_storage_touches_the_database():
    nodes = (*_nodes("kstore"), *_nodes("cli"))
    users = {path for path, node in nodes if isinstance(node, ast.Attribute) and node.attr == "db"}
    assert users
    assert [path for path in users if not path.startswith("kstore/core/storage/")] == []


def test_no_two_classes_share_a_name():
    nodes = (*_nodes("kstore"), *_nodes("cli"))
    names = Counter(node.name for _, node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, number in names.items() if number > 1 and name[0] != "_"] == []
