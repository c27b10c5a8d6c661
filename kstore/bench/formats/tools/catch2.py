"""Reads Catch2's console reporter, and holds what it shares with the XML reporter."""

import re
from collections.abc import Iterator, Sequence

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import TIME, Format, lazy_pattern, nanoseconds
from kstore.bench.formats.results import CRASHED, Finding, Note, Origin, Result, Skipped
from kstore.core.model.errors import abridge

ORIGIN = Origin("catch2")

_HEADER = lazy_pattern(r"benchmark name +samples +iterations +(estimated|est run time|mean)$")
_FIRST_ROW = lazy_pattern(rf"(?<!\S)([0-9]{{1,12}}) +[0-9]+ +({TIME})$")
_ESTIMATE = lazy_pattern(rf"(?<!\S)({TIME}) +({TIME}) +({TIME})$")
_THROWN = lazy_pattern(r"Benchmark failed \((.*)")
_ASSERTION = lazy_pattern(r"[0-9)]: FAILED:$")
_SKIP = lazy_pattern(r"[0-9)]: SKIPPED:$")
_SUMMARIES = ("test cases:", "All tests passed", "No tests ran")
_FAILED_CASES = lazy_pattern(r"[0-9] failed(?! as expected)")
# The steps of a scenario are sections whose colons line up.
_SECTION = lazy_pattern(r"  \S|(?: {6}Given| {7}When| {7}Then| {8}And| {3}And when): ")
# Catch2 wraps a name at a space, which it drops, or at one of these, which it keeps.
_BREAKS_AFTER, _BREAKS_BEFORE = tuple(".:;*+-=&/\\"), tuple("[({<|")


class Catch2Run:
    """Collects one run's benchmarks, because a later assertion can still fail their test case."""

    def __init__(self, file: ResultFile) -> None:
        self._file = file
        self._results: list[tuple[str, Result]] = []
        self._failures: dict[str, int] = {}

    def add(self, path: Sequence[str], result: Result) -> None:
        """Adds a benchmark. `path` names its test case, and then its sections."""
        parameters = {"test_case": " / ".join(path)} if path else {}
        self._results.append((path[0] if path else "", evolve(result, parameters=parameters)))

    def fail(self, path: Sequence[str], line: int) -> None:
        self._failures.setdefault(path[0] if path else "", line)

    def forgive(self) -> None:
        """Forgets the failed assertions, for a run in which all of them were expected."""
        self._failures.clear()

    def findings(self) -> Iterator[Finding]:
        for case, result in self._results:
            if case in self._failures and result.status != CRASHED:
                yield evolve(result, value=None, status=CRASHED, message="its test case failed")
            else:
                yield result
        measured = {case for case, _ in self._results}
        for case, line in self._failures.items():
            if case not in measured:
                message = f"the test case {abridge(case)!r} failed, so results may be missing"
                yield self._file.problem(line, message)


def _recognises(file: ResultFile) -> bool:
    return file.mentions("benchmark name") and any(_HEADER.match(line) for line in file.lines)


def _read(file: ResultFile) -> Iterator[Finding]:
    lines, run = file.lines, Catch2Run(file)
    path: list[str] = []
    last_table = 0
    for at, line in enumerate(lines):
        if _is_rule(line, "."):
            path = _path_above(lines, at)
        elif _ASSERTION.search(line):
            run.fail(path, at + 1)
        elif _SKIP.search(line):
            yield Skipped()
        elif line.startswith(_SUMMARIES):
            # Only the summary says whether a failure was in a test case that is allowed to fail.
            if not _FAILED_CASES.search(line):
                run.forgive()
            elif "failed as expected" in line:
                yield Note(
                    "the console does not say which test cases failed as expected, so all count "
                    "as failed; the XML reporter tells them apart"
                )
            yield from run.findings()
            run, last_table = Catch2Run(file), 0
        elif header := _HEADER.match(line):
            last_table = at + 1
            for finding in _table(file, at, is_analysed=header[1] != "mean"):
                if isinstance(finding, Result):
                    run.add(path, finding)
                else:
                    yield finding
    yield from run.findings()
    if last_table:
        yield file.incomplete(last_table, "no summary follows this table")


def _is_rule(line: str, marks: str) -> bool:
    return len(line) >= 20 and line[0] in marks and not line.strip(line[0])


def _path_above(lines: Sequence[str], dots: int) -> list[str]:
    """Reads the title between two rules: the test case, then each section with an indent."""
    rules = [at for at in range(max(dots - 30, 0), dots) if _is_rule(lines[at], "-")]
    path: list[list[str]] = []
    for line in lines[rules[-2] + 1 : rules[-1]] if len(rules) > 1 else ():
        if not path or _SECTION.match(line):
            path.append([])
        path[-1].append(line.strip())
    return [_unwrapped(pieces, width=79) for pieces in path]


def _table(file: ResultFile, header: int, is_analysed: bool) -> Iterator[Finding]:
    lines = file.lines
    # Without analysis, a column's title is set to its right.
    width = lines[header].index("samples") - (2 if is_analysed else 7)
    at = header + (4 if is_analysed else 2)
    pieces: list[str] = []
    while at < len(lines) and not _ends_table(line := lines[at]):
        at += 1
        thrown = _THROWN.search(line)
        row = thrown or _FIRST_ROW.search(line)
        if row is None:
            if _ESTIMATE.search(line):
                yield file.unreadable(at, line)
            pieces = [*pieces[-50:], line] if line else pieces[:0]
            continue
        # What a benchmark prints lands after its name, and pushes the figures to a later line.
        named = (piece[:width].strip() for piece in (*pieces, line[: row.start()]))
        name, pieces = _unwrapped([piece for piece in named if piece], width), []
        if thrown:
            yield Result(name, ORIGIN, status=CRASHED, message=row[1].removesuffix(")"))
            continue
        result = Result(name, ORIGIN, nanoseconds(row[2]), "ns", "mean", count=int(row[1]), line=at)
        below = _estimates(lines, at) if is_analysed else []
        if not name or (is_analysed and not below):
            yield file.unreadable(at, line)
        else:
            yield _with_estimates(result, [row for _, row in below])
        at = below[-1][0] + 1 if below else at


def _ends_table(line: str) -> bool:
    return _is_rule(line, "-=~") or bool(_HEADER.match(line) or _ASSERTION.search(line))


def _estimates(lines: Sequence[str], start: int) -> list[tuple[int, re.Match[str]]]:
    """Finds the rows of the mean and the deviation, past whatever the benchmark printed."""
    found: list[tuple[int, re.Match[str]]] = []
    for at in range(start, len(lines)):
        if row := _ESTIMATE.search(lines[at]):
            found.append((at, row))
        if len(found) == 2 or _ends_table(lines[at]) or _FIRST_ROW.search(lines[at]):
            break
    # One row alone could be either.
    return found if len(found) == 2 else []


def _with_estimates(result: Result, rows: list[re.Match[str]]) -> Result:
    """Replaces the first row's time, which with analysis only estimates the length of the run."""
    if not rows:
        return result
    mean, low, high = map(nanoseconds, rows[0].groups())
    spread = {"std": nanoseconds(rows[1][1]), "ci95_low": low, "ci95_high": high}
    return evolve(result, value=mean, spread=spread)


def _unwrapped(pieces: Sequence[str], width: int) -> str:
    name, previous = "", ""
    for piece in pieces:
        if len(previous) == width and previous.endswith("-") and previous[:-1].isidentifier():
            name = name.removesuffix("-")
        elif previous and not (
            (previous.endswith(_BREAKS_AFTER) and previous[-2:-1] != " ")
            or piece.startswith(_BREAKS_BEFORE)
        ):
            name += " "
        name, previous = name + piece, piece
    return name


FORMATS = (Format("catch2", _recognises, _read, syntax="log"),)
