"""Reads github-action-benchmark's comment: a Markdown table, or the same copied from the page."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.results import Finding, Origin, Result, Skipped
from kstore.bench.formats.tools.gab_rows import Row, restore
from kstore.core.model.conversions import parse_number, unit_of
from kstore.core.model.revisions import FOLLOWS_LABEL, UNSTATED_TOOL

_HEADER = lazy_pattern(r"Benchmark suite[ |\t]+Current: (\S+)[ |\t]+Previous: (\S+)[ |\t]+Ratio")
_RULE = lazy_pattern(r"[-|: ]*")
_RANGE = lazy_pattern(r"[±+0-9]|[^0-9]*[ :=][0-9]|stddev")
_LINKED_COMMIT = lazy_pattern(r"[0-9a-f]{7,64}")


class _Cells(NamedTuple):
    line: int
    name: str
    current: str
    previous: str = ""
    ratio: str = ""


def _recognises(file: ResultFile) -> bool:
    return file.mentions("Benchmark suite") and bool(_HEADER.search(file.text))


def _read(file: ResultFile) -> Iterator[Finding]:
    lines = file.lines
    headers = [(at, found) for at, line in enumerate(lines) if (found := _HEADER.search(line))]
    ends = [at for at, _ in headers[1:]] + [len(lines)]
    earlier: set[tuple[str | None, Row]] = set()
    for (start, header), end in zip(headers, ends, strict=False):
        current, previous = (_origin(header[column]) for column in (1, 2))
        current = evolve(current, lineage={FOLLOWS_LABEL: previous.revision or ""})
        before: list[Row] = []
        after: list[Row] = []
        directions: set[str | None] = set()
        for cells in _rows(lines, start + 1, end):
            new, old = _row(cells.name, cells.current), _row(cells.name, cells.previous)
            if new is None or (old is None and cells.previous.strip()):
                yield file.unreadable(cells.line, " | ".join(cells[1:]))
                continue
            directions.add(_direction(new, old, cells.ratio))
            before += [old] if old else []
            after.append(new)
        for origin, rows in ((previous, before), (current, after)):
            # An alert's table repeats rows of the summary's.
            fresh = [row for row in rows if (origin.revision, row) not in earlier]
            earlier.update((origin.revision, row) for row in rows)
            yield from [Skipped(is_repeat=True)] * (len(rows) - len(fresh))
            yield from _with_one_direction(restore(fresh, None, origin), directions - {None})


def _origin(cell: str) -> Origin:
    commit = _LINKED_COMMIT.findall(cell)
    return Origin(UNSTATED_TOOL, revision=commit[-1] if commit else cell.strip("`"), migrated=True)


def _rows(lines: list[str], at: int, end: int) -> Iterator[_Cells]:
    while at < end:
        line = lines[at].strip()
        at += 1
        if not line or _RULE.fullmatch(line):
            continue
        # A name may hold the separator itself, so cells are counted from the right.
        cells = line.removeprefix("|").removesuffix("|").rsplit("|", 3)
        if len(cells) == 4 and line.startswith("|"):
            yield _Cells(at, *cells)
        elif line.count("\t") >= 1 and "|" not in line:
            yield _Cells(at, *line.split("\t", 3))
        elif line.endswith("|"):
            # A line a cell: the name, one or two values, and a ratio if there were two.
            following = [text.strip() for text in lines[at : min(at + 3, end)]] + ["", "", ""]
            current, previous, ratio = (text.rstrip("| ") for text in following[:3])
            has_previous = following[1].endswith("|") and _is_ratio(ratio)
            if has_previous and current:
                yield _Cells(at, line[:-1], current, previous, ratio)
                at += 3
            elif _row("", current) is not None:
                yield _Cells(at, line[:-1], current)
                at += 1
        elif len(cells) == 4:
            yield _Cells(at, *cells)
        elif line.startswith("|"):
            yield _Cells(at, line, "")


def _is_ratio(text: str) -> bool:
    return parse_number(text.strip("`")) is not None or text.strip("`+-") in ("∞", "NaN")


def _row(name: str, cell: str) -> Row | None:
    """A cell is a value, a unit, and perhaps a range in brackets."""
    text = cell.replace("`", "").strip()
    quantity, found, spread = text.rpartition(" (")
    # A unit can have brackets too, as in `size (KB)`.
    if not found or not _RANGE.match(spread):
        quantity, spread = text, ""
    number, _, unit = quantity.partition(" ")
    value = parse_number(number)
    if value is None:
        return None
    name = name.strip().replace("\\|", "|")
    name = name[1:-1] if len(name) > 1 and name[0] == name[-1] == "`" else name
    return Row(name, value, unit.strip(), spread.removesuffix(")"))


def _direction(new: Row, old: Row | None, ratio_text: str) -> str | None:
    """The action's ratio is above 1 for the worse side, which shows which side that is."""
    ratio = parse_number(ratio_text.strip("` "))
    if old is None or ratio in (None, 1) or new.value == old.value:
        return None
    return "lower" if (ratio is not None and ratio > 1) == (new.value > old.value) else "higher"


def _with_one_direction(found: Iterable[Finding], stated: set[str | None]) -> Iterator[Finding]:
    """A table has one direction. It holds where the unit does not settle the matter."""
    direction = next(iter(stated)) if len(stated) == 1 else None
    for finding in found:
        if isinstance(finding, Result):
            unit = unit_of(finding.unit)
            is_settled = unit.better and unit.metric not in ("value", "memory")
            finding = evolve(finding, better=None if is_settled else direction)
        yield finding


FORMATS = (Format("gab-comment", _recognises, _read, syntax="log"),)
