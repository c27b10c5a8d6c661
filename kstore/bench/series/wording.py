"""Puts a comparison into the words that a terminal and a pull request share."""

from collections.abc import Sequence
from datetime import UTC, datetime

from kstore.bench.series.comparison import Comparison, ComparisonRow
from kstore.bench.series.revisions import Revision
from kstore.bench.series.verdicts import Basis, Verdict
from kstore.core.model.errors import abridge
from kstore.core.model.text import count, markdown_row, markdown_table, markdown_text
from kstore.core.model.times import parse_moment
from kstore.core.model.units import format_number, format_quantity, format_ratio, format_share

HEADER = ("verdict", "benchmark", "metric", "base", "head", "ratio", "evidence")
NUMERIC = ("base", "head", "ratio")
QUIET = (Verdict.INCONCLUSIVE, Verdict.UNCHANGED)
_LONGEST_LABEL = 300
_MOST_NOTES = 10
COMMENT_LIMIT = 65_536
"""GitHub's limit in characters, applied here to UTF-8 bytes, which are never fewer."""
_ROOM_FOR_FRAMES = 1000
"""The room that is kept for the tables' headers, the fold, and the line on what was left out."""


def markdown(comparison: Comparison, limit: int = COMMENT_LIMIT) -> str:
    """Gives the verdict, what changed, and the rest folded. The last rows give way to `limit`."""
    lines = [f"**{markdown_text(comparison.summary)}**", ""]
    lines += [f"- {markdown_text(line)}" for line in context_lines(comparison)]
    offer = _offer(comparison)
    room = limit - _ROOM_FOR_FRAMES - sum(map(_size, [*lines, *offer]))
    shown = []
    for row in comparison.rows:
        room -= _size(markdown_row(cells_of(row)))
        if room < 0:
            break
        shown.append(row)
    if changed := [row for row in shown if row.verdict not in QUIET]:
        lines += ["", *markdown_table(HEADER, map(cells_of, changed), NUMERIC)]
    lines += offer
    if quiet := shown[len(changed) :]:
        table = markdown_table(HEADER, map(cells_of, quiet), NUMERIC)
        lines += ["", f"<details><summary>{tally(quiet)}</summary>", "", *table, "", "</details>"]
    if left_out := comparison.rows[len(shown) :]:
        lines += [
            "",
            f"{count(len(left_out), 'row')} left out to fit a comment ({tally(left_out)}). "
            "`kstore compare --format csv` has them all.",
        ]
    return "\n".join(lines)


def _offer(comparison: Comparison) -> list[str]:
    """No line of the block starts with a user's text, so none can end it."""
    if not comparison.to_accept:
        return []
    summary = f"<details><summary>{acceptance_heading(comparison)}</summary>"
    return ["", summary, "", "```toml", comparison.to_accept, "```", "", "</details>"]


def _size(line: str) -> int:
    return len(line.encode()) + 1


def context_lines(comparison: Comparison) -> list[str]:
    """Gives the sentences under the summary: the sides and their noise, what lasted, remarks."""
    base, head = comparison.base, comparison.head
    sides = f"Head {_name(head)} against base {_name(base)}"
    if comparison.is_of_one_revision:
        sides = f"Results of {_name(head)}"
    elif comparison.base_choice:
        sides += f" ({comparison.base_choice}), from {base.time[:10]}, {_age(base)}"
    opening = " ".join([_sentence(sides), *noise_lines(comparison)])
    lasting = _first_few([f"Lasting: {slowdown}" for slowdown in comparison.lasting])
    return [opening, *lasting, *remark_lines(comparison)]


def noise_lines(comparison: Comparison) -> list[str]:
    """Says whether history shows the noise. Without any history, there is no line."""
    if not comparison.earlier or comparison.is_of_one_revision:
        return []
    earlier = count(comparison.earlier, "earlier revision")
    if any(row.basis in (Basis.HISTORY, Basis.EXACT) for row in comparison.rows):
        return [f"Noise is known from {earlier}."]
    return [f"History is too short to show the noise ({earlier})."]


def remark_lines(comparison: Comparison) -> list[str]:
    """Gives the shifts that the summary leaves out, and the first few notes."""
    lines = [*map(str, comparison.shifts[1:]), *(f"Note: {note}" for note in comparison.notes)]
    return _first_few(lines)


def _first_few(lines: list[str]) -> list[str]:
    if lines[_MOST_NOTES:]:
        lines[_MOST_NOTES:] = [f"And {len(lines) - _MOST_NOTES:,} more, which --json lists"]
    return list(map(_sentence, lines))


def _sentence(text: str) -> str:
    return abridge(text, 500) + "."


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
    """Spells a row as the cells under `HEADER`."""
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
    """Says in a few words what a row's verdict rests on."""
    if row.reason:
        return abridge(row.reason, _LONGEST_LABEL)
    if row.base is None or row.head is None:
        return ""
    if row.better == "unknown":
        return "no direction"
    if row.low is not None and row.high is not None:
        rounds = count(row.rounds or 0, "round")
        return f"{format_ratio(row.low)} to {format_ratio(row.high)} in {rounds}"
    if row.level:
        level = format_quantity(row.level, row.unit or "")
        return abridge(f"{format_ratio(row.head / row.level)} the recent level, {level}")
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
    """Counts the rows by verdict, as in `2 inconclusive, 9 unchanged`."""
    verdicts = [row.verdict for row in rows]
    return ", ".join(f"{verdicts.count(v):,} {v}" for v in dict.fromkeys(verdicts))
