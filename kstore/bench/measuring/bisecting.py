"""`bisect`: builds and measures the commits that the search for a culprit asks for."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import attrs

from kstore.bench.measuring.bench import MeasuringSession
from kstore.bench.measuring.options import BenchOptions
from kstore.bench.measuring.pairing import PairedComparison, Pairing
from kstore.bench.measuring.rounds import Criteria
from kstore.bench.measuring.sides import Side, SideError, Target
from kstore.bench.series.comparison import Comparison, ComparisonRow
from kstore.bench.series.subjects import Subject, subjects
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD, Verdict
from kstore.core.model.errors import InputError, NotFoundError, abridge
from kstore.core.model.progress import Progress
from kstore.core.model.revisions import short_revision, without_count
from kstore.core.model.text import count
from kstore.core.model.units import format_ratio
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_MORE_ROUNDS = 4
_MOST_OF_THE_CHANGE = 0.7


@attrs.frozen(kw_only=True)
class SkippedCommit:
    commit: str
    reason: str


@attrs.frozen(kw_only=True)
class Bisection:
    culprits: tuple[str, ...]
    """These are whole commit ids, oldest first: several if they cannot be told apart, or none."""
    subjects: tuple[str, ...]
    """These are the first lines of the culprits' messages."""
    benchmark: str
    confirmed: bool
    """This is true if measuring directly across the culprits showed the change."""
    skipped: tuple[SkippedCommit, ...]
    notes: tuple[str, ...]
    overall: Comparison
    """This compares BAD with GOOD."""
    confirmation: Comparison | None
    """This compares the last culprit with the commit before the first."""


class BisectInterrupted(KeyboardInterrupt):
    """Ctrl-C came during the search. `bisection` has the commits that were still suspected."""

    def __init__(self, bisection: Bisection) -> None:
        super().__init__()
        self.bisection = bisection


def bisect(
    good: str,
    bad: str,
    options: BenchOptions,
    repository: Repository,
    keep: bool,
    progress: Progress,
) -> Bisection:
    """The store's results give the search a start. With `keep`, it gets the confirming pairs."""
    session = MeasuringSession(options, progress)
    commits = _MeasuredCommits(session)
    good, bad = session.commit(good), session.commit(bad)
    commits.require_ancestor(good, bad)
    with session.runner:
        overall, row, notes = commits.measure_ends(good, bad)

        def outcome(culprits: list[str], confirmation: Comparison | None) -> Bisection:
            return Bisection(
                culprits=tuple(culprits),
                subjects=tuple(commits.subjects(culprits)),
                benchmark=row.label,
                confirmed=confirmation is not None,
                skipped=tuple(
                    SkippedCommit(commit=c, reason=r) for c, r in commits.skipped.items()
                ),
                notes=tuple(notes),
                overall=overall,
                confirmation=confirmation,
            )

        if row.verdict not in (Verdict.REGRESSED, Verdict.IMPROVED):
            return outcome([], None)

        def stored(view: Snapshot) -> Mapping[str, float]:
            return stored_values(
                SeriesTable(view, session.workspace), row, {good, *commits.between(good, bad)}
            )

        search = CulpritSearch(commits, Bracket(good, bad, row))
        try:
            found = search.run(repository.read(stored))
        except KeyboardInterrupt:
            notes.append("interrupted, so these are the commits that were still suspected")
            raise BisectInterrupted(outcome(commits.between(*search.suspected), None)) from None
    if search.stored_results_misled:
        notes.append("the stored results pointed at commits where measuring found no such change")
    if size_of(found.row) < _MOST_OF_THE_CHANGE * size_of(row) and row.ratio and found.row.ratio:
        notes.append(
            f"this is only {format_ratio(found.row.ratio)} of the whole {format_ratio(row.ratio)}, "
            "so other commits moved the benchmark too"
        )
    paired = commits.measured[found.good, found.bad]
    confirmation = session.finished(paired, repository if keep else None)
    return outcome(commits.between(found.good, found.bad, search.cleared), confirmation)


class _MeasuredCommits:
    """Measures the user's commits, and builds each when the search first asks for it."""

    def __init__(self, session: MeasuringSession) -> None:
        self.skipped: dict[str, str] = {}
        self.measured: dict[tuple[str, str], PairedComparison] = {}
        self._session, self._criteria = session, session.plan.criteria
        self._sides: dict[str, Side] = {}
        self._followed: tuple[object, ...] = ()

    def measure_ends(self, good: str, bad: str) -> tuple[Comparison, ComparisonRow, list[str]]:
        """Measures the ends, and chooses a row to follow: the worst, or else the most improved."""
        paired = self._paired(good, bad, self._criteria)
        rows = [judged.row for judged in paired.judged if judged.pairs]
        if not rows:
            raise InputError(
                f"the benchmark fails at {short_revision(bad)}; `git bisect` finds what broke it"
            )
        moved = [row for row in rows if row.verdict in (Verdict.REGRESSED, Verdict.IMPROVED)]
        row, *others = moved or sorted(rows, key=lambda row: row.better == "unknown")
        if row.better == "unknown":
            raise InputError(f"{abridge(row.label)} has no direction; give one with --better")
        self._followed = _identity(row)
        self._criteria = self._criteria._replace(chooses=lambda r: _identity(r) == self._followed)
        more = f"{count(len(others), 'other result')} moved too; --benchmark NAME:METRIC picks one"
        return paired.comparison, row, [more] if moved and others else []

    def measure(
        self, base: str, head: str, threshold: float, needed_later: Sequence[str]
    ) -> ComparisonRow | None:
        if base in self.skipped or head in self.skipped:
            return None
        # A build can fill gigabytes, so only the checkouts that are still needed stay.
        needed = {base, head, *needed_later}
        self._sides = {commit: side for commit, side in self._sides.items() if commit in needed}
        self._session.runner.keep_only([*self._sides.values()])
        criteria = self._criteria._replace(threshold=threshold)
        try:
            (judged,) = self._paired(base, head, criteria).judged
        except SideError as error:
            self.skipped[error.commit] = str(error)
            return None
        return judged.row

    def require_ancestor(self, good: str, bad: str) -> None:
        checkout = self._session.checkout
        if good == bad:
            raise InputError("GOOD and BAD are the same commit")
        shared = checkout.merge_base(good, bad)
        if shared != good:
            advice = (
                "give the older commit first"
                if shared == bad
                else f"start from their merge base, {short_revision(shared)}"
                if shared
                else "if this clone is shallow, `git fetch --unshallow` brings their history"
            )
            raise InputError(
                f"{short_revision(good)} is no ancestor of {short_revision(bad)}; {advice}"
            )

    def path(self, ancestor: str, commit: str) -> list[str]:
        listed = self._lines("rev-list", "--ancestry-path", "--parents", f"{ancestor}..{commit}")
        parents = {child: own for child, *own in map(str.split, listed)}
        path = [commit]
        while path[-1] != ancestor:
            path.append(next(p for p in parents[path[-1]] if p in parents or p == ancestor))
        return path[::-1]

    def merged(self, parent: str, commit: str) -> list[tuple[str, str]]:
        others = [other for other in self._lines("rev-parse", f"{commit}^@") if other != parent]
        forks = [(self._session.checkout.merge_base(parent, other), other) for other in others]
        return [(fork, other) for fork, other in forks if fork and fork != other]

    def between(self, ancestor: str, commit: str, cleared: Sequence[str] = ()) -> list[str]:
        """Lists the commits that `commit` has and the others lack, oldest first."""
        return self._lines(
            "rev-list", "--topo-order", "--reverse", commit, "--not", ancestor, *cleared
        )

    def subjects(self, commits: list[str]) -> list[str]:
        asked = ("log", "--no-walk=unsorted", "--no-show-signature", "--format=:%s", "--stdin")
        listed = self._session.source.git(*asked, stdin="\n".join(commits)).text if commits else ""
        return [line[1:] for line in listed.split("\n") if line]

    def _lines(self, *arguments: str) -> list[str]:
        return self._session.source.git(*arguments).text.splitlines()

    def _paired(self, base: str, head: str, criteria: Criteria) -> PairedComparison:
        """Measures once more, with more rounds, where the rounds that were allowed are unclear."""
        session, most = self._session, self._session.plan.most_rounds
        sides = self._side(base), self._side(head)
        for rounds in (most, most * _MORE_ROUNDS) if most else (None,):
            pairing = Pairing(session.runner, *sides, criteria)
            pairing.measure(rounds)
            paired = session.report(pairing)
            if self._followed:
                _require_pairs(paired)
            else:
                pairing.require_common_benchmark()
            if all(judged.is_decided for judged in paired.judged):
                break
        self.measured[base, head] = paired
        return paired

    def _side(self, commit: str) -> Side:
        if commit not in self._sides:
            try:
                self._sides[commit] = self._session.runner.build(Target(commit))
            except NotFoundError as error:
                # An old commit may need one of a submodule that is gone.
                raise SideError(
                    f"{Target(commit)} cannot be checked out: {error}", commit
                ) from None
        return self._sides[commit]


def _require_pairs(paired: PairedComparison) -> None:
    if not any(judged.pairs for judged in paired.judged):
        is_base = any(j.row.base is None and j.row.head is not None for j in paired.judged)
        lacking = paired.base if is_base else paired.head
        raise SideError(f"{lacking} gave no value for the benchmark", lacking.commit)


def _identity(row: ComparisonRow) -> tuple[object, ...]:
    return (
        row.benchmark,
        row.parameters,
        row.suite,
        row.variant,
        row.metric,
        row.statistic,
        row.unit,
    )


# Reads a benchmark's stored results, which give `bisect` a place to start.


def stored_values(
    table: SeriesTable, row: ComparisonRow, commits: Collection[str]
) -> dict[str, float]:
    """Gives the values, by commit, of the benchmark's series that covers most of the commits."""
    found = []
    for lineage in table.projects.values():
        revisions = [revision for revision in lineage.revisions if revision.id in commits]
        rows = table.rows(revisions) if revisions else []
        for series, subject in zip(rows, subjects(rows), strict=True):
            if _measured(subject) == _measured(row):
                values = ((revisions[at].id, cell.value) for at, cell in series.cells.items())
                found.append({commit: value for commit, value in values if value is not None})
    return max(found, key=len, default={})


def _measured(subject: Subject) -> tuple[object, ...]:
    """The number of processors is left out, because it tells only the host."""
    parameters = {key: value for key, value in subject.parameters.items() if key != "procs"}
    name = without_count(subject.benchmark, subject.parameters)
    return name, parameters, subject.metric, subject.unit


# Finds the commits that moved a benchmark, given a way to measure two commits in pairs.


_CHANGED = (Verdict.REGRESSED, Verdict.IMPROVED)
_MOST_HALF_STEP = 2.0


class Commits(Protocol):
    """The search needs these answers about the history."""

    def measure(
        self, base: str, head: str, threshold: float, needed_later: Sequence[str]
    ) -> ComparisonRow | None:
        """Gives the benchmark's row, or None if one of the commits cannot be measured."""

    def path(self, ancestor: str, commit: str) -> list[str]:
        """Gives a chain of parents and children, from the ancestor to the commit."""

    def merged(self, parent: str, commit: str) -> list[tuple[str, str]]:
        """Gives for each other parent of a merge where its branch left `parent`, and itself."""


class Bracket(NamedTuple):
    """The benchmark has been shown to move between these two commits."""

    good: str
    bad: str
    row: ComparisonRow


class CulpritSearch:
    def __init__(self, commits: Commits, whole: Bracket) -> None:
        self.suspected = (whole.good, whole.bad)
        """These are the ends of the span that has been reached so far."""
        self.cleared: list[str] = []
        """These are the tips of merged branches that were shown not to move the benchmark."""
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
        if row is None or row.verdict not in _CHANGED or not self._goes_the_same_way(row):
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
