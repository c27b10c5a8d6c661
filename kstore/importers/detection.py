"""Finds the formats that a file is in. Content decides, never the file's name."""

from collections.abc import Iterable
from contextlib import suppress

from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.formats import FORMATS, plugged_in
from kstore.model.errors import InputError, InvalidInputError, abridge, suggest


def format_named(name: str) -> Format:
    by_name = {known.name: known for known in FORMATS}
    if name not in by_name:
        by_name = {known.name: known for known in plugged_in()} | by_name
    if name not in by_name:
        hint = suggest(name, by_name) or f"; the formats are {', '.join(sorted(by_name))}"
        raise InputError(f"unknown format {abridge(name)!r}{hint}")
    return by_name[name]


def detect(file: ResultFile, strict: bool = True, ask_packages: bool = True) -> list[Format]:
    """A log can hold the output of several tools. Other packages are asked only if none fits.

    A file that starts as JSON and is neither that nor a known log is an error, if `strict`.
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
        return _fitting(file, plugged_in(), file.is_json)


def why_unknown(file: ResultFile) -> str:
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
    from kstore.manifests.sources import read_entries

    with suppress(InputError):
        return bool(read_entries(file.stream()))
    return not detect(file, strict=False)


def _could_be_json_results(file: ResultFile) -> bool:
    """Tells whether the file, but for its stray bytes, is in a known format or is broken anyway."""
    mended = ResultFile(file.text.encode(), file.label)
    with suppress(InvalidInputError):
        return bool(_fitting(mended, FORMATS, True))
    return True


def _fitting(file: ResultFile, candidates: Iterable[Format], is_json: bool) -> list[Format]:
    found: list[Format] = []
    for known in candidates:
        is_wanted = (known.syntax == "json") == is_json and not any(
            other.read is known.read or other.syntax == known.syntax != "log" for other in found
        )
        if is_wanted and not (found and known.is_last_resort) and known.recognises(file):
            found.append(known)
    return found


def is_companion(file: ResultFile) -> bool:
    with file.naming_faults():
        return file.is_json and any(k.is_companion and k.is_companion(file) for k in FORMATS)
