"""Reads KernelBench's baseline timings and its `eval_results.json`. Times are in milliseconds."""

import math
from collections.abc import Iterator

from attrs import evolve

from kstore.bench.formats.equivalents import UNKNOWN_LEVEL
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, NOT_TIMED, Finding, Machine, Note, Origin, Result
from kstore.bench.noise import Z_95
from kstore.core.ranking.groups import level_in

_TOOL = "kernelbench"

_ERROR_FIELDS = (
    "compilation_error",
    "runtime_error",
    "cuda_error",
    "other_error",
    "error",
    "error_message",
    "gpu_error",
)
_TOO_FAST = "KernelBench found the speed-up excessive, so the kernel may not do the work"
_NO_LEVEL = (
    "the level of these problems is unknown, so they meet no baseline, and may meet another "
    "level's; give it, as in --suite level1"
)


def _is_baseline(file: ResultFile) -> bool:
    if not file.json.has():
        return False
    levels = (level for _, level in file.json.members() if level.has())
    return any(stats.has("mean", "num_trials") for level in levels for _, stats in level.members())


def _is_evaluation(file: ResultFile) -> bool:
    first = file.json.first()
    return first.has("compiled", "correctness") or first.first().has("compiled", "correctness")


def _read_baselines(file: ResultFile) -> Iterator[Finding]:
    rows = [
        (f"{level}/{problem}", stats)
        for level, problems in file.json.members()
        for problem, stats in problems.members()
    ]
    yield Note("the file does not say whether it is eager or compiled; --variant does", "variant")
    host = _usual_host([stats for _, stats in rows])
    for name, stats in rows:
        origin = _origin(stats["hardware"].optional_text() or host)
        # The timing script writes null for a problem that raised.
        yield _timed(name, origin, stats) if stats else Result(name, origin, status=CRASHED)


def _read_evaluations(file: ResultFile) -> Iterator[Finding]:
    if file.json.has():
        rows = [
            (problem, sample)
            for problem, samples in file.json.members()
            for sample in ([samples] if samples.has() else samples)
        ]
    else:
        rows = [(str(row["problem_id"].integer()), row) for row in file.json]
    level = _level_of(file)
    if level:
        yield Note(f"the level is taken from the path, as {level}; --suite overrides it", "suite")
    else:
        yield Note(_NO_LEVEL, "suite")
    host = _usual_host([sample["metadata"] for _, sample in rows])
    for problem, sample in rows:
        origin = _origin(sample["metadata"]["hardware"].optional_text() or host)
        # Samples are rival solutions of one problem, so they rank against each other.
        origin = evolve(
            origin,
            suite=level or UNKNOWN_LEVEL,
            variant=f"sample {sample['sample_id'].count() or 0}",
        )
        name, runtime = f"problem {problem}", sample["runtime"].optional_number()
        if not (sample["compiled"] and sample["correctness"]):
            status, message = _failure(sample)
            yield Result(name, origin, status=status, message=message)
            continue
        stats = sample["runtime_stats"]
        result = _timed(name, origin, stats if stats.has("mean") else Node({"mean": runtime or -1}))
        if sample["metadata"]["excessive_speedup"]:
            result = evolve(result, message=_TOO_FAST, labels={"excessive_speedup": "true"})
        yield result


def _level_of(file: ResultFile) -> str | None:
    """The file has only the problems' numbers, but its name or its run's folder may say more."""
    names = (file.path.name, file.path.absolute().parent.name) if file.path else ()
    return next(filter(None, map(level_in, names)), None)


def _timed(name: str, origin: Origin, stats: Node) -> Result:
    mean, count = stats["mean"].number(), stats["num_trials"].count()
    if not mean > 0:
        return Result(name, origin, status=NOT_TIMED)
    deviation = stats["std"].optional_number()
    spread = {
        "std": deviation,
        "minimum": stats["min"].optional_number(),
        "maximum": stats["max"].optional_number(),
    }
    if deviation is not None and count:
        margin = Z_95 * deviation / math.sqrt(count)
        spread |= {"ci95_low": max(mean - margin, 0), "ci95_high": mean + margin}
    return Result(name, origin, mean, "ms", statistic="mean", count=count, spread=spread)


def _failure(sample: Node) -> tuple[str, str | None]:
    metadata = sample["metadata"]
    errors = {key: text for key in _ERROR_FIELDS if (text := metadata[key].optional_text())}
    issue = metadata["correctness_issue"].optional_text()
    message = next(iter(errors.values()), issue)
    lowered = (message or "").lower()
    if "out of memory" in lowered:
        return "resource_exceeded", message
    if "timed out" in lowered:
        return "timeout", message
    # `compiled` is also false when the evaluation itself crashed.
    if not sample["compiled"] and errors.keys() <= {"compilation_error"}:
        return "compile_error", message
    if errors:
        return CRASHED, message
    return "incorrect_shape" if "shape" in lowered else "incorrect_numerical", message


def _usual_host(records: list[Node]) -> str | None:
    """A failed problem may not name the GPU that the rest of the file does."""
    return next(filter(None, (record["hardware"].optional_text() for record in records)), None)


def _origin(hardware: str | None) -> Origin:
    return Origin(_TOOL, Machine(product=hardware), suite="KernelBench", timing_statistic="mean")


FORMATS = (
    Format("kernelbench-eval", _is_evaluation, _read_evaluations),
    Format("kernelbench-baseline", _is_baseline, _read_baselines),
)
