"""Aligns a table for a terminal. Every cell is treated as a user's text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from unicodedata import combining, east_asian_width

from kstore.core.model.text import terminal_text


def text_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> Iterator[str]:
    """Yields the header's line, then a line a row. Columns named in `right` are right-aligned."""
    lines = [list(header), *([terminal_text(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for title, cell, width in zip(header, line, widths, strict=True):
            padding = " " * (width - _width(cell))
            cells.append(padding + cell if title in right else cell + padding)
        yield "  ".join(cells).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
