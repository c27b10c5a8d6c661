"""Checks bounds on a serving run's metrics, and finds the runs that no other beats."""

import operator
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeVar

from kstore.core.model.direction import direction
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.units import NANOSECONDS_IN
from kstore.core.ranking.groups import GroupBasis, Quantity

_HOLDS: Mapping[str, Callable[[Decimal, Decimal], bool]] = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
}
_BOUND = (
    r"([a-z_]\w*(?::[a-z]\w*)?) *([<>]=?) *(-?[0-9]{1,30}(?:\.[0-9]{1,30})?(?:e[0-9]{1,2})?) *(\S*)"
)
T = TypeVar("T")


class MetricBound(NamedTuple):
    """A limit on one metric, such as `ttft_ms:p99<=500`."""

    metric: str
    """The metric, spelled `metric:statistic`."""
    operator: str
    value: Decimal
    unit: str | None
    """None stands for the unit in which the metric is reported."""


class GroupBounds:
    """Checks the runs of one serving group against bounds."""

    def __init__(
        self, basis: GroupBasis, workload: JsonObject | None, bounds: Iterable[str]
    ) -> None:
        self._enforced = workload["spec"].get("slo", []) if workload else []
        measured = basis.measure.replace("·", ":").split(",")
        limited = [f"{limit['metric']}:{limit['statistic']}" for limit in self._enforced]
        self._bounds = [parse_bound(text, [*limited, *measured]) for text in bounds]
        self._is_measured = any(bound.metric in measured for bound in self._bounds)

    def unmet(self, read_metrics: Callable[[], Mapping[str, Quantity]]) -> tuple[str, ...]:
        """Gives the reasons why a run is outside the bounds, and reads it only if it must."""
        measured = read_metrics() if self._is_measured else {}
        reasons = (unmet(bound, measured, self._enforced) for bound in self._bounds)
        return tuple(dict.fromkeys(filter(None, reasons)))


def parse_bound(text: str, known: Iterable[str]) -> MetricBound:
    """Parses a bound. `known` has each `metric:statistic` that the group reports or enforces."""
    match = re.fullmatch(_BOUND, text.strip().lower().replace("μ", "µ"))
    if match is None:
        raise InputError(f"{abridge(text)!r} is not a bound; write one like ttft_ms:p99<=500")
    meant = sorted({name for name in known if match[1] in (name, name.partition(":")[0])})
    if len(meant) > 1:
        raise InputError(f"{match[1]} needs a statistic; this group has {', '.join(meant)}")
    # A metric's name promises its unit, whichever one a run then reports it in.
    named_unit = match[1].partition(":")[0].rpartition("_")[2]
    unit = match[4].replace("/", "_") or (named_unit if named_unit in ("ms", "us", "ns") else None)
    return MetricBound(meant[0] if meant else match[1], match[2], Decimal(match[3]), unit)


def unmet(
    bound: MetricBound, measured: Mapping[str, Quantity], enforced: Sequence[JsonObject]
) -> str | None:
    """Returns the reason code if a valid run is not known to be within the bound.

    A measured value decides. Without one, a limit that the workload enforces may imply the bound.
    """
    if bound.metric in measured:
        value = _in_unit(measured[bound.metric], bound)
        is_within = _HOLDS[bound.operator](value, bound.value)
        return None if is_within else f"OUTSIDE_BOUND:{bound.metric}"
    for limit in enforced:
        if f"{limit['metric']}:{limit['statistic']}" == bound.metric and "<" in bound.operator:
            most = _in_unit(Quantity(limit["value"], limit["unit"]), bound)
            if _HOLDS["<=" if limit["operator"] == "<" else bound.operator](most, bound.value):
                return None
    return f"METRIC_NOT_REPORTED:{bound.metric}"


def _in_unit(quantity: Quantity, bound: MetricBound) -> Decimal:
    value = Decimal(repr(quantity.value))
    if bound.unit in (None, quantity.unit):
        return value
    if bound.unit not in NANOSECONDS_IN or quantity.unit not in NANOSECONDS_IN:
        raise InputError(
            f"{bound.metric} is in {quantity.unit}, which is not {abridge(bound.unit or '')}"
        )
    return value * NANOSECONDS_IN[quantity.unit] / NANOSECONDS_IN[bound.unit]


def pareto_frontier(runs: Iterable[T], metrics: Callable[[T], Mapping[str, Quantity]]) -> list[T]:
    """Keeps the runs for which no other is as good on each metric and better on one.

    A metric without a known direction is left out. Runs meet only if their units agree.
    """
    costs = [(run, *_costs(metrics(run))) for run in runs]
    frontiers: dict[Hashable, list[tuple[Decimal, ...]]] = {}
    kept = set()
    # Whatever beats a run sorts before it.
    for cost, units in sorted({(cost, units) for _, units, cost in costs}):
        frontier = frontiers.setdefault(units, [])
        if not any(all(map(operator.le, other, cost)) for other in reversed(frontier)):
            frontier.append(cost)
            kept.add((cost, units))
    return [run for run, units, cost in costs if (cost, units) in kept]


def _costs(metrics: Mapping[str, Quantity]) -> tuple[tuple[str, ...], tuple[Decimal, ...]]:
    """Returns the units and values of the metrics with a direction, so that lower is better."""
    units, costs = [], []
    for name, (value, unit) in sorted(metrics.items()):
        if better := direction(name.partition(":")[0], unit):
            units.append(f"{name} {'ns' if unit in NANOSECONDS_IN else unit}")
            cost = Decimal(repr(value)) * NANOSECONDS_IN.get(unit, 1)
            costs.append(cost if better == "lower" else -cost)
    return tuple(units), tuple(costs)
