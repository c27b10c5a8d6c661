"""Reads what `vitest bench` writes with `--outputJson`, and the tables that it prints."""

from collections.abc import Iterator

from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.formats.figures import interval
from kstore.importers.nodes import Node
from kstore.importers.patterns import lazy_pattern
from kstore.importers.quantities import parse_number
from kstore.importers.results import CRASHED, Finding, Origin, Result, Skipped

_ORIGIN = Origin("vitest")
_HEADER = lazy_pattern(r" *name +hz +min +max +mean .*rme +samples$")
_ROW = lazy_pattern(
    r"(?<! ) +([0-9,.]+)(?: +[0-9,.]+){7} +[^\s0-9]{1,4}([0-9,.]+)% +([0-9]{1,12})\b"
)
_TITLE = lazy_pattern(r" *\S+ (.*?)(?: \([0-9]+\))?(?: [0-9]+ms)?")
_WINNER = lazy_pattern(r"  (\S.*?) - (\S.*)")
_UNMEASURED = lazy_pattern(r" +NaNx faster than (.+)")


def recognises(file: ResultFile) -> bool:
    return file.json.has("files") and file.json["files"].first().has("filepath", "groups")


def is_console(file: ResultFile) -> bool:
    return file.mentions(" rme ") and any(_HEADER.match(line) for line in file.lines)


def read(file: ResultFile) -> Iterator[Finding]:
    # A group's name starts with its file's relative path, and `filepath` differs between hosts.
    for source in file.json["files"]:
        for group in source["groups"]:
            for benchmark in group["benchmarks"]:
                yield _result(f"{group['fullName'].text()} > {benchmark['name'].text()}", benchmark)


def _result(name: str, benchmark: Node) -> Result:
    if not benchmark.has("mean"):
        return Result(name, _ORIGIN, status=CRASHED, message="the report has no times for it")
    mean = benchmark["mean"].number()
    return Result(
        name,
        _ORIGIN,
        mean,
        "ms",
        statistic="mean",
        samples=benchmark["samples"].optional_numbers(),
        count=benchmark["sampleCount"].count(),
        spread={"std": benchmark["sd"].optional_number()}
        | interval(mean, benchmark["rme"].optional_text() or ""),
    )


def read_console(file: ResultFile) -> Iterator[Finding]:
    tables: dict[tuple[str, ...], int] = {}
    for at, line in enumerate(file.lines):
        if _HEADER.match(line):
            title = _TITLE.fullmatch(file.lines[at - 1]) if at else None
            table = (title[1] if title else "", *_rows(file, at + 1))
            # The table of a file's own benchmarks is printed twice.
            if tables.setdefault(table, at) == at:
                yield from _table(file, table[0], table[1:], at + 2)
            else:
                yield from [Skipped(is_repeat=True)] * (len(table) - 1)
    yield from _summary(file, {table[0] for table in tables})


def _rows(file: ResultFile, start: int) -> Iterator[str]:
    for at in range(start, len(file.lines)):
        line = file.lines[at]
        if _HEADER.match(line) or not (line.lstrip().startswith("·") or _ROW.search(line)):
            return
        yield line


def _table(file: ResultFile, group: str, rows: tuple[str, ...], first: int) -> Iterator[Finding]:
    for number, line in enumerate(rows, first):
        row = _ROW.search(line)
        # The columns of times have four decimals of a millisecond, so only the rate is exact.
        rate = parse_number(row[1]) if row else None
        if row is None or rate is None:
            yield file.unreadable(number, line)
        elif line.endswith("(baseline)"):
            yield Skipped()
        else:
            name = " > ".join(filter(None, (group, line[: row.start()].strip().partition(" ")[2])))
            spread = interval(rate, row[2])
            yield Result(
                name, _ORIGIN, rate, "ops/s", "mean", count=int(row[3]), spread=spread, line=number
            )


def _summary(file: ResultFile, printed: set[str]) -> Iterator[Finding]:
    """Finds failures. When a benchmark throws, its group has no table, and only this names it."""
    group, has_begun = "", False
    for number, line in enumerate(file.lines, 1):
        has_begun = has_begun or line.split() == ["BENCH", "Summary"]
        if has_begun and (winner := _WINNER.fullmatch(line)):
            group = winner[2]
        elif group and (failed := _UNMEASURED.fullmatch(line)):
            yield Result(f"{group} > {failed[1]}", _ORIGIN, status=CRASHED)
            if group not in printed:
                printed.add(group)
                yield file.incomplete(number, f"{group} has no table")


FORMATS = (
    Format("vitest", recognises, read),
    Format("vitest-console", is_console, read_console, syntax="log"),
)
