"""Reads pyperf's and pyperformance's JSON."""

from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, minor_version
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Machine, Origin, Result
from kstore.bench.noise import mean


def _recognises(file: ResultFile) -> bool:
    return file.json.has("benchmarks") and file.json["benchmarks"].first().has("runs")


def _read(file: ResultFile) -> Iterator[Finding]:
    for benchmark in file.json["benchmarks"]:
        runs = benchmark["runs"]
        # Metadata is stored at the highest level at which it is the same for all.
        facts: dict[str, Node] = {}
        for level in (file.json, benchmark, runs[0]):
            facts.update(level["metadata"].members())
        metadata = Node({key: node.value for key, node in facts.items()}, ("metadata",))
        # Calibration runs have warm-ups and no values. Early versions call values `samples`.
        values = [value for run in runs for value in (run["values"] or run["samples"]).numbers()]
        unit = metadata["unit"].optional_text() or "second"
        yield Result(
            metadata["name"].text(),
            _origin(metadata),
            mean(values) if values else None,
            "" if unit == "integer" else unit,
            statistic="mean",
            samples=values,
        )


def _origin(metadata: Node) -> Origin:
    python = metadata["python_implementation"].optional_text() or "python"
    return Origin(
        "pyperf",
        Machine(
            product=metadata["cpu_model_name"].optional_text(),
            count=metadata["cpu_count"].count(),
            system=(metadata["platform"].optional_text() or "").partition("-")[0],
            libraries={python: minor_version(metadata["python_version"].optional_text())},
        ),
        revision=metadata["commit_id"].optional_text(),
        branch=metadata["commit_branch"].optional_text(),
        observed_at=metadata["date"].moment(),
        committed_at=metadata["commit_date"].moment(),
        labels={
            "clock": metadata["cpu_freq"].optional_text(),
            "load": metadata["load_avg_1min"].optional_text(),
            "tool_version": metadata["perf_version"].optional_text(),
        },
    )


FORMATS = (Format("pyperf", _recognises, _read),)
