"""Reads a group's runs in the order of its leaderboard, only as far as they are wanted."""

from collections.abc import Iterator
from itertools import groupby, islice, takewhile
from operator import itemgetter

from kstore.rules.direction import Better
from kstore.rules.levels import Level
from kstore.rules.ranking import ranks
from kstore.storage.index.groups import Group
from kstore.storage.index.runs import IndexedRun
from kstore.storage.snapshot import Snapshot

_FIRST_READ = 32


def ranked_runs(
    view: Snapshot, group: Group, unit: str | None, rank_from: Level
) -> Iterator[tuple[int, IndexedRun]]:
    """Returns each eligible run with its rank.

    The cost follows what is taken, not the group's size.
    """
    better = None if group.wrong_reference else group.better(unit)
    if better is None:
        return
    done, wanted, is_all = 0, _FIRST_READ, False
    while not is_all:
        rank_of, is_all = _settled_ranks(view, group, unit, better, rank_from, wanted)
        for rank, tie in groupby(rank_of.items(), itemgetter(1)):
            if rank > done:
                values = [value for value, _ in tie]
                tied = view.runs.tied(group, unit, rank_from, min(values), max(values))
                yield from ((rank, run) for run in tied)
                done = rank
        wanted *= 8


def _settled_ranks(
    view: Snapshot, group: Group, unit: str | None, better: Better, least: Level, wanted: int
) -> tuple[dict[float, int], bool]:
    """Returns the ranks that no unread run can change, best first, and whether that is all."""
    # One source-native run anywhere in the group decides how all others tie, so both sorts of
    # run are read from their best on.
    sorts = [
        view.runs.best_results(group, unit, least, native, better, wanted) for native in (0, 1)
    ]
    rank_of = ranks([*sorts[0], *sorts[1]], better)
    ends = [results[-1][0] for results in sorts if len(results) == wanted]
    if not ends:
        return rank_of, True
    # An unread run can join or leave only the last tie that was read.
    unsettled = min(rank_of[value] for value in ends)
    return {value: rank for value, rank in rank_of.items() if rank < unsettled}, False


def first_two(
    ranked: Iterator[tuple[int, IndexedRun]], better: Better | None
) -> list[tuple[int, IndexedRun]]:
    """Returns the leader and the best value after it, which a tie does not always list first."""
    first = list(islice(ranked, 2))
    if len(first) < 2:
        return first
    rivals = [first[1], *takewhile(lambda other: other[0] == first[1][0], ranked)]
    return [first[0], (max if better == "higher" else min)(rivals, key=lambda r: r[1].value or 0)]


def lead_over(leader: float | None, runner_up: float | None, better: Better | None) -> float | None:
    """Returns how many times better the leader is: 1.08 if the runner-up takes 8% longer."""
    if leader is None or runner_up is None or min(leader, runner_up) <= 0:
        return None
    ratio = leader / runner_up if better == "higher" else runner_up / leader
    return ratio if ratio < float("inf") else None
