"""Applies a project's budgets and accepted slowdowns to a comparison."""

import math
from collections.abc import Iterator, Sequence

import attrs

from kstore.bench.series.comparison import Comparison, ComparisonRow, SuiteShift, row_order
from kstore.bench.series.subjects import SubjectSettings, pattern_names
from kstore.bench.series.verdicts import Basis, Verdict, moves_together
from kstore.bench.settings import Bound, Settings, matches
from kstore.core.model.errors import abridge
from kstore.core.model.revisions import without_count
from kstore.core.model.units import format_quantity

_MOST_OFFERED = 20
_LONGEST_OFFERED = 200
"""These two limits keep the lines within a comment, even if every character is escaped."""
_LEAST_MARGIN, _MOST_MARGIN = 0.05, 0.25
_UNITS_THAT_MUST_BE_WRITTEN = ("ns", "bytes", "bytes_s", "bits_s")


def with_bounds(comparison: Comparison, settings: Settings) -> Comparison:
    """Fails what is over its budget, passes what is accepted, and offers to accept the rest."""
    slowed = [shift for shift in comparison.shifts if shift.verdict is Verdict.REGRESSED]
    rows = [_accepted(row, settings, slowed) for row in comparison.rows]
    shifts = [_remaining(shift, rows) for shift in comparison.shifts]
    budgets = SubjectSettings(settings)
    if any(own.budget for own in settings.benchmarks.values()):
        rows = [_within_budget(row, budgets.of(row).budget) for row in rows]
    rows.sort(key=row_order)
    slowed = [shift for shift in shifts if shift.verdict is Verdict.REGRESSED]
    slower = (row for row in rows if _is_slower(row, slowed) and row.basis is not Basis.BUDGET)
    offered = [row for row in slower if len(row.label) <= _LONGEST_OFFERED]
    return attrs.evolve(
        comparison,
        rows=tuple(rows),
        shifts=tuple(shifts),
        notes=(*comparison.notes, *_idle_bounds(rows, settings)),
        to_accept="\n\n".join(_acceptance(row, rows, settings) for row in offered[:_MOST_OFFERED]),
        settings_file=settings.file,
    )


def _is_slower(row: ComparisonRow, slowed: Sequence[SuiteShift]) -> bool:
    """Tells whether the row fails the gate, alone or as a part of its suite."""
    is_doubtful = row.verdict is Verdict.INCONCLUSIVE and (row.worsening or 0) > 1
    return row.verdict is Verdict.REGRESSED or (is_doubtful and any(s.has(row) for s in slowed))


def _accepted(
    row: ComparisonRow, settings: Settings, slowed: Sequence[SuiteShift]
) -> ComparisonRow:
    if not _is_slower(row, slowed):
        return row
    for benchmark, bound, reason, testbed in settings.accepted:
        if _is_named(row, benchmark) and testbed in (None, row.testbed) and _applies(bound, row):
            if not _exceeds(row, bound):
                accepted = f"up to {_spelled(bound, row)}: {reason}"
                return attrs.evolve(row, verdict=Verdict.ACCEPTED, reason=accepted)
            row = attrs.evolve(row, reason=f"beyond the accepted {_spelled(bound, row)}")
    return row


def _remaining(shift: SuiteShift, rows: Sequence[ComparisonRow]) -> SuiteShift:
    accepted = sum(row.verdict is Verdict.ACCEPTED and shift.has(row) for row in rows)
    if accepted and shift.factor > 1 and not moves_together(shift.moved - accepted, shift.total):
        return attrs.evolve(shift, verdict=Verdict.ACCEPTED)
    return shift


def _within_budget(row: ComparisonRow, budget: Bound | None) -> ComparisonRow:
    if budget is None or not _applies(budget, row) or not _exceeds(row, budget):
        return row
    reason = (
        f"{'under' if row.better == 'higher' else 'over'} its budget of {_spelled(budget, row)}"
    )
    return attrs.evolve(row, verdict=Verdict.REGRESSED, basis=Basis.BUDGET, reason=reason)


def _idle_bounds(rows: Sequence[ComparisonRow], settings: Settings) -> Iterator[str]:
    budgets = [("budget", name, own.budget) for name, own in settings.benchmarks.items()]
    accepted = [("accepted bound", own.benchmark, own.up_to) for own in settings.accepted]
    for kind, pattern, bound in (*budgets, *accepted):
        named = [row for row in rows if bound and row.unit and _is_named(row, pattern)]
        if bound and named and not any(_applies(bound, row) for row in named):
            yield f"the {kind} of {abridge(pattern)!r} is in a unit that none of its results has"


def _is_named(row: ComparisonRow, pattern: str) -> bool:
    return any(matches(pattern, name) for name in pattern_names(row))


def _applies(bound: Bound, row: ComparisonRow) -> bool:
    is_count = bound.unit is None and row.unit not in _UNITS_THAT_MUST_BE_WRITTEN
    return is_count or bound.unit == row.unit


def _exceeds(row: ComparisonRow, bound: Bound) -> bool:
    if row.head is None:
        return False
    return row.head < bound.value if row.better == "higher" else row.head > bound.value


def _spelled(bound: Bound, row: ComparisonRow) -> str:
    return format_quantity(bound.value, row.unit or "")


def _acceptance(row: ComparisonRow, rows: Sequence[ComparisonRow], settings: Settings) -> str:
    """Writes the lines that accept a row, with room for the noise of its next results."""
    margin = min(max(row.noise or 0, _LEAST_MARGIN), _MOST_MARGIN) if row.is_timing else 0
    head, sign = row.head or 0, -1 if row.better == "higher" else 1
    # The bound is rounded to four digits, which must not take it below the result.
    worst = head + sign * abs(head) * (margin + 0.001)
    name = without_count(row.benchmark, row.parameters) if row.label == row.benchmark else row.label
    if row.unit == "bytes" and head % 1 == 0:
        bound = _toml(f"{head:.0f} B")
    elif row.unit in _UNITS_THAT_MUST_BE_WRITTEN:
        bound = _toml(format_quantity(worst, row.unit or "").replace(",", ""))
    else:
        has_others = sum(other.label == row.label for other in rows) > 1
        name = f"{name}:{row.unit}" if has_others else name
        bound = repr(math.floor(head) if head % 1 == 0 and not margin else float(f"{worst:.4g}"))
    prefix = "tool.kstore." if settings.file == "pyproject.toml" else ""
    lines = [f"[[{prefix}accepted]]", f"benchmark = {_toml(name)}", f"up-to = {bound}"]
    return "\n".join([*lines, 'reason = "say why"'])


def _toml(text: str) -> str:
    plain = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(plain)}"'
