"""Reads what JavaScript's `console.timeEnd` prints. A label's repetitions are its samples."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import NUMBER, Format, lazy_pattern
from kstore.bench.formats.results import Finding, Origin, Result, Skipped

_ORIGIN = Origin("console.time")
_CLOCK = r"(?:[0-9]{1,6}:){1,2}[0-9]{2}\.[0-9]{3}"
_TIMER = lazy_pattern(
    rf"(?<=\S): (?:({NUMBER}) ?ms|([0-9]{{1,2}}\.[0-9]{{3}})s|({_CLOCK}) \((?:h:m)?m:ss\.mmm\))"
    r"(?: - timer ended)?( .+)?$"
)
_RESEMBLES = lazy_pattern(r": [-0-9.,]+ ?m?s$")
# Node drops the trailing zeros of milliseconds, and keeps those of seconds.
_DISTINCTIVE = lazy_pattern(
    r"(?<=\S): [0-9]+\.(?:[0-9]{1,3}ms|[0-9]{3}s)$|ms - timer ended$|m:ss\.mmm\)$"
)


def format_apart_from(others: Sequence[Format]) -> Format:
    """Gives the format. In the log of another language's tool, such lines are not JavaScript's."""
    logs = [known for known in others if known.syntax == "log"]

    def recognises(file: ResultFile) -> bool:
        return _has_timers(file) and not any(known.recognises(file) for known in logs)

    return Format("console-time", recognises, _read, syntax="log")


def _has_timers(file: ResultFile) -> bool:
    """Many programs print a label and a time, so it takes Node's own precision, or nothing else."""
    timers = [line for _, line in file.numbered_lines() if ": " in line and _TIMER.search(line)]
    is_all = len(timers) == len(file.whole_lines)
    return any(is_all or _DISTINCTIVE.search(line) for line in timers)


def _read(file: ResultFile) -> Iterator[Finding]:
    for number, line in file.numbered_lines():
        timer = _TIMER.search(line)
        if timer and timer[4]:
            # Only `console.timeLog` adds words, and its timer is still running.
            yield Skipped()
        elif timer:
            label = line[: timer.start()].strip()
            yield Result(
                label, _ORIGIN, _milliseconds(timer), "ms", "median", line=number, is_sample=True
            )
        elif _RESEMBLES.search(line):
            yield file.unreadable(number, line)


def _milliseconds(timer: re.Match[str]) -> float:
    if timer[1]:
        return float(timer[1])
    parts = reversed((timer[2] or timer[3]).split(":"))
    return float(1000 * sum(Decimal(part) * 60**place for place, part in enumerate(parts)))
