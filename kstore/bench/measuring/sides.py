"""Builds and runs the sides of a measurement, each in a checkout of its own.

A side's first run also shows whether it runs code from outside that checkout.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from attrs import define, field

from kstore.bench.formats.files import ResultFile, result_files
from kstore.bench.formats.results import Origin, Result
from kstore.bench.importing.origin import holds_history
from kstore.bench.importing.reading import read_files
from kstore.bench.measuring.plan import OUT, Plan, SideCommand
from kstore.core.model.errors import InputError, StoreError, abridge
from kstore.core.model.progress import Progress
from kstore.core.model.revisions import short_revision
from kstore.core.model.text import shell_line
from kstore.core.system.processes import CommandError, Finished, Launch, run_commands, spell_command
from kstore.core.system.signals import uninterrupted

WORKING_TREE = "working tree"
_WAYS_TO_GIVE_RESULTS = (
    f"A tool can also write its results to the file {OUT}, and --time times the command itself."
)
_LINES_SHOWN = 30
_BRIEF_SECONDS = 0.05
_MOST_NOTES = 4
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


class SideError(CommandError):
    """One side of a measurement failed to build or to run.

    The message names the side and ends with its output. `commit` is the side's commit id.
    """

    def __init__(self, message: str, commit: str = "") -> None:
        super().__init__(message)
        self.commit = commit


class Target(NamedTuple):
    """What to check out, and what to call it in messages."""

    commit: str
    role: str = "commit"
    changes: Mapping[str, bool] = {}
    """The working tree's changes to add, as `SourceRepository.changes` gives them."""

    def __str__(self) -> str:
        name = WORKING_TREE if self.changes else short_revision(self.commit)
        return f"commit {name}" if self.role == "commit" else f"the {self.role} ({name})"


@define
class Side:
    """A target that has been checked out and built."""

    target: Target
    top: Path
    notes: list[str] = field(factory=list)
    cores_used: float | None = None
    """How many cores the command kept busy on average while it warmed up."""
    is_warm: bool = False

    @property
    def out(self) -> Path:
        return self.top.parent / "out" / "results.json"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def launch(self, step: SideCommand) -> Launch:
        folder, out = self.top / step.subfolder, str(self.out)
        if not folder.is_dir():
            raise SideError(f"{self.target} has no folder {step.subfolder}", self.target.commit)
        command = (
            step.command.replace(OUT, shell_line([out]))
            if isinstance(step.command, str)
            else [word.replace(OUT, out) for word in step.command]
        )
        return Launch(command, folder, {**dict.fromkeys(step.hidden_variables), "PWD": str(folder)})

    def error(self, verb: str, step: SideCommand, cause: str, finished: Finished) -> SideError:
        command = abridge(spell_command(step.command), 200)
        lines = [f"{self.target} failed to {verb}: `{command}` {cause}"]
        lines += [*last_lines(finished.stdout), *last_lines(finished.stderr)]
        return SideError("\n".join(lines), self.target.commit)


class SideRunner:
    """Builds and runs sides in temporary folders, which it removes when its block ends."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan, self.progress = plan, progress
        self._folders: dict[Path, TemporaryDirectory[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.keep_only([])
        if isinstance(error, OSError):
            raise StoreError(f"cannot work in the temporary checkouts: {error}") from None

    def build(self, target: Target) -> Side:
        """Checks a target out and runs the plan's build there. A failure raises `SideError`."""
        self.progress(f"Building {target}", 0, None)
        with uninterrupted():
            # These names are of one length. Others would shift a program's memory, and its times.
            folder = TemporaryDirectory(prefix="kstore-bench-", ignore_cleanup_errors=True)
            side = Side(target, Path(folder.name).resolve() / "tree")
            self._folders[side.top] = folder
        for path in self.plan.source.check_out(target.commit, side.top, target.changes):
            side.note(f"the submodule {path} is not initialised, so it was left empty")
        if step := self.plan.build:
            (finished,) = run_commands([side.launch(step)])
            if finished.failure:
                raise side.error("build", step, finished.failure, finished)
        return side

    def warm_up(self, side: Side) -> list[str]:
        """Runs a side once to fill caches, and gives any warnings that it may run foreign code.

        The run is alone and unpinned, and so shows how many cores the command uses.
        """
        if side.is_warm:
            return []
        self.progress(f"Warming up {side.target}", 0, None)
        self.run([side])
        side.is_warm = True
        warnings = list(_same_code_warnings(side, self.plan.run, self.plan.source.top))
        for warning in warnings:
            side.note(warning)
        return warnings

    def keep_only(self, sides: Sequence[Side]) -> None:
        """Removes the checkouts of all other sides."""
        with uninterrupted():
            for top in self._folders.keys() - {side.top for side in sides}:
                self._folders.pop(top).cleanup()

    def run(
        self, sides: Sequence[Side], core: int | None = None, seconds_left: float | None = None
    ) -> list[list[Result]] | None:
        """Runs the sides at once, and gives the results of each, or None if the time ran out.

        Without `seconds_left`, a side that outlasts the plan's whole time has failed.
        """
        if seconds_left is not None and seconds_left <= 0:
            return None
        step = self.plan.run
        for side in sides:
            shutil.rmtree(side.out.parent, ignore_errors=True)
            side.out.parent.mkdir()
        launches = [side.launch(step) for side in sides]
        every = run_commands(launches, seconds_left or self.plan.seconds, core)
        for side, finished in zip(sides, every, strict=True):
            if finished.timed_out and seconds_left is None:
                raise side.error(
                    "run", step, f"{finished.failure}; --max-time gives more", finished
                )
            if finished.failure and not finished.timed_out:
                cause = finished.failure + self._likely_cause(side, len(sides) > 1)
                raise side.error("run", step, cause, finished)
            if not side.is_warm and (used := finished.processor_seconds or 0) > _BRIEF_SECONDS:
                side.cores_used = used / finished.seconds
        if any(finished.timed_out for finished in every):
            return None
        return [self._results(side, finished) for side, finished in zip(sides, every, strict=True)]

    def _results(self, side: Side, finished: Finished) -> list[Result]:
        step = self.plan.run
        command = spell_command(step.command)
        if self.plan.times_command:
            nanoseconds = finished.seconds * 1e9
            return [
                Result(command, Origin("kstore"), nanoseconds, "ns", "mean", "latency", "lower")
            ]
        if OUT in command and not side.out.exists():
            raise side.error("run", step, f"wrote nothing to {OUT}", finished)
        try:
            files = (
                result_files(side.out)
                if OUT in command
                else [ResultFile(finished.stdout, "its output")]
            )
            readings = read_files([_relocated(side, file) for file in files], self.plan.reading)
        except InputError as error:
            cause = f"gave no usable results: {error}\n{_WAYS_TO_GIVE_RESULTS}"
            raise side.error("run", step, cause, finished) from None
        for reading in readings.files:
            if holds_history(reading):
                raise side.error("run", step, "gave the results of several revisions", finished)
            for remark in (*reading.problems, *reading.notes):
                if len(side.notes) < _MOST_NOTES:
                    side.note(f"{side.target}: {remark}")
        return [result for reading in readings.files for result in reading.results]

    def _likely_cause(self, side: Side, is_shared: bool) -> str:
        if is_shared:
            return " while both sides ran at once; if they collide, leave out --together"
        step = self.plan.run
        for word in step.command.split() if isinstance(step.command, str) else step.command:
            theirs, ours = (top / step.subfolder / word for top in (self.plan.source.top, side.top))
            if os.path.lexists(theirs) and not os.path.lexists(ours):
                return (
                    f"; {abridge(word)} is in your folder but not in this checkout, which lacks "
                    "ignored files and other revisions' files. Have --build make it; a tool that "
                    "both sides may share can be named by its absolute path"
                )
        return ""


def last_lines(output: bytes) -> list[str]:
    """Gives the end of a command's output, indented to stand under an error's message."""
    last = output[-20_000:].decode(errors="replace").rstrip().splitlines()[-_LINES_SHOWN:]
    return [f"  {abridge(line.expandtabs(4), 500)}" for line in last]


def _relocated(side: Side, file: ResultFile) -> ResultFile:
    """Some tools name benchmarks by absolute paths, which must be the same for both sides."""
    data = file.data.replace(os.fsencode(side.top), b".")
    moved = ResultFile(data, file.label.replace(str(side.out), OUT), file.path)
    moved.found_in_folder = file.found_in_folder
    return moved


def _same_code_warnings(side: Side, step: SideCommand, users_top: Path) -> Iterator[str]:
    """Warns where both sides may run the same code, which would hide every change."""
    words = _words(step)
    for position, word in enumerate(words):
        path = Path(word.rpartition("=")[2])
        if path.is_absolute() and path.is_relative_to(users_top):
            inside = path.relative_to(users_top)
            # An ignored program is a product of the user's own build, unless it was installed.
            is_built = position == 0 and path.parent.name not in _INSTALLED_IN
            if is_built or os.path.lexists(side.top / inside):
                yield (
                    f"both sides may run the same code: {abridge(str(path), 200)} is in your own "
                    "tree; a relative path would name each side's copy"
                )
    for module in _installed_modules(side, step, words, users_top)[:1]:
        yield (
            f"both sides may run the same code: Python imports {abridge(module, 200)}, and not "
            "from each side's checkout, as happens with an editable install. Put the checkout "
            "first (`env PYTHONPATH=src …`), or have --build make an environment for each"
        )


def _installed_modules(
    side: Side, step: SideCommand, words: list[str], users_top: Path
) -> list[str]:
    """Lists the checkout's modules that the command's Python would find somewhere else."""
    launch = side.launch(step)
    folder = side.top / step.subfolder
    if not any(
        next(place.glob(p), None)
        for place in {side.top, folder}
        for p in ("*.py", "*/*.py", "*/*/*.py")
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
        command=[python, "-c", _PROBE, str(side.top), str(users_top), first],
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


def _words(step: SideCommand) -> list[str]:
    command = step.command
    if not isinstance(command, str):
        if command[1:2] != ["-c"] or not command[0].endswith("sh"):
            return list(command)
        command = " ".join(command[2:3])
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()
