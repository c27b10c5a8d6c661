"""Defines what a format yields: results, their origin, and remarks on the rest of a file."""

import math
from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from attrs import evolve, field, frozen

from kstore.bench.formats.nodes import Node
from kstore.core.model.conversions import scaled, unit_of
from kstore.core.model.errors import Problem
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import UNSTATED_STATISTIC

if TYPE_CHECKING:
    from kstore.bench.formats.options import ImportOptions


Parameters = Mapping[str, str | float | bool]
Spread = Mapping[str, float | None]

PASSED = "passed"
CRASHED = "runtime_error"
NOT_TIMED = "incomplete_evidence"

# One empty mapping serves every result, since a history has hundreds of thousands.
NOTHING: Mapping[str, Any] = MappingProxyType({})


@frozen(kw_only=True)
class Machine:
    """The facts of a host that stay the same from one run to the next."""

    product: str | None = None
    architecture: str | None = None
    count: int | None = None
    system: str | None = None
    libraries: Mapping[str, str | None] = field(factory=dict)


@frozen
class Origin:
    """What a file says about where its results came from. Many results share one origin.

    Only the name of the `tool` is needed. An import takes the rest from its options or from git.
    """

    tool: str
    machine: Machine = Machine()
    suite: str | None = None
    project: str | None = None
    repository: str | None = None
    revision: str | None = None
    variant: str | None = None
    branch: str | None = None
    observed_at: datetime | None = None
    committed_at: datetime | None = None
    parents: tuple[str, ...] = ()
    subject: str | None = None
    """The first line of the commit's message."""
    default_branch: str | None = None
    lineage: Mapping[str, str] = field(factory=dict)
    """Further labels of the revision's manifest."""
    uncommitted: bool = False
    """The file says that the working tree had changes."""
    labels: Mapping[str, object] = field(factory=dict)
    """Facts that vary between equal hosts, such as a clock speed. None may name the host."""
    migrated: bool = False
    """The results were copied from github-action-benchmark, which drops part of their identity."""
    timing_statistic: str | None = None
    """If KernelIndex publishes the tool's runs, their statistic. Imported runs take their shape."""


@frozen(kw_only=True)
class KernelCase:
    """The inputs on which a kernel was measured, and how close its output was."""

    axes: Mapping[str, int]
    id: str
    input_files: frozenset[int]
    """Hashes of the captured tensors that it was given."""
    correctness: JsonObject | None
    record: Node


@frozen
class Result:
    """A result is one metric of one benchmark, or its failure."""

    name: str
    origin: Origin
    value: float | None = None
    unit: str = ""
    """The unit as the tool spells it, until an import converts it."""
    statistic: str = UNSTATED_STATISTIC
    metric: str | None = None
    """What was measured. It is needed only where the unit does not say."""
    better: str | None = None
    """`lower` or `higher`, if the file says so. Otherwise the unit or the user decides."""
    parameters: Parameters = NOTHING
    """The settings that tell this benchmark from others of its name."""
    samples: Sequence[float] = ()
    count: int | None = None
    """How many samples the tool took, if it does not list them."""
    spread: Spread = NOTHING
    """Further statistics in the value's unit: `std`, `minimum`, `ci95_low` and so on."""
    status: str = PASSED
    message: str | None = None
    """Why the benchmark failed, or a warning about its value. It is shown with the run."""
    line: int | None = field(default=None, kw_only=True, eq=False)
    """The line of the file that messages about the result name."""
    is_sample: bool = field(default=False, kw_only=True)
    """True for a repetition. Those of one benchmark, metric and unit become one run's samples.

    Other results of one file that are alike in all this are kept apart, as different benchmarks.
    """
    executable: str | None = field(default=None, kw_only=True)
    """The program that ran it, which joins the identity only of benchmarks that share a name."""
    case: KernelCase | None = field(default=None, kw_only=True, eq=False)
    labels: Mapping[str, object] = field(default=NOTHING, kw_only=True)
    """Facts about this run that are no part of its benchmark's identity."""

    def whole_run(
        self, options: "ImportOptions", labels: Mapping[str, str]
    ) -> list[JsonObject] | None:
        """A subclass that is no BenchmarkRun gives its run, what was run, and the rest."""
        return None


@frozen
class Skipped:
    """An entry that gives no run. With a `problem`, it should have given one."""

    problem: Problem | None = None
    is_repeat: bool = False
    """True if the entry says again what an earlier one said."""


@frozen
class Note:
    """A note is something that the user should know about a file that was read without a fault."""

    text: str
    unless: str | None = None
    """The name of an import's option that makes the note needless."""


Finding = Result | Skipped | Note


def normalised(result: Result, unit: str | None = None, better: str | None = None) -> Result:
    """Gives the result in its kind's one unit. Without a finite value, it is not timed.

    `unit` and `better` replace the result's own.
    """
    unit, better = unit or result.unit, better or result.better
    if result.status != PASSED:
        return evolve(result, unit=unit, better=better)
    token, factor, metric, _ = unit_of(unit)
    value = math.nan if result.value is None else scaled(result.value, factor)
    # Scripts write a time of -1 for a benchmark that did not run, and it would rank first.
    if not math.isfinite(value) or (value < 0 and token == "ns"):
        return evolve(result, value=None, unit=unit, better=better, status=NOT_TIMED)
    samples = (scaled(sample, factor) for sample in result.samples)
    spread = ((k, scaled(v, factor)) for k, v in result.spread.items() if v is not None)
    return evolve(
        result,
        value=value,
        unit=token,
        metric=result.metric or metric,
        better=better,
        samples=tuple(filter(math.isfinite, samples)),
        spread={name: amount for name, amount in spread if math.isfinite(amount)} or NOTHING,
    )


def benchmark_of(result: Result) -> Hashable:
    """Gives a key that the results of one benchmark share, whatever their metric."""
    return (result.name, *sorted(result.parameters.items())) if result.parameters else result.name


def repeated_as(result: Result) -> Hashable:
    """Gives a key that only repetitions of one measurement share."""
    return benchmark_of(result), result.executable, result.metric, result.statistic, result.unit
