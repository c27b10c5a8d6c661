"""Finds the commits that moved a benchmark, given a way to measure two commits in pairs.

The search halves a span of commits, follows merges into their branches, and believes only a span
whose two ends it has measured against each other. It knows nothing of git.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

from kstore.bench.series.comparison import ComparisonRow
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD, Verdict

MOVED = (Verdict.REGRESSED, Verdict.IMPROVED)
_MOST_HALF_STEP = 2.0


class Commits(Protocol):
    """What the search needs to know about a history."""

    def measure(
        self, base: str, head: str, threshold: float, needed_later: Sequence[str]
    ) -> ComparisonRow | None:
        """Gives the benchmark's row, or None if one of the commits cannot be measured."""

    def path(self, ancestor: str, commit: str) -> list[str]:
        """Gives a chain of parents and children, from the ancestor to the commit."""

    def merged(self, parent: str, commit: str) -> list[tuple[str, str]]:
        """Gives for each other parent of a merge where its branch left `parent`, and itself."""


class Bracket(NamedTuple):
    """Two commits between which the benchmark has been shown to move, and the row that shows it."""

    good: str
    bad: str
    row: ComparisonRow


class CulpritSearch:
    """One search, whose progress stays readable if it is interrupted."""

    def __init__(self, commits: Commits, whole: Bracket) -> None:
        self.suspected = (whole.good, whole.bad)
        """The ends of the span that has been reached so far."""
        self.cleared: list[str] = []
        """The tips of merged branches that were shown not to move the benchmark."""
        self.stored_results_misled = False
        self._decided: set[tuple[str, str]] = set()
        self._commits, self._whole = commits, whole
        # A commit counts as bad once it has gone half of the way.
        self._half = math.expm1(min(size_of(whole.row) / 2, _MOST_HALF_STEP))
        given = whole.row.threshold
        self._least = min(DEFAULT_THRESHOLD if given is None else given, self._half)

    def run(self, stored: Mapping[str, float]) -> Bracket:
        """Finds the narrowest bracket that a direct measurement of its two ends confirms."""
        bracket = self._whole
        while True:
            path = self._commits.path(bracket.good, bracket.bad)
            if hinted := self._from_stored(path, stored):
                bracket, path = hinted, self._commits.path(hinted.good, hinted.bad)
            self.suspected = (bracket.good, bracket.bad)
            bracket = self._narrowed(bracket, path)
            branch = self._merged_branch(bracket)
            if branch is None:
                return bracket
            bracket = branch

    def _narrowed(self, start: Bracket, path: Sequence[str]) -> Bracket:
        low, high = 0, len(path) - 1
        skipped: list[int] = []
        spans = []
        while (middle := _next_position(low, high, skipped)) is not None:
            row = self._commits.measure(start.good, path[middle], self._half, self.suspected)
            if row is None:
                skipped.append(middle)
                continue
            has_moved = self._goes_the_same_way(row) and size_of(row) >= math.log1p(self._half)
            low, high = (low, middle) if has_moved else (middle, high)
            spans.append((path[low], path[high]))
            self.suspected = spans[-1]
        # If a step was misled, or the change is gradual, only a wider span can be confirmed.
        confirmed = (self._confirmed(*span, self._least) for span in reversed(spans))
        return next(filter(None, confirmed), start)

    def _confirmed(self, good: str, bad: str, threshold: float) -> Bracket | None:
        row = self._commits.measure(good, bad, threshold, self.suspected)
        if row is not None and row.verdict is not Verdict.INCONCLUSIVE:
            self._decided.add((good, bad))
        if row is None or row.verdict not in MOVED or not self._goes_the_same_way(row):
            return None
        return Bracket(good, bad, row)

    def _merged_branch(self, bracket: Bracket) -> Bracket | None:
        """A merge is itself the culprit only if none of its branches moved the benchmark."""
        *_, parent, merge = self._commits.path(bracket.good, bracket.bad)
        if parent != bracket.good:
            return None
        for fork, tip in self._commits.merged(parent, merge):
            if branch := self._confirmed(fork, tip, self._least):
                return branch
            if (fork, tip) in self._decided:
                self.cleared.append(tip)
        return None

    def _from_stored(self, path: Sequence[str], stored: Mapping[str, float]) -> Bracket | None:
        """Stored results come from other hosts, so the span that they point at is measured."""
        known = [commit for commit in path if commit in stored]
        if len(known) < 2:
            return None
        good, bad = path[0], path[-1]
        if step := _likeliest_step([stored[commit] for commit in known], self._whole.row):
            good, bad = known[step - 1], known[step]
        elif known[0] == good:
            good = known[-1]
        elif known[-1] == bad:
            bad = known[0]
        if good == bad or (good, bad) == (path[0], path[-1]):
            return None
        confirmed = self._confirmed(good, bad, self._half)
        self.stored_results_misled |= confirmed is None
        return confirmed

    def _goes_the_same_way(self, row: ComparisonRow) -> bool:
        return _rises(row) == _rises(self._whole.row)


def size_of(row: ComparisonRow) -> float:
    """Says how far a benchmark moved in either direction, as a logarithm."""
    return abs(math.log(row.ratio)) if row.ratio is not None and row.ratio > 0 else math.inf


def _next_position(low: int, high: int, skipped: Sequence[int]) -> int | None:
    """Halves the longest untried stretch, since broken commits tend to be neighbours."""
    ends = sorted([low, high, *(position for position in skipped if low < position < high)])
    start, end = max(pairwise(ends), key=lambda stretch: stretch[1] - stretch[0])
    return (start + end) // 2 if end - start > 1 else None


def _rises(row: ComparisonRow) -> bool:
    return (row.head or 0) > (row.base or 0)


def _likeliest_step(values: Sequence[float], whole: ComparisonRow) -> int | None:
    """Counts the values before a step like the whole change, if they show such a step."""
    if min(values) <= 0:
        return None
    logs = [math.log(value) * (1 if _rises(whole) else -1) for value in values]
    total, before, steps = sum(logs), 0.0, []
    for split, value in enumerate(logs[:-1], 1):
        before += value
        rise = (total - before) / (len(logs) - split) - before / split
        steps.append((rise * math.sqrt(split * (len(logs) - split)), rise, split))
    _, rise, split = max(steps)
    return split if rise >= min(size_of(whole) / 2, _MOST_HALF_STEP) else None
