"""Reads the lines that Dart's benchmark_harness prints."""

from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.results import Finding, Origin, Result
from kstore.core.model.conversions import parse_number, token_of

_ORIGIN = Origin("benchmark_harness")
_TIME = lazy_pattern(r"\(RunTime\): \S+ us\.?$")
_SCORE = lazy_pattern(r"(?<=\S)\(([A-Z]\w*)\): ([-0-9]\S*|NaN|Infinity)(?: (\S+))?$")
_FLUTTER = lazy_pattern(r"^(?:I/flutter \( *[0-9]+\)|flutter): ")
_COSTS = ("CpuCycles", "MajorPageFaults")


def _recognises(file: ResultFile) -> bool:
    return file.mentions("(RunTime)") and any(_TIME.search(line) for line in file.lines)


def _read(file: ResultFile) -> Iterator[Finding]:
    for number, line in enumerate(file.lines, 1):
        score = _SCORE.search(line)
        value = parse_number(score[2]) if score else None
        if score and value is not None and (score[1] != "RunTime" or _TIME.search(line)):
            yield Result(
                _FLUTTER.sub("", line[: score.start()]).strip(),
                _ORIGIN,
                value,
                (score[3] or "").removesuffix("."),
                statistic="mean",
                metric=None if score[1] == "RunTime" else token_of(score[1]),
                better="lower" if score[1] in _COSTS else None,
                line=number,
            )
        elif score or "(RunTime):" in line:
            yield file.unreadable(number, line)
        elif line.startswith("Unhandled exception:"):
            yield file.incomplete(number, line)


FORMATS = (Format("dart", _recognises, _read, syntax="log"),)
