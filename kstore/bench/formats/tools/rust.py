"""Reads what `cargo bench` prints: libtest's lines, Criterion's reports, or both in one log."""

from collections.abc import Iterator

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result
from kstore.core.model.conversions import parse_number, scaled, unit_of

LIBTEST = "cargo-bench"
_CRITERION = "criterion"

_BENCH = lazy_pattern(r" *(\S+) (\S+/iter) \(\+/- (\S+)\)(?: = (\S+) (\S+))?")
# Cargo names each executable on standard error, with a hash that changes from build to build.
_TARGET = lazy_pattern(r" *Running .*[/\\]deps[/\\](\w+)-[0-9a-f]{16}")
_TEST = lazy_pattern(r"test (.*) \.\.\.(?: (.*))?")
_OUTCOME = lazy_pattern(r"bench: *[0-9][0-9,.]* \S+/iter")
_OUTCOMES = ("bench:", "FAILED", "ok", "ignored")
_CRITERION_START = lazy_pattern(r"Benchmarking (.*): (?:Warming up for|Collecting [0-9]+ samples)")
_DEATH = (
    "error: bench failed",
    "error: process didn't exit successfully",
    "error: could not compile",
)
_NAME_COLUMN = " " * 24
# A custom measurement brings a unit of its own, such as `cycles`.
_CRITERION_UNIT = lazy_pattern(r"[µμ]s|[A-Za-z][A-Za-z0-9/_-]*")


def _is_libtest(file: ResultFile) -> bool:
    return file.mentions("bench:") and any(
        line.startswith("test ") and "... bench:" in line for _, line in _rejoined(file)
    )


def _is_criterion(file: ResultFile) -> bool:
    return file.mentions("time:", ": Warming up") and any(
        _is_estimate(line, "time:") or _CRITERION_START.match(line)
        for _, line in file.numbered_lines()
    )


def _read(file: ResultFile) -> Iterator[Finding]:
    log = _CargoLog(file)
    for number, line in _rejoined(file):
        yield from log.read(number, line)
    if log.unfinished:
        yield from log.stop(log.unfinished.line or 1, log.unfinished.name)


class _CargoLog:
    """Remembers what the lines have said so far."""

    def __init__(self, file: ResultFile) -> None:
        self.unfinished: Result | None = None
        self._file = file
        self._executables: list[str] = []
        self._executable: str | None = None
        self._name = self._previous = self._announced = ""
        self._has_stopped = False

    def read(self, number: int, line: str) -> Iterator[Finding]:
        results: list[Result] | None = []
        if running := _TARGET.match(line):
            self._executable, self.unfinished, self._has_stopped = running[1], None, False
            self._executables.append(running[0].strip())
        elif test := _TEST.fullmatch(line):
            name, outcome = test[1].strip(), test[2] or ""
            results = _libtest(name, outcome)
            self.unfinished = (
                None if outcome.startswith(_OUTCOMES) else _crash(name, LIBTEST, number)
            )
        elif started := _CRITERION_START.match(line):
            self._announced, self.unfinished = started[1], _crash(started[1], _CRITERION, number)
        elif line.startswith(_DEATH):
            yield from self.stop(number, line)
        elif _OUTCOME.search(line):
            results = None
        elif _is_estimate(line, "time:"):
            # A long name has a line of its own.
            before = line.rpartition("time:")[0]
            own = "" if before.endswith(_NAME_COLUMN) else before.strip()
            self._name = self._without_output(own or self._previous)
            results, self.unfinished, self._announced = _criterion(self._name, line), None, ""
        elif _is_estimate(line, "thrpt:"):
            results = _criterion(self._name, line)
        elif not line.startswith("Benchmarking ") and self._previous != (self._announced or None):
            self._previous = line.strip()
        if results is None:
            yield self._file.unreadable(number, line)
        yield from (self._placed(result, number) for result in results or ())

    def stop(self, number: int, line: str) -> Iterator[Finding]:
        if self.unfinished:
            yield self._placed(self.unfinished, number)
        if self.unfinished or not self._has_stopped:
            yield self._file.incomplete(number, line)
        self.unfinished, self._has_stopped = None, True

    def _without_output(self, name: str) -> str:
        """What a benchmark prints without a line end lands in front of its name."""
        return self._announced if self._announced and name.endswith(self._announced) else name

    def _placed(self, result: Result, number: int) -> Result:
        """An executable that runs again repeats its benchmarks, which are then no namesakes."""
        times = self._executables.count(self._executables[-1]) if self._executables else 1
        origin = evolve(result.origin, labels={"repetition": times} if times > 1 else {})
        return evolve(result, origin=origin, executable=self._executable, line=number)


def _crash(name: str, tool: str, line: int) -> Result:
    return Result(name, Origin(tool), status=CRASHED, line=line)


def _rejoined(file: ResultFile) -> list[tuple[int, str]]:
    """A warning, or what a benchmark prints, lands before its name or before its outcome."""
    joined: list[tuple[int, str]] = []
    waiting: tuple[int, str] | None = None
    for number, line in file.numbered_lines():
        figures = _OUTCOME.search(line)
        if figures and (test := _TEST.search(line, 0, figures.start())):
            line = f"test {test[1]} ... {line[figures.start() :]}"
        elif waiting and (figures or line.startswith("bench:") or line in _OUTCOMES):
            outcome = line[figures.start() :] if figures else line
            joined[waiting[0]], waiting = (number, f"test {waiting[1]} ... {outcome}"), None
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
    if (
        bench is None
        or (value := parse_number(bench[1])) is None
        or unit_of(bench[2]).token != "ns"
    ):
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
        if (
            number is None
            or own_unit.token != unit.token
            or not _CRITERION_UNIT.fullmatch(spelling)
        ):
            return None
        bounds.append(scaled(number, own_unit.factor / unit.factor))
    low, estimate, high = bounds
    spread = {"ci95_low": low, "ci95_high": high}
    return [Result(name, Origin(_CRITERION), estimate, fields[3], spread=spread)]


FORMATS = (
    Format(_CRITERION, _is_criterion, _read, syntax="log"),
    Format(LIBTEST, _is_libtest, _read, syntax="log"),
)
