"""Reads the lines that benchmark.js prints for `String(event.target)`."""

from collections.abc import Iterator

from attrs import evolve

from kstore.bench.formats.equivalents import without_bullet
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, interval, lazy_pattern
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result, Skipped
from kstore.core.model.conversions import parse_number
from kstore.core.model.errors import abridge

_ORIGIN = Origin("benchmarkjs")
_RATE = lazy_pattern(r" x (\S+) ops/sec [^\s0-9]{0,4} ?([0-9.]+)% \(([0-9]{1,9}) runs? sampled\)")
_RESEMBLES = lazy_pattern(r" x \S+ ops/sec\b")
_ERROR = lazy_pattern(r": (\w*Error\b.*)")


def _recognises(file: ResultFile) -> bool:
    return file.mentions("sampled)") and any(_RATE.search(line) for line in file.lines)


def _read(file: ResultFile) -> Iterator[Finding]:
    follows_result = False
    # The space after the colon is what tells a failure from a heading, and `lines` drops it.
    spaced = {n for n, raw in file.whole_lines if raw.rstrip().endswith(":") and raw[-1] != ":"}
    superseded = set(_progress_lines(file))
    for number, line in enumerate(file.lines, 1):
        rate = _RATE.search(line)
        name = without_bullet(line[: rate.start()]) if rate else ""
        if number in superseded:
            yield Skipped(is_repeat=True)
        elif rate and name and (value := parse_number(rate[1])) is not None:
            yield evolve(_result(name, value, rate[2], int(rate[3])), line=number)
        elif _RESEMBLES.search(line):
            yield file.unreadable(number, line)
        elif failure := _failure(line, number in spaced):
            if follows_result:
                yield failure
            elif any(map(_RATE.search, file.lines[number : number + 1])):
                # Before the first result, such a line could as well be a heading.
                message = f"{abridge(failure.name)!r} may be a benchmark that threw an error"
                yield file.problem(number, message)
            continue
        follows_result = rate is not None


def _progress_lines(file: ResultFile) -> Iterator[int]:
    """Yields the lines that a later one brings up to date.

    A benchmark's own `cycle` event prints it after every run, so its count of runs climbs from
    the start, by at most one a line. Finished benchmarks of one name do not count like that.
    """
    running: dict[str, tuple[int, int]] = {}
    for number, line in file.numbered_lines():
        if rate := _RATE.search(line):
            name, runs = line[: rate.start()], int(rate[3])
            last = running.pop(name, None)
            continues = last is not None and (runs == last[1] + 1 or runs == last[1] != 1)
            if last and continues:
                yield last[0]
            if continues or runs <= 1:
                running[name] = number, runs


def _result(name: str, rate: float, margin: str, runs: int) -> Result:
    if not runs:
        return Result(name, _ORIGIN)
    spread = interval(rate, margin) if runs > 1 else {}
    return Result(name, _ORIGIN, rate, "ops/s", statistic="mean", count=runs, spread=spread)


def _failure(line: str, ends_spaced: bool) -> Result | None:
    """Reads a name, a colon, a space and the error, which for an `Error` object is empty."""
    error = _ERROR.search(line)
    name = without_bullet(line[: error.start()] if error else line[:-1] if ends_spaced else "")
    message = error[1] if error else None
    return Result(name, _ORIGIN, status=CRASHED, message=message) if name else None


FORMATS = (Format("benchmarkjs", _recognises, _read, syntax="log"),)
