"""Reads the rows that Ruby's `Benchmark.bm`, `bmbm` and `measure` print, in seconds."""

from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.results import Finding, Origin, Result, Skipped

_ORIGIN = Origin("ruby-benchmark")
_SECONDS = r"[0-9]{1,9}\.[0-9]{6}"
_ROW = lazy_pattern(rf"(?<![0-9]){_SECONDS} +{_SECONDS} +({_SECONDS}) \( *({_SECONDS})\)$")
_RESEMBLES = lazy_pattern(r"[0-9] +[0-9]+[.,][0-9]+ +\(")
_HEADER = lazy_pattern(r" *user +system +total +real$")
_EXCEPTION = lazy_pattern(r"\.rb:[0-9]+:in .* \([A-Z][\w:]*\)$")
_NO_LABEL = "(no label)"


def _recognises(file: ResultFile) -> bool:
    return any(line.endswith(")") and _ROW.search(line) for _, line in file.numbered_lines())


def _read(file: ResultFile) -> Iterator[Finding]:
    is_rehearsal = has_header = was_interrupted = False
    for number, line in enumerate(file.lines, 1):
        row, is_header = _ROW.search(line), _HEADER.match(line) is not None
        label = line[: row.start()].strip() if row else ""
        if is_header or line.startswith("Rehearsal -"):
            is_rehearsal, has_header = not is_header, True
        elif row and (is_rehearsal or label.startswith(">")):
            # A label such as `>total:` marks a sum of other rows.
            yield Skipped()
        elif row and (label or not was_interrupted):
            name = label.removesuffix(":") or _NO_LABEL
            yield Result(name, _ORIGIN, float(row[2]), "s", line=number)
            yield Result(name, _ORIGIN, float(row[1]), "s", metric="cpu_time", line=number)
        elif _RESEMBLES.search(line):
            # What a block prints comes between its label and its times, and spoils the label.
            yield file.unreadable(number, line)
        elif _EXCEPTION.search(line):
            yield file.incomplete(number, line)
        was_interrupted = has_header and bool(line) and not (row or is_header)


FORMATS = (Format("ruby", _recognises, _read, syntax="log"),)
