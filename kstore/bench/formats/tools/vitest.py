"""Reads the JSON reports of `vitest bench`, and the tables that it prints.

Up to version 4, benchmarks lie in groups. From version 5 they run inside tests.
"""

import math
import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise

from attrs import evolve

from kstore.bench.formats.equivalents import with_plain_project
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, interval, lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Origin, Result, Skipped
from kstore.core.model.conversions import parse_number

_ORIGIN = Origin("vitest")
_HEADER = lazy_pattern(r" *name +hz +min +max +mean .*rme +samples$")
_ROW = lazy_pattern(
    r"(?<! ) +([0-9,.]+)(?: +[0-9,.]+){7} +[^\s0-9]{1,4}([0-9,.]+)% +([0-9]{1,12})\b"
)
_TITLE = lazy_pattern(r" *\S+ (.*)")
_TIMED = lazy_pattern(r"(.*) ([0-9]{1,12})ms")
_SLOW_MILLISECONDS = 300
"""vitest adds its duration to the title of a group that took longer than this."""
_BRANCH = lazy_pattern(r" +([^\x00-\x7f]\S{0,2}|\?{1,3}) (.+)")
_AFTER_FILE = lazy_pattern(r" \([0-9]+ tests?\b[^()]*\)[^()]*$")
_AFTER_GROUP = lazy_pattern(r" \([0-9]+\)$")
_AFTER_TEST = lazy_pattern(r" [0-9]+ms(?: \(re\w+ x[0-9]+\)){0,2}(?: [0-9]+ MB heap used)?$")
_BENCH_PROJECT = lazy_pattern(r"\|(?:bench|[^|]* \(bench\))\| ")
_WINNER = lazy_pattern(r"(\|[^|]+\| )?\S.{0,500}? - (\S+\.\w+(?: > .*)?)")
_UNMEASURED = lazy_pattern(r" +NaNx faster than (.+)")


def _recognises(file: ResultFile) -> bool:
    return file.json.has("files") and file.json["files"].first().has("filepath", "groups")


def _is_test_report(file: ResultFile) -> bool:
    return file.json.has("numTotalTests", "testResults") and any(
        test["benchmarks"] for own in file.json["testResults"] for test in own["assertionResults"]
    )


def _is_console(file: ResultFile) -> bool:
    return file.mentions(" rme ") and any(_HEADER.match(line) for line in file.lines)


def _read(file: ResultFile) -> Iterator[Finding]:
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
        count=(benchmark["sampleCount"] or benchmark["samplesCount"]).count(),
        spread={"std": benchmark["sd"].optional_number()}
        | interval(mean, benchmark["rme"].optional_text() or ""),
    )


def _read_test_report(file: ResultFile) -> Iterator[Finding]:
    sources = list(file.json["testResults"])
    # The paths are absolute, so a folder counts only where it tells two files apart.
    paths = [source["name"].text().replace("\\", "/") for source in sources]
    shared = posixpath.commonprefix(paths).rfind("/") + 1
    for source, path in zip(sources, paths, strict=True):
        if source["message"]:
            yield file.problem(None, f"{path[shared:]} failed, so results may be missing")
        for test in source["assertionResults"]:
            for found in _test(posixpath.basename(path), test):
                yield (
                    evolve(found, executable=path[shared:]) if isinstance(found, Result) else found
                )


def _test(source: str, test: Node) -> Iterator[Finding]:
    title = " > ".join((source, *(own.text() for own in (*test["ancestorTitles"], test["title"]))))
    tasks = [task for benchmark in test["benchmarks"] for task in benchmark["tasks"]]
    has_failed = test["status"].value == "failed"
    if has_failed and not tasks:
        yield _failure(title)
    for task in tasks:
        name = f"{title} > {task['name'].text()}"
        if task["fromStore"]:
            yield Skipped()
        else:
            yield _failure(name) if has_failed else _result(name, task["latency"])


def _failure(name: str) -> Result:
    return Result(name, _ORIGIN, status=CRASHED, message="its test failed")


def _read_console(file: ResultFile) -> Iterator[Finding]:
    lines = file.lines
    tables: dict[tuple[str, ...], int] = {}
    branches: list[re.Match[str]] = []
    failed: dict[str, None] = {}
    summary = list(_summary(file))
    listed = {group for _, group, _ in summary}
    titles = {_title(line) for line, header in pairwise(lines) if _HEADER.match(header)}
    timed_groups = {found[1] for found in map(_TIMED.fullmatch, titles) if found}
    for at, line in enumerate(lines):
        if branch := _BRANCH.fullmatch(line):
            branches = [*_above(branches, line), branch]
            if branch[1] == "×" and _BENCH_PROJECT.match(test := _test_title(branches)):
                failed[test] = None
        if not _HEADER.match(line):
            continue
        rows = list(_rows(file, at))
        # Only the tables of version 5 have no bullets.
        if rows and _indent(rows[0]) >= _indent(line) and not rows[0].startswith("· "):
            path = _above(branches, line)
            test = _test_title(path)
            failed.pop(test, None)
            has_failed = path and path[-1][1] == "×"
            for found in _table(file, test, rows, at + 2, has_bullets=False):
                yield _failure(found.name) if isinstance(found, Result) and has_failed else found
            continue
        group = _group_name(file, at, rows, listed, timed_groups)
        # The table of a file's own benchmarks is printed twice.
        if tables.setdefault((group, *rows), at) == at:
            yield from _table(file, group, rows, at + 2, has_bullets=True)
        else:
            yield from [Skipped(is_repeat=True)] * len(rows)
    yield from map(_failure, failed)
    yield from _unmeasured(file, summary, {table[0] for table in tables})


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _above(branches: list[re.Match[str]], line: str) -> list[re.Match[str]]:
    indent = _indent(line)
    return [branch for branch in branches if branch.start(1) < indent]


def _test_title(path: list[re.Match[str]]) -> str:
    """Joins a file, its groups and a test. The verbose reporter has them on one line."""
    if not path:
        return ""
    *parents, test = (branch[2] for branch in path)
    names = [(_AFTER_GROUP if at else _AFTER_FILE).sub("", own) for at, own in enumerate(parents)]
    return with_plain_project(" > ".join((*names, _AFTER_TEST.sub("", test))))


def _title(line: str) -> str:
    title = _TITLE.fullmatch(line)
    return with_plain_project(title[1]) if title else ""


def _group_name(
    file: ResultFile, header: int, rows: list[str], listed: set[str], timed_groups: set[str]
) -> str:
    """Names the group of a table. A title's last `100ms` is its duration, or part of its name.

    The summary, which has `listed` the groups without durations, tells which. In a log that was
    cut short, only the time that the table's samples took can.
    """
    title = _title(file.lines[header - 1]) if header else ""
    timed = _TIMED.fullmatch(title)
    name = timed[1] if timed else title
    if " > " not in name:
        # Only the tree that old versions draw on a terminal counts a group's benchmarks.
        return _AFTER_GROUP.sub("", name)
    if not timed or (title in listed and title not in timed_groups):
        return title
    figures = (row for row in map(_ROW.search, rows) if row)
    measured = sum(1000 * int(row[3]) / (parse_number(row[1]) or math.inf) for row in figures)
    if name in listed or _SLOW_MILLISECONDS < measured <= int(timed[2]):
        return name
    if measured > int(timed[2]):
        return title
    raise file.error(
        f"{timed[2]}ms could be this group's duration or the end of its name; save vitest's whole "
        "output, with its summary",
        header,
    )


def _rows(file: ResultFile, header: int) -> Iterator[str]:
    indent = _indent(file.lines[header])
    for at in range(header + 1, len(file.lines)):
        line = file.lines[at]
        is_aligned = "%" in line and _indent(line) == indent
        is_row = is_aligned or line.lstrip().startswith("·") or _ROW.search(line)
        if _HEADER.match(line) or not is_row:
            return
        yield line


def _table(
    file: ResultFile, group: str, rows: list[str], first: int, has_bullets: bool
) -> Iterator[Finding]:
    for number, line in enumerate(rows, first):
        row = _ROW.search(line)
        # The columns of times have four decimals of a millisecond, so only the rate is exact.
        rate = parse_number(row[1]) if row else None
        if row is None or rate is None:
            yield file.unreadable(number, line)
        elif line.endswith("(baseline)"):
            yield Skipped()
        else:
            own = line[: row.start()].strip()
            name = " > ".join(filter(None, (group, own.partition(" ")[2] if has_bullets else own)))
            # Version 5 prints the mean of the samples' rates, beside the margin of their times.
            spread = interval(rate, row[2]) if has_bullets else {}
            yield Result(
                name, _ORIGIN, rate, "ops/s", "mean", count=int(row[3]), spread=spread, line=number
            )


def _summary(file: ResultFile) -> Iterator[tuple[int, str, str]]:
    """Yields the number, the group and the text of each line of the closing summary."""
    group, has_begun = "", False
    for number, line in enumerate(file.lines, 1):
        has_begun = has_begun or line.split() == ["BENCH", "Summary"]
        if has_begun and (winner := _WINNER.fullmatch(with_plain_project(line[2:]))):
            group = (winner[1] or "") + winner[2]
        if group:
            yield number, group, line


def _unmeasured(
    file: ResultFile, summary: list[tuple[int, str, str]], printed: set[str]
) -> Iterator[Finding]:
    """Finds failures. When a benchmark throws, its group has no table, and only this names it."""
    for number, group, line in summary:
        if failed := _UNMEASURED.fullmatch(line):
            yield Result(f"{group} > {failed[1]}", _ORIGIN, status=CRASHED)
            if group not in printed:
                printed.add(group)
                yield file.incomplete(number, f"{group} has no table")


FORMATS = (
    Format("vitest", _recognises, _read),
    Format("vitest", _is_test_report, _read_test_report),
    Format("vitest-console", _is_console, _read_console, syntax="log"),
)
