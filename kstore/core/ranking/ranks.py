"""The rules of ranking-v1: which runs may rank, in which place, and which of them set records.

Every rank that kstore shows is decided here. `Rules` and `TIE_ORDER` are data about a run's fields,
so that the index can apply them to a large group in SQL without knowing any rule itself.
"""

import heapq
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby, islice, takewhile
from math import inf
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Protocol, TypeVar

from kstore.core.evidence.policy import LEVELS, Level
from kstore.core.model.direction import Better
from kstore.core.model.units import TIMES
from kstore.core.ranking.groups import PASSING_STATUSES

# A loop of many iterations can show a fraction of a nanosecond, but no work takes a picosecond.
_PICOSECOND_IN = {name: 0.001 / unit.size for unit in TIMES for name in unit.tokens}
# A metric with one of these words is a share of a run's time, and a share can be nothing.
_SHARES = {"system", "user", "gc", "pause", "wait", "queue", "idle", "overhead"}

TIE_ORDER = (("strength", "descending"), ("observed", "descending"), ("raw_digest", "ascending"))
"""The fields that order the runs of one rank: the strongest evidence first, and then the newest."""

Result = tuple[float, Any, Any, Any]
"""A run's value, the low and high ends of its interval or None, and the run or its number.

Plain tuples keep a large group quick to rank.
"""
_value = itemgetter(0)


class Run(Protocol):
    """A run as the rules see it, apart from the fields that `Rules` and `TIE_ORDER` name."""

    @property
    def status(self) -> str: ...
    @property
    def value(self) -> Any: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...
    @property
    def source_native(self) -> bool: ...
    @property
    def observed(self) -> int: ...
    @property
    def raw_digest(self) -> bytes: ...


R = TypeVar("R", bound=Run)


class Rules(NamedTuple):
    """What a run must be like to rank, among the runs of one group that have one unit."""

    better: Better | None
    least_value: float
    allowed: tuple[tuple[str, tuple[str | int | None, ...]], ...]
    """Fields of a run, each with the values that it may have."""

    def reasons(self, run: Run) -> tuple[str, ...]:
        """Gives the codes that keep a run out of ranks and records. An eligible run has none."""
        unmet = [field for field, fine in self.allowed if getattr(run, field) not in fine]
        applies = {
            f"STATUS_{run.status.upper()}": "status" in unmet,
            "MISSING_PRIMARY_METRIC": run.value is None,
            "UNKNOWN_DIRECTION": run.value is not None and self.better is None,
            "IMPOSSIBLE_TIME": run.value is not None and run.value < self.least_value,
            "RETRACTED": "retracted" in unmet,
            "SUPERSEDED": "superseded" in unmet,
            "WRONG_REFERENCE_KIND": "contender_kind" in unmet,
            "RERUN": "is_rerun" in unmet,
        }
        codes = tuple(filter(applies.get, applies))
        # Weak evidence is named only where nothing else is wrong.
        return ("BELOW_REQUIRED_EVIDENCE",) if unmet and not codes else codes


@lru_cache(256)
def rules_for(
    metric: str | None,
    unit: str | None,
    better: Better | None,
    contender_kinds: tuple[int | None, ...],
    rank_from: Level,
) -> Rules:
    """Makes a group's rules. `rank_from` is the lowest evidence level that ranks."""
    least = _PICOSECOND_IN.get(unit or "", -inf)
    if _SHARES.intersection((metric or "").split("_")):
        least = min(least, 0)
    allowed = (
        ("status", PASSING_STATUSES),
        ("retracted", (None, 0)),
        ("superseded", (None, 0)),
        ("is_rerun", (None, 0)),
        ("contender_kind", contender_kinds),
        ("strength", tuple(range(rank_from.strength, len(LEVELS)))),
    )
    return Rules(better, least, allowed)


def ranked(eligible: Iterable[R], better: Better) -> Iterator[tuple[int, R]]:
    """Yields eligible runs with their ranks, in the order of a leaderboard."""
    results: list[Result] = [(run.value, run.low, run.high, run) for run in eligible]
    results.sort(key=_value, reverse=better == "higher")
    own = (result for result in results if not result[3].source_native)
    native = (result for result in results if result[3].source_native)
    for rank, tie in enumerate(ties(own, native, better), 1):
        runs = [result[3] for result in tie]
        for field, order in reversed(TIE_ORDER) if len(runs) > 1 else ():
            runs.sort(key=attrgetter(field), reverse=order == "descending")
        for run in runs:
            yield rank, run


def ties(own: Iterator[Result], native: Iterator[Result], better: Better) -> Iterator[list[Result]]:
    """Yields the results of each rank in turn, and reads no further than it must.

    `native` has the eligible runs with `sourceNative`, and `own` the others, each the best first.
    """
    first_native = list(islice(native, 1))
    if not first_native:
        return _ties_by_interval(own)
    # One result taken over from another source ends all ties by interval in its group.
    merged = heapq.merge(own, chain(first_native, native), key=_value, reverse=better == "higher")
    return (list(equals) for _, equals in groupby(merged, _value))


def _ties_by_interval(results: Iterable[Result]) -> Iterator[list[Result]]:
    tie: list[Result] = []
    tie_low, tie_high = inf, -inf
    for _, equals in groupby(results, _value):
        newcomers = list(equals)
        _, low, high, _ = newcomers[0]
        if len(newcomers) > 1:
            low, high = _innermost_ends(newcomers)
        # Each new run overlaps every run of the tie exactly when the innermost ends do.
        if low is not None and low <= tie_high and high >= tie_low:
            tie += newcomers
            tie_low, tie_high = max(tie_low, low), min(tie_high, high)
        else:
            if tie:
                yield tie
            tie = newcomers
            tie_low, tie_high = (inf, -inf) if low is None else (low, high)
    if tie:
        yield tie


def _innermost_ends(results: list[Result]) -> tuple[Any, Any]:
    """Finds the highest low and the lowest high, or None for both if a run has no interval."""
    lows, highs = [result[1] for result in results], [result[2] for result in results]
    return (None, None) if None in lows else (max(lows), min(highs))


def front(board: Iterator[tuple[int, R]], better: Better | None) -> list[tuple[int, R]]:
    """Returns a board's leader and the best value after it, which a tie may not list first."""
    first = list(islice(board, 2))
    if len(first) < 2:
        return first
    rivals = [first[1], *takewhile(lambda other: other[0] == first[1][0], board)]
    return [first[0], (max if better == "higher" else min)(rivals, key=lambda r: r[1].value)]


def lead_over(leader: float | None, other: float | None, better: Better | None) -> float | None:
    """Returns how many times better the leader is: 1.08 if the other takes 8% longer."""
    if leader is None or other is None or min(leader, other) <= 0:
        return None
    ratio = leader / other if better == "higher" else other / leader
    return ratio if ratio < inf else None


def records(eligible: Iterable[R], better: Better) -> Iterator[R]:
    """Yields the eligible runs that beat every earlier one, oldest first."""
    sign, best = 1 if better == "lower" else -1, inf
    for run in sorted(eligible, key=lambda r: (r.observed, sign * r.value, r.raw_digest)):
        if sign * run.value < best:
            best = sign * run.value
            yield run
