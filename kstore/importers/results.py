"""The intermediate form: what every format is read into."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from attrs import field, frozen

from kstore.importers.nodes import Node
from kstore.model.errors import Problem
from kstore.model.json_values import JsonObject
from kstore.rules.series import UNSTATED_STATISTIC

if TYPE_CHECKING:
    from kstore.importers.options import ImportOptions

Parameters = Mapping[str, str | float | bool]
Spread = Mapping[str, float | None]

PASSED = "passed"
CRASHED = "runtime_error"
NOT_TIMED = "incomplete_evidence"

# One empty mapping serves every result, since a history has hundreds of thousands.
NOTHING: Mapping[str, Any] = MappingProxyType({})


@frozen(kw_only=True)
class Machine:
    """These are the facts of a host that stay the same from one run to the next."""

    product: str | None = None
    architecture: str | None = None
    count: int | None = None
    system: str | None = None
    libraries: Mapping[str, str | None] = field(factory=dict)


@frozen
class Origin:
    """This is what a file says about where its results came from. Many results share one."""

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
    """This is the first line of the commit's message."""
    default_branch: str | None = None
    lineage: Mapping[str, str] = field(factory=dict)
    """These are further labels of the revision's manifest."""
    uncommitted: bool = False
    """The file says that the working tree had changes."""
    labels: Mapping[str, object] = field(factory=dict)
    """Facts that vary between equal hosts, such as a clock speed. None may name the host."""
    migrated: bool = False
    """The results were copied from github-action-benchmark, which drops part of their identity."""
    timing_statistic: str | None = None
    """If KernelIndex publishes the tool's runs, this is its statistic, and ours take their
    shape.
    """


@frozen(kw_only=True)
class KernelCase:
    """This holds the inputs on which a kernel was measured, and how close its output was."""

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
    """As the tool spells it, until `quantities.normalised` has been applied."""
    statistic: str = UNSTATED_STATISTIC
    metric: str | None = None
    """This is needed only where the unit does not say what was measured."""
    better: str | None = None
    parameters: Parameters = NOTHING
    samples: Sequence[float] = ()
    count: int | None = None
    spread: Spread = NOTHING
    """These are further statistics in the value's unit: `std`, `minimum`, `ci95_low` and so on."""
    status: str = PASSED
    message: str | None = None
    """This says why it failed, or warns about its value. It is shown with the run."""
    line: int | None = field(default=None, kw_only=True, eq=False)
    """Messages name this line of the file."""
    is_sample: bool = field(default=False, kw_only=True)
    """It is one repetition. Those of one benchmark, metric and unit become one run's samples.

    Other results of one file that are alike in all this are kept apart, as different benchmarks.
    """
    executable: str | None = field(default=None, kw_only=True)
    """This program ran it. It joins the identity only of benchmarks that share a name."""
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
    """This is an entry that gives no run. With a `problem`, it should have given one."""

    problem: Problem | None = None
    is_repeat: bool = False
    """It says again what an earlier entry said."""


@frozen
class Note:
    """A note is something that the user should know about a file that was read without a fault."""

    text: str
    unless: str | None = None
    """If this option is given, the note is needless."""


Finding = Result | Skipped | Note
