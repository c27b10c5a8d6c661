"""Reads the tree that divan prints. A benchmark's name is its path from the root."""

import re
from collections.abc import Iterator
from decimal import Decimal

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import NUMBER, TIME, Format, lazy_pattern, nanoseconds
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result, Skipped
from kstore.core.model.conversions import scaled, token_of

_ORIGIN = Origin("divan")
_HEADER = lazy_pattern(r"(?<!\S)(\S+) +fastest +│ slowest +│ median +│ mean +│ samples +│ iters$")
_BRANCH = lazy_pattern(r"((?:│  |   )*)[├╰]─ +(.*)")
_TIMES = lazy_pattern(
    rf"(?<![0-9.])({TIME}) +│ ({TIME}) +│ ({TIME}) +│ {TIME} +│ ([0-9]{{1,12}}) +│ [0-9]+$"
)
_RATE = lazy_pattern(rf"({NUMBER}) ([KMGTP]?)(i?)(B/s|item/s|char/s|Hz)")
_RATE_UNITS = {"B/s": "B/s", "item/s": "items/s", "char/s": "chars/s", "Hz": "cycles/s"}
_AMOUNT = lazy_pattern(rf"({NUMBER})(?: ((?:[KMGTP]i?)?B))?")
_ALLOCATION = lazy_pattern(r"((?:max |de)?alloc|grow|shrink):")


def _recognises(file: ResultFile) -> bool:
    return file.mentions("fastest") and any(_HEADER.search(line) for line in file.lines)


def _read(file: ResultFile) -> Iterator[Finding]:
    path: list[str] = []
    running: tuple[int, str] | None = None
    measured: Result | None = None
    section = ""
    for number, line in enumerate(file.lines, 1):
        if path and (branch := _BRANCH.match(line)):
            yield from _unfinished(file, running)
            # Two spaces end a name. Whatever the benchmark prints comes after them.
            name, _, rest = branch[2].partition("  ")
            path[len(branch[1]) // 3 + 1 :] = [name]
            running, measured, section = (number, "::".join(path)), None, ""
            if set(rest) == {" ", "│"} or "(ignored)" in rest:
                yield from [Skipped()] if "(ignored)" in rest else []
                running = None
                continue
        if header := _HEADER.search(line):
            # After a panic, the next executable's header is on the line of the benchmark.
            yield from _unfinished(file, running)
            path, running, measured = [header[1]], None, None
        elif running and (times := _TIMES.search(line)):
            measured, running = evolve(_timed(running[1], times), line=number), None
            yield measured
        elif measured and (title := _ALLOCATION.search(line)):
            section = title[1]
        elif path and line.count("│") >= 5:
            counted = _counter(measured, section, line.split("│")[-4].strip()) if measured else None
            running = None
            yield counted or file.unreadable(number, line)
    yield from _unfinished(file, running)


def _unfinished(file: ResultFile, running: tuple[int, str] | None) -> Iterator[Finding]:
    """Reports a benchmark whose times never came. A panic ends its whole executable."""
    if running:
        yield Result(running[1], _ORIGIN, status=CRASHED)
        yield file.incomplete(*running)


def _timed(name: str, times: re.Match[str]) -> Result:
    fastest, slowest, median = map(nanoseconds, times.groups()[:3])
    spread = {"minimum": fastest, "maximum": slowest}
    return Result(name, _ORIGIN, median, "ns", "median", count=int(times[4]), spread=spread)


def _counter(measured: Result, section: str, median: str) -> Finding | None:
    """Reads a row under a benchmark: a rate, or the count or size of one kind of allocation."""
    named = evolve(measured, spread={})
    if rate := _RATE.fullmatch(median):
        factor = Decimal((1024 if rate[3] else 1000) ** " KMGTP".index(rate[2] or " "))
        return evolve(named, value=scaled(float(rate[1]), factor), unit=_RATE_UNITS[rate[4]])
    if median.startswith("inf "):
        return Skipped()
    if section and (amount := _AMOUNT.fullmatch(median)):
        metric = token_of(f"{section} {'bytes' if amount[2] else 'count'}")
        unit = amount[2] or "allocs"
        return evolve(named, value=float(amount[1]), unit=unit, metric=metric, better="lower")
    return None


FORMATS = (Format("divan", _recognises, _read, syntax="log"),)
