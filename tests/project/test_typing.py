"""What a type checker makes of the library, from outside."""

import ast
import inspect
import re
import subprocess
import sys
import typing
from importlib import import_module

import kstore
from tests.support import REPOSITORY


def test_the_library_guides_examples_pass_mypy_strict(tmp_path):
    guide = (REPOSITORY / "docs/guides/library.md").read_text(encoding="utf-8")
    examples = tmp_path / "examples.py"
    examples.write_text("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", guide)), "utf-8")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", examples]
    checked = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout


def _names_for_type_checkers(module):
    """A module's names, with those that it imports only for type checkers."""
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), names)
    return names


def _own_classes(hint):
    if getattr(hint, "__module__", "").startswith("kstore") and isinstance(hint, type):
        yield hint
    for argument in typing.get_args(hint):
        yield from _own_classes(argument)


def test_every_type_that_a_method_returns_is_exported():
    def hints(thing):
        names = _names_for_type_checkers(import_module(thing.__module__))
        if isinstance(thing, type):
            return typing.get_type_hints(thing, localns=names)
        returned = thing.__annotations__["return"]
        return {"return": eval(returned, names) if isinstance(returned, str) else returned}

    methods = [m for n, m in inspect.getmembers(kstore.Store, inspect.isroutine) if n[0] != "_"]
    waiting, reached = [hints(method).get("return") for method in methods], set()
    while waiting:
        for found in set(_own_classes(waiting.pop())) - reached:
            reached.add(found)
            waiting += [hint for name, hint in hints(found).items() if name[0] != "_"]
            waiting += vars(found).get("__orig_bases__", ())
    assert kstore.BestRow in reached
    missing = (c for c in reached if getattr(kstore, c.__name__, None) is not c)
    assert sorted(f"{c.__module__}: {c.__name__}" for c in missing) == []
