"""Finds the results in a log that none of its formats reads, so that they can be reported."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.formats import FORMATS, console_time
from kstore.model.errors import InvalidInputError, Problem

_MOST_SHAPES = 100
_MOST_PREFIXES = 10
_PREFIX = r"(?m)^[^\s\d][^\n\t|]{0,80}?[:|>\]] "
_DOCUMENT = r'(?m)^(?:window\.BENCHMARK_DATA ?= ?)?((?:\[\s{0,200})?\{\s{0,200}"[^"\n]{0,200}")'


def json_results_in(file: ResultFile) -> Iterator[Problem]:
    """Reports each JSON document in a known format that a log has among its other lines.

    Programs also log in JSON, so of the documents with one first key only the first is judged.
    """
    if file.is_json or not file.mentions('":'):
        return
    from json import JSONDecoder

    text, seen, end = file.text, set[str](), 0
    for start in re.finditer(_DOCUMENT, text):
        if start.start() < end or start[1] in seen or len(seen) == _MOST_SHAPES:
            continue
        seen.add(start[1])
        with suppress(ValueError, RecursionError):
            end = JSONDecoder().raw_decode(text, start.start(1))[1]
            if name := _format_of(text[start.start() : end]):
                message = f"JSON of {name} is not read among other text; save it as its own file"
                yield Problem(file.label, text.count("\n", 0, start.start()) + 1, "", message)


def results_behind_prefixes(file: ResultFile, formats: Sequence[Format]) -> Iterator[Problem]:
    """Reports a tool's output that a task runner has hidden by putting a name before each line.

    The name is not removed, since it may be all that tells two packages' benchmarks apart.
    """
    if file.is_json or any(known.syntax != "log" for known in formats):
        return
    # Any program's own log can have lines that look like console.time's.
    passed_over = {console_time.read, *(known.read for known in formats)}
    unread = [known for known in FORMATS if known.syntax == "log" and known.read not in passed_over]
    for prefix, count in Counter(re.findall(_PREFIX, file.text)).most_common(_MOST_PREFIXES):
        if count < 2:
            break
        start = prefix.rstrip()
        own = {n: line for n, line in enumerate(file.text.split("\n"), 1) if line.startswith(start)}
        hidden = ResultFile("\n".join(line[len(prefix) :] for line in own.values()).encode(), "")
        if name := next((known.name for known in unread if known.recognises(hidden)), None):
            message = f"the output of {name} is not read while its lines start with {prefix!r}"
            yield Problem(file.label, min(own), "", f"{message}; save it without that")


def timers_in(file: ResultFile, formats: Sequence[Format]) -> Iterator[str]:
    """Notes the lines that would be `console.time`'s if they were not in another tool's log."""
    is_log = all(known.syntax == "log" and known.read is not console_time.read for known in formats)
    if is_log and (line := console_time.first_timer(file)):
        yield (
            f"{file.label}:{line}: lines like this are left out beside another tool's results; "
            "if console.time printed them, import the file again with --from console-time"
        )


def _format_of(document: str) -> str | None:
    file = ResultFile(document.encode(), "")
    with suppress(InvalidInputError):
        return next((k.name for k in FORMATS if k.syntax == "json" and k.recognises(file)), None)
    return None
