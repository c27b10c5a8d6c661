"""Puts a comparison into the words that a terminal and a pull request share."""

from collections.abc import Sequence
from datetime import UTC, datetime

from kstore.history.comparison import Comparison, ComparisonRow
from kstore.history.revisions import Revision
from kstore.model.errors import abridge
from kstore.model.instants import parse_moment
from kstore.model.text import count
from kstore.model.units import format_number, format_quantity, format_ratio, format_share
from kstore.rules.verdicts import Basis, Verdict

HEADER = ("verdict", "benchmark", "metric", "base", "head", "ratio", "evidence")
NUMERIC = ("base", "head", "ratio")
QUIET = (Verdict.INCONCLUSIVE, Verdict.UNCHANGED)
_LONGEST_LABEL = 300
_MOST_NOTES = 10


def context_lines(comparison: Comparison) -> list[str]:
    base, head = comparison.base, comparison.head
    sides = f"Head {_name(head)} against base {_name(base)}"
    if comparison.is_of_one_revision:
        sides = f"Results of {_name(head)}"
    elif comparison.base_choice:
        sides += f" ({comparison.base_choice}), from {base.time[:10]}, {_age(base)}"
    if comparison.earlier and not comparison.is_of_one_revision:
        earlier = count(comparison.earlier, "earlier revision")
        if any(row.basis in (Basis.HISTORY, Basis.EXACT) for row in comparison.rows):
            sides += f". Noise is known from {earlier}"
        else:
            sides += f". History is too short to show the noise ({earlier})"
    more = [*map(str, comparison.shifts[1:]), *(f"Note: {note}" for note in comparison.notes)]
    if more[_MOST_NOTES:]:
        more[_MOST_NOTES:] = [f"And {len(more) - _MOST_NOTES:,} more, which --json lists"]
    return [abridge(line, 500) + "." for line in (sides, *more)]


def _name(revision: Revision) -> str:
    return abridge(revision.short_id, 120)


def _age(revision: Revision) -> str:
    if revision.is_future:
        return "which is in the future"
    elapsed = datetime.now(UTC) - parse_moment(revision.time)
    if elapsed.days < 0 or elapsed.total_seconds() < 3600:
        return "less than an hour old"
    amount = count(elapsed.days, "day") if elapsed.days else count(elapsed.seconds // 3600, "hour")
    return f"{amount} old"


def acceptance_heading(comparison: Comparison) -> str:
    return f"To accept a slowdown, add its lines to {comparison.settings_file}:"


def cells_of(row: ComparisonRow) -> list[str]:
    return [
        row.verdict.value,
        abridge(row.label, _LONGEST_LABEL),
        abridge(row.metric or ""),
        _side(row.base, row.unit, row.base_status),
        _side(row.head, row.unit, row.head_status),
        "" if row.ratio is None else format_ratio(row.ratio),
        evidence_of(row),
    ]


def _side(value: float | None, unit: str | None, status: str | None) -> str:
    return status or "" if value is None else abridge(format_quantity(value, unit or ""))


def evidence_of(row: ComparisonRow) -> str:
    if row.reason:
        return abridge(row.reason, _LONGEST_LABEL)
    if row.base is None or row.head is None:
        return ""
    if row.better == "unknown":
        return "no direction"
    if row.low is not None and row.high is not None:
        rounds = count(row.rounds or 0, "round")
        return f"{format_ratio(row.low)} to {format_ratio(row.high)} in {rounds}"
    if row.noise is not None:
        return (
            f"{row.basis} ±{format_share(row.noise)}"
            if row.noise < 10
            else f"{row.basis}, too noisy"
        )
    if row.basis is Basis.THRESHOLD and row.threshold is not None:
        return f"threshold {format_number(row.threshold * 100)}%"
    return row.basis.value


def tally(rows: Sequence[ComparisonRow]) -> str:
    verdicts = [row.verdict for row in rows]
    return ", ".join(f"{verdicts.count(v):,} {v}" for v in dict.fromkeys(verdicts))
