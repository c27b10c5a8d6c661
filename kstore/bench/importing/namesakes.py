"""Decides what results of one name are: repetitions of a benchmark, or different benchmarks."""

import math
from collections.abc import Hashable, Iterator, Sequence

from attrs import evolve

from kstore.bench.formats.equivalents import OCCURRENCE
from kstore.bench.formats.results import PASSED, Origin, Result, benchmark_of, repeated_as
from kstore.bench.noise import middle
from kstore.core.model.conversions import unit_of


def by_origin(results: Sequence[Result]) -> list[list[Result]]:
    """Only results that were measured together can be repetitions or namesakes of each other."""
    groups: dict[str, list[Result]] = {}
    origin: Origin | None = None
    for result in results:
        if result.origin is not origin:
            origin = result.origin
            group = groups.setdefault(repr(origin), [])
        group.append(result)
    return list(groups.values())


def with_samples_combined(results: list[Result]) -> list[Result]:
    """Gives one result for each set of repetitions, at their median. One failure fails the set."""
    repetitions: dict[Hashable, list[Result]] = {}
    for position, result in enumerate(results):
        key = repeated_as(result) if result.is_sample else position
        repetitions.setdefault(key, []).append(result)
    return [own[0] if len(own) == 1 else _combined(own) for own in repetitions.values()]


def told_apart(results: list[Result]) -> Iterator[Result]:
    """Numbers the benchmarks that share a name. The first keeps its identity, and its series."""
    seen: dict[Hashable, tuple[int, set[Hashable]]] = {}
    for result in results:
        benchmark = (benchmark_of(result), result.executable)
        number, measures = seen.get(benchmark) or (1, set())
        measure = _measure(result)
        # A failure without a unit is that of a whole benchmark, so it shares with nothing.
        if measures and not result.is_sample and (measure is None or None in measures):
            number, measures = number + 1, set()
        if measure in measures:
            number, measures = number + 1, set()
        measures.add(measure)
        seen[benchmark] = number, measures
        yield result if number == 1 else _with_parameter(result, OCCURRENCE, number)


def name_executables(files: Sequence[list[Result]]) -> None:
    """Only some files name the executable, so it joins an identity only where it must."""
    executables: dict[Hashable, set[str]] = {}
    for result in (result for results in files for result in results if result.executable):
        executables.setdefault(_place(result), set()).add(result.executable or "")
    for results in files if executables else ():
        for position, result in enumerate(results):
            if result.executable and len(executables[_place(result)]) > 1:
                results[position] = _with_parameter(result, "target", result.executable)


def in_several(files: Sequence[list[Result]]) -> list[str]:
    """Lists the benchmarks that more than one of the files has for the same revision."""
    first_file: dict[Hashable, int] = {}
    shared = {
        result.name: None
        for number, results in enumerate(files if len(files) > 1 else ())
        for result in results
        if not result.origin.migrated and first_file.setdefault(_place(result), number) != number
    }
    return list(shared)


def _place(result: Result) -> Hashable:
    origin = result.origin
    return benchmark_of(result), origin.tool, origin.suite, origin.revision, origin.variant


def _measure(result: Result) -> Hashable:
    if result.status != PASSED and not result.unit:
        return None
    unit = unit_of(result.unit)
    return result.metric or unit.metric, result.statistic, unit.token


def _combined(repetitions: list[Result]) -> Result:
    for result in repetitions:
        if result.status != PASSED or result.value is None or not math.isfinite(result.value):
            return result
    values = [value for own in repetitions for value in own.samples or [own.value or 0.0]]
    value = middle([own.value or 0.0 for own in repetitions])
    return evolve(repetitions[0], value=value, samples=values, count=None, spread={})


def _with_parameter(result: Result, name: str, value: str | int) -> Result:
    # A benchmark's own parameter of that name must not be lost.
    while name in result.parameters:
        name += "_"
    return evolve(result, parameters={**result.parameters, name: value})
