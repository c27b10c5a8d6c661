"""`bisect`: builds and measures the commits that the search for a culprit asks for."""

from collections.abc import Mapping, Sequence

import attrs

from kstore.history.comparison import Comparison, ComparisonRow
from kstore.history.table import SeriesTable
from kstore.measuring.options import BenchOptions
from kstore.measuring.pairing import PairedComparison, Pairing
from kstore.measuring.rounds import Criteria
from kstore.measuring.search import Bracket, CulpritSearch, size_of
from kstore.measuring.session import MeasuringSession
from kstore.measuring.sides import Side, SideError, Target
from kstore.measuring.stored import stored_values
from kstore.model.commits import short_revision
from kstore.model.errors import InputError, NotFoundError, abridge
from kstore.model.progress import Progress
from kstore.model.text import count
from kstore.model.units import format_ratio
from kstore.rules.verdicts import Verdict
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot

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
