"""CSV as tools write it, and as spreadsheets save it again."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from kstore.importers.files import ResultFile
from kstore.importers.nodes import Node
from kstore.importers.quantities import parse_number

_DELIMITERS = ",;\t"
_ROWS_TO_JUDGE_BY = 20
_LONGEST_PREAMBLE = 100


class CsvTable(NamedTuple):
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    decimal_comma: bool

    @property
    def keys(self) -> list[str]:
        return [title.lower() for title in self.header]

    def number(self, cell: str) -> float | None:
        return parse_number(cell.replace(",", ".") if self.decimal_comma else cell)


def has_columns(file: ResultFile, columns: Sequence[str]) -> bool:
    return _table_with(file, columns) is not None


def records(file: ResultFile, columns: Sequence[str]) -> list[Node]:
    """The rows under the header that has these columns, without their empty cells."""
    table = _table_with(file, columns)
    if table is None:
        raise file.error(f"expected a header with the columns {', '.join(columns)}")
    spellings = {column.lower(): column for column in columns}
    titles = [spellings.get(title.lower(), title) for title in table.header]

    def plain(cell: str) -> str:
        is_number = table.decimal_comma and table.number(cell) is not None
        return cell.replace(",", ".") if is_number else cell

    return [
        Node({key: plain(cell) for key, cell in zip(titles, row, strict=False) if cell}, (), line)
        for line, row in table.rows
    ]


def _table_with(file: ResultFile, columns: Sequence[str]) -> CsvTable | None:
    wanted = set(map(str.lower, columns))
    for delimiter in _DELIMITERS:
        rows = _rows(file, delimiter)
        for _, cells in islice(rows, _LONGEST_PREAMBLE):
            if wanted.issubset(map(str.lower, cells)):
                return CsvTable(cells, rows, decimal_comma=delimiter == ";")
    return None


def table_of(file: ResultFile) -> CsvTable:
    """Spreadsheets save with other separators, with title rows, and with empty rows and columns."""
    delimiter = max(_DELIMITERS, key=lambda mark: _usual_width(file, mark))
    least = max(_usual_width(file, delimiter) - 1, 2)
    rows = _rows(file, delimiter)
    header = next((cells for _, cells in rows if sum(map(bool, cells)) >= least), [])
    while header and not header[-1]:
        header.pop()
    width = len(header)
    trimmed = ((line, cells if any(cells[width:]) else cells[:width]) for line, cells in rows)
    return CsvTable(header, trimmed, decimal_comma=delimiter == ";")


def _usual_width(file: ResultFile, delimiter: str) -> int:
    first_rows = islice(_rows(file, delimiter), _ROWS_TO_JUDGE_BY)
    return median_high([sum(map(bool, cells)) for _, cells in first_rows] or [0])


def _rows(file: ResultFile, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(file.text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith(("# ", "sep=")):
                yield reader.line_num, cells
    except csv.Error as error:
        raise file.error(f"not a known format, nor valid CSV: {error}", reader.line_num) from None
