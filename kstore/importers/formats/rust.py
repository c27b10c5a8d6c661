"""What `cargo bench` prints: libtest's lines, Criterion's reports, or both in one log."""

import re
from collections.abc import Iterator

from attrs import evolve

from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.quantities import parse_number, scaled, unit_of
from kstore.importers.results import CRASHED, Finding, Origin, Result

LIBTEST = "cargo-bench"
CRITERION = "criterion"

_BENCH = re.compile(r" *(\S+) (\S+/iter) \(\+/- (\S+)\)(?: = (\S+) (\S+))?")
# Cargo names each executable on standard error, with a hash that changes from build to build.
TARGET = re.compile(r" +Running .*[/\\]deps[/\\](\w+)-[0-9a-f]{16}")
_TEST = re.compile(r"test (.*) \.\.\.(?: (.*))?")
_OUTCOMES = ("bench:", "FAILED", "ok", "ignored")
_CRITERION_START = re.compile(r"Benchmarking (.*): (?:Warming up|Collecting) ")
_DEATH = ("error: bench failed", "error: process didn't exit successfully")


def is_libtest(file: ResultFile) -> bool:
    return any(line.startswith("test ") and "... bench:" in line for _, line in _rejoined(file))


def is_criterion(file: ResultFile) -> bool:
    return any(_is_estimate(line, "time:") for line in file.lines)


def read(file: ResultFile) -> Iterator[Finding]:
    found: list[tuple[str, Result]] = []
    target = previous = name = ""
    unfinished: Result | None = None
    for number, line in _rejoined(file):
        results: list[Result] | None = []
        if running := TARGET.match(line):
            target, unfinished = running[1], None
        elif test := _TEST.fullmatch(line):
            name, outcome = test[1].strip(), test[2] or ""
            results = _libtest(name, outcome)
            has_ended = outcome.startswith(_OUTCOMES)
            unfinished = None if has_ended else Result(name, Origin(LIBTEST), status=CRASHED)
        elif started := _CRITERION_START.match(line):
            unfinished = Result(started[1], Origin(CRITERION), status=CRASHED)
        elif line.startswith(_DEATH) and unfinished:
            results, unfinished = [unfinished], None
            yield file.incomplete(number, line)
        elif line.startswith("bench:"):
            results = None
        elif _is_estimate(line, "time:"):
            # A long name has a line of its own.
            name = line.rpartition("time:")[0].strip() or previous
            results, unfinished = _criterion(name, line), None
        elif _is_estimate(line, "thrpt:"):
            results = _criterion(name, line)
        if results is None:
            yield file.unreadable(number, line)
        found += ((target, result) for result in results or ())
        previous = line.strip() or previous
    yield from _told_apart(found)


def _rejoined(file: ResultFile) -> list[tuple[int, str]]:
    """A warning, or what a benchmark prints, lands between its name and its outcome."""
    joined: list[tuple[int, str]] = []
    waiting: tuple[int, str] | None = None
    for number, line in enumerate(file.lines, 1):
        if waiting and (line.startswith("bench:") or line in _OUTCOMES):
            joined[waiting[0]], waiting = (number, f"test {waiting[1]} ... {line}"), None
            continue
        if test := _TEST.fullmatch(line):
            waiting = None if (test[2] or "").startswith(_OUTCOMES) else (len(joined), test[1])
        joined.append((number, line))
    return joined


def _is_estimate(line: str, label: str) -> bool:
    """The same labels also introduce changes, which are in percent."""
    _, found, rest = line.rpartition(label)
    return bool(found) and rest.lstrip().startswith("[") and "%" not in rest


def _libtest(name: str, outcome: str) -> list[Result] | None:
    origin = Origin(LIBTEST)
    if outcome.startswith("FAILED"):
        return [Result(name, origin, status=CRASHED)]
    if not outcome.startswith("bench:"):
        return []
    bench = _BENCH.fullmatch(outcome.removeprefix("bench:"))
    if bench is None or (value := parse_number(bench[1])) is None:
        return None
    spread = {"range": parse_number(bench[3])}
    results = [Result(name, origin, value, bench[2], statistic="median", spread=spread)]
    if bench[4]:
        results.append(Result(name, origin, parse_number(bench[4]), bench[5], statistic="median"))
    return results


def _criterion(name: str, line: str) -> list[Result] | None:
    fields = line[line.rindex("[") + 1 :].removesuffix("]").split()
    if len(fields) != 6 or not line.endswith("]") or not name:
        return None
    unit = unit_of(fields[3])
    bounds = []
    for text, spelling in zip(fields[::2], fields[1::2], strict=True):
        number, own_unit = parse_number(text), unit_of(spelling)
        if number is None or own_unit.token != unit.token:
            return None
        bounds.append(scaled(number, own_unit.factor / unit.factor))
    low, estimate, high = bounds
    spread = {"ci95_low": low, "ci95_high": high}
    return [Result(name, Origin(CRITERION), estimate, fields[3], spread=spread)]


def _told_apart(found: list[tuple[str, Result]]) -> Iterator[Result]:
    """Only some logs name the executable, so it joins an identity only where it must."""
    targets: dict[str, set[str]] = {}
    for target, result in found:
        targets.setdefault(result.name, set()).add(target)
    for target, result in found:
        shared = len(targets[result.name]) > 1
        yield evolve(result, parameters={"target": target}) if shared else result


FORMATS = (
    Format(CRITERION, is_criterion, read, syntax="log"),
    Format(LIBTEST, is_libtest, read, syntax="log"),
)
