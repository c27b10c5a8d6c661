"""A comparison for a terminal, a pull request and a spreadsheet."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from kstore.history.comparison import Comparison, ComparisonRow
from kstore.history.revisions import Revision
from kstore.model.errors import abridge
from kstore.model.instants import parse_moment
from kstore.model.tables import csv_table, markdown_row, markdown_table, text_table
from kstore.model.text import count, markdown_text, terminal_text
from kstore.model.units import format_number, format_quantity
from kstore.rules.verdicts import Basis, Verdict

COMMENT_LIMIT = 65_536
"""GitHub's, in characters. It is applied to UTF-8 bytes, which are never fewer."""

_HEADER = ("verdict", "benchmark", "metric", "base", "head", "ratio", "evidence")
_NUMERIC = ("base", "head", "ratio")
_CSV_FIELDS = (
    *("benchmark", "metric", "unit", "base", "head", "ratio", "verdict"),
    *("basis", "noise", "better", "label", "suite", "variant", "testbed"),
)
_QUIET = (Verdict.INCONCLUSIVE, Verdict.UNCHANGED)
_ROWS_ON_A_SCREEN = 50
_LONGEST_LABEL = 300
_MOST_NOTES = 10
_ROOM_FOR_FRAMES = 1000
"""For the tables' headers, the fold, and the line that says what was left out."""


def terminal_lines(comparison: Comparison, every_row: bool = False) -> Iterator[str]:
    yield from map(terminal_text, [comparison.summary, *_context(comparison)])
    rows = comparison.rows
    changed = sum(row.verdict not in _QUIET for row in rows)
    shown = len(rows) if every_row else max(changed, _ROWS_ON_A_SCREEN)
    yield ""
    yield from text_table(_HEADER, map(_cells, rows[:shown]), _NUMERIC)
    if rows[shown:]:
        yield f"… and {_tally(rows[shown:])}; --all shows them"


def markdown(comparison: Comparison, limit: int = COMMENT_LIMIT) -> str:
    """The verdict, then what changed, then the rest folded. The last rows give way to `limit`."""
    lines = [f"**{markdown_text(comparison.summary)}**", ""]
    lines += [f"- {markdown_text(line)}" for line in _context(comparison)]
    room = limit - _ROOM_FOR_FRAMES - sum(map(_size, lines))
    shown = []
    for row in comparison.rows:
        room -= _size(markdown_row(_cells(row)))
        if room < 0:
            break
        shown.append(row)
    if changed := [row for row in shown if row.verdict not in _QUIET]:
        lines += ["", *markdown_table(_HEADER, map(_cells, changed), _NUMERIC)]
    if quiet := shown[len(changed) :]:
        table = markdown_table(_HEADER, map(_cells, quiet), _NUMERIC)
        lines += ["", f"<details><summary>{_tally(quiet)}</summary>", "", *table, "", "</details>"]
    if left_out := comparison.rows[len(shown) :]:
        lines += [
            "",
            f"{count(len(left_out), 'row')} left out to fit a comment ({_tally(left_out)}). "
            "`kstore compare --format csv` has them all.",
        ]
    return "\n".join(lines)


def csv_lines(comparison: Comparison) -> Iterator[str]:
    rows = ([getattr(row, field) for field in _CSV_FIELDS] for row in comparison.rows)
    return csv_table(_CSV_FIELDS, rows)


def _context(comparison: Comparison) -> list[str]:
    base, head = comparison.base, comparison.head
    sides = f"Head {_name(head)} against base {_name(base)}"
    if comparison.base_choice:
        sides += f" ({comparison.base_choice}), from {base.time[:10]}, {_age(base.time)}"
    if comparison.earlier:
        earlier = count(comparison.earlier, "earlier revision")
        if any(row.basis is Basis.HISTORY for row in comparison.rows):
            sides += f". Noise is known from {earlier}"
        else:
            sides += f". History is too short to show the noise ({earlier})"
    more = [*map(str, comparison.shifts[1:]), *(f"Note: {note}" for note in comparison.notes)]
    if more[_MOST_NOTES:]:
        more[_MOST_NOTES:] = [f"And {len(more) - _MOST_NOTES:,} more, which --json lists"]
    return [abridge(line, 500) + "." for line in (sides, *more)]


def _name(revision: Revision) -> str:
    return abridge(revision.short_id, 120)


def _age(instant: str) -> str:
    elapsed = datetime.now(UTC) - parse_moment(instant)
    if elapsed.days < 0 or elapsed.total_seconds() < 3600:
        return "less than an hour old"
    amount = count(elapsed.days, "day") if elapsed.days else count(elapsed.seconds // 3600, "hour")
    return f"{amount} old"


def _cells(row: ComparisonRow) -> list[str]:
    return [
        row.verdict.value,
        abridge(row.label, _LONGEST_LABEL),
        abridge(row.metric or ""),
        _side(row.base, row.unit, row.base_status),
        _side(row.head, row.unit, row.head_status),
        "" if row.ratio is None else _ratio(row.ratio),
        _evidence(row),
    ]


def _side(value: float | None, unit: str | None, status: str | None) -> str:
    return status or "" if value is None else abridge(format_quantity(value, unit or ""))


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 1000 else format_number(ratio)


def _evidence(row: ComparisonRow) -> str:
    if row.base is None or row.head is None:
        return ""
    if row.better == "unknown":
        return "no direction"
    if row.noise is not None:
        return f"{row.basis} ±{row.noise:.0%}" if row.noise < 10 else f"{row.basis}, too noisy"
    if row.basis is Basis.THRESHOLD and row.threshold is not None:
        return f"threshold {format_number(row.threshold * 100)}%"
    return row.basis.value


def _tally(rows: Sequence[ComparisonRow]) -> str:
    verdicts = [row.verdict for row in rows]
    return ", ".join(f"{verdicts.count(v):,} {v}" for v in dict.fromkeys(verdicts))


def _size(line: str) -> int:
    return len(line.encode()) + 1
