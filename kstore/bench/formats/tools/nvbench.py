"""Reads NVBench's `--json`, in its current layout and the one before 1.0."""

from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Machine, Origin, Result, Skipped

_GPU_MEAN = "nv/cold/time/gpu/mean"
_CPU_ONLY_MEAN = "nv/cpu_only/time/cpu/mean"
_BATCH_MEAN = "nv/batch/time/gpu/mean"
_OLD_TAGS = {
    "Average GPU Time (Cold)": _GPU_MEAN,
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average GPU Time (Batch)": _BATCH_MEAN,
}
_METRICS = {_GPU_MEAN: "latency", _CPU_ONLY_MEAN: "latency", _BATCH_MEAN: "batch_latency"}


def _recognises(file: ResultFile) -> bool:
    return file.json.has("devices", "benchmarks")


def _read(file: ResultFile) -> Iterator[Finding]:
    origins = {device["id"].integer(): _origin(device) for device in file.json["devices"]}
    for benchmark in file.json["benchmarks"]:
        for label, state in _keyed(benchmark["states"], "name"):
            device = None if state["device"].value is None else state["device"].integer()
            origin = Origin("nvbench") if device is None else origins.get(device, Origin("nvbench"))
            # A state's name spells out its device and every axis.
            name = f"{benchmark['name'].text()} {label}".strip()
            reason = state["skip_reason"].optional_text() or ""
            if not state["is_skipped"]:
                yield from _results(name, state, origin)
            elif reason.startswith("Unexpected error"):
                # NVBench marks a state that threw an exception as skipped too.
                status = "resource_exceeded" if "out of memory" in reason else CRASHED
                yield Result(name, origin, status=status, message=reason)
            else:
                yield Skipped()


def _results(name: str, state: Node, origin: Origin) -> Iterator[Result]:
    values = {
        _OLD_TAGS.get(tag, tag): dict(_keyed(summary["data"], "name")).get(
            "value", summary["value"]
        )
        for tag, summary in _keyed(state["summaries"], "tag")
    }
    timed = [tag for tag in _METRICS if tag in values]
    if not timed:
        yield Result(name, origin)
    for tag in timed:
        mean = values[tag]["value"].optional_number()
        noise = values.get(tag.replace("/mean", "/stdev/relative"), Node(None))["value"]
        size = values.get(tag.partition("/time/")[0] + "/sample_size", Node(None))["value"]
        relative = noise.optional_number()
        yield Result(
            name,
            origin,
            mean,
            "s",
            statistic="mean",
            metric=_METRICS[tag],
            count=size.count(),
            spread={"std": mean * relative} if mean and relative is not None else {},
        )


def _keyed(collection: Node, key: str) -> Iterator[tuple[str, Node]]:
    """The old layout has objects where the current one has lists of named items."""
    if collection.has():
        return collection.members()
    return ((item[key].text(), item) for item in collection)


def _origin(device: Node) -> Origin:
    version = device["sm_version"].count()
    return Origin(
        "nvbench",
        Machine(
            product=device["name"].optional_text(),
            architecture=f"sm_{version // 10}" if version else None,
        ),
        labels={"clock_hz": device["sm_default_clock_rate"].optional_text()},
    )


FORMATS = (Format("nvbench", _recognises, _read),)
