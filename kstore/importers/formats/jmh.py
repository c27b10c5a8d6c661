"""JMH's `-rf json` and `-rf csv`."""

import re
from collections.abc import Iterator

from kstore.importers import csv_files
from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.nodes import Node
from kstore.importers.quantities import token_of
from kstore.importers.results import Finding, Machine, Origin, Result

TOOL = "jmh"

_CSV_COLUMNS = ("Benchmark", "Mode", "Threads", "Score", "Unit")
_PERCENTILE = re.compile(r"(?:^|[·:])p[01]\.[0-9]+$")
_ALLOCATED = "gc.alloc.rate.norm"


def recognises(file: ResultFile) -> bool:
    return file.json.first().has("benchmark", "primaryMetric")


def is_csv(file: ResultFile) -> bool:
    return csv_files.has_columns(file, _CSV_COLUMNS)


def read(file: ResultFile) -> Iterator[Finding]:
    return _read_rows(file.records)


def read_csv(file: ResultFile) -> Iterator[Finding]:
    """A secondary metric is a row named `BENCHMARK:METRIC`, under that of its benchmark."""
    rows: list[Node] = []
    for cells in csv_files.records(file, _CSV_COLUMNS):
        name, _, label = cells["Benchmark"].text().partition(":")
        # Some locales write a decimal comma.
        score = (cells["Score"].optional_text() or "").replace(",", ".")
        metric = {"score": score, "scoreUnit": cells["Unit"].value}
        if label and rows:
            rows[-1].value["secondaryMetrics"][label] = metric
            continue
        row = {"benchmark": name, "mode": cells["Mode"].value, "threads": cells["Threads"].value}
        row |= {
            "params": cells.prefixed("Param: "),
            "primaryMetric": metric,
            "secondaryMetrics": {},
        }
        rows.append(Node(row, (), cells.line))
    return _read_rows(rows)


def _read_rows(rows: list[Node]) -> Iterator[Finding]:
    for row in rows:
        mode, primary = row["mode"].text(), row["primaryMetric"]
        yield _result(row, primary, None, "higher" if mode == "thrpt" else "lower")
        for label, metric in row["secondaryMetrics"].members():
            if _PERCENTILE.search(label) or metric["score"].optional_number() is None:
                continue
            if label.lstrip("·") == _ALLOCATED:
                yield _result(row, metric, "memory", "lower")
            else:
                # A profiler's rate, such as bytes allocated a second, is neither good nor bad.
                same_kind = metric["scoreUnit"].value == primary["scoreUnit"].value
                yield _result(row, metric, token_of(label), None if same_kind else "unknown")


def _result(row: Node, score: Node, metric: str | None, better: str | None) -> Result:
    parameters: dict[str, str | float] = {"mode": row["mode"].text()}
    parameters["threads"] = row["threads"].count() or 1
    for key, value in row["params"].members():
        parameters[parameter_name(key)] = value.optional_text() or ""
    return Result(
        row["benchmark"].text(),
        _origin(row),
        score["score"].number(),
        score["scoreUnit"].text(),
        statistic="mean",
        metric=metric,
        better=better,
        parameters=parameters,
        samples=[value for fork in score["rawData"] for value in fork.numbers()]
        or [_histogram_mean(step) for fork in score["rawDataHistogram"] for step in fork if step],
    )


def parameter_name(key: str) -> str:
    """A benchmark's own `@Param` must not replace one of the harness's."""
    return f"param.{key}" if key in ("mode", "threads") else key


def _histogram_mean(iteration: Node) -> float:
    bins = [(item[0].number(), item[1].count() or 0) for item in iteration]
    return sum(value * times for value, times in bins) / (sum(times for _, times in bins) or 1)


def _origin(row: Node) -> Origin:
    version = row["jdkVersion"].optional_text()
    major = version and version.removeprefix("1.").partition(".")[0]
    return Origin(
        TOOL,
        Machine(libraries={"jdk": major, "vm": row["vmName"].optional_text()}),
        labels={"jdk": version, "tool_version": row["jmhVersion"].optional_text()},
    )


FORMATS = (
    Format("jmh", recognises, read),
    Format("jmh-csv", is_csv, read_csv, syntax="text"),
)
