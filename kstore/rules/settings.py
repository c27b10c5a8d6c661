"""Holds a project's settings, as `kstore.toml` gives them."""

from collections.abc import Mapping
from typing import NamedTuple

GATES = ("regression", "failure", "removal", "shift")


class Bound(NamedTuple):
    """A bound is the worst value that is allowed, in the unit that results are stored in."""

    value: float
    unit: str | None
    """A bound that was written as a bare number has no unit, and applies to counts."""


class BenchmarkSettings(NamedTuple):
    threshold: float | None = None
    better: str | None = None
    exact: bool | None = None
    budget: Bound | None = None


class Acceptance(NamedTuple):
    """An acceptance is a slowdown that the project has decided to live with."""

    benchmark: str
    up_to: Bound
    reason: str
    testbed: str | None = None


class Settings(NamedTuple):
    project: str | None = None
    default_branch: str | None = None
    mirror: str | None = None
    site: bool = False
    build: str | None = None
    command: str | None = None
    fail_on: tuple[str, ...] | None = None
    threshold: float | None = None
    benchmarks: Mapping[str, BenchmarkSettings] = {}
    """These are by name pattern. Of the patterns that match and set something, the last wins."""
    renamed: Mapping[str, str] = {}
    renamed_testbeds: Mapping[str, str] = {}
    """Both kinds of renames map each old name to the newest one."""
    accepted: tuple[Acceptance, ...] = ()
    file: str = "kstore.toml"
    """The settings are in this file, or would go there."""
