"""Writes a comparison as Markdown that fits a pull request's comment."""

from kstore.history.comparison import Comparison
from kstore.history.wording import (
    HEADER,
    NUMERIC,
    QUIET,
    acceptance_heading,
    cells_of,
    context_lines,
    tally,
)
from kstore.model.tables import markdown_row, markdown_table
from kstore.model.text import count, markdown_text

COMMENT_LIMIT = 65_536
"""This is GitHub's limit in characters. It is applied to UTF-8 bytes, which are never fewer."""
_ROOM_FOR_FRAMES = 1000
"""This room is kept for the tables' headers, the fold, and the line on what was left out."""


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
