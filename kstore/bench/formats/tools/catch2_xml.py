"""Reads Catch2's XML reporter, whose times are all in nanoseconds."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Result, Skipped
from kstore.bench.formats.tools.catch2 import ORIGIN, Catch2Run

_ROOT = lazy_pattern(r"<Catch(?:2TestRun)?(?![^\s>])")
_SCOPES = ("TestCase", "Section")


def _recognises(file: ResultFile) -> bool:
    return file.mentions("<Catch") and _ROOT.search(file.text) is not None


def _read(file: ResultFile) -> Iterator[Finding]:
    lines = file.text.split("\n")
    starts = [at for at, line in enumerate(lines) if _ROOT.search(line)]
    for start, end in pairwise([*starts, len(lines)]):
        yield from _Report(file, start).read(lines[start:end])


class _Report:
    """Follows one report as it is parsed, so that a run that was cut short keeps its results."""

    def __init__(self, file: ResultFile, first_line: int) -> None:
        from xml.parsers import expat

        self._file, self._first_line = file, first_line
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._open, self._close
        self._run = Catch2Run(file)
        self._path: list[str] = []
        self._benchmark: dict[str, Node] = {}
        self._skips, self._has_ended = 0, False

    def read(self, lines: Sequence[str]) -> Iterator[Finding]:
        from xml.parsers import expat

        text = "\n".join(lines)
        try:
            # Parsing starts at the root, so a document type and its entities are never read.
            self._parser.Parse(text[text.index("<Catch") :], True)
        except expat.ExpatError as error:
            if not self._has_ended:
                cause = expat.ErrorString(error.code)
                message = f"the XML breaks off here ({cause}), so results may be missing"
                yield self._file.problem(self._line(), message)
        if self._benchmark:
            self._close("BenchmarkResults")
        yield from self._run.findings()
        yield from [Skipped()] * self._skips

    def _line(self) -> int:
        return self._first_line + self._parser.CurrentLineNumber

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        element = Node(attributes, (tag,), self._line())
        if tag in _SCOPES:
            self._path.append(element["name"].text())
        elif tag == "OverallResult" and attributes.get("success") == "false":
            self._run.fail(self._path, self._line())
        elif tag == "Skip":
            self._skips += 1
        elif tag == "BenchmarkResults" or self._benchmark:
            self._benchmark[tag] = element

    def _close(self, tag: str) -> None:
        if tag in _SCOPES:
            self._path.pop()
        elif tag == "BenchmarkResults" and self._benchmark:
            self._run.add(self._path, _result(self._benchmark))
            self._benchmark = {}
        self._has_ended = tag in ("Catch", "Catch2TestRun")


def _result(elements: dict[str, Node]) -> Result:
    benchmark, absent = elements["BenchmarkResults"], Node(None)
    name = benchmark["name"].text()
    if "mean" not in elements:
        message = elements.get("failed", absent)["message"].optional_text()
        return Result(name, ORIGIN, status=CRASHED, message=message)
    mean = elements["mean"]
    # Without analysis, the level is 0 and the deviation is a placeholder.
    level = mean["ci"].optional_number()
    spread = {"std": elements.get("standardDeviation", absent)["value"]} if level else {}
    if level == 0.95:
        spread |= {"ci95_low": mean["lowerBound"], "ci95_high": mean["upperBound"]}
    return Result(
        name,
        ORIGIN,
        mean["value"].number(),
        "ns",
        statistic="mean",
        line=benchmark.line,
        count=benchmark["samples"].count(),
        spread={statistic: node.optional_number() for statistic, node in spread.items()},
    )


FORMATS = (Format("catch2-xml", _recognises, _read, syntax="log"),)
