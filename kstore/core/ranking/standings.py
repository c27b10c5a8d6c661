"""Scores each contender over many groups: its wins, and its speed-ups on a baseline."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from math import exp, fsum, log
from typing import NamedTuple

import attrs

from kstore.core.model.digests import digest_text, short
from kstore.core.model.direction import Better
from kstore.core.model.errors import InputError, NotFoundError, abridge
from kstore.core.model.manifest_text import authors_of, title_of
from kstore.core.model.revisions import short_revision
from kstore.core.model.spellings import UNKNOWN
from kstore.core.model.terms import parse_query, wants_runs
from kstore.core.model.workloads import project_of, revision_fields
from kstore.core.ranking.group_facts import FactsReader
from kstore.core.ranking.groups import problem_of
from kstore.core.ranking.ranks import lead_over, ranked
from kstore.core.ranking.rows import RowMaker
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.snapshot import Snapshot

SPEED_UPS = (0, 1, 2)
"""The values of p for which fast_p is given."""


@attrs.frozen(kw_only=True)
class Standing:
    """How one contender does in the groups that `Store.score` was asked about."""

    contender: str
    """The authors of implementations, or the name of a revision or a serving configuration."""
    groups: int
    """How many groups it attempted, those in which it failed included."""
    passed: int
    """The number of groups in which it has a run that may rank."""
    wins: int
    """The number of groups in which it is first, alone or tied."""
    unopposed: int
    """How many of its wins are in a group where no other contender ranks."""
    compared: int | None = None
    """The number of groups in which both it and the baseline have a value."""
    geomean: float | None = None
    """The geometric mean of its speed-ups over the baseline in those groups."""
    fast_p: Mapping[str, float] | None = attrs.field(default=None, hash=False)
    """For each p, the share of its groups in which it is correct and over p times faster."""


class _Contest(NamedTuple):
    """The eligible runs of one problem and one measure."""

    better: Better
    runs: list[IndexedRun]


class _Outcome(NamedTuple):
    """How a contender did in one contest. The default is a failure."""

    passed: bool = False
    won: bool = False
    unopposed: bool = False
    speed_up: float | None = None


def standings(
    view: Snapshot,
    terms: Iterable[str] = (),
    baseline: str | None = None,
    digests_of: Callable[[str], Collection[str]] | None = None,
) -> list[Standing]:
    """Lists the standings with the most wins first, or with a baseline the highest fast_1.

    `digests_of` finds the manifests of a baseline that is not the name of a contender.
    """
    query = parse_query(terms)
    if not wants_runs(query):
        raise InputError("score counts runs; `kstore query` lists manifests of other kinds")
    scorer = _Scorer(view)
    runs = list(filter(scorer.can_be_judged, view.search.matching_runs(query, -1)))
    if baseline is None or not runs:
        return sorted(scorer.standings(runs, None), key=lambda s: (-s.wins, -s.passed, s.contender))
    digests = scorer.digests_named(baseline, runs) or (digests_of(baseline) if digests_of else ())
    found = scorer.standings(runs, [run for d in digests for run in view.runs.of_contender(d)])
    if not any(standing.compared for standing in found) and any(s.passed for s in found):
        raise NotFoundError(
            f"the baseline {abridge(baseline)!r} has no value in any of these groups; both sides "
            "must be on one testbed, and a KernelBench evaluation needs --suite with its level"
        )
    return sorted(
        found, key=lambda s: (-(s.fast_p or {}).get("1", -1), -(s.geomean or 0), s.contender)
    )


class _Scorer:
    """Sorts runs into contests, and remembers each group's problem and each contender's name."""

    def __init__(self, view: Snapshot) -> None:
        self._view, self._maker, self._reader = view, RowMaker(view), FactsReader(view)
        self._contenders: dict[bytes, tuple[str, str]] = {}
        self._problems: dict[int, Hashable] = {}

    def can_be_judged(self, run: IndexedRun) -> bool:
        """Tells whether a run was made and has a direction. Without one, a failure is no loss."""
        if run.is_submission and not run.is_measured:
            return False
        group = self._maker.group(run.group_id)
        if run.ranked_value is None:
            return group.stated_better != UNKNOWN
        return group.better(run.unit) is not None

    def digests_named(self, name: str, runs: list[IndexedRun]) -> set[str]:
        """Finds a contender by name in whole groups, since the terms may leave the baseline out."""
        members = (m for g in {run.group_id for run in runs} for m in self._view.runs.in_group(g))
        return {digest_text(m.contender) for m in members if self._contender(m)[0] == name}

    def standings(
        self, runs: list[IndexedRun], baseline: list[IndexedRun] | None
    ) -> list[Standing]:
        contests: dict[Hashable, dict[Hashable, _Contest]] = {}
        entrants: dict[Hashable, dict[tuple[str, str], set[Hashable]]] = {}
        for run in runs:
            attempts = entrants.setdefault(self._problem(run), {})
            attempts.setdefault(self._contender(run), set()).add(self._measure(run))
        for run in {run.seq: run for run in (*runs, *(baseline or ()))}.values():
            group = self._maker.group(run.group_id)
            if not self._maker.why_ineligible(run, group):
                contest = _Contest(group.better(run.unit) or "lower", [])
                of_problem = contests.setdefault(self._problem(run), {})
                of_problem.setdefault(self._measure(run), contest).runs.append(run)
        of_baseline = {run.seq for run in baseline or ()}
        outcomes: dict[tuple[str, str], list[_Outcome]] = {}
        for problem, attempts in entrants.items():
            held = contests.get(problem, {})
            judged = {measure: self._judge(c, of_baseline) for measure, c in held.items()}
            for contender, measures in attempts.items():
                # A failure has no measure, and counts against each that the problem has.
                tried = (measures - {None}) | (held.keys() if None in measures else set())
                outcomes.setdefault(contender, []).extend(
                    judged.get(measure, {}).get(contender, _Outcome())
                    for measure in tried or [None]
                )
        return [_standing(name, own, baseline is not None) for (name, _), own in outcomes.items()]

    def _judge(self, contest: _Contest, of_baseline: set[int]) -> dict[tuple[str, str], _Outcome]:
        """Judges each contender by its best run."""
        board, is_higher = list(ranked(contest.runs, contest.better)), contest.better == "higher"
        # A tie is not listed by value.
        board.sort(key=lambda placed: placed[1].ranked_value or 0, reverse=is_higher)
        reference = next((run.ranked_value for _, run in board if run.seq in of_baseline), None)
        best = {self._contender(run): (rank, run.ranked_value) for rank, run in reversed(board)}
        return {
            who: _Outcome(
                True, rank == 1, len(best) == 1, lead_over(value, reference, contest.better)
            )
            for who, (rank, value) in best.items()
        }

    def _measure(self, run: IndexedRun) -> Hashable:
        basis = self._maker.group(run.group_id).basis
        return None if run.ranked_value is None else (basis.measure, run.unit)

    def _problem(self, run: IndexedRun) -> Hashable:
        if run.group_id not in self._problems:
            self._problems[run.group_id] = self._problem_of(self._maker.group(run.group_id))
        return self._problems[run.group_id]

    def _problem_of(self, group: Group) -> Hashable:
        """Identifies a group's problem, which KernelBench names in two ways."""
        basis, problem = group.basis, None
        if group.stated_better is not None:
            named = self._reader.spec(basis.workload, "NamedWorkload")
            harness = self._reader.spec(basis.protocol, "BenchmarkProtocol").get("harness", {})
            problem = problem_of(harness.get("name", ""), named["name"], named.get("suite"))
        return problem or basis.workload, basis[2:]

    def _contender(self, run: IndexedRun) -> tuple[str, str]:
        """Returns the contender's name, and what keeps it apart from its namesakes."""
        if run.contender not in self._contenders:
            self._contenders[run.contender] = self._read_contender(digest_text(run.contender))
        return self._contenders[run.contender]

    def _read_contender(self, digest: str) -> tuple[str, str]:
        manifest = self._view.manifest(digest)
        if manifest is None:
            return short(digest), digest
        if manifest["kind"] == "SourceRevision":
            fields = revision_fields(manifest)
            revision = fields.get("commit") or fields["version"]
            parts = (project_of(manifest), short_revision(revision), fields.get("variant"))
            return " ".join(filter(None, parts)), revision
        # An implementation is of one operation, so only its authors can enter a whole suite.
        authors = authors_of(manifest)
        return (authors, "") if authors else (title_of(manifest), digest)


def _standing(name: str, outcomes: list[_Outcome], has_baseline: bool) -> Standing:
    passed = sum(outcome.passed for outcome in outcomes)
    found = Standing(
        contender=name,
        groups=len(outcomes),
        passed=passed,
        wins=sum(outcome.won for outcome in outcomes),
        unopposed=sum(outcome.unopposed for outcome in outcomes),
    )
    if not has_baseline:
        return found
    speed_ups = [o.speed_up for o in outcomes if o.speed_up]
    if passed and not speed_ups:
        return attrs.evolve(found, compared=0)
    faster = {p: sum(speed_up > p for speed_up in speed_ups) if p else passed for p in SPEED_UPS}
    return attrs.evolve(
        found,
        compared=len(speed_ups),
        geomean=exp(fsum(map(log, speed_ups)) / len(speed_ups)) if speed_ups else None,
        fast_p={str(p): runs / len(outcomes) for p, runs in faster.items()},
    )
