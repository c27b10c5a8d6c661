"""Reads BenchmarkDotNet's JSON reports, full or brief."""

from collections.abc import Iterator

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Machine, Origin, Result
from kstore.core.model.conversions import token_of

# The letters of a job without a name are made up, and need not be the same in the next run.
_MADE_UP_ID = lazy_pattern(r"^Job-[A-Z]{6}\b")
# These repeat the bytes allocated, or count collections, which come and go between equal runs.
_LEFT_OUT = lazy_pattern(r"Allocated Memory|Gen[0-9]Collects")
_SYSTEMS = ("Windows", "macOS", "Linux")


def _recognises(file: ResultFile) -> bool:
    root = file.json
    return root.has("Benchmarks") and (
        root.has("HostEnvironmentInfo") or root["Benchmarks"].first().has("FullName", "Statistics")
    )


def _read(file: ResultFile) -> Iterator[Finding]:
    origin = _origin(file.json["HostEnvironmentInfo"])
    for benchmark in file.json["Benchmarks"]:
        job = _job(benchmark)
        named = Result(benchmark["FullName"].text(), origin, parameters={"job": job} if job else {})
        statistics = benchmark["Statistics"]
        if not statistics:
            yield evolve(named, status=CRASHED, message="the report has no statistics for it")
            continue
        yield evolve(
            named,
            value=statistics["Mean"].number(),
            unit="ns",
            statistic="mean",
            samples=statistics["OriginalValues"].optional_numbers(),
            count=statistics["N"].count(),
            spread={
                "std": statistics["StandardDeviation"].optional_number(),
                "median": statistics["Median"].optional_number(),
            },
        )
        yield from _diagnosed(benchmark, evolve(named, statistic="mean"))


def _job(benchmark: Node) -> str:
    """Takes the job from `Type.Method: Job [Parameters]`. The default job has no name."""
    display = benchmark["DisplayInfo"].optional_text() or ""
    title = benchmark["MethodTitle"].optional_text() or ""
    job = (display.partition(f"{title}: ")[2] or display.partition(": ")[2]).partition(" [")[0]
    return "" if job == "DefaultJob" else _MADE_UP_ID.sub("Job", job)


def _diagnosed(benchmark: Node, named: Result) -> Iterator[Result]:
    allocated = benchmark["Memory"]["BytesAllocatedPerOperation"].optional_number()
    if allocated is not None:
        yield evolve(named, value=allocated, unit="B")
    for metric in benchmark["Metrics"]:
        described = metric["Descriptor"]
        if not _LEFT_OUT.fullmatch(name := described["Id"].text()):
            unit = described["Unit"].optional_text() or ""
            yield evolve(
                named,
                value=metric["Value"].number(),
                unit="" if unit == "Count" else unit,
                metric=token_of(name),
                better="higher" if described["TheGreaterTheBetter"] else "lower",
            )


def _origin(host: Node) -> Origin:
    system = host["OsVersion"].optional_text() or ""
    architecture = host["Architecture"].optional_text()
    return Origin(
        "benchmarkdotnet",
        Machine(
            product=host["ProcessorName"].optional_text(),
            architecture="x86_64" if architecture == "X64" else architecture,
            count=host["LogicalCoreCount"].count(),
            system=next((known for known in _SYSTEMS if known in system), None),
        ),
        labels={
            "runtime": host["RuntimeVersion"].optional_text(),
            "tool_version": host["BenchmarkDotNetVersion"].optional_text(),
        },
    )


FORMATS = (Format("benchmarkdotnet", _recognises, _read),)
