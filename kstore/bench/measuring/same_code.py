"""Sees to it that each side runs its own code, since two that share theirs hide every change."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kstore.core.model.errors import InputError, abridge
from kstore.core.system.processes import (
    Command,
    Launch,
    run_commands,
)

_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?(\.exe)?")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)")
_PROBE_SECONDS = 30
_INSTALLED_IN = ("bin", ".bin", "Scripts")
_OWN_FOLDER = re.compile(r"\$PWD|\$\{PWD\}|\$\(pwd\)")
_INHERITED = re.compile(r"\$PYTHONPATH|\$\{PYTHONPATH[^}]*\}")
# It runs in the user's interpreter, which may be old, and it imports none of the user's code.
_PROBE = """
import os, sys
top, theirs, first = sys.argv[1:]
sys.path[:] = [entry for entry in sys.path if entry]
from importlib.util import find_spec
from pkgutil import iter_modules
def say(*words):
    sys.stdout.buffer.write(os.fsencode(chr(0).join(words) + chr(10)))
def is_in(path, folder):
    return (path + os.sep).startswith(folder + os.sep)
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
mapped = [os.path.dirname(p) for finder in finders for p in getattr(finder, "MAPPING", {}).values()]
folders = [top, os.getcwd()] + [os.path.join(top, name) for name in ("src", "lib", "python")]
paths = list(map(os.path.realpath, sys.path))
for path in paths + list(map(os.path.realpath, mapped)):
    own = top + path[len(theirs):]
    is_installed = is_in(path, os.path.realpath(sys.prefix)) and "-packages" in path
    if is_in(path, theirs) and not is_in(path, top) and not is_installed and os.path.isdir(own):
        folders.append(own)
        if path in paths and own not in paths[:paths.index(path)]:
            say(own, "its modules", path)
others = {"test", "tests", "docs", "examples", "setup", "conftest", "benchmarks", "scripts"}
others |= set(sys.modules) | set(getattr(sys, "stdlib_module_names", ()))
sys.path[:0] = [first] if first else []
for finder, name, _ in iter_modules(folders):
    spec = name not in others and find_spec(name)
    origin = os.path.realpath(spec.origin) if spec and spec.has_location else top
    if not is_in(origin, os.path.dirname(top)):
        say(finder.path, name, origin)
"""


class _Foreign(NamedTuple):
    """A module of a side's `folder` that Python would import from `origin` instead."""

    folder: str
    name: str
    origin: str


def own_code_variables(launch: Launch, top: Path, users_top: Path) -> dict[str, str]:
    """Gives the variables with which a launch imports from its checkout, which is at `top`.

    Raises `InputError` if it would still take code from the user's tree or from an installed copy.
    """
    words = _words(launch.command)
    for path in _in_users_tree(words, top, users_top):
        raise InputError(
            f"both sides would run the same code: {abridge(str(path), 200)} is in your own tree; "
            "name each side's copy by a relative path, or move what they share out of the tree"
        )
    folders = dict.fromkeys(found.folder for found in _foreign(launch, top, words, users_top))
    if not folders:
        return {}
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, [*folders, os.getenv("PYTHONPATH")]))}
    launch = launch._replace(variables={**launch.variables, **variables})
    for _, name, origin in _foreign(launch, top, words, users_top):
        raise InputError(
            f"both sides would run the same code: Python imports {abridge(name)} from "
            f"{abridge(origin, 200)}, even with each side's checkout in PYTHONPATH; have the "
            "build make an environment in each checkout, and run the command in that"
        )
    return variables


def _in_users_tree(words: list[str], top: Path, users_top: Path) -> Iterator[Path]:
    for position, word in enumerate(words):
        path = Path(word.rpartition("=")[2])
        if path.is_relative_to(users_top) and not path.is_relative_to(top.parent):
            # An ignored program is a product of the user's own build, unless it was installed.
            is_built = position == 0 and path.parent.name not in _INSTALLED_IN
            if is_built or os.path.lexists(top / path.relative_to(users_top)):
                yield path


def _foreign(launch: Launch, top: Path, words: list[str], users_top: Path) -> list[_Foreign]:
    """Lists the checkout's modules that the command's Python would find somewhere else."""
    folder = Path(launch.folder or top)
    if not any(top.rglob("*.py")):
        return []
    assigned = [found for found in map(_ASSIGNMENT.fullmatch, words) if found]
    inherited = launch.variables.get("PYTHONPATH") or os.getenv("PYTHONPATH", "")
    variables = {
        name: _INHERITED.sub(lambda _: inherited, _OWN_FOLDER.sub(".", value))
        for name, value in (found.groups() for found in assigned)
        if name == "PYTHONPATH"
    }
    program, *arguments = [w for w in words if w != "env" and not _ASSIGNMENT.fullmatch(w)] or [""]
    python = _interpreter(str(folder / program) if os.sep in program else program)
    if python is None:
        return []
    # Python puts a script's folder first on its path, and for -m and -c the current one.
    script = next((word for word in arguments if word.endswith(".py") or word in ("-m", "-c")), "")
    is_python = _PYTHON.fullmatch(Path(program).name)
    script = script if is_python else program if program.endswith(".py") else ""
    first = str((folder / script).parent) if script else ""
    probe = launch._replace(
        command=[python, "-c", _PROBE, str(top), str(users_top), first],
        variables={**launch.variables, **variables},
    )
    (finished,) = run_commands([probe], _PROBE_SECONDS)
    rows = (line.split("\0") for line in os.fsdecode(finished.stdout).splitlines())
    return [_Foreign(*row) for row in rows if len(row) == len(_Foreign._fields)]


def _interpreter(program: str) -> str | None:
    """A tool such as pytest runs with the Python that is installed beside it."""
    found = shutil.which(program)
    if found and _PYTHON.fullmatch(Path(found).name):
        return found
    beside = Path(found).parent if found else None
    # The system's own folder has a Python too, which `sh` or `make` would not prefer.
    is_environment = beside is not None and (beside.parent / "pyvenv.cfg").exists()
    path = str(beside) if is_environment else None
    return shutil.which("python", path=path) or shutil.which("python3", path=path)


def _words(command: Command) -> list[str]:
    if not isinstance(command, str):
        if command[1:2] != ["-c"] or not command[0].endswith("sh"):
            return list(command)
        command = " ".join(command[2:3])
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()
