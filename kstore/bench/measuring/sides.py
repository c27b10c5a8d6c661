"""Builds and runs the sides of a measurement, each in a checkout of its own."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from attrs import define, field

from kstore.bench.formats.files import ResultFile, result_files
from kstore.bench.formats.results import Origin, Result
from kstore.bench.importing.origin import holds_history
from kstore.bench.importing.reading import read_files
from kstore.bench.measuring.plan import OUT, Plan, SideCommand, filled_in
from kstore.bench.measuring.same_code import own_code_variables
from kstore.core.model.errors import InputError, StoreError, abridge
from kstore.core.model.progress import Progress
from kstore.core.model.revisions import short_revision
from kstore.core.system.processes import CommandError, Finished, Launch, run_commands, spell_command
from kstore.core.system.signals import uninterrupted

WORKING_TREE = "working tree"

_WAYS_TO_GIVE_RESULTS = (
    f"A tool can also write its results to the file {OUT}, and --time times the command itself."
)
_LINES_SHOWN = 30
_BRIEF_SECONDS = 0.05
_MOST_NOTES = 4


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
    alone: list[Result] = field(factory=list)
    """The results of its runs outside the rounds, of which the first is the warm-up."""
    variables: Mapping[str, str] = field(factory=dict)
    """The variables that make its command use the code in its own checkout."""
    is_warm: bool = False

    @property
    def out(self) -> Path:
        return self.top.parent / "out" / "results.json"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def launch(self, step: SideCommand) -> Launch:
        folder = self.top / step.subfolder
        if not folder.is_dir():
            raise SideError(f"{self.target} has no folder {step.subfolder}", self.target.commit)
        variables = {**dict.fromkeys(step.hidden_variables), "PWD": str(folder), **self.variables}
        if "CARGO_TARGET_DIR" in os.environ:
            # In a folder that they share, one side's build would pass for the other's.
            variables["CARGO_TARGET_DIR"] = str(self.top / "target")
        return Launch(filled_in(step.command, str(self.out), step.filter), folder, variables)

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

    def warm_up(self, side: Side) -> None:
        """Makes a side use its own code or raises `InputError`, and runs it once to fill caches.

        A later build can install itself over an earlier one, so the first step is always taken.
        """
        side.variables = {}
        side.variables = own_code_variables(
            side.launch(self.plan.run), side.top, self.plan.source.top
        )
        if not side.is_warm:
            self.progress(f"Warming up {side.target}", 0, None)
            self.run_alone(side)
            side.is_warm = True

    def run_alone(self, side: Side) -> None:
        """Runs a side unpinned, which shows its true times and how many cores it uses."""
        side.alone += (self.run([side]) or [[]])[0]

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
