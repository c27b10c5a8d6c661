"""The rules of ranking: which runs may rank, in which place, and which of them set records.

Every rank that kstore shows is decided here. `Rules` and `tie_order` are data about a run's fields,
so that the index can apply them to a large group in SQL without knowing any rule itself.

A run that runners have measured ranks at their value, interval and date. Such runs settle their
ties, their order and their records among themselves, and the others are then fitted around them.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import groupby, islice, takewhile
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

Result = tuple[float, Any, Any, Any, Any]
"""What a run ranks at: a value, its interval's low and high ends or None, whether it was taken over
from another source, and last the run or its number.

Plain tuples keep a large group quick to rank.
"""
_value = itemgetter(0)

Reach = tuple[float, float, float, float]
"""The ends of an interval, and the least and the greatest value that can tie with its run.

Those lie one interval's width from the value, so that a worse run gains nothing by a wide interval.
"""
NO_REACH: Reach = (inf, -inf, inf, -inf)


class Valued(Protocol):
    """A run's value as its row has it, in the index or in a listing."""

    @property
    def ranked_value(self) -> Any: ...
    @property
    def measured(self) -> float | None: ...


class Run(Valued, Protocol):
    """A run as the rules see it, apart from the fields that `Rules` and `tie_order` name."""

    @property
    def status(self) -> str: ...
    @property
    def barred(self) -> str | None: ...
    @property
    def is_measured(self) -> bool: ...
    @property
    def result(self) -> Result: ...
    @property
    def dated(self) -> int: ...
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
        value = run.ranked_value
        if not unmet and self.better and value is not None and value >= self.least_value:
            return ()
        applies = {
            f"STATUS_{run.status.upper()}": "status" in unmet,
            "MISSING_PRIMARY_METRIC": value is None,
            "UNKNOWN_DIRECTION": value is not None and self.better is None,
            "IMPOSSIBLE_TIME": value is not None and value < self.least_value,
            "WRONG_REFERENCE_KIND": "contender_kind" in unmet,
        }
        codes = (*filter(applies.get, applies), *(run.barred or "").split())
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
        ("barred", (None,)),
        ("contender_kind", contender_kinds),
        ("strength", tuple(range(rank_from.strength, len(LEVELS)))),
    )
    return Rules(better, least, allowed)


def tie_order(better: Better | None) -> tuple[tuple[str, bool], ...]:
    """Names the fields that order the runs of one rank, each with whether it descends."""
    by_value = ("ranked_value", better == "higher")
    among_equals = ("strength", True), ("dated", True), ("raw_digest", False)
    return ("is_measured", True), by_value, *among_equals


def ranked(eligible: Iterable[R], better: Better) -> Iterator[tuple[int, R]]:
    """Yields eligible runs with their ranks, in the order of a leaderboard."""
    results = sorted((run.result for run in eligible), key=_value, reverse=better == "higher")
    measured = (result for result in results if result[-1].is_measured)
    claimed = (result for result in results if not result[-1].is_measured)
    for rank, tie in enumerate(ties(measured, claimed, better), 1):
        runs = [result[-1] for result in tie]
        for field, descends in reversed(tie_order(better)) if len(runs) > 1 else ():
            runs.sort(key=attrgetter(field), reverse=descends)
        for run in runs:
            yield rank, run


def ties(
    measured: Iterable[Result], claimed: Iterable[Result], better: Better
) -> Iterator[list[Result]]:
    """Yields the results of each rank in turn, and reads no further than it must.

    `measured` has the eligible runs that runners have measured, and `claimed` the others, each the
    best first.
    """
    settled: dict[float, float] = {}

    def settling() -> Iterator[Result]:
        for tie in _ties(measured, {}):
            settled[_value(tie[0])] = _value(tie[-1])
            yield from tie

    return _ties(heapq.merge(settling(), claimed, key=_value, reverse=better == "higher"), settled)


def _ties(results: Iterable[Result], settled: Mapping[float, float]) -> Iterator[list[Result]]:
    """Parts results into ties. `settled` has the last value of each measured tie, by its first.

    No result can split a settled tie, or join two of them.
    """
    tie: list[Result] = []
    reach, has_settled, until = NO_REACH, False, None
    for value, equals in groupby(results, _value):
        newcomers, is_settled = list(equals), value in settled
        own, joins = [], False
        for newcomer in newcomers:
            if found := _reach_of(newcomer):
                own.append(found)
                joins |= _meets(newcomer, reach)
        if until is not None or (joins and not (is_settled and has_settled)):
            tie += newcomers
            own.append(reach)
        else:
            if tie:
                yield tie
            tie, has_settled = newcomers, False
        reach = reduce(_shared, own) if own else NO_REACH
        if is_settled:
            has_settled, until = True, settled[value]
        if value == until:
            until = None
    if tie:
        yield tie


def _reach_of(result: Result) -> Reach | None:
    """An interval counts if it holds its value, and was not taken over from another source."""
    value, low, high, is_native, _ = result
    if low is None or is_native or not low <= value <= high:
        return None
    return low, high, value - (high - low), value + (high - low)


def _meets(result: Result, reach: Reach) -> bool:
    value, low, high, _, _ = result
    return bool(low <= reach[1] and high >= reach[0] and reach[2] <= value <= reach[3])


def shared_reach(tie: Iterable[Result]) -> Reach:
    """Gives the reach that a result must meet to join all runs of a rank that have one."""
    own = list(filter(None, map(_reach_of, tie)))
    return reduce(_shared, own) if own else NO_REACH


def reach_with(
    result: Result, values: tuple[float, float], reach: Reach, before: Reach
) -> Reach | None:
    """Gives a rank's reach with a further claimed result, if that is sure to change nothing else.

    The result lies within the rank's first and last `values`. The rank above reaches `before`.
    """
    own = _reach_of(result)
    if own is None:
        return reach if _value(result) in values else None
    draws_it_up = _value(result) == values[0] and _meets(result, before)
    reaches_all = own[2] <= min(values) and max(values) <= own[3]
    # A span that is not empty lies in every interval of the rank.
    meets_all = reach[0] <= reach[1] and _meets(result, reach)
    return _shared(own, reach) if meets_all and reaches_all and not draws_it_up else None


def _shared(one: Reach, other: Reach) -> Reach:
    """Narrows a reach to what two runs share. A run that meets this one meets both."""
    overlap = max(one[0], other[0]), min(one[1], other[1])
    return *overlap, max(one[2], other[2]), min(one[3], other[3])


def front(board: Iterator[tuple[int, R]], better: Better | None) -> list[tuple[int, R]]:
    """Returns a board's leader and the best value after it, which a tie may not list first."""
    first = list(islice(board, 2))
    if len(first) < 2:
        return first
    rivals = [first[1], *takewhile(lambda other: other[0] == first[1][0], board)]
    best = max if better == "higher" else min
    return [first[0], best(rivals, key=lambda rival: rival[1].ranked_value)]


def lead_over(leader: float | None, other: float | None, better: Better | None) -> float | None:
    """Returns how many times better the leader is: 1.08 if the other takes 8% longer."""
    if leader is None or other is None or min(leader, other) <= 0:
        return None
    ratio = leader / other if better == "higher" else other / leader
    return ratio if ratio < inf else None


def records(eligible: Iterable[R], better: Better) -> Iterator[R]:
    """Yields the eligible runs that beat every earlier one, oldest first.

    Anyone can claim any date, so a measured run need only beat the earlier measured ones.
    """
    sign, best, best_measured = 1 if better == "lower" else -1, inf, inf
    for run in sorted(
        eligible, key=lambda r: (r.dated, sign * r.ranked_value, not r.is_measured, r.raw_digest)
    ):
        cost = sign * run.ranked_value
        if cost < (best_measured if run.is_measured else best):
            yield run
        best = min(best, cost)
        if run.is_measured:
            best_measured = min(best_measured, cost)


def beaten(holders: Iterable[Valued], better: Better | None) -> Iterator[float | None]:
    """Yields the value that each of a group's records beat, oldest first, or None for a first.

    A measured record that is no better than an earlier claim beat only the last measured one.
    """
    sign, best, best_measured = -1 if better == "higher" else 1, None, None
    for run in holders:
        is_best = best is None or sign * run.ranked_value < sign * best
        yield best if is_best else best_measured
        best = run.ranked_value if is_best else best
        best_measured = best_measured if run.measured is None else run.measured
