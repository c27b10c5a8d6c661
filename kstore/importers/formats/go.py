"""The output of `go test -bench`, as text or with `-json`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from statistics import median

from kstore.importers.files import MAX_LINE_CHARACTERS, ResultFile
from kstore.importers.format import Format
from kstore.importers.quantities import parse_number
from kstore.importers.results import CRASHED, Finding, Machine, Origin, Result, Skipped

TOOL = "go"

_NAME = re.compile(r"Benchmark(?![a-z])\S*")
_SETTING = re.compile(r"(goos|goarch|pkg|cpu|commit|branch):[ \t](.*)")
_OUTCOME = re.compile(r"--- (FAIL|SKIP): (Benchmark\S*)")
_NO_ITERATIONS = re.compile(r"(Benchmark\S*)\s+0\s+NaN ns/op")
_DEATH = re.compile(r"(?:Benchmark\S*\s+)?(?:panic: |fatal error: |signal: |exit status [0-9])")
_PACKAGE_END = re.compile(r"(?:ok|FAIL)\s+(\S+)\s+(?:[0-9.]+s|(\[(?:build|setup) failed\]))")
_PROCS = re.compile(r"-([1-9][0-9]{0,3})$")
_DIRECTION = re.compile(r"Unit (\S+) .*?better=(lower|higher)")

_Benchmark = tuple[str, tuple[tuple[str, str], ...]]
"""A name, and the settings that were in force on its line."""


def recognises(file: ResultFile) -> bool:
    return any(
        line.startswith("goos: ") or _OUTCOME.match(line) or _parse_line(line)
        for line in file.lines
    )


def is_event_stream(file: ResultFile) -> bool:
    return file.json.first().has("Action")


def read(file: ResultFile) -> Iterator[Finding]:
    return _read_lines(file, enumerate(file.lines, 1))


def read_events(file: ResultFile) -> Iterator[Finding]:
    """Packages interleave, and one line of output can be split over several events."""
    lines: dict[str, list[tuple[int, str]]] = {}
    unfinished: dict[str, str] = {}
    for event in file.records:
        package = event["Package"].optional_text() or ""
        output = unfinished.get(package, "") + (event["Output"].optional_text() or "")
        *whole, rest = (line[:MAX_LINE_CHARACTERS] for line in output.split("\n"))
        unfinished[package] = rest
        lines.setdefault(package, []).extend((event.line or 1, line) for line in whole)
    return _read_lines(file, chain.from_iterable(lines.values()))


def parse_metrics(fields: list[str]) -> list[tuple[float, str]] | None:
    """Pairs of a value and a unit, or None if the fields are anything else."""
    values = [parse_number(text) for text in fields[::2]]
    units = fields[1::2]
    if not fields or len(values) != len(units) or any(parse_number(u) is not None for u in units):
        return None
    pairs = [(value, unit) for value, unit in zip(values, units, strict=True) if value is not None]
    return pairs if len(pairs) == len(units) else None


def _parse_line(line: str) -> list[tuple[float, str]] | None:
    fields = line.split() if _NAME.match(line) else []
    return parse_metrics(fields[2:]) if len(fields) > 2 and fields[1].isdigit() else None


def _read_lines(file: ResultFile, lines: Iterable[tuple[int, str]]) -> Iterator[Finding]:
    log = _Log(file)
    for number, line in _rejoined(lines):
        log.read(number, line)
    log.end_package()
    yield from log.skipped
    # Where a whole package failed, only the others name the host.
    host = {key: log.settings[key] for key in ("goos", "goarch", "cpu") if key in log.settings}
    failures = {
        (name, own if (name, own) in log.samples else _frozen(host | dict(own))): None
        for name, own in log.failures
    }
    yield from _results(log.samples, failures, log.directions)


class _Log:
    """What the lines have said so far."""

    def __init__(self, file: ResultFile) -> None:
        self.settings: dict[str, str] = {}
        self.directions: dict[str, str] = {}
        self.samples: dict[_Benchmark, dict[str, list[float]]] = {}
        self.failures: list[_Benchmark] = []
        self.skipped: list[Skipped] = []
        self._file = file
        # Go prints a package's settings only once one of its benchmarks has got going.
        self._early_failures: list[str] = []
        self._has_results = self._has_ended = False
        self._running: tuple[int, str] | None = None

    def read(self, number: int, line: str) -> None:
        if setting := _SETTING.fullmatch(line):
            self.settings[setting[1]] = setting[2].strip()
        elif direction := _DIRECTION.match(line):
            self.directions[direction[1]] = direction[2]
        elif outcome := _OUTCOME.search(line):
            self._conclude(outcome[2], failed=outcome[1] == "FAIL")
        elif metrics := _parse_line(line):
            self._measure(line.split()[0], metrics)
        elif crash := _NO_ITERATIONS.match(line):
            self._conclude(crash[1], failed=True)
        elif end := _PACKAGE_END.match(line):
            if end[2]:
                self.skipped.append(self._file.incomplete(number, line))
            self.end_package(end[1])
        elif line in ("PASS", "FAIL"):
            self._move_on()
            self._has_ended = True
        else:
            if _NAME.match(line):
                self._move_on()
                self._running, self._has_ended = (number, line), False
            if _DEATH.match(line) and not self._has_ended:
                self._die(number, line)

    def end_package(self, name: str | None = None) -> None:
        self._move_on()
        self._place_early_failures({"pkg": name} if name else {})
        self._has_results = self._has_ended = False

    def _measure(self, name: str, metrics: list[tuple[float, str]]) -> None:
        self._move_on()
        self._place_early_failures({})
        self._has_results, self._has_ended = True, False
        by_unit = self.samples.setdefault((name, _frozen(self.settings)), {})
        for value, unit in metrics:
            by_unit.setdefault(unit, []).append(value)

    def _conclude(self, name: str, failed: bool) -> None:
        if self._running and self._running[1].split()[0] == name:
            self._running = None
        if not failed:
            self.skipped.append(Skipped())
        elif self._has_results:
            self.failures.append((name, _frozen(self.settings)))
        else:
            self._early_failures.append(name)

    def _die(self, number: int, line: str) -> None:
        """The process ended within a benchmark, and those after it never ran."""
        if self._running:
            self._conclude(self._running[1].split()[0], failed=True)
        self.skipped.append(self._file.incomplete(number, line))
        self._has_ended = True

    def _move_on(self) -> None:
        """A name alone is how `-v` announces a benchmark. With more, it should have had figures."""
        if self._running and len(self._running[1].split()) > 1:
            self.skipped.append(self._file.unreadable(*self._running))
        self._running = None

    def _place_early_failures(self, known: dict[str, str]) -> None:
        self.failures += [(name, _frozen(self.settings | known)) for name in self._early_failures]
        self._early_failures = []


def _frozen(settings: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(settings.items()))


def _rejoined(lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    """What a benchmark prints lands between its name and its figures."""
    joined: list[tuple[int, str]] = []
    waiting = None
    for number, line in lines:
        if waiting is not None and _parse_line(whole := f"{joined[waiting][1].split()[0]} {line}"):
            joined[waiting], waiting = (number, whole), None
            continue
        if _NAME.match(line):
            waiting = None if _parse_line(line) else len(joined)
        joined.append((number, line))
    return joined


def _results(
    samples: dict[_Benchmark, dict[str, list[float]]],
    failures: dict[_Benchmark, None],
    directions: dict[str, str],
) -> Iterator[Result]:
    for benchmark, by_unit in samples.items():
        origin, parameters = _describe(benchmark)
        for unit, values in () if benchmark in failures else by_unit.items():
            yield Result(
                benchmark[0],
                origin,
                median(values),
                unit,
                statistic="median",
                better=directions.get(unit),
                parameters=parameters,
                samples=values,
            )
    # A parent fails with its sub-benchmark, but is no benchmark itself.
    parents = {(name.rpartition("/")[0], settings) for name, settings in failures}
    usual = {_describe(benchmark)[1].get("procs") for benchmark in samples}
    for benchmark in (failure for failure in failures if failure not in parents):
        origin, parameters = _describe(benchmark)
        if usual and parameters.get("procs") not in usual:
            # An early failure's name has no count of processors, so this number is its own.
            parameters.pop("procs", None)
        yield Result(benchmark[0], origin, parameters=parameters, status=CRASHED)


def _describe(benchmark: _Benchmark) -> tuple[Origin, dict[str, str | float]]:
    name, settings = benchmark[0], dict(benchmark[1])
    parameters: dict[str, str | float] = {"package": settings["pkg"]} if "pkg" in settings else {}
    if procs := _PROCS.search(name):
        parameters["procs"] = int(procs[1])
    machine = Machine(
        product=settings.get("cpu"),
        architecture=settings.get("goarch"),
        system=settings.get("goos"),
    )
    origin = Origin(TOOL, machine, revision=settings.get("commit"), branch=settings.get("branch"))
    return origin, parameters


FORMATS = (
    Format("go-json", is_event_stream, read_events),
    Format("go", recognises, read, syntax="log"),
)
