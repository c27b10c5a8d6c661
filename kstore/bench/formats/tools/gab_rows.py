"""Restores the rows of github-action-benchmark to what the tool behind them measured."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from attrs import evolve

from kstore.bench.formats.equivalents import OCCURRENCE
from kstore.bench.formats.format import lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import NOTHING, Origin, Parameters, Result, Skipped, Spread
from kstore.bench.formats.tools import gbench, go, jmh, julia, pytest_benchmark, rust
from kstore.core.model.conversions import parse_number, unit_of
from kstore.core.model.errors import FaultyValueError
from kstore.core.model.json_values import parse_json
from kstore.core.model.revisions import UNSTATED_STATISTIC, UNSTATED_TOOL

_TOOLS = {
    "cargo": (rust.LIBTEST, "median"),
    "go": (go.TOOL, "median"),
    "googlecpp": (gbench.TOOL, "median"),
    "jmh": (jmh.TOOL, "mean"),
    "julia": (julia.TOOL, UNSTATED_STATISTIC),
    "pytest": (pytest_benchmark.TOOL, "mean"),
    "customBiggerIsBetter": (UNSTATED_TOOL, UNSTATED_STATISTIC),
    "customSmallerIsBetter": (UNSTATED_TOOL, UNSTATED_STATISTIC),
}
_DIRECTIONS = {"customBiggerIsBetter": "higher", "customSmallerIsBetter": "lower"}
_LIST_REPETITIONS = ("go", "googlecpp", *_DIRECTIONS)
_RANGE = lazy_pattern(r"(?:±|\+/?-|(stddev:))? ?(\S+?) ?(%)?")
_COUNT = lazy_pattern(r"rounds: ([0-9]{1,12})|\b([0-9]{1,12}) samples")
_PROCS = lazy_pattern(r"\b([0-9]{1,4}) procs")


class Row(NamedTuple):
    name: str
    value: float
    unit: str
    range: str = ""
    extra: str = ""


def restore(rows: Sequence[Row], tool: str | None, origin: Origin) -> Iterator[Result | Skipped]:
    """Yields the results in one revision's rows. `tool` is the action's name for it."""
    by_tool: dict[str | None, list[Row]] = {}
    for row in rows:
        by_tool.setdefault(tool or _guess_tool(row), []).append(row)
    for name, own_rows in by_tool.items():
        harness, _ = _TOOLS.get(name or "", (name or UNSTATED_TOOL, ""))
        own = evolve(origin, tool=harness)
        if name == "go":
            yield from _go(own_rows, own)
        elif name == "googlecpp":
            yield from _gbench(own_rows, own)
        else:
            yield from (plain_result(row, name, own) for row in own_rows)


def plain_result(row: Row, tool: str | None, origin: Origin) -> Result:
    counted = _COUNT.search(row.extra) if "round" in row.extra or "sample" in row.extra else None
    result = Result(
        row.name,
        origin,
        row.value,
        row.unit,
        statistic=_TOOLS.get(tool or "", ("", UNSTATED_STATISTIC))[1],
        better=_DIRECTIONS.get(tool or ""),
        count=int(counted[1] or counted[2]) or None if counted else None,
        # The action drops the unit of Catch2's deviation, which need not be the value's.
        spread=_spread(row) if row.range and tool != "catch2" else NOTHING,
        is_sample=tool in _LIST_REPETITIONS,
    )
    if tool == "pytest" and unit_of(row.unit).token == "ops_s":
        # The rate is the inverse of the mean time, and the deviation is already in seconds.
        return evolve(result, value=1 / row.value if row.value > 0 else None, unit="s")
    return _jmh(result) if tool == "jmh" else result


def _guess_tool(row: Row) -> str | None:
    if row.range.startswith("stddev:") and row.unit == "iter/sec":
        return "pytest"
    is_go = row.unit.startswith("ns/op") or row.name.endswith(f" - {row.unit}")
    return "go" if is_go and row.name.startswith("Benchmark") else None


def _spread(row: Row) -> Spread:
    found = _RANGE.fullmatch(row.range.strip()[:100].removesuffix(row.unit).strip())
    amount = parse_number(found[2]) if found else None
    if found is None or amount is None:
        return NOTHING
    return {"std" if found[1] else "range": abs(amount * row.value / 100 if found[3] else amount)}


def _go(rows: list[Row], origin: Origin) -> Iterator[Result | Skipped]:
    """Go prints repetitions together, so a name that comes back later is another package's."""
    blocks: Counter[tuple[str, str]] = Counter()
    for (title, procs), own in groupby(rows, _go_benchmark):
        blocks[title, procs] += 1
        name, parameters = _go_identity(title, procs, blocks[title, procs])
        measured: list[tuple[Row, float, str]] = []
        # A line's first row holds all its metrics in the unit, and the next rows repeat them.
        to_repeat: list[tuple[float, str]] = []
        for row in own:
            unit, *rest = row.unit.split() or [""]
            if not rest and row.name != title and (row.value, unit) in to_repeat:
                to_repeat.remove((row.value, unit))
                yield Skipped(is_repeat=True)
                continue
            metrics = [(row.value, unit), *((rest and go.parse_metrics(rest)) or ())]
            to_repeat = metrics.copy() if row.name == title else to_repeat
            measured += ((row, value, unit) for value, unit in metrics)
        names = go.metric_names(tuple(dict.fromkeys(unit for _, _, unit in measured)))
        for row, value, unit in measured:
            spread = _spread(row) if row.range else NOTHING
            yield Result(
                name,
                origin,
                value,
                unit,
                "median",
                names[unit],
                None,
                parameters,
                spread=spread,
                is_sample=True,
            )


def _go_benchmark(row: Row) -> tuple[str, str]:
    procs = _PROCS.search(row.extra)
    return row.name.removesuffix(f" - {row.unit}"), procs[1] if procs else ""


@lru_cache(maxsize=1 << 14)
def _go_identity(title: str, procs: str, occurrence: int) -> tuple[str, Parameters]:
    # The cache lets the revisions of a long history share these objects.
    name, _, package = title.partition(" (")
    parameters: dict[str, str | float] = {"package": package.rstrip(")")} if package else {}
    if procs:
        parameters["procs"] = int(procs)
    if occurrence > 1:
        parameters[OCCURRENCE] = occurrence
    return name, parameters


def _gbench(rows: list[Row], origin: Origin) -> Iterator[Result | Skipped]:
    """Aggregates stand for a benchmark that has no rows of its own."""
    by_name = {row.name: row for row in rows}
    for row in rows:
        stem, aggregate = gbench.split_aggregate(row.name, by_name)
        if aggregate is None:
            yield plain_result(row, "googlecpp", origin)
        elif aggregate == "median" and stem not in by_name:
            deviation = by_name.get(f"{stem}_stddev")
            std = deviation.value if deviation and deviation.unit == row.unit else math.nan
            yield Result(stem, origin, row.value, row.unit, "median", spread={"std": std})
        elif aggregate == "mean" and stem not in by_name and f"{stem}_median" not in by_name:
            yield Result(stem, origin, row.value, row.unit, "mean")
        else:
            yield Skipped(is_repeat=aggregate not in gbench.FITS)


def _jmh(result: Result) -> Result:
    """The action appends the parameters to the name, as ` ( {"size":"10"} )`."""
    name, found, rest = result.name.partition(" ( {")
    if not found:
        return result
    try:
        members = Node(parse_json(b"{" + rest.removesuffix(" )").encode())).members()
        parameters = {jmh.parameter_name(k): v.optional_text() or "" for k, v in members}
    except FaultyValueError:
        return result
    return evolve(result, name=name, parameters=parameters)
