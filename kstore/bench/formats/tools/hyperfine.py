"""Reads hyperfine's `--export-json` and `--export-csv`."""

from collections.abc import Iterable, Iterator

from kstore.bench.formats import csv_files
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result

_CSV_COLUMNS = ("command", "mean", "stddev")


def _recognises(file: ResultFile) -> bool:
    return file.json.has("results") and file.json["results"].first().has("command")


def _is_csv(file: ResultFile) -> bool:
    return csv_files.has_columns(file, _CSV_COLUMNS)


def _read(file: ResultFile) -> Iterator[Finding]:
    return _results(file.json["results"])


def _read_csv(file: ResultFile) -> Iterator[Finding]:
    return _results(
        Node(row.value | {"parameters": row.prefixed("parameter_")}, (), row.line)
        for row in csv_files.records(file, _CSV_COLUMNS)
    )


def why_failed(exit_codes: Iterable[Node]) -> str | None:
    """A null exit code means that a signal ended the command."""
    for code in (code.value for code in exit_codes if code.value != 0):
        return f"the command ended with {'a signal' if code is None else f'exit code {code}'}"
    return None


def _results(rows: Iterable[Node]) -> Iterator[Finding]:
    origin = Origin("hyperfine")
    for row in rows:
        name = row["command"].text()
        parameters = {
            key: value.optional_text() or "" for key, value in row["parameters"].members()
        }
        if message := why_failed(row["exit_codes"]):
            yield Result(name, origin, parameters=parameters, status=CRASHED, message=message)
            continue
        yield Result(
            name,
            origin,
            row["mean"].number(),
            "s",
            statistic="mean",
            parameters=parameters,
            samples=row["times"].optional_numbers(),
            spread={
                "std": row["stddev"].optional_number(),
                "median": row["median"].optional_number(),
            },
        )


FORMATS = (
    Format("hyperfine", _recognises, _read),
    Format(
        "hyperfine-csv", _is_csv, _read_csv, syntax="text", lacks=csv_files.lacking(_CSV_COLUMNS)
    ),
)
