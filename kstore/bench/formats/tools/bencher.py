"""Reads the Bencher Metric Format, with a benchmark's measures or with a list of its variants."""

from collections.abc import Iterator

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Origin, Result
from kstore.core.model.conversions import token_of

_ORIGIN = Origin("bencher")
_BOUNDS = {"lower_value": "lower_bound", "upper_value": "upper_bound"}
# The file has no units. These are the ones of the measures that are built into Bencher.
_BUILT_IN = {
    "latency": ("ns", "lower"),
    "throughput": ("ops/s", "higher"),
    "build_time": ("s", "lower"),
    "file_size": ("B", "lower"),
    "total_bytes": ("B", "lower"),
    "total_blocks": ("", "lower"),
    "instructions": ("instructions", "lower"),
    "estimated_cycles": ("cycles", "lower"),
}


def _recognises(file: ResultFile) -> bool:
    if not file.json.has():
        return False
    first = file.json.first()
    if isinstance(first.value, list):
        return first.first().has("measures")
    figures = first.first()
    return figures.has("value") and set(figures.value) <= {"value", *_BOUNDS}


def _read(file: ResultFile) -> Iterator[Finding]:
    for name, benchmark in file.json.members():
        if not isinstance(benchmark.value, list):
            yield from _measures(Result(name, _ORIGIN), benchmark)
            continue
        for variant in benchmark:
            parameters = {
                key: node.value if isinstance(node.value, int | float) else node.text()
                for key, node in variant["parameters"].members()
            }
            yield from _measures(Result(name, _ORIGIN, parameters=parameters), variant["measures"])


def _measures(named: Result, measures: Node) -> Iterator[Result]:
    for measure, figures in measures.members():
        metric = token_of(measure)
        unit, better = _BUILT_IN.get(metric, ("", None))
        result = evolve(named, metric=metric, unit=unit, better=better)
        others = {key: node for key, node in figures.members() if key not in ("value", *_BOUNDS)}
        if figures.has("value") or not others:
            # The format does not say what kind of interval the bounds are.
            spread = {ours: figures[key].optional_number() for key, ours in _BOUNDS.items()}
            yield evolve(result, value=figures["value"].number(), spread=spread)
        for statistic, node in others.items():
            yield evolve(result, value=node.number(), statistic=token_of(statistic))


FORMATS = (Format("bencher", _recognises, _read),)
