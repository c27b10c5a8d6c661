"""Ranks the runs of a growing group without reading the whole group each time.

A group's *ladder* has one rung for each rank. It is only a cache in a program's memory. `ranks`
still decides every rank, and is asked again about the rungs that a new run can change.
"""

from array import array
from bisect import bisect_left
from collections.abc import Hashable
from math import inf

from kstore.core.ranking import ranks
from kstore.core.ranking.rows import RowMaker
from kstore.core.storage.index.runs import Group
from kstore.core.storage.snapshot import Snapshot

_MOST_LADDERS = 256
_RUNS_READ_FOR_A_STEP = 16
"""Reading this many runs afresh takes about as long as fitting one into a ladder."""

Ladders = dict[Hashable, "_Ladder"]
"""The ladders that a program keeps of one store. Its threads may share them."""


class LadderRowMaker(RowMaker):
    """Makes rows as `RowMaker` does, and leaves what it has learnt in `ladders`."""

    def __init__(self, view: Snapshot, ladders: Ladders) -> None:
        super().__init__(view)
        self._ladders = ladders

    def rank_of(self, group: Group, unit: str | None, cost: float) -> int:
        view, rules = self._view, self.rules_of(group, unit)
        key = (group.pending_id, unit, rules)
        # While a thread has taken a ladder out, no other changes it. An error drops it.
        ladder = self._ladders.pop(key, None)
        if ladder is None or not ladder.follow(view):
            ladder = _Ladder(view, group, unit, rules)
        rank = bisect_left(ladder.lasts, cost) + 1
        if len(self._ladders) >= _MOST_LADDERS:
            self._ladders.clear()
        self._ladders[key] = ladder
        return rank


class _Ladder:
    """Has for each rank its first and its last cost, and the reach that its runs share.

    A cost is a value, negated where higher is better.
    """

    def __init__(self, view: Snapshot, group: Group, unit: str | None, rules: ranks.Rules) -> None:
        self._group, self._unit, self._rules = group, unit, rules
        self._sign = -1 if rules.better == "higher" else 1
        self._epoch, self._last = view.epoch(), view.objects.last()
        self._columns = [array("d") for _ in range(2 + len(ranks.NO_REACH))]
        self.firsts, self.lasts, *self._reaches = self._columns
        self._size = self._mend(view, inf)

    def follow(self, view: Snapshot) -> bool:
        """Fits in the runs that have arrived, or returns False if a new ladder is called for."""
        if view.epoch() != self._epoch:
            return False
        if (last := view.objects.last()) == self._last:
            return True
        seq, most = self._last[0], self._size // _RUNS_READ_FOR_A_STEP + _RUNS_READ_FOR_A_STEP
        # The ladder may have seen a write that was taken back, or that this view is too old for.
        if view.objects.last(seq) != self._last or view.runs.contender_arrived_after(seq):
            return False
        arrived = view.runs.after(seq, self._group.id, self._unit, most)
        if len(arrived) == most:
            return False
        results = [run.result for run in arrived if not self._rules.reasons(run)]
        for result in sorted(results, key=lambda result: self._sign * result[0]):
            if not self._slip_in(result):
                self._mend(view, self._sign * result[0])
        self._last, self._size = last, self._size + len(results)
        return True

    def _slip_in(self, result: ranks.Result) -> bool:
        """Fits a result into the rank whose values it lies among, if that moves no other."""
        rung = bisect_left(self.lasts, cost := self._sign * result[0])
        if rung == len(self.lasts) or cost < self.firsts[rung]:
            return False
        values = self._sign * self.firsts[rung], self._sign * self.lasts[rung]
        before = self._reach(rung - 1) if rung else ranks.NO_REACH
        reach = ranks.reach_with(result, values, self._reach(rung), before)
        for column, number in zip(self._reaches, reach or (), strict=False):
            column[rung] = number
        return reach is not None

    def _reach(self, rung: int) -> ranks.Reach:
        low, high, least, greatest = (column[rung] for column in self._reaches)
        return low, high, least, greatest

    def _mend(self, view: Snapshot, cost: float) -> int:
        """Ranks again from the rung before `cost`, until a later rung starts where it did before.

        Returns the number of runs that it has ranked.
        """
        firsts, sign, size = self.firsts, self._sign, 0
        before = bisect_left(firsts, cost)
        start, end = max(before - 1, 0), len(firsts)
        since = firsts[start] if before else -inf
        span = (since, inf) if sign > 0 else (-inf, -since)
        measured, claimed = (
            view.runs.results(self._group, self._unit, self._rules, is_measured, span)
            for is_measured in (True, False)
        )
        new = [array("d") for _ in self._columns]
        for tie in ranks.ties(measured, claimed, self._rules.better or "lower"):
            first = sign * tie[0][0]
            if first > cost and (old := bisect_left(firsts, first)) < end and firsts[old] == first:
                end = old
                break
            numbers = (first, sign * tie[-1][0], *ranks.shared_reach(tie))
            for column, number in zip(new, numbers, strict=True):
                column.append(number)
            size += len(tie)
        for column, part in zip(self._columns, new, strict=True):
            column[start:end] = part
        return size
