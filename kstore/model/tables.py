"""Tables as aligned text, Markdown and CSV. Every cell is treated as a user's text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from unicodedata import combining, east_asian_width

from kstore.model.text import markdown_text, spreadsheet_text, terminal_text


def text_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> Iterator[str]:
    """The header's line, then a line a row. Columns named in `right` are right-aligned."""
    lines = [list(header), *([terminal_text(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for title, cell, width in zip(header, line, widths, strict=True):
            padding = " " * (width - _width(cell))
            cells.append(padding + cell if title in right else cell + padding)
        yield "  ".join(cells).rstrip()


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> Iterator[str]:
    yield markdown_row(header)
    yield "|" + "".join("---:|" if title in right else "---|" for title in header)
    yield from map(markdown_row, rows)


def markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(markdown_text, cells)) + " |"


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """A line a row. Numbers stay numbers, and None is an empty cell."""
    import csv
    import io

    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="")
    for table_part in ([header], rows):
        for row in table_part:
            writer.writerow(map(_csv_cell, row))
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    elif isinstance(value, dict):
        from json import dumps

        value = dumps(value, ensure_ascii=False)
    return spreadsheet_text(value) if isinstance(value, str) else value


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
