"""Reads Google Benchmark's JSON and CSV."""

from collections.abc import Container, Hashable, Iterator
from statistics import median
from typing import NamedTuple

from attrs import evolve

from kstore.bench.formats import csv_files
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Machine, Origin, Result, Skipped
from kstore.core.model.conversions import parse_number, scaled, token_of, unit_of

TOOL = "google-benchmark"
FITS = ("BigO", "RMS")
"""Rows that describe how a family's time grows. They are no timings."""

_CSV_COLUMNS = ("name", "iterations", "real_time", "cpu_time", "time_unit")
_TEXT_COLUMNS = ("name", "label", "error_message")
_AGGREGATES = ("mean", "median", "stddev", "cv")
_INDEXES = ("family_index", "per_family_instance_index")
_TIMES = {"real_time": "latency", "cpu_time": "cpu_time"}
_RATES = {"bytes_per_second": "B/s", "items_per_second": "items/s"}
_BOOKKEEPING = {
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
}


class _Rows(NamedTuple):
    """The rows of one benchmark."""

    name: str
    repetitions: list[Node]
    aggregates: dict[str, Node]


def _recognises(file: ResultFile) -> bool:
    root = file.json
    return root.has("benchmarks") and (
        root.has("context") or root["benchmarks"].first().has("real_time")
    )


def _is_csv(file: ResultFile) -> bool:
    return csv_files.has_columns(file, _CSV_COLUMNS)


def _read(file: ResultFile) -> Iterator[Finding]:
    context = file.json["context"]
    path = (context["executable"].optional_text() or "").replace("\\", "/")
    executable = path.rpartition("/")[2].removesuffix(".exe") or None
    for found in read_rows(list(file.json["benchmarks"]), _origin_of(context)):
        yield evolve(found, executable=executable) if isinstance(found, Result) else found


def _read_csv(file: ResultFile) -> Iterator[Finding]:
    return read_rows(
        [
            _typed(row)
            for row in csv_files.records(
                file, _CSV_COLUMNS, (*_TEXT_COLUMNS, *_RATES, "error_occurred")
            )
        ],
        Origin(TOOL),
    )


def _typed(row: Node) -> Node:
    cells = {
        column: number
        for column, cell in row.members()
        if column not in _TEXT_COLUMNS and (number := parse_number(str(cell.value))) is not None
    }
    # A row with a message was skipped, and this column says whether an error was the reason.
    erred = (row["error_occurred"].optional_text() or "").lower()
    outcome = {
        "error_occurred": erred not in ("", "false"),
        "skipped": erred == "false" and not row["real_time"],
    }
    return Node(row.value | cells | outcome, (), row.line)


def read_rows(rows: list[Node], origin: Origin) -> Iterator[Finding]:
    names = {row["name"].text() for row in rows}
    identified = [(row, *_identify(row, names)) for row in rows]
    repeated = {name for _, name, aggregate in identified if aggregate not in (None, *FITS)}
    found: list[_Rows] = []
    latest: dict[Hashable, _Rows] = {}
    for row, name, aggregate in identified:
        if aggregate in FITS or row["skipped"]:
            yield Skipped()
            continue
        # Two benchmarks can be registered under one name. Repetitions end in their aggregates.
        key = (name, *(row[index].optional_text() for index in _INDEXES))
        own = latest.get(key)
        is_repeated = name in repeated or row["error_occurred"] or row["repetition_index"]
        if (
            own is None
            or (aggregate is None and (own.aggregates or not is_repeated))
            or aggregate in own.aggregates
        ):
            own = latest[key] = _Rows(name, [], {})
            found.append(own)
        if aggregate is None:
            own.repetitions.append(row)
        else:
            own.aggregates[aggregate] = row
    for name, repetitions, aggregates in found:
        yield from _results(name, origin, repetitions, aggregates)


def split_aggregate(name: str, names: Container[str]) -> tuple[str, str | None]:
    """Where only a suffix marks an aggregate, its siblings show that it is one."""
    stem, _, suffix = name.rpartition("_")
    has_siblings = f"{stem}_stddev" in names and any(
        f"{stem}_{s}" in names for s in ("mean", "median")
    )
    is_aggregate = suffix in FITS or (suffix in _AGGREGATES and has_siblings)
    return (stem, suffix) if is_aggregate else (name, None)


def _identify(row: Node, names: set[str]) -> tuple[str, str | None]:
    """Gives the benchmark's name, and which aggregate the row is."""
    if row["run_type"].value == "aggregate":
        return (row["run_name"] or row["name"]).text(), row["aggregate_name"].text()
    name = row["name"].text()
    return (name, None) if row["run_type"] else split_aggregate(name, names)


def _results(
    name: str, origin: Origin, rows: list[Node], aggregates: dict[str, Node]
) -> Iterator[Result]:
    summary = aggregates.get("median") or aggregates.get("mean")
    failed = next((row for row in rows if row["error_occurred"]), None)
    if failed is not None:
        yield Result(name, origin, status=CRASHED, message=failed["error_message"].optional_text())
        return
    if not rows and summary is None:
        yield Result(name, origin)
        return
    first = rows[0] if rows or summary is None else summary
    statistic = "median" if rows or "median" in aggregates else "mean"
    for column in dict.fromkeys(["real_time", *_measured_columns(first)]):
        samples = [_value(row, column) for row in rows if row.has(column) or row is first]
        deviation = None if rows else aggregates.get("stddev")
        yield Result(
            name,
            origin,
            median(samples) if samples else _value(first, column),
            "ns" if column in _TIMES else _RATES.get(column, ""),
            statistic=statistic,
            metric=None if column in _RATES else _TIMES.get(column, token_of(column)),
            samples=samples,
            count=None if rows else first["repetitions"].count(),
            spread={"std": _value(deviation, column)} if deviation and deviation[column] else {},
        )


def _measured_columns(row: Node) -> Iterator[str]:
    for column, cell in row.members():
        is_number = type(cell.value) in (int, float)
        if is_number and column not in _BOOKKEEPING and cell.optional_number() is not None:
            yield column


def _value(row: Node, column: str) -> float:
    if column not in _TIMES:
        return row[column].number()
    unit = unit_of(row["time_unit"].optional_text() or "ns")
    if unit.token != "ns":
        raise row["time_unit"].fault("expected ns, us, ms or s")
    return scaled(row[column].number(), unit.factor)


def _origin_of(context: Node) -> Origin:
    return Origin(
        TOOL,
        Machine(
            count=context["num_cpus"].count(),
            libraries={"build_type": context["library_build_type"].optional_text()},
        ),
        observed_at=context["date"].moment(),
        labels={
            "clock_mhz": context["mhz_per_cpu"].optional_text(),
            "load": context["load_avg"].first().optional_text(),
            "tool_version": context["library_version"].optional_text(),
        },
    )


FORMATS = (
    Format("gbench", _recognises, _read),
    Format("gbench-csv", _is_csv, _read_csv, syntax="text", lacks=csv_files.lacking(_CSV_COLUMNS)),
)
