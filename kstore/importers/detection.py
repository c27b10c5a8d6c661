"""Finds the formats that a file is in. Content decides, never the file's name."""

from collections.abc import Iterable, Sequence

from kstore.importers import formats
from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.formats import (
    asv,
    gab_comment,
    gab_json,
    gbench,
    go,
    hyperfine,
    jmh,
    julia,
    kernelbench,
    nvbench,
    pyperf,
    pytest_benchmark,
    rust,
    tables,
    traces,
)
from kstore.model.errors import InputError, abridge, suggest

_MODULES = (
    gab_json,
    traces,
    nvbench,
    pytest_benchmark,
    pyperf,
    gbench,
    asv,
    hyperfine,
    jmh,
    julia,
    kernelbench,
    gab_comment,
    rust,
    go,
    tables,
)
FORMATS: Sequence[Format] = [known for known in formats.FORMATS if isinstance(known, Format)] or [
    known for module in _MODULES for known in module.FORMATS
]


def plugged_in() -> Sequence[Format]:
    return getattr(formats, "plugged_in", tuple)()


def format_named(name: str) -> Format:
    by_name = {known.name: known for known in FORMATS}
    if name not in by_name:
        by_name = {known.name: known for known in plugged_in()} | by_name
    if name not in by_name:
        hint = suggest(name, by_name) or f"; the formats are {', '.join(sorted(by_name))}"
        raise InputError(f"unknown format {abridge(name)!r}{hint}")
    return by_name[name]


def detect(file: ResultFile) -> list[Format]:
    """A log can hold the output of several tools. Other packages are asked only if none fits."""
    with file.naming_faults():
        return fitting(file, FORMATS) or ([] if is_companion(file) else fitting(file, plugged_in()))


def fitting(file: ResultFile, candidates: Iterable[Format]) -> list[Format]:
    found: list[Format] = []
    for known in candidates:
        is_wanted = (known.syntax == "json") == file.is_json and not any(
            other.read is known.read or other.syntax == known.syntax != "log" for other in found
        )
        if is_wanted and known.recognises(file):
            found.append(known)
    return found


def is_companion(file: ResultFile) -> bool:
    with file.naming_faults():
        return file.is_json and any(k.is_companion and k.is_companion(file) for k in FORMATS)
