"""Reads the table that Google Benchmark prints, as the rows that its JSON would have."""

from collections.abc import Iterator
from decimal import Decimal

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import NUMBER, Format, lazy_pattern, nanoseconds
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Machine, Origin, Skipped
from kstore.bench.formats.tools import gbench
from kstore.core.model.conversions import scaled
from kstore.core.model.json_values import JsonObject

_HEADER = lazy_pattern(r"Benchmark +Time +CPU +Iterations\b(.*)")
_ITERATIONS = r"([0-9]{1,15})(?!\S| \S?s\b)"
_TIMES = lazy_pattern(rf"(?<!\S)({NUMBER} [num]?s) +({NUMBER} [num]?s) +{_ITERATIONS}")
_OUTCOME = lazy_pattern(r" (ERROR OCCURRED|SKIPPED): '(.*?)'?$")
_NOT_A_TIME = lazy_pattern(r"_(?:cv|BigO|RMS) +[-0-9n]")
_RESEMBLES = lazy_pattern(rf"[0-9] \S{{0,3}}s +\S+ \S{{0,3}}s +{_ITERATIONS}|^BM_\S+ +[0-9]")
_COUNTER = lazy_pattern(rf"(-?{NUMBER})(?:([kKMGTPEZY])(i)?|([munpfazy]))?(?:/s|s)?")
# Before version 1.5, the two rates had columns without names.
_UNNAMED_RATE = lazy_pattern(rf"(?<!\S)({NUMBER})([kMGT]?)(B| items)/s")
_CELL = lazy_pattern(r"(?<! ) +\S+")
_WORD = lazy_pattern(r"\S+")
_FIGURE = lazy_pattern(rf"{_COUNTER.pattern}|-?(?:nan|inf)\S*")
_PROCESSORS = lazy_pattern(r"Run on \(([0-9]{1,6}) X ")


def _recognises(file: ResultFile) -> bool:
    return file.mentions("Iterations") and any(_HEADER.match(line) for line in file.lines)


def _read(file: ResultFile) -> Iterator[Finding]:
    tables: list[list[Node]] = [[]]
    titles: str | None = None
    processors = None
    for number, line in enumerate(file.lines, 1):
        if host := _PROCESSORS.match(line):
            # Another executable starts, whose benchmarks are no repetitions of the last one's.
            processors, titles = int(host[1]), None
            tables.append([])
        elif header := _HEADER.match(line):
            columns = header[1].replace("UserCounters...", "").rstrip()
            if not columns and not titles:
                tables.append([])
            titles = columns
        elif titles is None:
            continue
        elif _NOT_A_TIME.search(line):
            yield Skipped()
        elif row := _row(line, titles):
            tables[-1].append(Node(row, (), number))
        elif _RESEMBLES.search(line):
            yield file.unreadable(number, line)
    origin = Origin(gbench.TOOL, Machine(count=processors))
    for rows in tables:
        yield from gbench.read_rows(rows, origin)


def _row(line: str, titles: str) -> JsonObject | None:
    ended = _OUTCOME.search(line)
    found = ended or _TIMES.search(line)
    name = line[: found.start()].strip() if found else ""
    if found is None or not name:
        return None
    if ended:
        outcome = "skipped" if found[1] == "SKIPPED" else "error_occurred"
        return {"name": name, outcome: True, "error_message": found[2]}
    row: JsonObject = dict(_counters(line[found.end() :], titles))
    row |= {"name": name, "real_time": nanoseconds(found[1]), "cpu_time": nanoseconds(found[2])}
    # In an aggregate's row, the column of iterations counts the repetitions.
    return row | {"repetitions": int(found[3])}


def _counters(text: str, titles: str) -> Iterator[tuple[str, float]]:
    for number, prefix, what in _UNNAMED_RATE.findall(text):
        factor = Decimal(1024 ** " kMGT".index(prefix or " "))
        yield f"{'bytes' if what == 'B' else 'items'}_per_second", scaled(float(number), factor)
    for name, cell in _in_columns(text, titles) if titles else _named(text):
        if name and (counter := _COUNTER.fullmatch(cell)):
            number, large, binary, small = counter.groups()
            # Bytes per second are in powers of 1024, although older versions print no `i`.
            base = 1024 if binary or name == "bytes_per_second" else 1000
            factor = Decimal(base ** (" KMGTPEZY".index(large.upper()) if large else 0))
            divisor = 1000 ** (" munpfazy".index(small) if small else 0)
            yield name, scaled(float(number), factor / divisor)


def _named(text: str) -> Iterator[tuple[str, str]]:
    """Splits `a=1 two words=2 label`. Counters are sorted by name, which a label need not be."""
    previous, words = "", []
    for word in text.split():
        words.append(word)
        if "=" in word:
            name, _, cell = " ".join(words).rpartition("=")
            if name <= previous or not _FIGURE.fullmatch(cell):
                return
            yield name, cell
            previous, words = name, []


def _in_columns(text: str, titles: str) -> Iterator[tuple[str, str]]:
    """Pairs titles, which can hold spaces, with cells. Both are set to their column's right."""
    start = 0
    for cell in _CELL.findall(text):
        # A cell can be wider than its title's column, but never narrower.
        reach = start + len(cell)
        ends = [word.end() for word in _WORD.finditer(titles, start, reach + 200)]
        if not ends:
            return
        end = max((end for end in ends if end <= reach), default=ends[0])
        yield titles[start:end].strip(), cell.strip()
        start = end


FORMATS = (Format("gbench-console", _recognises, _read, syntax="log"),)
