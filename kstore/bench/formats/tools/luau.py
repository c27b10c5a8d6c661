"""Reads what Luau's `bench.py` prints: a line for each result, then a table of them all."""

import re
from collections import Counter
from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import NUMBER, Format, lazy_pattern
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result, Skipped

_ORIGIN = Origin("benchmarkluau")
_SUCCESS = lazy_pattern(rf"SUCCESS: (.{{1,500}}?): +({NUMBER})ms \+/- +({NUMBER})% on (.+)")
_COMPARISON = lazy_pattern(r" \( *[-+][0-9.]+%, [a-z ]*\)$")
_FAILED = lazy_pattern(r"FAILED:  '(.{1,1000}?)' on '(.+)'")
_ROW = lazy_pattern(rf"([^|]+)\| +{NUMBER}ms +\| +({NUMBER})ms +\| +({NUMBER})% +\| ([^|]+)")


def _recognises(file: ResultFile) -> bool:
    return file.mentions("% on ", "StdDev%") and any(
        _SUCCESS.search(line) or _ROW.match(line) for line in file.lines
    )


def _read(file: ResultFile) -> Iterator[Finding]:
    printed: Counter[tuple[str, float | None]] = Counter()
    for number, line in enumerate(file.lines, 1):
        if found := _SUCCESS.search(line):
            result = _result(*found.groups())
            printed[result.name, result.value] += 1
            yield result
        elif found := _ROW.match(line):
            result = _result(*found.groups())
            printed[result.name, result.value] -= 1
            yield Skipped(is_repeat=True) if printed[result.name, result.value] >= 0 else result
        elif found := _FAILED.search(line):
            # A script that fails never says its name, so only its path is known.
            name, is_path = re.subn(r"\.luau?$", "", found[1])
            name = _last_part(name) if is_path else name
            yield Result(name, _ORIGIN, parameters={"vm": _last_part(found[2])}, status=CRASHED)
        elif line.startswith("SUCCESS:"):
            yield file.unreadable(number, line)


def _result(name: str, milliseconds: str, percent: str, vm: str) -> Result:
    mean = float(milliseconds)
    return Result(
        name.strip(),
        _ORIGIN,
        mean,
        "ms",
        statistic="mean",
        parameters={"vm": _COMPARISON.sub("", vm).strip()},
        # It is a confidence interval if SciPy was installed, and a deviation otherwise.
        spread={"range": mean * float(percent) / 100},
    )


def _last_part(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


FORMATS = (Format("benchmarkluau", _recognises, _read, syntax="log"),)
