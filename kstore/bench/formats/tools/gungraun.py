"""Reads the counts that gungraun prints, and those of its forerunners iai-callgrind and iai."""

import re
from collections.abc import Iterator

from kstore.bench.formats.equivalents import without_arguments
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result, Skipped
from kstore.core.model.conversions import parse_number, token_of

_ORIGIN = Origin("gungraun")
# Valgrind simulates the processor, so its counts have no noise.
_EXACT = {"exact": "true"}
_NAME = lazy_pattern(r"\w+(?:::\w+)+(?: .*)?")
_TOOL = lazy_pattern(r"  =+ ([A-Z][A-Z -]*?) =+$")
_COUNT = lazy_pattern(r"  (\w[^:|]{0,60}?)(?: \[(\S+)\])?: +([^\s|]+)\|(\S+)")
_NOT_COUNTS = ("Baselines", "Command", "Details")
_ERROR = lazy_pattern(r"\b(?:gungraun|iai_callgrind)_runner: Error\b")
_IAI_COUNT = lazy_pattern(
    r"  (Instructions|(?:L1|L1 Data|L2|RAM) (?:Accesses|Hits)|Total read\+write|Estimated Cycles):"
    r" +([^\s|]+)(?: +\(.*)?"
)

# The JSON and the text spell these differently. The keys are in lower case, without separators.
_METRICS = {
    "ir": "instructions",
    "l2hits": "ll_hits",
    "totalrw": "total_read_write",
    **{
        metric.replace("_", ""): metric
        for metric in (
            *("l1_hits", "ll_hits", "ram_hits", "total_read_write"),
            *("ll_hit_rate", "ll_miss_rate", "lli_miss_rate", "lld_miss_rate"),
            *("at_t_gmax_bytes", "at_t_gmax_blocks", "at_t_end_bytes", "at_t_end_blocks"),
        )
    },
}
_UNITS = {"instructions": "instructions", "cycles": "cycles", "bytes": "B", "rate": "%"}


def _recognises(file: ResultFile) -> bool:
    return file.mentions("|") and any(_is_count(line) for _, line in file.numbered_lines())


def _is_count(line: str) -> bool:
    return line.endswith((")", "]")) and _COUNT.match(line) is not None


def _is_iai(file: ResultFile) -> bool:
    if not file.mentions("Estimated Cycles"):
        return False
    labels = {count[1] for line in file.lines if (count := _IAI_COUNT.fullmatch(line))}
    return {"Instructions", "Estimated Cycles"} <= labels


def counted(name: str, tool: str, label: str, value: float, unit: str | None = None) -> Result:
    """Makes the result of one count of one of Valgrind's tools, or of perf."""
    squashed = re.sub(r"[^a-z0-9]", "", label.lower())
    metric = _METRICS.get(squashed) or token_of(label.replace("/", " "))
    # A hit in a farther cache is a miss in a nearer one, so that share has no direction.
    better = None if metric == "ll_hit_rate" else "higher" if metric == "l1_hit_rate" else "lower"
    return Result(
        name,
        _ORIGIN,
        value,
        unit or _UNITS.get(metric.rpartition("_")[2], ""),
        metric=metric if tool.lower() == "callgrind" else f"{token_of(tool.lower())}_{metric}",
        better=better or "unknown",
        labels={} if tool.lower() == "perf" else _EXACT,
    )


def _read(file: ResultFile) -> Iterator[Finding]:
    name, tool = "", "callgrind"
    # With several threads or processes the total comes last, and replaces their own counts.
    counts: dict[tuple[str, str], Result] = {}
    # A comparison reads `rival|own`. It repeats the counts, unless only comparisons are printed.
    is_comparison = is_repeat = False
    for number, line in enumerate(file.lines, 1):
        if _NAME.fullmatch(line):
            yield from counts.values()
            name, tool, counts = without_arguments(line), "callgrind", {}
            is_comparison = is_repeat = False
        elif line.startswith("  Comparison with "):
            is_repeat = is_repeat if is_comparison else bool(counts)
            is_comparison = True
        elif is_repeat and line.startswith(" "):
            continue
        elif title := _TOOL.match(line):
            tool = title[1]
        elif line.startswith("  ## "):
            counts = {key: result for key, result in counts.items() if key[0] != tool}
        elif (count := _COUNT.match(line)) and count[1] not in _NOT_COUNTS:
            figure = count[4 if is_comparison else 3]
            value = parse_number(figure)
            if figure == "N/A" or (is_comparison and (tool, count[1]) in counts):
                yield Skipped()
            elif value is None or not name or (tool, count[1]) in counts:
                yield file.unreadable(number, line)
            else:
                counts[tool, count[1]] = counted(name, tool, count[1], value, count[2])
        elif _ERROR.search(line) and name and not counts:
            yield Result(name, _ORIGIN, status=CRASHED, message=line.strip())
            yield file.incomplete(number, line)
            name = ""
    yield from counts.values()


def _read_iai(file: ResultFile) -> Iterator[Finding]:
    origin, name = Origin("iai"), ""
    for number, line in enumerate(file.lines, 1):
        count = _IAI_COUNT.fullmatch(line)
        if count is None:
            if "panicked at" in line:
                yield file.incomplete(number, line)
            name = line if line[:1].strip() else name
        elif name and (value := parse_number(count[2])) is not None:
            metric = token_of(count[1].replace("+", " "))
            unit = _UNITS.get(metric.rpartition("_")[2], "")
            yield Result(name, origin, value, unit, metric=metric, better="lower", labels=_EXACT)
        else:
            yield file.unreadable(number, line)


FORMATS = (
    Format("gungraun", _recognises, _read, syntax="log"),
    Format("iai", _is_iai, _read_iai, syntax="log"),
)
