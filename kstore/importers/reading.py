"""Reads files into results that have their final units and directions."""

from collections.abc import Iterable
from pathlib import PurePath

from attrs import define, evolve, field

from kstore.importers.detection import FORMATS, detect, format_named, is_companion
from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.options import ImportOptions
from kstore.importers.quantities import normalised, unit_of
from kstore.importers.results import PASSED, Note, Result
from kstore.model.errors import InputError, InvalidInputError, Problem, abridge
from kstore.rules.name_patterns import ByName, names_of, parse_direction


@define
class Reading:
    file: ResultFile
    format: Format
    results: list[Result] = field(factory=list)
    skipped: int = 0
    repeats: int = 0
    problems: list[Problem] = field(factory=list)
    notes: list[str] = field(factory=list)


@define
class Readings:
    files: list[Reading] = field(factory=list)
    companions: list[ResultFile] = field(factory=list)
    """Files that describe results, such as a trace's definition."""
    notes: list[str] = field(factory=list)


def read_files(files: Iterable[ResultFile], options: ImportOptions) -> Readings:
    name = options.get("format")
    chosen = format_named(name) if name else None
    readings = Readings()
    for file in files:
        detected = detect(file) if file.is_json or not chosen else []
        if not detected and is_companion(file):
            readings.companions.append(file)
        elif chosen or detected:
            readings.files += (_read(file, k, options) for k in ([chosen] if chosen else detected))
        elif file.found_in_folder:
            readings.notes.append(f"{file.label} is in no known format, and was left out")
        else:
            raise file.error(_unknown_format(file))
    if readings.companions and not readings.files:
        raise readings.companions[0].error(
            "holds no results; it describes them, so import it with the file that has them"
        )
    if not readings.files:
        raise InputError("found no file of results to import")
    _tell_plots_apart(readings)
    return readings


def _tell_plots_apart(readings: Readings) -> None:
    """Triton writes a file a plot, with the same columns. Only its name says what was measured."""
    plots = [reading for reading in readings.files if reading.format.name == "triton-csv"]
    for plot in plots if len(plots) > 1 else ():
        suite = PurePath(plot.file.label).stem
        plot.results = [evolve(r, origin=evolve(r.origin, suite=suite)) for r in plot.results]


def _read(file: ResultFile, known: Format, options: ImportOptions) -> Reading:
    reading = Reading(file, known)
    directions = ByName(options.get("better"), parse_direction)
    with file.naming_faults():
        for entry in known.read(file):
            if isinstance(entry, Result):
                completed = _completed(entry, reading, options.get("unit"), directions)
                reading.results.append(normalised(completed))
                continue
            if isinstance(entry, Note):
                reading.notes.append(f"{file.label}: {entry.text}")
                continue
            reading.skipped += 1
            reading.repeats += entry.is_repeat
            if entry.problem is not None:
                reading.problems.append(entry.problem)
    if not reading.results:
        empty = Problem(file.label, None, "", f"holds no results (read as {known.name})")
        raise InvalidInputError([*reading.problems, empty])
    return reading


def _completed(
    result: Result, reading: Reading, default_unit: str | None, directions: ByName[str]
) -> Result:
    """With the unit and the direction that the file left open."""
    known = reading.format
    # A named metric without a unit is a counter of the tool's, which `--unit` is not about.
    is_counter = result.metric and not known.is_untyped
    unit = result.unit or (default_unit if default_unit and not is_counter else "")
    kind = unit_of(unit)
    by_unit = kind.better if known.units_give_direction else None
    names = names_of(result.name, result.metric or kind.metric, kind.token)
    # A tool's own times and rates keep their direction when `--better` is given for other metrics.
    fallbacks = (directions.default, by_unit) if known.is_untyped else (by_unit, directions.default)
    better = directions.specific(*names) or result.better or fallbacks[0] or fallbacks[1]
    if known.is_untyped and result.status == PASSED and result.value is not None:
        name = abridge(result.name)
        if not unit and known.syntax != "json":
            raise reading.file.error(
                f"the file gives no unit for {name!r}; add --unit (such as ms or GB/s), "
                "and --better unless that is a time, a size or a rate"
            )
        if better is None:
            raise reading.file.error(
                f"the file does not say whether more or less is better for {name!r}; "
                "add --better lower or --better higher (or --better 'PATTERN=higher')"
            )
    # A failure has no unit. Taken as a time's, it is listed beside its benchmark's group.
    return evolve(
        result, unit=unit, better=better or ("lower" if result.value is None else "unknown")
    )


def _unknown_format(file: ResultFile) -> str:
    if not file.text.strip():
        return "the file is empty, so it holds no results"
    if '"apiVersion"' in file.text or "apiVersion:" in file.text:
        return "this holds manifests, not a tool's results; use `kstore add`"
    names = ", ".join(sorted(known.name for known in FORMATS))
    return f"found no results in a known format; name one with --from ({names})"
