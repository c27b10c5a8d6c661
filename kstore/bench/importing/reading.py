"""Reads files into results that have their final identities, units and directions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import PurePath

from attrs import define, evolve, field

from kstore.bench.formats import logs
from kstore.bench.formats.detection import (
    detect,
    format_named,
    is_companion,
    near_misses,
    why_unknown,
)
from kstore.bench.formats.equivalents import OCCURRENCE
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, some_of
from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import PASSED, Note, Result, Skipped, normalised
from kstore.bench.importing import namesakes
from kstore.bench.settings import ByName, names_of, parse_direction
from kstore.core.manifests.files import NOT_UTF8
from kstore.core.model.conversions import unit_of
from kstore.core.model.errors import (
    FaultyValueError,
    InputError,
    InvalidInputError,
    Problem,
    abridge,
)

_SURE_METRICS = ("latency", "throughput", "bandwidth")
"""A size proves less than these: free memory and used memory are both in bytes."""

_UNDECODED = "\ufffd"
# These are `µ` and divan's `│`, written as UTF-8 and read in Windows' usual code pages.
_CONSOLE_GARBLINGS = ("┬╡s", "┬Ás", "Âµs", " Γöé ", " Ôöé ", " тФВ ", " â”\u201a ")
_MISREAD_BY_CONSOLE = (
    "a Windows console has garbled this line, taking UTF-8 for its own code page; in PowerShell, "
    "set `[Console]::OutputEncoding = [Text.Encoding]::UTF8` and run the benchmarks again"
)


@define
class Reading:
    """What one format found in one file."""

    file: ResultFile
    format: Format
    results: list[Result] = field(factory=list)
    skipped: int = 0
    repeats: int = 0
    problems: list[Problem] = field(factory=list)
    notes: list[str] = field(factory=list)

    def take(self, finding: Skipped | Note) -> None:
        if isinstance(finding, Note):
            self.notes.append(f"{self.file.label}: {finding.text}")
            return
        self.skipped += 1
        self.repeats += finding.is_repeat
        if finding.problem is not None:
            self.problems.append(finding.problem)


@define
class Readings:
    """All that the files of one import hold."""

    files: list[Reading] = field(factory=list)
    companions: list[ResultFile] = field(factory=list)
    """Files that describe results, such as a trace's definition."""
    notes: list[str] = field(factory=list)
    problems: list[Problem] = field(factory=list)
    """The problems of files and tools that gave no result at all."""


def read_files(files: Iterable[ResultFile], options: ImportOptions) -> Readings:
    """Reads every file, in the format that the options name or in those that it is found to be."""
    name = options.format
    chosen = format_named(name) if name else None
    readings = Readings()
    for file in _distinct(files):
        _add_file(readings, file, chosen, options)
    if readings.companions and not readings.files:
        raise readings.companions[0].error(
            "holds no results; it describes them, so import it with the file that has them"
        )
    if not readings.files:
        raise InputError("found no file of results to import")
    _tell_files_apart(readings)
    return readings


def _distinct(files: Iterable[ResultFile]) -> Iterable[ResultFile]:
    """A file that is named twice, or also lies in a named folder, is no repetition."""
    seen = set()
    for file in files:
        path = file.path and file.path.resolve()
        if path is None or path not in seen:
            seen.add(path)
            yield file


def _add_file(
    readings: Readings, file: ResultFile, chosen: Format | None, options: ImportOptions
) -> None:
    if file.is_unmarked_utf16 and not file.found_in_folder:
        raise file.error(NOT_UTF8, 1)
    formats = detect(
        file, strict=chosen is None or chosen.syntax == "json", ask_packages=not chosen
    )
    if not formats and is_companion(file):
        readings.companions.append(file)
        return
    if chosen:
        others = [k.name for k in formats if k.syntax == "log" and k.read is not chosen.read]
        if others:
            message = f"--from leaves out the results of {', '.join(others)}"
            readings.notes.append(f"{file.label}: {message}")
        formats = [chosen]
    garbled = _garbled_lines(file)
    if not formats and not file.found_in_folder:
        raise _garbling(file, garbled, min(garbled)) if garbled else file.error(why_unknown(file))
    if not formats:
        readings.notes.append(f"{file.label} is in no known format, and was left out")
        return
    if file.is_unmarked_utf16:
        raise file.error(NOT_UTF8, 1)
    found = _read_unless_garbled(file, formats, options, garbled)
    if not chosen and not file.is_json:
        _refuse_jobs_names(file, found)
    _refuse_namesakes_of_steps(file, formats)
    problems = [problem for own in found if not own.results for problem in own.problems]
    if not any(own.results for own in found):
        empty = Problem(file.label, None, "", f"holds no results (read as {formats[0].name})")
        raise InvalidInputError([*problems, empty])
    readings.files += (own for own in found if own.results)
    readings.problems += problems
    file.release()


def read_as(file: ResultFile, known: Format, options: ImportOptions) -> Reading:
    reading = Reading(file, known)
    with file.naming_faults():
        found = _sorted_out(known.read(file), reading, options)
    directions = _Directions(known, options)
    groups = namesakes.by_origin(found)[::-1]
    found.clear()
    # Each group is dropped as it is done, so that a long history is not held twice.
    while groups:
        for result in namesakes.told_apart(namesakes.with_samples_combined(groups.pop())):
            if completed := _completed(result, reading, options.unit, directions):
                reading.results.append(completed)
    for text in (*directions.notes(), *_notes_on(reading.results, known)):
        reading.take(Note(text))
    return reading


def _sorted_out(
    findings: Iterable[object], reading: Reading, options: ImportOptions
) -> list[Result]:
    results = []
    for finding in findings:
        if isinstance(finding, Result):
            results.append(finding)
        elif isinstance(finding, Note) and getattr(options, finding.unless or "", None):
            continue
        elif isinstance(finding, Skipped | Note):
            reading.take(finding)
        else:
            kind = type(finding).__name__
            raise InputError(f"the format {reading.format.name} gave a {kind} for a result")
    return results


def _completed(
    result: Result, reading: Reading, default_unit: str | None, directions: "_Directions"
) -> Result | None:
    """Fills in the unit and the direction. It gives None for a result whose unit is no unit."""
    known, file = reading.format, reading.file
    # A named metric without a unit is a counter of the tool's, which `--unit` is not about.
    is_counter = result.metric and not known.is_untyped
    unit = result.unit or (default_unit if default_unit and not is_counter else "")
    has_value = result.status == PASSED and result.value is not None
    if has_value and not _is_possible(unit, known):
        message = f"{abridge(result.name)!r} is left out: cannot read the unit {abridge(unit)!r}"
        reading.take(file.problem(result.line, message))
        return None
    if has_value and not unit and known.is_untyped and known.syntax != "json":
        raise file.error(
            f"the file gives no unit for {abridge(result.name)!r}; add --unit (such as ms or "
            "GB/s), and --better unless that is a time, a size or a rate"
            + "".join(f". Read as {name}, {lack}" for name, lack in near_misses(file))
        )
    better = directions.of(result, unit)
    if has_value and known.is_untyped and better is None:
        raise file.error(
            f"the file does not say whether more or less is better for {abridge(result.name)!r}; "
            "add --better lower or --better higher (or --better 'PATTERN=higher')"
        )
    # A failure has no unit. Taken as a time's, it is listed beside its benchmark's group.
    return normalised(result, unit, better or ("lower" if result.value is None else "unknown"))


def _is_possible(unit: str, known: Format) -> bool:
    if _UNDECODED in unit or (unit[:1] == "?" and unit.lstrip("?").partition("/")[0] == "s"):
        return False
    return not known.units or unit_of(unit).token in (unit_of(own).token for own in known.units)


def _notes_on(results: Sequence[Result], known: Format) -> Iterable[str]:
    if numbered := list({r.name: None for r in results if OCCURRENCE in r.parameters}):
        yield (
            f"several benchmarks are called {some_of(numbered)}; they are told apart by "
            f"their order ({OCCURRENCE}=2), so rename them before you reorder them"
        )
    warned = [result for result in results if result.message and result.status == PASSED]
    if warned:
        names = some_of([result.name for result in warned])
        yield f"{names}: {abridge(warned[0].message or '', 200)}"


class _Directions:
    """Decides the directions of one file's results, given `--better` and the project's settings."""

    def __init__(self, known: Format, options: ImportOptions) -> None:
        self._format = known
        tables = options.checkout.settings.benchmarks
        in_file = {pattern: own.better for pattern, own in tables.items() if own.better}
        self._given = ByName(options.better, parse_direction)
        self._in_settings = ByName(in_file, parse_direction)
        self._has_patterns = bool(options.better or in_file)
        self._contradicted: dict[str, None] = {}
        self._overridden: dict[str, None] = {}

    def of(self, result: Result, unit: str) -> str | None:
        kind, default = unit_of(unit), self._given.default
        if self._has_patterns:
            names = names_of(result.name, result.metric or kind.metric, kind.token)
            if specific := self._given.specific(*names) or self._in_settings.specific(*names):
                return specific
        sure = kind.better if kind.metric in _SURE_METRICS else None
        # A history has one direction for a whole suite, which may not suit each of its rows.
        if result.origin.migrated and sure and result.better not in (None, sure):
            self._contradicted[result.name] = None
            return "unknown"
        if result.better:
            return result.better
        by_unit = kind.better if self._format.units_give_direction else None
        if not self._format.is_untyped:
            # A tool's own times and rates keep their direction when one is given for the rest.
            return by_unit or default
        if sure and default not in (None, "unknown", sure):
            self._overridden[result.name] = None
        return default or by_unit

    def notes(self) -> Iterator[str]:
        if self._contradicted:
            yield (
                f"the file's direction contradicts the unit of {some_of([*self._contradicted])}, "
                "so neither is taken; --better 'PATTERN=lower' or 'PATTERN=higher' settles it"
            )
        if self._overridden:
            yield (
                f"--better {self._given.default} goes against the unit of "
                f"{some_of([*self._overridden])}; if that is not meant, add --better 'PATTERN=...'"
            )


def _refuse_jobs_names(file: ResultFile, found: Sequence[Reading]) -> None:
    """`[linux] parse` could be a benchmark's own name, unless other lines start so too."""
    results = [result for reading in found for result in reading.results]
    own = {result.line for result in results}
    is_table = all(reading.format.syntax == "text" for reading in found)
    # In a table, any row may be a benchmark's, and only the header is surely none.
    starts = [line for number, line in file.whole_lines[is_table:] if is_table or number in own]
    jobs = set(map(logs.job_name, (*starts, *(result.name for result in results)))) - {None}
    if not jobs:
        return
    names = {result.name for result in results} - jobs
    own |= {problem.line for reading in found for problem in reading.problems}
    for number, line in file.whole_lines[: 1 if is_table else None]:
        if (job := logs.job_name(line)) in jobs and number not in own and line not in names:
            raise file.error(
                f"lines start with {job!r}, as if a CI job had put its name there; save the "
                "tool's output without it, or add --from if it is part of the benchmarks' names",
                number,
            )


def _refuse_namesakes_of_steps(file: ResultFile, formats: Sequence[Format]) -> None:
    """Only the prefix of their lines tells two jobs' results apart, and that is not stored."""
    first_step: dict[tuple[str, str], str] = {}
    for (step, own), known in product(file.steps().items(), formats):
        names = []
        # Most steps hold no results at all.
        with suppress(InputError, FaultyValueError):
            names = [found.name for found in known.read(own) if isinstance(found, Result)]
        for name in names:
            if (first := first_step.setdefault((known.name, name), step)) != step:
                raise file.error(
                    f"both {abridge(first)!r} and {abridge(step)!r} measured {abridge(name)!r}; "
                    "save the output of each alone (`gh run view --log --job ID`), and import "
                    "it with a --testbed or --variant of its own"
                )


def _garbled_lines(file: ResultFile) -> dict[int, str]:
    """Lists the lines with bytes that are not UTF-8, or with what a console made of UTF-8."""
    marks = (*(() if file.is_json else _CONSOLE_GARBLINGS), *(() if file.is_utf8 else _UNDECODED))
    if not marks or not file.mentions(*marks):
        return {}
    return {number: line for number, line in file.whole_lines if any(m in line for m in marks)}


def _read_unless_garbled(
    file: ResultFile, formats: Sequence[Format], options: ImportOptions, garbled: dict[int, str]
) -> list[Reading]:
    """Only a log can have lines that no result depends on."""
    if garbled and any(known.syntax != "log" for known in formats):
        raise _garbling(file, garbled, min(garbled))
    found = [read_as(file, known, options) for known in formats]
    if garbled:
        if line := next(_garbled_results(found, garbled), None):
            raise _garbling(file, garbled, line)
        note = (
            f"{file.label}:{min(garbled)}: this line is not UTF-8, and no result was read from it"
        )
        max(found, key=lambda reading: len(reading.results)).notes.append(note)
    return found


def _garbled_results(found: Sequence[Reading], garbled: dict[int, str]) -> Iterator[int]:
    """Yields those of the garbled lines from which a log's results come."""
    for reading in found:
        yield from (p.line for p in reading.problems if p.line and p.line in garbled)
        for result in reading.results:
            if result.line and result.line in garbled:
                yield result.line
            # A name, a package or a heading can have a line of its own.
            if word := re.search(rf"\w{{0,20}}{_UNDECODED}\w{{0,20}}", repr(result)):
                yield from (number for number, line in garbled.items() if word[0] in line)
                yield min(garbled)


def _garbling(file: ResultFile, garbled: dict[int, str], line: int) -> InvalidInputError:
    return file.error(NOT_UTF8 if _UNDECODED in garbled[line] else _MISREAD_BY_CONSOLE, line)


def _tell_files_apart(readings: Readings) -> None:
    named = [reading for reading in readings.files if reading.format.is_named_by_file]
    for own in named if len(named) > 1 else ():
        suite = PurePath(own.file.label).stem
        own.results = [evolve(r, origin=evolve(r.origin, suite=suite)) for r in own.results]
    files = [reading.results for reading in readings.files]
    namesakes.name_executables(files)
    if shared := namesakes.in_several(files):
        readings.notes.append(
            f"several files have {some_of(shared)}, taken as repetitions; if they are "
            "different benchmarks, import each file with a --suite of its own"
        )
