"""The intermediate form: what every format is read into."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from attrs import field, frozen

from kstore.model.errors import Problem
from kstore.rules.series import UNSTATED_STATISTIC

Parameters = Mapping[str, str | float | bool]

PASSED = "passed"
CRASHED = "runtime_error"
NOT_TIMED = "incomplete_evidence"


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
    """What a file says about where its results came from. Many results share one."""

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
    labels: Mapping[str, object] = field(factory=dict)
    """Facts that vary between equal hosts, such as a name or a clock speed."""
    migrated: bool = False
    """Copied from github-action-benchmark, which drops part of a benchmark's identity."""


@frozen
class Result:
    """One metric of one benchmark, or its failure."""

    name: str
    origin: Origin
    value: float | None = None
    unit: str = ""
    """As the tool spells it, until `quantities.normalised` has been applied."""
    statistic: str = UNSTATED_STATISTIC
    metric: str | None = None
    """Only where the unit does not say what was measured."""
    better: str | None = None
    parameters: Parameters = field(factory=dict)
    samples: Sequence[float] = ()
    count: int | None = None
    spread: Mapping[str, float | None] = field(factory=dict)
    """Further statistics in the value's unit: `std`, `minimum`, `ci95_low` and so on."""
    status: str = PASSED
    message: str | None = None
    """Why it failed."""


@frozen
class Skipped:
    """An entry that gives no run. With a `problem`, it should have given one."""

    problem: Problem | None = None
    is_repeat: bool = False
    """It says again what an earlier entry said."""


Entry = Result | Skipped
