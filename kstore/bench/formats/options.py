"""Defines what a caller can say about an import, and what it gets back."""

from collections.abc import Mapping
from datetime import datetime
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import frozen

from kstore.bench.project import NOWHERE, Workspace
from kstore.bench.settings import Setting
from kstore.core.model.errors import Problem

if TYPE_CHECKING:
    from kstore.core.ranking.rows import Placement


class ImportOptions(NamedTuple):
    """The keyword arguments of `Store.import_results`, which describes them."""

    format: str | None = None
    checkout: Workspace = NOWHERE
    revision: str | None = None
    project: str | None = None
    branch: str | None = None
    variant: str | None = None
    suite: str | None = None
    testbed: str | None = None
    observed_at: str | datetime | None = None
    unit: str | None = None
    better: Setting = None
    protocol: str | PathLike[str] | Mapping[str, Any] | None = None
    environment: str | PathLike[str] | Mapping[str, Any] | None = None
    like: str | None = None
    select: str | None = None
    hardware: str | None = None
    model: str | None = None
    dataset: str | None = None
    keep_file: bool = False


@frozen
class Imported:
    """What an import stored, what it filed the runs under, and what it left out."""

    format: str
    """The names of the formats that were read, separated by commas."""
    added: int
    """The number of new runs."""
    existing: int
    """The number of runs that the store had already."""
    skipped: int
    """Entries that gave no run: those that the tool skipped, `repeats`, and `problems`."""
    repeats: int
    """Entries that say again what an earlier one said."""
    failed: int
    """The number of runs that did not pass."""
    revisions: tuple[str, ...]
    """The revisions that the runs were filed under. `projects` to `testbeds` say the rest."""
    problems: tuple[Problem, ...]
    """Lines that look like results and could not be read."""
    notes: tuple[str, ...]
    """Sentences for the user about how the files were read."""
    projects: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    suites: tuple[str | None, ...] = ()
    variants: tuple[str | None, ...] = ()
    testbeds: tuple[str, ...] = ()
    purged: int = 0
    """The number of runs that were not added because they or their file had been purged."""
    placements: tuple["Placement", ...] = ()
    """Where the runs of `like` landed, or else a few runs that missed their group."""
