"""Gives formats what they need for numbers, and converts a result to its kind's one unit."""

import math

from attrs import evolve

from kstore.importers.results import NOT_TIMED, NOTHING, PASSED, Result
from kstore.model.conversions import parse_number, scaled, token_of, unit_of

__all__ = ["normalised", "parse_number", "scaled", "token_of", "unit_of"]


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
