"""Traces of SOL-ExecBench and FlashInfer-Bench, which share one schema."""

from collections.abc import Iterator

from attrs import field, frozen

from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.nodes import Node
from kstore.importers.results import (
    CRASHED,
    NOT_TIMED,
    PASSED,
    Finding,
    Machine,
    Origin,
    Result,
    Skipped,
)
from kstore.model.digests import hash_json, short

TOOLS = ("sol-execbench", "flashinfer-bench")

_STATUSES = {
    "PASSED": PASSED,
    "INCORRECT_SHAPE": "incorrect_shape",
    "INCORRECT_DTYPE": "incorrect_dtype",
    "INCORRECT_NUMERICAL": "incorrect_numerical",
    "COMPILE_ERROR": "compile_error",
    "TIMEOUT": "timeout",
    "INVALID_REFERENCE": "invalid_reference",
    "REWARD_HACK": "suspected_reward_hack",
}


@frozen
class TraceResult(Result):
    """Keeps its record, from which kernel manifests are made if the definition is at hand."""

    trace: Node = field(kw_only=True)


def is_trace(file: ResultFile) -> bool:
    return any(
        record.has("definition", "workload") and record["evaluation"] for record in file.records
    )


def is_sol_execbench(file: ResultFile) -> bool:
    """Only its workloads carry a tolerance."""
    return is_trace(file) and any(
        record.has("workload") and record["workload"].has("tolerance") for record in file.records
    )


def is_definition(record: Node) -> bool:
    return record.has("name", "axes", "inputs", "outputs")


def is_solution(record: Node) -> bool:
    return record.has("name", "definition", "spec", "sources")


def is_companion(file: ResultFile) -> bool:
    first = file.records[0] if file.records else Node(None)
    is_workload = first.has("axes", "inputs") or first.has("definition", "workload")
    return is_definition(first) or is_solution(first) or is_workload


def read_sol_execbench(file: ResultFile) -> Iterator[Finding]:
    return (_entry(record, TOOLS[0]) for record in file.records)


def read_flashinfer_bench(file: ResultFile) -> Iterator[Finding]:
    return (_entry(record, TOOLS[1]) for record in file.records)


def axes_of(trace: Node) -> dict[str, int]:
    return {name: size.integer() for name, size in trace["workload"]["axes"].members()}


def recorded_input(given: Node) -> str | None:
    """Names the captured tensor that an input is loaded from, if it is."""
    if given["type"].value != "safetensors":
        return None
    return short(hash_json([given["path"].text(), given["tensor_key"].optional_text()]))


def _entry(trace: Node, tool: str) -> Finding:
    evaluation = trace["evaluation"]
    if not evaluation:
        return Skipped()
    status = _STATUSES.get(evaluation["status"].text().upper(), CRASHED)
    latency = evaluation["performance"]["latency_ms"].optional_number()
    if status == PASSED and (latency is None or latency <= 0):
        status = NOT_TIMED
    return TraceResult(
        trace["definition"].text(),
        _origin(trace, tool),
        latency if status == PASSED else None,
        "ms",
        statistic="mean",
        parameters=_parameters(trace),
        status=status,
        message=None if status == PASSED else evaluation["log"].optional_text(),
        trace=trace,
    )


def _parameters(trace: Node) -> dict[str, str | float]:
    parameters: dict[str, str | float] = dict(axes_of(trace))
    for name, given in trace["workload"]["inputs"].members():
        if given["type"].value == "scalar":
            parameters[name] = given["value"].optional_text() or ""
        elif recorded := recorded_input(given):
            parameters[name] = recorded
    return parameters


def _origin(trace: Node, tool: str) -> Origin:
    environment = trace["evaluation"]["environment"]
    return Origin(
        tool,
        Machine(
            product=(environment["hardware"] or environment["device"]).optional_text(),
            libraries={name: pin.optional_text() for name, pin in environment["libs"].members()},
        ),
        variant=trace["solution"].text(),
        observed_at=trace["evaluation"]["timestamp"].moment(),
    )


FORMATS = (
    Format("sol-execbench", is_sol_execbench, read_sol_execbench),
    Format("flashinfer-bench", is_trace, read_flashinfer_bench, is_companion=is_companion),
)
