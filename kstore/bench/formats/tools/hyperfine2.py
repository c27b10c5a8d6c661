"""Reads the JSON and CSV of hyperfine 2, which measures more than time and states its units."""

from collections.abc import Iterator
from decimal import Decimal

from attrs import evolve

from kstore.bench.formats import csv_files
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result
from kstore.bench.formats.tools.hyperfine import why_failed
from kstore.core.model.conversions import scaled, token_of, unit_of

# The tool and the wall time's metric are those of hyperfine 1, so that its series continue.
_ORIGIN = Origin("hyperfine")
_MEASURES = {
    "time_wall_clock": ("latency", "ns"),
    "time_cpu": ("cpu_time", "ns"),
    "time_user": ("user_time", "ns"),
    "time_system": ("system_time", "ns"),
    "memory_peak_resident": ("peak_memory", "bytes"),
}
_COUNTERS = ("cpu_cycles", "instructions", "cache_references", "cache_misses", "branch_misses")
# For a counter, `B` is a billion.
_MULTIPLES = {"": 1, "count": 1, "k": 10**3, "M": 10**6, "B": 10**9}


def _recognises(file: ResultFile) -> bool:
    root = file.json
    return root.has("schema_version", "results") and root["results"].first().has("command")


def _is_csv(file: ResultFile) -> bool:
    return _csv_columns(file) is not None


def _read(file: ResultFile) -> Iterator[Finding]:
    if file.json["schema_version"].integer() != 2:
        raise file.json["schema_version"].fault("expected 2, the newest layout that kstore knows")
    metadata = file.json["metadata"]
    origin = evolve(
        _ORIGIN,
        observed_at=metadata["start_time"].moment(),
        labels={"tool_version": metadata["hyperfine_version"].optional_text()},
    )
    for row in file.json["results"]:
        parameters = {
            key: (node["value"] if node.has("value") else node).optional_text() or ""
            for key, node in row["parameters"].members()
        }
        named = Result((row["name"] or row["command"]).text(), origin, parameters=parameters)
        runs = list(row["measurements"])
        if message := why_failed(run["exit_code"] for run in runs if run.has("exit_code")):
            yield evolve(named, status=CRASHED, message=message)
            continue
        if not row["summary"]:
            yield named
        for measure, summary in row["summary"].members():
            samples = [run[measure]["value"].number() for run in runs if run[measure]]
            yield _measured(named, measure, summary, samples)


def _read_csv(file: ResultFile) -> Iterator[Finding]:
    for row in csv_files.records(file, _csv_columns(file) or ("command", "time_wall_clock_mean")):
        named = Result(row["command"].text(), _ORIGIN, parameters=row.prefixed("parameter_"))
        for measure in (*_MEASURES, *_COUNTERS):
            summary = Node(row.prefixed(f"{measure}_"), (measure,), row.line)
            # A measure that the host lacks has a unit and no figures.
            if set(summary.value) - {"unit"}:
                yield _measured(named, measure, summary, [])


def _csv_columns(file: ResultFile) -> tuple[str, ...] | None:
    start = file.text[:10_000].lower()
    measures = (m for m in (*_MEASURES, *_COUNTERS) if f"{m}_unit" in start)
    candidates = (("command", f"{measure}_unit", f"{measure}_mean") for measure in measures)
    return next((columns for columns in candidates if csv_files.has_columns(file, columns)), None)


def _measured(named: Result, measure: str, summary: Node, samples: list[float]) -> Result:
    metric, kind = _MEASURES.get(measure, (token_of(measure), None))
    unit, factor = summary["unit"].optional_text() or "", Decimal(1)
    if measure in _COUNTERS and unit in _MULTIPLES:
        unit, factor = "", Decimal(_MULTIPLES[unit])
    elif measure in _COUNTERS or (kind and unit_of(unit).token != kind):
        raise summary["unit"].fault(f"expected a unit that fits {measure}")
    deviation, median = (summary[name].optional_number() for name in ("stddev", "median"))
    return evolve(
        named,
        value=scaled(summary["mean"].number(), factor),
        unit=unit,
        statistic="mean",
        metric=metric,
        better="lower" if kind or measure in _COUNTERS else None,
        samples=samples,
        count=summary["count"].count(),
        spread={
            "std": deviation and scaled(deviation, factor),
            "median": median and scaled(median, factor),
        },
    )


FORMATS = (
    Format("hyperfine2", _recognises, _read),
    Format("hyperfine2-csv", _is_csv, _read_csv, syntax="text"),
)
