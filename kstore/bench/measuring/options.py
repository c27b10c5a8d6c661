"""Holds what a caller can say about measuring, and checks it into a plan."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import NamedTuple, TypedDict

from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.reading import format_named
from kstore.bench.measuring.checkouts import REPOSITORY_VARIABLES
from kstore.bench.measuring.rounds import Criteria
from kstore.bench.project import Workspace
from kstore.bench.series.subjects import SubjectSettings
from kstore.bench.settings import Setting, Settings
from kstore.core.model.errors import InputError
from kstore.core.model.times import parse_duration
from kstore.core.system.processes import Command

_DEFAULT_MAX_TIME = "10m"


class BenchOptions(TypedDict, total=False):
    command: str | Sequence[str | PathLike[str]] | None
    """This is a list of words, or a shell line. It prints results, or writes them to `{out}`."""
    build: str | None
    """This shell line runs once in each checkout."""
    time: bool
    """If this is true, the command itself is timed, and what it prints is ignored."""
    together: bool
    """If this is true, both sides run at once on one core."""
    rounds: int | None
    """At most this many pairs are measured."""
    max_time: str | float | timedelta | None
    """Measuring ends this long after warming up: `10m`, or a number of seconds."""
    benchmark: str | Sequence[str] | None
    """Only the benchmarks that match one of these name patterns are judged."""
    threshold: Setting
    better: Setting
    format: str | None
    unit: str | None
    base_branch: str | None
    project: str | None
    testbed: str | None
    hidden_variables: Sequence[str]
    """These variables, such as a token's, are removed from the commands' environment."""
    checkout: Workspace | str | PathLike[str] | None
    """Given commands run in each side's copy of this folder, by default the current one."""


class SideCommand(NamedTuple):
    """This command runs in each side's checkout."""

    command: Command
    subfolder: str
    """This is the folder's path from the top of a checkout."""
    hidden_variables: Sequence[str]


class MeasuringPlan(NamedTuple):
    run: SideCommand
    build: SideCommand | None
    times_command: bool
    together: bool
    most_rounds: int | None
    seconds: float
    reading: ImportOptions
    criteria: Criteria


def plan_from(options: BenchOptions, settings: Settings, subfolder: str = "") -> MeasuringPlan:
    """Refuses a wrong option before anything is built.

    Commands that are given run in `subfolder`, and those of the settings at the top.
    """
    given, build, rounds = options.get("command"), options.get("build"), options.get("rounds")
    command = given if isinstance(given, str) else [os.fspath(word) for word in given or ()]
    hidden = (*REPOSITORY_VARIABLES, *options.get("hidden_variables", ()))
    run = SideCommand(command or settings.command or "", subfolder if command else "", hidden)
    building = (
        SideCommand(build, subfolder, hidden)
        if build is not None
        else SideCommand(settings.build or "", "", hidden)
    )
    if not run.command:
        raise InputError(
            f"give the command that measures, after `--` or as `command` in {settings.file}"
        )
    if rounds is not None and rounds < 1:
        raise InputError(f"cannot measure {rounds} rounds; give at least 1")
    if name := options.get("format"):
        format_named(name)
    patterns, max_time = options.get("benchmark") or (), options.get("max_time")
    return MeasuringPlan(
        run=run,
        build=building if building.command else None,
        times_command=options.get("time", False),
        together=options.get("together", False),
        most_rounds=rounds,
        seconds=parse_duration(_DEFAULT_MAX_TIME if max_time is None else max_time),
        reading={
            "format": name,
            "unit": options.get("unit"),
            "better": _directions(options, settings),
        },
        criteria=Criteria(
            SubjectSettings(settings, options.get("threshold"), options.get("better")),
            settings.renamed,
            (patterns,) if isinstance(patterns, str) else tuple(patterns),
            options.get("testbed") or "local",
        ),
    )


def _directions(options: BenchOptions, settings: Settings) -> list[str]:
    """Some formats cannot be read without a direction, which the settings may have."""
    given = options.get("better") or ()
    if isinstance(given, Mapping):
        given = [f"{pattern}={better}" for pattern, better in given.items()]
    filed = [
        f"{pattern}={own.better}" for pattern, own in settings.benchmarks.items() if own.better
    ]
    return [*filed, *([str(given)] if isinstance(given, str | float | int) else given)]
