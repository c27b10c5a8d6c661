"""Measures two built sides against each other, and reports it as a comparison."""

import math
import time
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from kstore.bench.formats.results import Result
from kstore.bench.measuring.plan import Plan
from kstore.bench.measuring.rounds import LEAST_PAIRS, Criteria, JudgedRow, PairedRounds
from kstore.bench.measuring.sides import WORKING_TREE, Side, SideRunner, Target
from kstore.bench.project import Workspace
from kstore.bench.series.comparison import Comparison, assemble
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.revisions import Revision
from kstore.bench.series.verdicts import Verdict
from kstore.bench.settings import Settings
from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.model.times import now, spell_instant
from kstore.core.system.processes import pinnable_cores

_SEVERAL_CORES = 1.25
_NAMES_SHOWN = 5
_FURTHER_RUNS_ALONE = 2


class PairedComparison(NamedTuple):
    """A comparison, and the pairs that it rests on."""

    comparison: Comparison
    judged: list[JudgedRow]
    head_first: list[bool]
    together: bool
    base: Target
    head: Target


class Pairing:
    """One measurement of two sides. What it has found stays readable if it is interrupted."""

    def __init__(self, runner: SideRunner, base: Side, head: Side, criteria: Criteria) -> None:
        self.rounds = PairedRounds(criteria)
        self._runner, self._base, self._head, self._criteria = runner, base, head, criteria
        self._random = Random()
        self._cores = pinnable_cores()
        wanted = runner.plan.together and self._cores
        self._core = self._random.choice(self._cores) if wanted else None
        self._deadline = math.inf
        self._most_rounds: int | None = None
        self._timed_out = False
        self._interrupted = False

    def measure(self, most_rounds: int | None) -> None:
        """Warms both sides up, and runs rounds until they decide or a limit is reached."""
        self._most_rounds = most_rounds
        try:
            self._runner.warm_up(self._base)
            self._runner.warm_up(self._head)
            self._deadline = time.monotonic() + self._runner.plan.seconds
            self.rounds.run(self._run_pair, most_rounds, self._random)
        except KeyboardInterrupt:
            self._interrupted = True
            raise

    def settle_true_times(self, settings: Settings) -> None:
        """Runs the head alone again, if it shared a core and a bound may apply to its times."""
        has_budgets = any(own.budget for own in settings.benchmarks.values())
        is_slower = any(one.row.verdict is Verdict.REGRESSED for one in self.rounds.judged())
        if self._core is not None and (has_budgets or is_slower):
            for _ in range(_FURTHER_RUNS_ALONE):
                self._runner.run_alone(self._head)

    def report(self, workspace: Workspace | None = None) -> PairedComparison:
        """Gives what the pairs show, with the budgets and acceptances of `workspace` applied."""
        base, head, together = self._base.target, self._head.target, self._core is not None
        judged = self.rounds.judged(self._head.alone if together else ())
        comparison = assemble(
            _revision(base, self._runner.plan),
            _revision(head, self._runner.plan),
            [one.row for one in judged],
            workspace,
            notes=self._notes(judged),
            is_whole=not self._criteria.patterns,
        )
        return PairedComparison(comparison, judged, self.rounds.head_first, together, base, head)

    def require_common_benchmark(self) -> None:
        """Raises `InputError` if nothing could be paired and there is no failure to report."""
        judged, labels = self.rounds.judged(), self.rounds.labels()
        if not judged:
            patterns = self._criteria.patterns
            hint = suggest(patterns[0], labels) or f"; there are {_listed(labels)}"
            raise InputError(f"no benchmark matches {_listed(patterns)}{hint}")
        if not any(one.pairs or one.row.verdict is Verdict.FAILED for one in judged):
            base = [one.row.label for one in judged if one.row.base is not None]
            head = [one.row.label for one in judged if one.row.head is not None]
            raise InputError(
                f"the sides have no benchmark in common: {self._base.target} has {_listed(base)}, "
                f"and {self._head.target} has {_listed(head)}"
            )

    def _run_pair(self, head_first: bool) -> tuple[list[Result], list[Result]] | None:
        task = f"Measuring {self._head.target} against {self._base.target}"
        self._runner.progress(task, len(self.rounds.head_first), self._most_rounds)
        order = [self._head, self._base] if head_first else [self._base, self._head]
        results: list[list[Result]] = []
        for sides in [[side] for side in order] if self._core is None else [order]:
            # The first round is always finished, so that there is something to report.
            left = self._deadline - time.monotonic() if self.rounds.head_first else None
            if (found := self._runner.run(sides, self._core, left)) is None:
                self._timed_out = True
                return None
            results += found
        return (results[1], results[0]) if head_first else (results[0], results[1])

    def _notes(self, judged: Sequence[JudgedRow]) -> Iterator[ComparisonNote]:
        for warning in (*self._base.notes, *self._head.notes):
            yield ComparisonNote(NoteCode.SIDE_WARNING, warning=warning)
        yield from self._notes_on_sharing()
        if flaky := self.rounds.flaky():
            yield ComparisonNote(NoteCode.FLAKY, names=_listed(flaky))
        yield from self._notes_on_stopping(judged)
        if not self._criteria.patterns and not self._criteria.chooses:
            yield from self._criteria.settings.notes(one.row for one in judged)

    def _notes_on_sharing(self) -> Iterator[ComparisonNote]:
        if self._core is not None:
            for side in self._parallel_sides():
                yield ComparisonNote(
                    NoteCode.SEVERAL_CORES, side=str(side.target), cores=side.cores_used
                )
            yield ComparisonNote(NoteCode.SHARED_CORE)
        elif self._runner.plan.together:
            yield ComparisonNote(NoteCode.CANNOT_PIN)

    def _notes_on_stopping(self, judged: Sequence[JudgedRow]) -> Iterator[ComparisonNote]:
        done = len(self.rounds.head_first)
        unclear = [
            j.row for j in judged if not j.is_decided and j.row.verdict is Verdict.INCONCLUSIVE
        ]
        if self._timed_out or self._interrupted:
            code = NoteCode.INTERRUPTED if self._interrupted else NoteCode.TIME_WAS_UP
            yield ComparisonNote(code, rounds=done)
        if unclear and done < LEAST_PAIRS:
            yield ComparisonNote(NoteCode.TOO_FEW_ROUNDS, least=LEAST_PAIRS)
        elif unclear:
            code = NoteCode.NEEDS_TIME if self._timed_out else NoteCode.NEEDS_ROUNDS
            yield ComparisonNote(code, results=len(unclear))
            may_share = self._core is None and self._cores and not self._parallel_sides()
            if may_share and any(row.is_timing for row in unclear):
                yield ComparisonNote(NoteCode.TRY_TOGETHER)

    def _parallel_sides(self) -> list[Side]:
        return [s for s in (self._base, self._head) if (s.cores_used or 0) > _SEVERAL_CORES]


def _revision(target: Target, plan: Plan) -> Revision:
    checkout = plan.workspace.checkout
    committed = None if target.changes else checkout.read_commit(target.commit).time
    return Revision(
        project=plan.project,
        id=WORKING_TREE if target.changes else target.commit,
        repository=checkout.repository,
        time=spell_instant(committed) if committed else now(),
        runs=0,
        variants={},
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(abridge(name)) for name in names[:_NAMES_SHOWN]) or "none"
    return shown + (f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else "")
