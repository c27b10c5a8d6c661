"""Reads JMH's `-rf json` and `-rf csv`."""

import math
import re
from collections.abc import Iterator

from kstore.bench.formats import csv_files
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Machine, Origin, Result, Skipped, Spread
from kstore.bench.noise import t_quantile
from kstore.core.model.conversions import token_of, unit_of

TOOL = "jmh"

_CSV_COLUMNS = ("Benchmark", "Mode", "Threads", "Score", "Unit")
_ERROR_COLUMN = "Score Error (99.9%)"
_PERCENTILE = lazy_pattern(r"(?:^|[·:])p[01]\.[0-9]+$")
_ALLOCATED = "gc.alloc.rate.norm"


def _recognises(file: ResultFile) -> bool:
    return file.json.first().has("benchmark", "primaryMetric")


def _is_csv(file: ResultFile) -> bool:
    return csv_files.has_columns(file, _CSV_COLUMNS)


def _read(file: ResultFile) -> Iterator[Finding]:
    return _read_rows(file.records)


def _read_csv(file: ResultFile) -> Iterator[Finding]:
    """A secondary metric is a row named `BENCHMARK:METRIC`, under that of its benchmark."""
    rows: list[Node] = []
    latest: dict[str, Node] = {}
    for cells in csv_files.records(file, _CSV_COLUMNS, ("Samples", _ERROR_COLUMN)):
        name, _, label = cells["Benchmark"].text().partition(":")
        # Some locales write a decimal comma.
        score, error = (
            (cell or "").replace(",", ".")
            for cell in (cells["Score"].optional_text(), cells[_ERROR_COLUMN].optional_text())
        )
        metric = {
            "score": score or None,
            "scoreError": error or None,
            "count": cells["Samples"].value,
        }
        metric["scoreUnit"] = cells["Unit"].value
        row = {"benchmark": name, "mode": cells["Mode"].value, "threads": cells["Threads"].value}
        row["params"] = cells.prefixed("Param: ")
        key = repr(row)
        if not label or key not in latest:
            latest[key] = Node(row | {"secondaryMetrics": {}}, (), cells.line)
            rows.append(latest[key])
        if label:
            latest[key].value["secondaryMetrics"][label] = metric
        elif not score:
            raise cells["Score"].fault("the column is empty")
        else:
            latest[key].value["primaryMetric"] = metric
    return _read_rows(rows)


def _read_rows(rows: list[Node]) -> Iterator[Finding]:
    for row in rows:
        primary = row["primaryMetric"]
        # The unit says what was measured, even where the mode disagrees with it.
        by_mode = "higher" if row["mode"].text() == "thrpt" else "lower"
        yield _result(row, primary, None, unit_of(primary["scoreUnit"].text()).better or by_mode)
        for label, metric in row["secondaryMetrics"].members():
            if _PERCENTILE.search(label) or metric["score"].optional_number() is None:
                yield Skipped()
            elif label.lstrip("·") == _ALLOCATED:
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
    samples = [value for fork in score["rawData"] for value in fork.numbers()] or [
        _histogram_mean(step) for fork in score["rawDataHistogram"] for step in fork if step
    ]
    count = None if samples else score["count"].count()
    return Result(
        row["benchmark"].text(),
        _origin(row),
        score["score"].number(),
        # JMH's profilers count in powers of 1024.
        re.sub("^([KM])B(?=/sec$|$)", r"\1iB", score["scoreUnit"].text()),
        statistic="mean",
        metric=metric,
        better=better,
        parameters=parameters,
        samples=samples,
        count=count,
        spread={} if samples else _spread(score["scoreError"].optional_number(), count),
        line=row.line,
    )


def _spread(error: float | None, count: int | None) -> Spread:
    """The error is half of a 99.9% interval around the mean, by Student's t."""
    if error is None or count is None or count < 2:
        return {"range": error}
    return {"std": error * math.sqrt(count) / t_quantile(0.0005, count - 1)}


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
    Format("jmh", _recognises, _read),
    Format("jmh-csv", _is_csv, _read_csv, syntax="text", lacks=csv_files.lacking(_CSV_COLUMNS)),
)
