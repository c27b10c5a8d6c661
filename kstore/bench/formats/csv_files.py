"""Reads CSV as tools write it, and as spreadsheets save it again."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from statistics import median_high

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.core.model.conversions import parse_number
from kstore.core.model.errors import abridge

_DELIMITERS = ",;\t"
_ROWS_TO_JUDGE_BY = 20
_LONGEST_PREAMBLE = 100
_EITHER_MARK = lazy_pattern(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_NUMBER_WITH = {
    mark: lazy_pattern(
        rf"[-+]?(?:[1-9][0-9]{{0,2}}(?:[{groups} '’\xa0\u202f][0-9]{{3}})+|[0-9]*)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    )
    for mark, groups in (".,", ",.")
}


class CsvTable:
    """Reads the rows under one header."""

    def __init__(self, file: ResultFile, delimiter: str, line: int, header: list[str]) -> None:
        self._file, self.delimiter, self.line, self.header = file, delimiter, line, header
        self.keys = [title.lower() for title in header]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Files that were joined repeat their header, which is no row."""
        width = len(self.header)
        for line, cells in _rows(self._file, self.delimiter):
            cells = cells if any(cells[width:]) else cells[:width]
            # A benchmark's name can start as a comment does, but its row has every cell.
            is_comment = _is_comment(cells) and len(cells) != width
            if line > self.line and cells != self.header and not is_comment:
                yield line, cells

    def number(self, cell: str) -> float | None:
        """Gives None for a cell that is no number, or that could be either of two."""
        cell = cell.replace("−", "-")
        either = _EITHER_MARK.fullmatch(cell)
        mark = self._decimal_mark(either[1]) if either else _only_mark(cell)
        if mark is None:
            return None
        return parse_number(re.sub(rf"[^-+0-9eE{mark}]", "", cell).replace(mark, "."))

    def ambiguity(self, cell: str) -> str | None:
        either = _EITHER_MARK.fullmatch(cell)
        if either is None or self._decimal_mark(either[1]):
            return None
        whole, fraction = cell.split(either[1])
        return (
            f"{cell} is ambiguous: it could be {whole}{fraction} or a little over {whole}; "
            f"write it without a thousands separator, or as {cell}0"
        )

    def _decimal_mark(self, used: str) -> str | None:
        """Chooses how to read 1.234 or 1,234, by the table's other numbers and its delimiter."""
        seen = self._decimal_marks
        if len(seen) == 1 and (seen, self.delimiter, used) != ({"."}, ";", ","):
            return next(iter(seen))
        usual = "," if self.delimiter == ";" else "."
        return usual if not seen and (used == usual or self.delimiter == ",") else None

    @cached_property
    def _decimal_marks(self) -> set[str]:
        cells = (cell for _, row in self.rows() for cell in row if not _EITHER_MARK.fullmatch(cell))
        return {
            mark for cell in cells if ("." in cell or "," in cell) and (mark := _only_mark(cell))
        }


def has_columns(file: ResultFile, columns: Sequence[str]) -> bool:
    return _table_with(file, columns) is not None


def lacking(columns: Sequence[str]) -> Callable[[ResultFile], str | None]:
    """Makes a format's `lacks`, which speaks up for a table that has most of these columns."""

    def lacks(file: ResultFile) -> str | None:
        table = table_of(file)
        present = sum(column.lower() in table.keys for column in columns)
        return (
            missing_columns(table, columns) if len(columns) / 2 < present < len(columns) else None
        )

    return lacks


def records(file: ResultFile, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Node]:
    """Reads the rows under the header that has these columns, without their empty cells."""
    table = _table_with(file, columns)
    if table is None:
        nearest = table_of(file)
        raise file.error(missing_columns(nearest, columns), nearest.line)
    spellings = {column.lower(): column for column in (*columns, *optional)}
    titles = [spellings.get(title.lower(), title) for title in table.header]

    def plain(cell: str, line: int) -> str:
        if table.delimiter == "," or not ("," in cell or "." in cell):
            return cell
        if ambiguity := table.ambiguity(cell):
            raise file.error(ambiguity, line)
        number = table.number(cell)
        return (
            cell
            if number is None or number == parse_number(cell.replace(",", "x"))
            else repr(number)
        )

    return [
        Node({key: plain(c, line) for key, c in zip(titles, row, strict=False) if c}, (), line)
        for line, row in table.rows()
    ]


def missing_columns(table: CsvTable, columns: Sequence[str]) -> str:
    missing = [f"`{column}`" for column in columns if column.lower() not in table.keys]
    subject = f"columns {', '.join(missing)} are" if missing[1:] else f"column {missing[0]} is"
    return f"the {subject} missing; the header has: {abridge(', '.join(table.header), 200)}"


def table_of(file: ResultFile) -> CsvTable:
    """Spreadsheets save with other separators, with title rows, and with empty rows and columns."""
    delimiter = max(_DELIMITERS, key=lambda mark: _usual_width(file, mark))
    least = max(_usual_width(file, delimiter) - 1, 2)
    rows = islice(_rows(file, delimiter), _LONGEST_PREAMBLE)
    line, header = next(
        (row for row in rows if sum(map(bool, row[1])) >= least and not _is_comment(row[1])),
        (1, []),
    )
    return CsvTable(file, delimiter, line, _without_empty_end(header))


def _table_with(file: ResultFile, columns: Sequence[str]) -> CsvTable | None:
    wanted = set(map(str.lower, columns))
    for delimiter in _DELIMITERS:
        for line, cells in islice(_rows(file, delimiter), _LONGEST_PREAMBLE):
            if wanted.issubset(map(str.lower, cells)):
                return CsvTable(file, delimiter, line, _without_empty_end(cells))
    return None


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "sep="))


def _only_mark(cell: str) -> str | None:
    """Finds the decimal mark with which the cell is a number."""
    return next((mark for mark, shape in _NUMBER_WITH.items() if shape.fullmatch(cell)), None)


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _usual_width(file: ResultFile, delimiter: str) -> int:
    first_rows = islice(_rows(file, delimiter), _ROWS_TO_JUDGE_BY)
    return median_high([sum(map(bool, cells)) for _, cells in first_rows] or [0])


def _rows(file: ResultFile, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = file.table_lines
    # A cell stays below the csv module's limit, so that a long line of a log is no error.
    texts = (f"{text[:100_000]}\n" for _, text in lines)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    while True:
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            cells = ["(a quotation mark that is never closed)"]
        if any(cells) and (any(cells[1:]) or not _is_comment(cells)):
            yield lines[reader.line_num - 1][0], cells
