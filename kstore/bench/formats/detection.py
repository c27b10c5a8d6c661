"""Finds the formats that a file is in. Its content decides, never its name.

Other packages add formats through the entry point group `kstore.formats`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.results import Finding, Origin, Result
from kstore.bench.formats.tools import FORMATS
from kstore.core.model.errors import (
    FaultyValueError,
    InputError,
    InvalidInputError,
    KstoreError,
    abridge,
    suggest,
)

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_GROUP = "kstore.formats"


def format_named(name: str) -> Format:
    """Finds the format that `--from` names."""
    by_name = {known.name: known for known in FORMATS}
    if name not in by_name:
        by_name = {known.name: known for known in _plugged_in()} | by_name
    if name not in by_name:
        hint = suggest(name, by_name) or f"; the formats are {', '.join(sorted(by_name))}"
        raise InputError(f"unknown format {abridge(name)!r}{hint}")
    return by_name[name]


def detect(file: ResultFile, strict: bool = True, ask_packages: bool = True) -> list[Format]:
    """Lists the formats that fit. There can be several, since a log can be of several tools.

    Other packages are asked only if no built-in format fits. With `strict`, a file that starts as
    JSON and is neither that nor a known log is an error.
    """
    try:
        with file.naming_faults():
            found = _fitting(file, FORMATS, file.is_json)
    except InvalidInputError:
        logs = _fitting(file, (known for known in FORMATS if known.syntax == "log"), False)
        # A stray byte in an unrelated file does not stop the import of its folder.
        if logs or not strict or (file.found_in_folder and not _could_be_json_results(file)):
            file.is_json = False
            return logs
        raise
    with file.naming_faults():
        if found or not ask_packages or is_companion(file):
            return found
        return _fitting(file, _plugged_in(), file.is_json)


def why_unknown(file: ResultFile) -> str:
    """Explains to the user why no format fits."""
    if not file.text.strip():
        return "the file is empty, so it holds no results"
    if holds_manifests(file):
        return "this holds manifests, not a tool's results; use `kstore add`"
    for name, lack in near_misses(file):
        return f"found no results in a known format. Read as {name}, {lack}"
    names = ", ".join(sorted({known.name for known in FORMATS}))
    return (
        "found no results in a known format; save the tool's output alone, with no job's name "
        f"before its lines, or name a format with --from ({names})"
    )


def near_misses(file: ResultFile) -> list[tuple[str, str]]:
    """Lists the formats that the file comes close to, and what it lacks for each."""
    lacks = ((known.name, known.lacks(file)) for known in FORMATS if known.lacks)
    return [] if file.is_json else [(name, lack) for name, lack in lacks if lack]


def holds_manifests(file: ResultFile) -> bool:
    """Tells whether `add` would find a manifest in the file.

    A log that only quotes one holds none.
    """
    if not file.mentions("apiVersion"):
        return False
    from kstore.core.manifests.sources import read_entries

    with suppress(InputError):
        return bool(read_entries(file.stream()))
    return not detect(file, strict=False)


def is_companion(file: ResultFile) -> bool:
    """Tells whether the file only describes results, as a trace's definition does."""
    with file.naming_faults():
        return file.is_json and any(k.is_companion and k.is_companion(file) for k in FORMATS)


def _fitting(file: ResultFile, candidates: Iterable[Format], is_json: bool) -> list[Format]:
    found: list[Format] = []
    for known in candidates:
        is_wanted = (known.syntax == "json") == is_json and not any(
            other.read is known.read or other.syntax == known.syntax != "log" for other in found
        )
        if is_wanted and not (found and known.is_last_resort) and known.recognises(file):
            found.append(known)
    return found


def _could_be_json_results(file: ResultFile) -> bool:
    """Tells whether the file, but for its stray bytes, is in a known format or is broken anyway."""
    mended = ResultFile(file.text.encode(), file.label)
    with suppress(InvalidInputError):
        return bool(_fitting(mended, FORMATS, True))
    return True


@cache
def _plugged_in() -> Sequence[Format]:
    """Reads the entry points, which takes long enough to be left until no built-in format fits."""
    from importlib.metadata import entry_points

    points = sorted(entry_points(group=_GROUP), key=lambda point: (point.name, point.value))
    return [known for point in points for known in _loaded(point)]


def _loaded(point: "EntryPoint") -> list[Format]:
    package = f" of the package {point.dist.name}" if point.dist else ""
    plug_in = f"the format {point.name!r}{package}"
    try:
        with _blaming(f"{plug_in} cannot be loaded"):
            known = point.load()
            if not isinstance(known, Format):
                raise TypeError(f"{point.value} is not a kstore.Format")
    except (KstoreError, FaultyValueError) as error:
        return _broken(point.name, f"{error}; mend or uninstall it, or name a format with --from")

    def recognises(file: ResultFile) -> bool:
        with _blaming(f"{file.label}: {plug_in} failed"):
            return known.recognises(file)

    def read(file: ResultFile) -> Iterator[Finding]:
        with _blaming(f"{file.label}: {plug_in} failed"):
            yield from map(_checked, known.read(file))

    return [replace(known, recognises=recognises, read=read)]


def _broken(name: str, message: str) -> list[Format]:
    """Puts off the error until the format is needed, so that `--from` still reaches the others."""

    def refuse(file: ResultFile) -> NoReturn:
        raise InputError(message)

    return [Format(name, refuse, refuse), Format(name, refuse, refuse, syntax="log")]


def _checked(finding: object) -> Finding:
    if not isinstance(finding, Finding):
        raise TypeError(f"`read` gave a {type(finding).__name__}, not a kstore.Result")
    if isinstance(finding, Result):
        texts = (finding.name, finding.unit, finding.statistic)
        if not isinstance(finding.origin, Origin) or not all(isinstance(t, str) for t in texts):
            raise TypeError("a result needs an Origin, and text as its name, unit and statistic")
        for number in (finding.value, *finding.samples, *finding.spread.values()):
            if number is not None and type(number) not in (int, float):
                raise TypeError(f"{finding.name!r} has {number!r}, which is no int or float")
    return finding


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """Names the package in an error of its own. One about the user's file passes unchanged."""
    try:
        yield
    except (KstoreError, FaultyValueError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{culprit}: {type(error).__name__}: {abridge(str(error), 300)}"
        ) from error
