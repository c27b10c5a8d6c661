"""Warns where both sides of a measurement may run the same code, which would hide every change."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from kstore.core.model.errors import abridge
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
# It runs in the user's interpreter, which may be old, and it imports none of the user's code.
_PROBE = """
import os, sys
top, theirs, first = sys.argv[1:]
sys.path[:] = [entry for entry in sys.path if entry]
from importlib.util import find_spec
from pkgutil import iter_modules
folders = [top, os.getcwd()] + [os.path.join(top, name) for name in ("src", "lib", "python")]
folders += [top + p[len(theirs):] for p in map(os.path.realpath, sys.path) if p.startswith(theirs)]
names = {module.name for module in iter_modules(folders)}
names -= {"test", "tests", "docs", "examples", "setup", "conftest", "benchmarks", "scripts"}
names -= set(sys.modules) | set(getattr(sys, "stdlib_module_names", ()))
sys.path[:0] = [first] if first else []
for name in sorted(names):
    spec = find_spec(name)
    origin = os.path.realpath(spec.origin) if spec and spec.has_location else top
    if not origin.startswith(os.path.dirname(top)):
        sys.stdout.buffer.write(os.fsencode(name + " from " + origin + chr(10)))
"""


def same_code_warnings(launch: Launch, top: Path, users_top: Path) -> Iterator[str]:
    """Gives a warning for each way in which a launch may take code from outside its checkout."""
    words = _words(launch.command)
    for position, word in enumerate(words):
        path = Path(word.rpartition("=")[2])
        if path.is_absolute() and path.is_relative_to(users_top):
            inside = path.relative_to(users_top)
            # An ignored program is a product of the user's own build, unless it was installed.
            is_built = position == 0 and path.parent.name not in _INSTALLED_IN
            if is_built or os.path.lexists(top / inside):
                yield (
                    f"both sides may run the same code: {abridge(str(path), 200)} is in your own "
                    "tree; a relative path would name each side's copy"
                )
    for module in _installed_modules(launch, top, words, users_top)[:1]:
        yield (
            f"both sides may run the same code: Python imports {abridge(module, 200)}, and not "
            "from each side's checkout, as happens with an editable install. Put the checkout "
            "first (`env PYTHONPATH=src …`), or have --build make an environment for each"
        )


def _installed_modules(launch: Launch, top: Path, words: list[str], users_top: Path) -> list[str]:
    """Lists the checkout's modules that the command's Python would find somewhere else."""
    folder = Path(launch.folder or top)
    if not any(
        next(place.glob(p), None) for place in {top, folder} for p in ("*.py", "*/*.py", "*/*/*.py")
    ):
        return []
    assigned = [found for found in map(_ASSIGNMENT.fullmatch, words) if found]
    variables = {f[1]: _OWN_FOLDER.sub(".", f[2]) for f in assigned if f[1] == "PYTHONPATH"}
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
    return [] if finished.failure else os.fsdecode(finished.stdout).splitlines()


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
