"""Bisects a project's git history: builds and measures each commit that the search asks for."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from kstore.bench.measuring.culprits import MOVED, Bracket, CulpritSearch, size_of
from kstore.bench.measuring.keeping import keep_pairs
from kstore.bench.measuring.pairing import PairedComparison, Pairing
from kstore.bench.measuring.plan import Plan
from kstore.bench.measuring.rounds import Criteria
from kstore.bench.measuring.sides import Side, SideError, SideRunner, Target
from kstore.bench.project import Checkout
from kstore.bench.series.comparison import Comparison, ComparisonRow
from kstore.bench.series.subjects import Subject, subjects
from kstore.bench.series.table import SeriesTable
from kstore.core.model.errors import InputError, NotFoundError, abridge
from kstore.core.model.revisions import short_revision, without_count
from kstore.core.model.text import count
from kstore.core.model.units import format_ratio
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_MORE_ROUNDS = 4
_MOST_OF_THE_CHANGE = 0.7


@attrs.frozen(kw_only=True)
class SkippedCommit:
    """A commit that `Store.bisect` could not measure."""

    commit: str
    """The whole commit id."""
    reason: str
    """Why the commit gave no value, followed by the end of the failed command's output."""


@attrs.frozen(kw_only=True)
class Bisection:
    """What `Store.bisect` found out about the commit that moved a benchmark."""

    culprits: tuple[str, ...]
    """The whole ids of the commits to blame, oldest first.

    There are several if they cannot be told apart, and none if the benchmark did not move.
    """
    subjects: tuple[str, ...]
    """The first lines of the culprits' messages."""
    benchmark: str
    """The label of the benchmark that the search followed."""
    confirmed: bool
    """Whether measuring directly across the culprits showed the change."""
    skipped: tuple[SkippedCommit, ...]
    """The commits that failed to build or to run."""
    notes: tuple[str, ...]
    """Remarks on the search, such as that other commits moved the benchmark too."""
    overall: Comparison
    """The comparison of the bad commit with the good one."""
    confirmation: Comparison | None
    """The comparison of the last culprit with the commit before the first, if it was made."""


class BisectInterrupted(KeyboardInterrupt):
    """Ctrl-C came during the search. `bisection` has the commits that were still suspected."""

    def __init__(self, bisection: Bisection) -> None:
        super().__init__()
        self.bisection = bisection


def bisect(repository: Repository, plan: Plan, good: str, bad: str, *, keep: bool) -> Bisection:
    """Finds the commits between `good` and `bad` that moved a benchmark.

    The repository's results give the search a start. With `keep`, it gets the confirming pairs.
    """
    good, bad = plan.commit(good), plan.commit(bad)
    _require_ancestor(plan.workspace.checkout, good, bad)
    with SideRunner(plan, repository.progress) as runner:
        commits = _MeasuredCommits(runner)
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

        if row.verdict not in MOVED:
            return outcome([], None)

        def stored(view: Snapshot) -> Mapping[str, float]:
            table = SeriesTable(view, plan.workspace)
            return _stored_values(table, row, {good, *commits.between(good, bad)})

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
    confirmation = keep_pairs(repository, paired, plan) if keep else paired.comparison
    return outcome(commits.between(found.good, found.bad, search.cleared), confirmation)


def _require_ancestor(checkout: Checkout, good: str, bad: str) -> None:
    if good == bad:
        raise InputError("GOOD and BAD are the same commit")
    shared = checkout.merge_base(good, bad)
    if shared == good:
        return
    if shared == bad:
        advice = "give the older commit first"
    elif shared:
        advice = f"start from their merge base, {short_revision(shared)}"
    else:
        advice = "if this clone is shallow, `git fetch --unshallow` brings their history"
    raise InputError(f"{short_revision(good)} is no ancestor of {short_revision(bad)}; {advice}")


class _MeasuredCommits:
    """Measures the user's commits, and builds each when the search first asks for it."""

    def __init__(self, runner: SideRunner) -> None:
        self.skipped: dict[str, str] = {}
        self.measured: dict[tuple[str, str], PairedComparison] = {}
        self._runner, self._plan, self._criteria = runner, runner.plan, runner.plan.criteria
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
        moved = [row for row in rows if row.verdict in MOVED]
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
        self._runner.keep_only([*self._sides.values()])
        criteria = self._criteria._replace(threshold=threshold)
        try:
            (judged,) = self._paired(base, head, criteria).judged
        except SideError as error:
            self.skipped[error.commit] = str(error)
            return None
        return judged.row

    def path(self, ancestor: str, commit: str) -> list[str]:
        listed = self._lines("rev-list", "--ancestry-path", "--parents", f"{ancestor}..{commit}")
        parents = {child: own for child, *own in map(str.split, listed)}
        path = [commit]
        while path[-1] != ancestor:
            path.append(next(p for p in parents[path[-1]] if p in parents or p == ancestor))
        return path[::-1]

    def merged(self, parent: str, commit: str) -> list[tuple[str, str]]:
        others = [other for other in self._lines("rev-parse", f"{commit}^@") if other != parent]
        checkout = self._plan.workspace.checkout
        forks = [(checkout.merge_base(parent, other), other) for other in others]
        return [(fork, other) for fork, other in forks if fork and fork != other]

    def between(self, ancestor: str, commit: str, cleared: Sequence[str] = ()) -> list[str]:
        """Lists the commits that `commit` has and the others lack, oldest first."""
        return self._lines(
            "rev-list", "--topo-order", "--reverse", commit, "--not", ancestor, *cleared
        )

    def subjects(self, commits: list[str]) -> list[str]:
        asked = ("log", "--no-walk=unsorted", "--no-show-signature", "--format=:%s", "--stdin")
        listed = self._plan.source.git(*asked, stdin="\n".join(commits)).text if commits else ""
        return [line[1:] for line in listed.split("\n") if line]

    def _lines(self, *arguments: str) -> list[str]:
        return self._plan.source.git(*arguments).text.splitlines()

    def _paired(self, base: str, head: str, criteria: Criteria) -> PairedComparison:
        """Measures once more, with more rounds, where the rounds that were allowed are unclear."""
        most = self._plan.most_rounds
        sides = self._side(base), self._side(head)
        for rounds in (most, most * _MORE_ROUNDS) if most else (None,):
            pairing = Pairing(self._runner, *sides, criteria)
            pairing.measure(rounds)
            paired = pairing.report()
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
                self._sides[commit] = self._runner.build(Target(commit))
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
    benchmark = (row.benchmark, row.parameters, row.suite, row.variant)
    return *benchmark, row.metric, row.statistic, row.unit


def _stored_values(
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
    """Names what a series measures, without the number of processors, which tells only the host."""
    parameters = {key: value for key, value in subject.parameters.items() if key != "procs"}
    name = without_count(subject.benchmark, subject.parameters)
    return name, parameters, subject.metric, subject.unit
