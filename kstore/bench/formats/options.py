"""Defines what a caller can say about an import, and what it gets back."""

from collections.abc import Mapping
from datetime import datetime
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict

from attrs import frozen

from kstore.bench.project import Workspace
from kstore.bench.settings import Setting
from kstore.core.model.errors import Problem

if TYPE_CHECKING:
    from kstore.core.queries.diff import Placement


class ImportOptions(TypedDict, total=False):
    """Each overrides what the file or the git checkout says."""

    format: str | None
    revision: str | None
    project: str | None
    variant: str | None
    branch: str | None
    observed_at: str | datetime | None
    suite: str | None
    testbed: str | None
    unit: str | None
    """The unit of values that the file gives without one."""
    better: Setting
    protocol: str | PathLike[str] | Mapping[str, Any] | None
    environment: str | PathLike[str] | Mapping[str, Any] | None
    """Each of these two is a manifest, its file, or its name or digest in the store."""
    like: str | None
    """The results take this run's workload, protocol and environment, to join its group."""
    select: str | None
    """With `like`, this says which result is meant if several could be."""
    hardware: str | None
    model: str | None
    dataset: str | None
    """These three say what the file of a serving run does not."""
    keep_file: bool
    """True also stores the file, which may be a whole log, and the tool's words on failures."""
    checkout: str | PathLike[str] | Workspace | None
    """This is a folder of the project's git checkout, by default the current one."""


@frozen
class Imported:
    format: str
    added: int
    existing: int
    skipped: int
    """Entries that gave no run: those that the tool skipped, `repeats`, and `problems`."""
    repeats: int
    """Entries that say again what an earlier one said."""
    failed: int
    """This many of the runs did not pass."""
    revisions: tuple[str, ...]
    problems: tuple[Problem, ...]
    """Lines that look like results and could not be read."""
    notes: tuple[str, ...]
    projects: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    suites: tuple[str | None, ...] = ()
    variants: tuple[str | None, ...] = ()
    testbeds: tuple[str, ...] = ()
    """With `revisions`, these say what the runs were filed under."""
    purged: int = 0
    """This many runs were not added because they or their file were purged from the store."""
    placements: tuple["Placement", ...] = ()
    """These say where the runs of `like` landed, or else a few that missed their group."""
