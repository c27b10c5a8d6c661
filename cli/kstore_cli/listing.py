"""Prints rows in the format that the user chose."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from unicodedata import combining, east_asian_width

from kstore.core.model.text import terminal_text
from kstore_cli import output

FORMATS = ("table", "json", "jsonl", "csv", "markdown")

Row = TypeVar("Row")
Columns = Mapping[str, Callable[[Row], str]]
"""For tables and Markdown: each column's title, and how a row gives its cell."""

_SCREENFUL = 100


class Listing(NamedTuple):
    format: str
    limit: int | None

    @property
    def rows_wanted(self) -> int | None:
        """On a terminal a table stops after a screenful, and one more row tells that it did."""
        return _SCREENFUL + 1 if self._stops_early else self.limit

    @property
    def _stops_early(self) -> bool:
        return self.limit is None and self.format == "table" and sys.stdout.isatty()

    def show(
        self,
        row_type: type[Row],
        rows: Sequence[Row],
        columns: Columns[Row],
        *,
        right: Collection[str] = (),
        empty: str,
        total: Callable[[], int] | None = None,
    ) -> None:
        """`right` names the columns to align right, and `empty` stands in for an empty table.

        `total` counts the rows that there are, if the table stops early.
        """
        shown = rows[: _SCREENFUL if self._stops_early else self.limit]
        if self.format == "json":
            output.print_json(shown)
        elif self.format == "jsonl":
            _print_json_lines(shown)
        elif self.format == "csv":
            _print_csv(row_type, shown)
        elif shown or self.format == "markdown":
            self._print_table(shown, columns, right)
        elif not rows and self.limit != 0:
            output.note(empty)
        if self._stops_early and len(rows) > len(shown):
            of_all = f" of {total():,}. Further terms narrow the list" if total else ""
            output.note(
                f"These are the first {_SCREENFUL}{of_all}. For more, use --limit or a pipe."
            )

    def _print_table(
        self, rows: Sequence[Row], columns: Columns[Row], right: Collection[str]
    ) -> None:
        from kstore.core.model.text import markdown_table

        cells = [[cell(row) for cell in columns.values()] for row in rows]
        used = [not rows or any(line[n] for line in cells) for n in range(len(columns))]
        header, *body = (
            [c for c, keep in zip(line, used, strict=True) if keep]
            for line in [list(columns), *cells]
        )
        if self.format == "markdown":
            output.say_all(markdown_table(header, body, right))
        else:
            lines = text_table(header, body, right)
            output.say(output.styled(next(lines), bold=True))
            output.say_all(lines)


def _print_json_lines(rows: Sequence[Any]) -> None:
    from json import dumps

    from kstore.core.model.json_values import as_json

    output.say_all(dumps(as_json(row)) for row in rows)


def _print_csv(row_type: type, rows: Sequence[Any]) -> None:
    from kstore.core.model.json_values import fields_as_json, member_names
    from kstore.core.model.text import csv_table

    output.say_all(
        csv_table(member_names(row_type), (list(fields_as_json(row).values()) for row in rows))
    )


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
