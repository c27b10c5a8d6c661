"""Writes tables as Markdown and CSV. Every cell is treated as a user's text."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from kstore.model.text import markdown_text, spreadsheet_text


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> Iterator[str]:
    yield markdown_row(header)
    yield "|" + "".join("---:|" if title in right else "---|" for title in header)
    yield from map(markdown_row, rows)


def markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(markdown_text, cells)) + " |"


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yields a line a row. Numbers stay numbers, and None is an empty cell."""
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
