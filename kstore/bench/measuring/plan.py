"""Makes the plan of a measurement from a caller's options and the project's settings."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import NamedTuple

from kstore.bench.formats.detection import format_named
from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.origin import DEFAULT_PROJECT
from kstore.bench.measuring.checkouts import REPOSITORY_VARIABLES, SourceRepository
from kstore.bench.measuring.rounds import Criteria
from kstore.bench.project import Workspace
from kstore.bench.series.subjects import SubjectSettings
from kstore.bench.settings import Setting, Settings
from kstore.core.model.errors import InputError, NotFoundError, abridge
from kstore.core.model.revisions import is_whole_commit
from kstore.core.model.text import shell_line
from kstore.core.model.times import parse_duration
from kstore.core.system.processes import Command

OUT = "{out}"
"""A command may write its results to a file, whose path takes the place of this word."""
FILTER = "{filter}"
"""A regular expression for the benchmarks to run takes the place of this word."""
EVERY_BENCHMARK = "."

_DEFAULT_MAX_TIME = "10m"
_LONGEST_FILTER = 6000 if sys.platform == "win32" else 100_000
"""The system limits the length of a command."""


class SideCommand(NamedTuple):
    """A command that runs in each side's checkout."""

    command: Command
    subfolder: str
    """The folder in which it runs, as a path from the top of a checkout."""
    hidden_variables: Sequence[str]
    filter: str = EVERY_BENCHMARK


class Plan(NamedTuple):
    """What to measure and how, with the caller's options and the project's settings merged."""

    workspace: Workspace
    source: SourceRepository
    project: str
    testbed: str | None
    run: SideCommand
    build: SideCommand | None
    times_command: bool
    """Whether the command itself is timed, in place of the results that it gives."""
    together: bool
    most_rounds: int | None
    seconds: float
    reading: ImportOptions
    criteria: Criteria

    def commit(self, name: str) -> str:
        """Finds the commit that a name means. A whole id need not have been fetched yet."""
        checkout = self.workspace.checkout
        if found := checkout.commit(name) or checkout.branch_tip(name):
            return found
        if is_whole_commit(name):
            return name
        hint = "; this clone is shallow, so fetch it, or give its whole commit id"
        raise NotFoundError(
            f"git knows no revision {abridge(name)!r}{hint if checkout.is_shallow else ''}"
        )


def make_plan(
    workspace: Workspace,
    *,
    command: str | Sequence[str | PathLike[str]] | None = None,
    build: str | None = None,
    time: bool = False,
    together: bool = False,
    rounds: int | None = None,
    max_time: str | float | timedelta | None = None,
    benchmark: str | Sequence[str] | None = None,
    threshold: Setting = None,
    better: Setting = None,
    format: str | None = None,
    unit: str | None = None,
    project: str | None = None,
    testbed: str | None = None,
    hidden_variables: Sequence[str] = (),
    filter: str = EVERY_BENCHMARK,
) -> Plan:
    """Checks the options of `Store.bench`, so that a wrong one is refused before any build.

    Commands that are given run in the workspace's folder, and those of the settings at the top.
    """
    source, subfolder = SourceRepository.around(workspace.folder)
    settings, hidden = workspace.settings, (*REPOSITORY_VARIABLES, *hidden_variables)

    def side_command(given: Command | None, filed: str | None) -> SideCommand | None:
        chosen, folder = (filed, "") if given is None else (given, subfolder)
        return SideCommand(chosen, folder, hidden, filter) if chosen else None

    words = command if isinstance(command, str) else [os.fspath(word) for word in command or ()]
    run = side_command(words or None, settings.command)
    if run is None:
        raise InputError(
            f"give the command that measures, after `--` or as `command` in {settings.file}"
        )
    if rounds is not None and rounds < 1:
        raise InputError(f"cannot measure {rounds} rounds; give at least 1")
    if format:
        format_named(format)
    patterns = [benchmark] if benchmark and isinstance(benchmark, str) else benchmark or ()
    return Plan(
        workspace=workspace,
        source=source,
        project=project or workspace.project or DEFAULT_PROJECT,
        testbed=testbed,
        run=run,
        build=side_command(build, settings.build),
        times_command=time,
        together=together,
        most_rounds=rounds,
        seconds=parse_duration(_DEFAULT_MAX_TIME if max_time is None else max_time),
        reading=ImportOptions(format=format, unit=unit, better=_directions(better, settings)),
        criteria=Criteria(
            SubjectSettings(settings, threshold, better),
            settings.renamed,
            tuple(patterns),
            testbed or "local",
        ),
    )


def filled_in(command: Command, out: str, filter: str = EVERY_BENCHMARK) -> Command:
    """Replaces `OUT` and `FILTER`. In a shell line they are quoted, whether they were or not."""
    if not isinstance(command, str):
        return [word.replace(OUT, out).replace(FILTER, filter) for word in command]
    # Windows' shell takes `|` and `^` for its own, except in quotes.
    quoted = f'"{filter}"' if sys.platform == "win32" else shell_line([filter])
    line = command.replace(OUT, shell_line([out]))
    return re.sub(f"(['\"]?){re.escape(FILTER)}\\1", lambda _: quoted, line)


def filter_for(names: Iterable[str]) -> str:
    """Writes a regular expression for these names, which all the usual dialects read alike.

    It has no group, since Go cuts an expression at each `|` and `/` that is outside one.
    """
    escaped = (re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", name) for name in sorted(set(names)))
    found = re.sub(r'["%\x00-\x1f]', ".", "|".join(f"^{name}$" for name in escaped))
    return found if len(found.encode(errors="replace")) <= _LONGEST_FILTER else EVERY_BENCHMARK


def _directions(better: Setting, settings: Settings) -> list[str]:
    """Joins the settings' directions and the given ones, since some formats need one to be read."""
    given = better or ()
    if isinstance(given, Mapping):
        given = [f"{pattern}={direction}" for pattern, direction in given.items()]
    filed = [
        f"{pattern}={own.better}" for pattern, own in settings.benchmarks.items() if own.better
    ]
    return [*filed, *([str(given)] if isinstance(given, str | float | int) else given)]
