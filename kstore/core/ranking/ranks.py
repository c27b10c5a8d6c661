"""Decides, as ranking-v1, who may rank, in which place, and who held the record."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import Protocol, TypeVar

from kstore.core.evidence.policy import Level
from kstore.core.model.conversions import unit_of
from kstore.core.model.direction import Better
from kstore.core.ranking.groups import PASSING_STATUSES, GroupBasis

BELOW_REQUIRED = "BELOW_REQUIRED_EVIDENCE"
# A loop of many iterations can show a fraction of a nanosecond, but no work takes a picosecond.
_LEAST_NANOSECONDS = 0.001

Result = tuple[float, float | None, float | None, bool]
"""This is an eligible run's value, the ends of its interval, and whether it has `sourceNative`."""


class Candidate(Protocol):
    @property
    def status(self) -> str: ...
    @property
    def value(self) -> float | None: ...
    @property
    def retracted(self) -> bool: ...
    @property
    def superseded(self) -> bool: ...
    @property
    def is_rerun(self) -> bool: ...
    @property
    def level(self) -> Level: ...


def least_value(basis: GroupBasis, unit: str | None) -> float:
    """Gives the least value that can have been measured. Only a latency has one."""
    conversion = unit_of(unit or "")
    is_latency = basis.ranked_on[0] == "latency" and conversion.token == "ns"
    return _LEAST_NANOSECONDS / float(conversion.factor) if is_latency else -inf


def ineligibility(
    run: Candidate,
    better: Better | None,
    least: float,
    wrong_reference: bool,
    rank_from: Level = Level.REPORTED,
) -> tuple[str, ...]:
    """Gives the reason codes that keep a run out of ranks and records. An eligible run has none."""
    reasons = (
        (run.status not in PASSING_STATUSES, f"STATUS_{run.status.upper()}"),
        (run.value is None, "MISSING_PRIMARY_METRIC"),
        (run.value is not None and better is None, "UNKNOWN_DIRECTION"),
        (run.value is not None and run.value < least, "IMPOSSIBLE_TIME"),
        (run.retracted, "RETRACTED"),
        (run.superseded, "SUPERSEDED"),
        (wrong_reference, "WRONG_REFERENCE_KIND"),
        (run.is_rerun, "RERUN"),
    )
    codes = tuple(code for applies, code in reasons if applies)
    if not codes and rank_from is not Level.REPORTED and not run.level.reaches(rank_from):
        return (BELOW_REQUIRED,)
    return codes


def ranks(results: list[Result], better: Better) -> dict[float, int]:
    """Gives each value its dense rank among a group's eligible runs, best first."""
    descending = better == "higher"
    intervals_tie = not any(map(itemgetter(3), results))
    if not intervals_tie:
        values = sorted(set(map(itemgetter(0), results)), reverse=descending)
        return {value: rank for rank, value in enumerate(values, 1)}

    found: dict[float, int] = {}
    rank, tie_low, tie_high = 0, inf, -inf
    by_value = itemgetter(0)
    for value, equals in groupby(sorted(results, key=by_value, reverse=descending), by_value):
        low, high = _innermost_ends(equals)
        # Each new run overlaps every run of the tie exactly when the innermost ends do.
        if low <= tie_high and high >= tie_low:
            tie_low, tie_high = max(tie_low, low), min(tie_high, high)
        else:
            rank, tie_low, tie_high = rank + 1, low, high
        found[value] = rank
    return found


def _innermost_ends(results: Iterable[Result]) -> tuple[float, float]:
    """Finds the highest low and the lowest high. A run without an interval overlaps nothing."""
    highest_low, lowest_high = -inf, inf
    for _, low, high, _ in results:
        if low is None or high is None:
            return inf, -inf
        highest_low, lowest_high = max(highest_low, low), min(lowest_high, high)
    return highest_low, lowest_high


T = TypeVar("T")


def records(runs: Iterable[tuple[int, float, bytes, T]], better: Better) -> Iterator[T]:
    """Yields the runs that beat every earlier one. Each comes as (observed, value, digest, run)."""
    sign = 1 if better == "lower" else -1
    best = inf
    for _, value, _, run in sorted(runs, key=lambda item: (item[0], sign * item[1], item[2])):
        if sign * value < best:
            best = sign * value
            yield run
