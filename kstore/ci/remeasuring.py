"""Settles suspected regressions by measuring both sides again, in pairs on this host."""

from collections.abc import Hashable, Sequence

import attrs

from kstore.history.bounds import with_bounds
from kstore.history.comparison import Comparison, ComparisonRow, SuiteShift, geometric_mean
from kstore.measuring.bench import bench
from kstore.measuring.options import BenchOptions
from kstore.model.commits import is_commit, short_revision
from kstore.model.errors import InputError
from kstore.model.text import count
from kstore.rules.series import without_count
from kstore.rules.verdicts import Basis, Verdict, moves_together
from kstore.system.workspace import Workspace

_LEAST_SUSPECTED = 0.1
"""A slowdown that history cannot judge is measured again from this size on."""
_MOST_ROUNDS = 30
"""On a noisy host, proving that nothing changed takes far longer than refuting a suspicion."""


def remeasured(comparison: Comparison, workspace: Workspace, options: BenchOptions) -> Comparison:
    """A row that the pairs cannot settle keeps the verdict that history gave it."""
    slowed = [s for s in comparison.shifts if s.factor > 1 and s.verdict is not Verdict.ACCEPTED]
    suspects = [row for row in comparison.rows if _is_suspect(row, slowed)]
    if not suspects:
        return comparison
    base = _own_base(workspace) or comparison.base.id
    try:
        paired = _measure(base, comparison.head.id, suspects, options)
    except InputError as error:
        cause = str(error).partition("\n")[0]
        return _noting(comparison, f"it could not be measured again, so history decides: {cause}")

    settled = {row: found for row in suspects if (found := _settled(row, paired.rows))}
    rows = [settled.get(row, row) for row in comparison.rows]
    left = [row for row in suspects if row not in settled]
    shifts = (
        shift
        for shift in comparison.shifts
        if shift not in slowed or moves_together(sum(map(shift.has, left)), shift.total)
    )
    timings = (row for row in rows if row.is_timing)
    merged = attrs.evolve(
        comparison,
        rows=tuple(rows),
        shifts=tuple(shifts),
        geomean=geometric_mean(timings) or geometric_mean(rows),
    )
    suspected = count(len(suspects), "suspected regression")
    note = f"measured {suspected} again, in pairs with {short_revision(base)}"
    if left:
        note += f"; that left {len(left):,} undecided, for which history decides"
    # The pairs cover only the suspects, and their advice on flags is for `kstore bench`.
    of_pairs = (n for n in paired.notes if "matches no benchmark" not in n and "--rounds" not in n)
    return _noting(with_bounds(merged, workspace.settings), note, *of_pairs)


def _is_suspect(row: ComparisonRow, slowed: Sequence[SuiteShift]) -> bool:
    if row.verdict is Verdict.REGRESSED:
        return row.basis is not Basis.BUDGET
    if row.verdict is not Verdict.INCONCLUSIVE:
        return False
    slowdown = (row.worsening or 0) - 1
    is_in_slowed_suite = slowdown > 0 and any(shift.has(row) for shift in slowed)
    return is_in_slowed_suite or slowdown > max(row.threshold or 0, _LEAST_SUSPECTED)


def _own_base(workspace: Workspace) -> str | None:
    """Finds the commit that a change is based on, which need not have results yet.

    Pairs with an older commit would blame the change for what the base branch did meanwhile.
    """
    commit, default = workspace.checkout.head or "", workspace.likely_default_branch
    parents = workspace.checkout.read_commit(commit).parents
    if commit in workspace.job.change[1:] and len(parents) > 1:
        return parents[0]
    branch = workspace.target_branch(commit) or default
    return None if workspace.branch_of(commit) == branch else workspace.base_of(commit, branch)


def _measure(
    base: str, head: str, suspects: Sequence[ComparisonRow], options: BenchOptions
) -> Comparison:
    if not is_commit(base):
        raise InputError("the base is not a commit")
    names = {f"{without_count(row.benchmark, row.parameters)}:{row.metric}" for row in suspects}
    options = {**options, "benchmark": sorted(names), "rounds": _MOST_ROUNDS}
    return bench(base, head if is_commit(head) else None, options)


def _settled(suspect: ComparisonRow, paired: Sequence[ComparisonRow]) -> ComparisonRow | None:
    """Gives the row that replaces the suspect, or None if the pairs do not decide."""
    namesakes = [row for row in paired if _name(row) == _name(suspect)]
    if len(namesakes) > 1:
        namesakes = [row for row in namesakes if row.parameters == suspect.parameters]
    if len(namesakes) > 1:
        namesakes = [row for row in namesakes if row.suite == suspect.suite]
    if len(namesakes) != 1 or namesakes[0].ratio is None:
        return None
    (row,) = namesakes
    if row.verdict is Verdict.INCONCLUSIVE and not _refutes(row, suspect):
        return None
    fields = ("base", "head", "ratio", "verdict", "basis", "noise", "low", "high", "rounds")
    return attrs.evolve(suspect, **{name: getattr(row, name) for name in (*fields, "reason")})


def _refutes(row: ComparisonRow, suspect: ComparisonRow) -> bool:
    """Tells whether the pairs allow that nothing changed, and rule out the suspected ratio."""
    if row.low is None or row.high is None or suspect.ratio is None:
        return False
    return row.low <= 1 <= row.high and not row.low <= suspect.ratio <= row.high


def _name(row: ComparisonRow) -> Hashable:
    return without_count(row.benchmark, row.parameters), row.metric, row.unit


def _noting(comparison: Comparison, *notes: str) -> Comparison:
    return attrs.evolve(comparison, notes=tuple(dict.fromkeys((*notes, *comparison.notes))))
