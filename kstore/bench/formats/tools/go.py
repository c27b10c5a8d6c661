"""Reads the output of `go test -bench`, as text or with `-json`."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from statistics import median

from kstore.bench.formats.files import ResultFile, shortened
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.results import CRASHED, Finding, Machine, Note, Origin, Result, Skipped
from kstore.core.model.conversions import parse_number, token_of, unit_of
from kstore.core.model.errors import abridge

TOOL = "go"

# Google Benchmark's header starts with the same word.
_NAME = lazy_pattern(r"Benchmark(?![a-z]| +Time +CPU)\S*")
_PRINTED_NAME = lazy_pattern(r"Benchmark(?![a-z])\S*+(?= *\t| +[0-9]+\s+\S+ ns/op)")
_FIGURES = lazy_pattern(r"[0-9]\s++[0-9.]++ ns/op\b")
_OWN_UNITS = ("ns/op", "MB/s", "B/op", "allocs/op")
_SETTING = lazy_pattern(r"(goos|goarch|pkg|cpu|commit|branch):[ \t](.*)")
# Go prints this right after another line, so no benchmark's output can stand before it.
_PREFIXED_SETTING = lazy_pattern(r"(.+)goarch: \w+")
_OUTCOME = lazy_pattern(r"--- (FAIL|SKIP): (Benchmark\S*)")
_NO_ITERATIONS = lazy_pattern(r"(Benchmark\S*)\s+0\s+NaN ns/op")
_DEATH = lazy_pattern(r"(?:Benchmark\S*\s+)?(?:panic: |fatal error: |signal: |exit status [0-9])")
_PACKAGE_END = lazy_pattern(r"(?:ok|FAIL)\s+(\S+)\s+(?:[0-9.]+s|(\[(?:build|setup) failed\]))")
_PROCS = lazy_pattern(r"-([1-9][0-9]{0,3})$")
_DIRECTION = lazy_pattern(r"Unit (\S+) .*?better=(lower|higher)")

_NO_PACKAGES = (
    "the log names no packages, so benchmarks of one name are taken as repetitions; "
    "keep Go's `pkg:` lines if they are different"
)

_Benchmark = tuple[str, tuple[tuple[str, str], ...]]
"""A benchmark is a name, and the settings that were in force on its line."""


def _recognises(file: ResultFile) -> bool:
    return file.mentions("goos: ", "Benchmark") and any(
        line.startswith("goos: ") or _OUTCOME.match(line) or _parse_line(line)
        for _, line in _rejoined(file.numbered_lines())
    )


def _is_event_stream(file: ResultFile) -> bool:
    return file.json.first().has("Action")


def _read(file: ResultFile) -> Iterator[Finding]:
    return _read_lines(file, file.numbered_lines())


def _read_events(file: ResultFile) -> Iterator[Finding]:
    """Packages interleave, and one line of output can be split over several events."""
    lines: dict[str, list[tuple[int, str]]] = {}
    unfinished: dict[str, str] = {}
    for event in file.records:
        package = event["Package"].optional_text() or ""
        output = unfinished.get(package, "") + (event["Output"].optional_text() or "")
        *whole, rest = map(shortened, output.split("\n"))
        unfinished[package] = rest
        lines.setdefault(package, []).extend((event.line or 1, line) for line in whole)
    for package, rest in unfinished.items():
        lines[package] += [(file.records[-1].line or 1, rest)] if rest else []
    return _read_lines(file, chain.from_iterable(lines.values()))


def parse_metrics(fields: list[str]) -> list[tuple[float, str]] | None:
    """Pairs of a value and a unit, or None if the fields are anything else."""
    values = [parse_number(text) for text in fields[::2]]
    units = fields[1::2]
    if not fields or len(values) != len(units) or not all(map(_is_unit, units)):
        return None
    pairs = [(value, unit) for value, unit in zip(values, units, strict=True) if value is not None]
    return pairs if len(pairs) == len(units) else None


@lru_cache(maxsize=1024)
def metric_names(units: tuple[str, ...]) -> dict[str, str | None]:
    """Each unit of a line is a metric. Of several of one kind, Go's own is the usual metric."""
    names: dict[str, str | None] = {}
    kinds = set()
    for unit in sorted(units, key=lambda unit: unit not in _OWN_UNITS):
        kind = unit_of(unit).token
        names[unit] = token_of(unit) if kind in kinds else None
        kinds.add(kind)
    return names


def _is_unit(text: str) -> bool:
    """A change such as `+3.5%` is none, and comes from a table that compares results."""
    return text == "%" or (any(map(str.isalpha, text)) and parse_number(text) is None)


def _parse_line(line: str) -> list[tuple[float, str]] | None:
    fields = line.split() if _NAME.match(line) else []
    return parse_metrics(fields[2:]) if len(fields) > 2 and fields[1].isdigit() else None


def _read_lines(file: ResultFile, lines: Iterable[tuple[int, str]]) -> Iterator[Finding]:
    log = _GoLog(file)
    for number, line in _rejoined(lines):
        if prefixed := _PREFIXED_SETTING.fullmatch(line):
            start = abridge(prefixed[1])
            raise file.error(f"Go's lines start with {start!r}; save them without that", number)
        log.read(number, line)
    log.end()
    yield from log.skipped
    # Where a whole package failed, only the others name the host.
    host = {key: log.settings[key] for key in ("goos", "goarch", "cpu") if key in log.settings}
    failures = {
        (name, own if (name, own) in log.samples else _frozen(host | dict(own))): None
        for name, own in log.failures
    }
    yield from _results(log, failures)


class _GoLog:
    """Remembers what the lines have said so far."""

    def __init__(self, file: ResultFile) -> None:
        self.settings: dict[str, str] = {}
        self.directions: dict[str, str] = {}
        self.samples: dict[_Benchmark, dict[str, list[float]]] = {}
        self.failures: list[_Benchmark] = []
        self.skipped: list[Skipped | Note] = []
        self.lines: dict[_Benchmark, int] = {}
        self._file = file
        # Go prints a package's settings only once one of its benchmarks has got going.
        self._early_failures: list[str] = []
        self._has_results = self._has_ended = False
        self._running: tuple[int, str] | None = None
        self._last = ""

    def read(self, number: int, line: str) -> None:
        if setting := _SETTING.fullmatch(line):
            self.settings[setting[1]] = setting[2].strip()
        elif direction := _DIRECTION.match(line):
            self.directions[direction[1]] = direction[2]
        elif outcome := _OUTCOME.search(line):
            self._conclude(outcome[2], failed=outcome[1] == "FAIL")
        elif metrics := _parse_line(line):
            self._measure(number, line, metrics)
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
            elif "\t" in line and _FIGURES.search(line):
                self.skipped.append(self._file.unreadable(number, line))
            if _DEATH.match(line) and not self._has_ended:
                self._die(number, line)

    def end(self) -> None:
        """A log that stops within a package is that of a job which was cut short."""
        if self._running and len(self._running[1].split()) == 1:
            self._die(*self._running)
        elif self._has_results and not self._has_ended and "goos" in self.settings:
            self.skipped.append(Note("Go's closing PASS is missing, so later results may be too"))
        self.end_package()

    def end_package(self, name: str | None = None) -> None:
        self._move_on()
        self._place_early_failures({"pkg": name} if name else {})
        self._has_results = self._has_ended = False

    def _measure(self, number: int, line: str, metrics: list[tuple[float, str]]) -> None:
        name, last_unit = line.split()[0], metrics[-1][1]
        self._move_on()
        is_cut = any(unit.startswith(last_unit) and unit != last_unit for unit in _OWN_UNITS)
        if is_cut and self._file.text.endswith(line):
            self.skipped.append(self._file.incomplete(number, line))
            return
        self._place_early_failures({})
        self._has_results, self._has_ended = True, False
        benchmark = (name, _frozen(self.settings))
        if benchmark in self.samples and name != self._last and "pkg" not in self.settings:
            self.skipped.append(Note(_NO_PACKAGES))
        self._last = name
        self.lines.setdefault(benchmark, number)
        by_unit = self.samples.setdefault(benchmark, {})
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
    """What a benchmark prints lands before its name, and between that and its figures."""
    joined: list[tuple[int, str]] = []
    waiting = None
    for number, line in lines:
        if not _NAME.match(line) and (name := _PRINTED_NAME.search(line)):
            line = line[name.start() :]
        if _NAME.match(line):
            line = line if _parse_line(line) else _with_figures(*line.split(None, 1)) or line
        elif waiting is not None and (whole := _with_figures(joined[waiting][1].split()[0], line)):
            joined[waiting], waiting = (number, whole), None
            continue
        if _NAME.match(line):
            waiting = None if _parse_line(line) else len(joined)
        joined.append((number, line))
    return joined


def _with_figures(name: str, rest: str = "") -> str | None:
    """Gives the result line that the figures at the end of `rest` make, if there are any."""
    figures = _FIGURES.search(rest)
    lines = (f"{name} {rest}", f"{name} {rest[figures.start() :]}" if figures else "")
    return next(filter(_parse_line, lines), None)


def _results(log: _GoLog, failures: dict[_Benchmark, None]) -> Iterator[Result]:
    samples = log.samples
    for benchmark, by_unit in samples.items():
        origin, parameters = _describe(benchmark)
        metrics = metric_names(tuple(by_unit))
        for unit, values in () if benchmark in failures else by_unit.items():
            yield Result(
                benchmark[0],
                origin,
                median(values),
                unit,
                statistic="median",
                metric=metrics[unit],
                better=log.directions.get(unit),
                parameters=parameters,
                samples=values,
                line=log.lines[benchmark],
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
    Format("go-json", _is_event_stream, _read_events),
    Format("go", _recognises, _read, syntax="log"),
)
