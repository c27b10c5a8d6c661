"""Builds and runs the sides of a measurement, each in a checkout of its own."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from attrs import define, field

from kstore.importers.files import ResultFile, result_files
from kstore.importers.provenance import holds_history
from kstore.importers.reading import read_files
from kstore.importers.results import Origin, Result
from kstore.measuring.checkouts import SourceRepository
from kstore.measuring.options import MeasuringPlan, SideCommand
from kstore.model.commits import short_revision
from kstore.model.errors import InputError, StoreError, abridge
from kstore.model.progress import Progress
from kstore.system.commands import CommandError, Finished, Launch, run_commands, spell_command
from kstore.system.processes import shell_line
from kstore.system.signals import uninterrupted

WORKING_TREE = "working tree"

_OUT = "{out}"
_WAYS_TO_GIVE_RESULTS = (
    f"A tool can also write its results to the file {_OUT}, and --time times the command itself."
)
_LINES_SHOWN = 30
_BRIEF_SECONDS = 0.05
_MOST_NOTES = 4


class SideError(CommandError):
    """One side failed to build or to run. The message names it, and ends with its output."""

    def __init__(self, message: str, commit: str = "") -> None:
        super().__init__(message)
        self.commit = commit


class Target(NamedTuple):
    """A target says what to check out."""

    commit: str
    role: str = "commit"
    changes: Mapping[str, bool] = {}
    """These changes of the working tree are added, as `SourceRepository.changes` gives them."""

    def __str__(self) -> str:
        name = WORKING_TREE if self.changes else short_revision(self.commit)
        return f"commit {name}" if self.role == "commit" else f"the {self.role} ({name})"


@define
class Side:
    """A side is a target that has been checked out and built."""

    target: Target
    top: Path
    notes: list[str] = field(factory=list)
    cores_used: float | None = None
    """The command kept this many cores busy on average while it warmed up."""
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
            step.command.replace(_OUT, shell_line([out]))
            if isinstance(step.command, str)
            else [word.replace(_OUT, out) for word in step.command]
        )
        return Launch(command, folder, {**dict.fromkeys(step.hidden_variables), "PWD": str(folder)})

    def error(self, verb: str, step: SideCommand, cause: str, finished: Finished) -> SideError:
        command = abridge(spell_command(step.command), 200)
        lines = [f"{self.target} failed to {verb}: `{command}` {cause}"]
        for output in (finished.stdout[-20_000:], finished.stderr):
            last = output.decode(errors="replace").rstrip().splitlines()[-_LINES_SHOWN:]
            lines += [f"  {abridge(line.expandtabs(4), 500)}" for line in last]
        return SideError("\n".join(lines), self.target.commit)


class SideRunner:
    """Holds the sides' temporary folders, and removes them when its block ends."""

    def __init__(self, source: SourceRepository, plan: MeasuringPlan, progress: Progress) -> None:
        self.source, self.plan, self.progress = source, plan, progress
        self._folders: dict[Path, TemporaryDirectory[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.keep_only([])
        if isinstance(error, OSError):
            raise StoreError(f"cannot work in the temporary checkouts: {error}") from None

    def build(self, target: Target) -> Side:
        self.progress(f"Building {target}", 0, None)
        with uninterrupted():
            # These names are of one length. Others would shift a program's memory, and its times.
            folder = TemporaryDirectory(prefix="kstore-bench-", ignore_cleanup_errors=True)
            side = Side(target, Path(folder.name).resolve() / "tree")
            self._folders[side.top] = folder
        for path in self.source.check_out(target.commit, side.top, target.changes):
            side.note(f"the submodule {path} is not initialised, so it was left empty")
        if step := self.plan.build:
            (finished,) = run_commands([side.launch(step)])
            if finished.failure:
                raise side.error("build", step, finished.failure, finished)
        return side

    def keep_only(self, sides: Sequence[Side]) -> None:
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
        if _OUT in command and not side.out.exists():
            raise side.error("run", step, f"wrote nothing to {_OUT}", finished)
        try:
            files = (
                result_files(side.out)
                if _OUT in command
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
            theirs, ours = (top / step.subfolder / word for top in (self.source.top, side.top))
            if os.path.lexists(theirs) and not os.path.lexists(ours):
                return (
                    f"; {abridge(word)} is in your folder but not in this checkout, which lacks "
                    "ignored files and other revisions' files. Have --build make it; a tool that "
                    "both sides may share can be named by its absolute path"
                )
        return ""


def _relocated(side: Side, file: ResultFile) -> ResultFile:
    """Some tools name benchmarks by absolute paths, which must be the same for both sides."""
    data = file.data.replace(os.fsencode(side.top), b".")
    moved = ResultFile(data, file.label.replace(str(side.out), _OUT), file.path)
    moved.found_in_folder = file.found_in_folder
    return moved
