"""Reads the traces of SOL-ExecBench and FlashInfer-Bench, which share one schema."""

from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import (
    CRASHED,
    NOT_TIMED,
    PASSED,
    Finding,
    KernelCase,
    Machine,
    Origin,
    Result,
    Skipped,
)
from kstore.bench.formats.tools.trace_manifests import (
    TraceSet,
    axes_of,
    is_definition,
    is_solution,
    observed_correctness,
    recorded_input,
)

_STATISTICS = {"sol-execbench": "median", "flashinfer-bench": "mean"}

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


def _is_trace(file: ResultFile) -> bool:
    return any(
        record.has("definition", "workload") and record["evaluation"] for record in file.records
    )


def _is_sol_execbench(file: ResultFile) -> bool:
    """Only its workloads carry a tolerance."""
    return _is_trace(file) and any(
        record.has("workload") and record["workload"].has("tolerance") for record in file.records
    )


def _is_companion(file: ResultFile) -> bool:
    first = file.records[0] if file.records else Node(None)
    is_workload = first.has("axes", "inputs") or first.has("definition", "workload")
    return is_definition(first) or is_solution(first) or is_workload


def _read_sol_execbench(file: ResultFile) -> Iterator[Finding]:
    return (_entry(record, "sol-execbench") for record in file.records)


def _read_flashinfer_bench(file: ResultFile) -> Iterator[Finding]:
    return (_entry(record, "flashinfer-bench") for record in file.records)


def _entry(trace: Node, tool: str) -> Finding:
    evaluation = trace["evaluation"]
    if not evaluation:
        return Skipped()
    status = _STATUSES.get(evaluation["status"].text().upper(), CRASHED)
    latency = evaluation["performance"]["latency_ms"].optional_number()
    # Each launch is timed by itself, and no timer resolves less than a nanosecond.
    if status == PASSED and (latency is None or latency < 1e-6):
        status = NOT_TIMED
    inputs = (recorded_input(given) for _, given in trace["workload"]["inputs"].members())
    return Result(
        trace["definition"].text(),
        _origin(trace, tool),
        latency if status == PASSED else None,
        "ms",
        statistic=_STATISTICS[tool],
        parameters=_parameters(trace),
        status=status,
        message=None if status == PASSED else evaluation["log"].optional_text(),
        case=KernelCase(
            axes=axes_of(trace),
            id=trace["workload"]["uuid"].optional_text() or "",
            input_files=frozenset(int(file, 16) for file in inputs if file),
            correctness=observed_correctness(trace),
            record=trace,
        ),
        line=trace.line,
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
        timing_statistic=_STATISTICS[tool],
    )


FORMATS = (
    Format("sol-execbench", _is_sol_execbench, _read_sol_execbench, describer=TraceSet),
    Format(
        "flashinfer-bench",
        _is_trace,
        _read_flashinfer_bench,
        is_companion=_is_companion,
        describer=TraceSet,
    ),
)
