"""Reads Triton's and Liger-Kernel's CSV, and any table with a name and a value column.

The rows that users write as JSON share `with_status` and `repetition_notes` with such a table.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

from attrs import evolve

from kstore.bench.formats.csv_files import CsvTable, missing_columns, table_of
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern, some_of
from kstore.bench.formats.nodes import moment_of
from kstore.bench.formats.results import (
    CRASHED,
    PASSED,
    Finding,
    Machine,
    Note,
    Origin,
    Result,
    Skipped,
    repeated_as,
)
from kstore.core.model.conversions import token_of, unit_of
from kstore.core.model.errors import abridge, suggest
from kstore.core.model.revisions import UNSTATED_TOOL
from kstore.core.model.schemas.kernels import RUN_STATUSES

_NAME_COLUMNS = ("name", "benchmark")
_ANY_NAME = (*_NAME_COLUMNS, "kernel_name")
_LONG_COLUMNS = {*_NAME_COLUMNS, "value", "unit", "metric", "better", "std", "count"}
_NAMING_COLUMNS = {*_NAME_COLUMNS, "metric"}
_LIGER_COLUMNS = {
    "kernel_name",
    "kernel_provider",
    "metric_unit",
    "x_name",
    "x_value",
    "y_value_50",
}
_NO_VALUE = {"", "nan", "inf", "-inf", "n/a", "na", "null", "none", "-", "oom"}
_STATISTICS = {"mean", "median", "stddev", "min", "max", "value", "unit"}
"""Columns like these show a table that has no provider in each column."""
_ROWS_TO_JUDGE_BY = 20
_UNIT_IN_TITLE = lazy_pattern(r"(.*) \(([^()]+)\)")


STATUS_WORDS = {
    **{status: status for status in RUN_STATUSES},
    "ok": PASSED,
    "failed": CRASHED,
    "error": CRASHED,
    "skipped": None,
}


def _is_long(file: ResultFile) -> bool:
    keys = table_of(file).keys
    return "value" in keys and any(column in keys for column in _NAME_COLUMNS)


def _is_triton(file: ResultFile) -> bool:
    table = table_of(file)
    if _LIGER_COLUMNS.issubset(table.keys):
        return True
    # Triton marks its files in no way, so only a clean table of numbers under words counts.
    rows = [cells for _, cells in islice(table.rows(), _ROWS_TO_JUDGE_BY)]
    return (
        len(table.header) > 1
        and all(_is_title(table, title) for title in table.header)
        and not _STATISTICS.intersection(table.keys)
        and 2 * sum(len(c) == len(table.header) and _is_value(table, c[-1]) for c in rows)
        > len(rows)
        and any(table.number(cell) is not None for cell in rows[0][1:])
    )


def _is_title(table: CsvTable, cell: str) -> bool:
    """Commas between a number's thousands cut a line of prose into cells too."""
    return not re.match(r"[0-9]{3}\b[^-_]", cell) and table.number(cell) is None


def _read_long(file: ResultFile) -> Iterator[Finding]:
    """Columns without a meaning of their own are parameters."""
    table = table_of(file)
    if not _is_long(file):
        raise file.error(_lacking(table), table.line)
    status_at = table.keys.index("status") if "status" in table.keys else 0
    words = {"".join(cells[status_at:][:1]).lower() for _, cells in table.rows()} - {""}
    # A column of other words is a parameter, as an HTTP status would be.
    has_status = "status" in table.keys and not words.isdisjoint(STATUS_WORDS)
    found = list(_long_rows(file, table, has_status))
    yield from found
    yield from repetition_notes(found, "a further column")


def _lacks_for_long(file: ResultFile) -> str | None:
    table = table_of(file)
    return (
        _lacking(table) if not _is_long(file) and _LONG_COLUMNS.intersection(table.keys) else None
    )


def _lacking(table: CsvTable) -> str:
    return missing_columns(table, ["value"] if "benchmark" in table.keys else ["name", "value"])


def _why_unreadable(table: CsvTable, cells: list[str], column: str, name: str | None) -> str | None:
    """Says what is wrong with a row whose value is in this column."""
    if len(cells) < len(table.header):
        return f"the row ends before the column `{abridge(table.header[len(cells)])}`"
    if len(cells) > len(table.header):
        return f"the row has {len(cells)} cells, and the header {len(table.header)}"
    if not name:
        return f"the column `{next(key for key in table.keys if key in _ANY_NAME)}` is empty"
    cell = cells[table.keys.index(column)]
    if _is_value(table, cell):
        return None
    return table.ambiguity(cell) or f"`{column}` is {abridge(cell)!r}, which is not a number"


def _long_rows(file: ResultFile, table: CsvTable, has_status: bool) -> Iterator[Finding]:
    origin, own_columns = (
        Origin(UNSTATED_TOOL),
        _LONG_COLUMNS | ({"status"} if has_status else set()),
    )
    naming = [key for key in table.keys if key and key not in own_columns - _NAMING_COLUMNS]
    first_rows: dict[Hashable, tuple[int, dict[str, str]]] = {}
    for line, cells in table.rows():
        row = dict(zip(table.keys, cells, strict=False))
        name = row.get("name") or row.get("benchmark")
        status = row.get("status", "") if has_status else ""
        why = _why_unreadable(table, cells, "value", name)
        if status and status.lower() not in STATUS_WORDS:
            why = f"unknown status {abridge(status)!r}{suggest(status, STATUS_WORDS)}"
        if why or not name:
            yield file.problem(line, f"the row is left out: {why}")
            continue
        better, count = row.get("better", "").lower(), table.number(row.get("count", "")) or 0
        if better not in ("", "lower", "higher"):
            raise file.error(f"`better` is {abridge(better)!r}; write lower or higher", line)
        result = Result(
            name,
            origin,
            table.number(row["value"]),
            row.get("unit", ""),
            metric=token_of(row["metric"]) if row.get("metric") else None,
            better=better or None,
            parameters={
                title: _parameter(table, cell)
                for title, cell in zip(table.header, cells, strict=True)
                if title.lower() not in own_columns and title and cell
            },
            count=int(count) if 1 <= count < 1e15 else None,
            spread={"std": table.number(row.get("std", ""))},
            line=line,
            is_sample=True,
        )
        first_line, first = first_rows.setdefault(repeated_as(result), (line, row))
        for key in (key for key in naming if row[key] != first[key]):
            raise file.error(
                f"`{key}` is {abridge(row[key])!r} here and {abridge(first[key])!r} on line "
                f"{first_line}, but the rows would be one benchmark; write them alike if they "
                "are, and otherwise give them different names",
                line,
            )
        yield with_status(result, status)


def _read_triton(file: ResultFile) -> Iterator[Finding]:
    table = table_of(file)
    return (_liger if _LIGER_COLUMNS.issubset(table.keys) else _wide)(file, table)


def _wide(file: ResultFile, table: CsvTable) -> Iterator[Finding]:
    """The leading columns are the x values, and each other column is a provider's line."""
    rows = []
    for line, cells in table.rows():
        if len(cells) == len(table.header):
            rows.append((line, cells))
        else:
            yield file.unreadable(line, ",".join(cells))
    axes = _axis_count(file, table, [cells for _, cells in rows])
    titles = set(table.header)
    for line, cells in rows:
        row = list(zip(table.header, cells, strict=True))
        parameters = {x: _parameter(table, cell) for x, cell in row[:axes] if x}
        for title, cell in row[axes:]:
            if title.endswith(("-min", "-max")) and title[:-4] in titles:
                continue
            if not _is_value(table, cell):
                why = table.ambiguity(cell)
                yield file.problem(line, why) if why else file.unreadable(line, f"{title} = {cell}")
                continue
            name, unit = _name_and_unit(title)
            value = table.number(cell)
            yield Result(name, Origin("triton"), value, unit, parameters=parameters, line=line)


def _axis_count(file: ResultFile, table: CsvTable, rows: list[list[str]]) -> int:
    """Counts the x columns. Unless its titles have units, the file does not mark where they end."""
    header = table.header
    columns = [[row[at] for row in rows] for at in range(len(header))]
    last = next((at for at in range(1, len(header)) if _name_and_unit(header[at])[1]), 0)
    is_marked, last = last > 0, last or len(header) - 1
    # Rows that the x columns so far do not tell apart have the same number here.
    points = [0] * len(rows)
    for at, cells in enumerate(columns[:last]):
        numbers = [number for number in map(table.number, cells) if number is not None]
        has_gaps = any(cell.lower() in _NO_VALUE - {"none"} for cell in cells)
        # Triton repeats one x value under each of its names, as in M, N and K.
        is_axis = at == 0 or not (numbers or has_gaps) or cells == columns[0]
        if not is_axis:
            is_measured = has_gaps or not all(map(_is_round, numbers))
            if not is_marked and (is_measured or f"{header[at]}-min" in header):
                return at
            # Each row is another point, so a round column that tells two apart is an x column.
            tells_apart = len({*zip(points, cells, strict=True)}) > len({*points})
            # Files that were joined repeat their points, each time with another measurement.
            is_grid = len({*cells}) < len(cells) or all(map(float.is_integer, numbers))
            is_axis = not is_measured and (is_marked or (tells_apart and is_grid))
        if not is_axis:
            raise file.error(
                f"cannot tell whether the column `{abridge(header[at])}` is an x value or was "
                "measured; add the unit to each measured column's title, like `Triton (ms)`",
                table.line,
            )
        ids: dict[tuple[int, str], int] = {}
        points = [ids.setdefault(pair, len(ids)) for pair in zip(points, cells, strict=True)]
    return last


def _is_round(number: float) -> bool:
    """Tells whether a person may have chosen the number, as 4096, 0.15 and 0.03125 are chosen."""
    return (number * 1024).is_integer() or float(f"{number:.3g}") == number


def _name_and_unit(title: str) -> tuple[str, str]:
    labelled = _UNIT_IN_TITLE.fullmatch(title)
    is_unit = labelled and unit_of(labelled[2]).metric != "value"
    return (labelled[1], labelled[2]) if labelled and is_unit else (title, "")


def _liger(file: ResultFile, table: CsvTable) -> Iterator[Finding]:
    for line, cells in table.rows():
        row = dict(zip(table.keys, cells, strict=False))
        if why := _why_unreadable(table, cells, "y_value_50", row.get("kernel_name")):
            yield file.problem(line, f"the row is left out: {why}")
            continue
        origin = Origin(
            "triton",
            Machine(product=row.get("gpu_name")),
            project="Liger-Kernel",
            revision=row.get("liger_version"),
            variant=row["kernel_provider"],
            observed_at=moment_of(row.get("timestamp", "")),
        )
        parameters = {
            row["x_name"]: _parameter(table, row["x_value"]),
            "mode": row.get("kernel_operation_mode", ""),
            "config": row.get("extra_benchmark_config_str", ""),
            # One file holds several GPUs, which must stay apart under one `--testbed` too.
            "gpu": row.get("gpu_name", ""),
        }
        yield Result(
            row["kernel_name"],
            origin,
            table.number(row["y_value_50"]),
            row["metric_unit"],
            statistic="median",
            parameters=parameters,
            is_sample=True,
            spread={f"p{at}": table.number(row.get(f"y_value_{at}", "")) for at in (20, 80)},
        )


def _is_value(table: CsvTable, cell: str) -> bool:
    return cell.lower() in _NO_VALUE or table.number(cell) is not None


def _parameter(table: CsvTable, cell: str) -> str | float:
    """Triton writes 256 as 256.000000."""
    number = table.number(cell)
    return cell if number is None or abs(number) > 2**53 else number


def with_status(result: Result, word: str) -> Result | Skipped:
    """A row that did not pass has no value, whatever it says."""
    status = STATUS_WORDS[word.lower() or PASSED]
    if status is None:
        return Skipped()
    return result if status == PASSED else evolve(result, status=status, value=None)


def repetition_notes(found: Iterable[Finding], remedy: str) -> Iterator[Note]:
    """Nothing in such rows tells a repetition from another benchmark of the same name."""
    counts = Counter((row.name, repeated_as(row)) for row in found if isinstance(row, Result))
    if names := list({name: None for (name, _), times in counts.items() if times > 1}):
        yield Note(
            f"the rows that repeat {some_of(names)} are taken as samples; if they are different "
            f"benchmarks, tell them apart by their names or {remedy}"
        )


FORMATS = (
    Format("csv", _is_long, _read_long, syntax="text", is_untyped=True, lacks=_lacks_for_long),
    Format(
        "triton-csv",
        _is_triton,
        _read_triton,
        syntax="text",
        is_untyped=True,
        is_named_by_file=True,
        is_last_resort=True,
    ),
)
