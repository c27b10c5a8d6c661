"""Reads a tool's output as text, lines or JSON, each parsed at most once."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import IO, Any

import orjson

from kstore.bench.formats import logs
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Skipped
from kstore.core.manifests.files import (
    FolderFilter,
    GivenFile,
    GivenStream,
    is_unmarked_utf16,
    join_within,
    utf8_chunks,
    walk,
    with_plain_line_ends,
)
from kstore.core.model.errors import (
    FaultyValueError,
    InvalidInputError,
    Problem,
    abridge,
    spell_path,
)
from kstore.core.model.json_places import line_of
from kstore.core.model.json_values import parse_json, plain_json
from kstore.core.model.limits import MIB
from kstore.core.system.disk import reading

_MAX_RESULT_BYTES = 256 * MIB
_MAX_LINE_CHARACTERS = 10_000
"""A longer line of a log loses its middle, which bounds the work of every pattern."""

ResultSource = str | PathLike[str] | bytes | IO[bytes] | Mapping[str, Any] | Iterable[Any]
"""A source is a path, a file's bytes, an open file, parsed JSON, or several of these."""

_SCRIPT_PREFIX = re.compile(rb"\s*+window\.BENCHMARK_DATA\s*=")
_JSON_START = re.compile(rb'\s*+(?:\{\s*+["}]|\[\s*+[\[\]{"]|window\.BENCHMARK_DATA\s*=)')
_JSON_LINES_START = re.compile(rb"\s*+\{[^\n]*\}[ \t]*\n\s*+\{")
_SUFFIXES = {".json", ".jsonl", ".js", ".txt", ".log", ".out", ".csv", ".tsv", ".md", ".xml"}
_RESULT_FILES = FolderFilter(
    lambda name: not _SUFFIXES.isdisjoint(Path(name.lower()).suffixes),
    f"file of results ({', '.join(sorted(_SUFFIXES))})",
)


class ResultFile:
    """One file of a tool's output. `data` is its bytes, and `label` its name in messages."""

    def __init__(self, data: bytes, label: str, path: Path | None = None) -> None:
        self.data, self.label, self.path = data, label, path
        self.found_in_folder = False
        chunks = utf8_chunks(io.BytesIO(data), label)
        utf8 = with_plain_line_ends(join_within(chunks, label, _MAX_RESULT_BYTES))
        self._utf8 = data if utf8 == data else utf8
        # A log may start with NULs, but has none between its letters.
        self.is_unmarked_utf16 = is_unmarked_utf16(utf8) and is_unmarked_utf16(utf8.lstrip(b"\0"))

    @classmethod
    def open(cls, path: Path) -> "ResultFile":
        with reading(str(path)), path.open("rb") as stream:
            return cls(_read_within_limit(stream, str(path)), str(path), path)

    @cached_property
    def is_json(self) -> bool:
        return bool(_JSON_START.match(self._json_bytes))

    @cached_property
    def text(self) -> str:
        """Gives the text without colours and time stamps. A byte that is not UTF-8 is U+FFFD."""
        return logs.without_time_stamps(self._decoded())

    @cached_property
    def is_utf8(self) -> bool:
        try:
            self._utf8.decode()
        except UnicodeDecodeError:
            return False
        return True

    def mentions(self, *texts: str) -> bool:
        """Tells whether any of these occurs. It is far quicker than a look at each line."""
        return any(text in self.text for text in texts)

    @cached_property
    def lines(self) -> list[str]:
        """Lists every line of `text`, without its trailing spaces."""
        lines = [""] * (self.text.count("\n") + 1)
        for number, line in self.numbered_lines():
            lines[number - 1] = line
        return lines

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Yields those of `lines` that are not blank, with their numbers."""
        return ((number, shortened(line.rstrip())) for number, line in self.whole_lines)

    @cached_property
    def whole_lines(self) -> list[tuple[int, str]]:
        """Lists the lines that are not blank, with their numbers and with nothing cut off."""
        return _filled_lines(self.text)

    @cached_property
    def table_lines(self) -> list[tuple[int, str]]:
        """Lists a table's `whole_lines`. If the first has no time stamp, a row's is its own."""
        text = self._decoded()
        is_log = text == self.text or logs.starts_with_time_stamp(text)
        return self.whole_lines if is_log else _filled_lines(text)

    @cached_property
    def json(self) -> Node:
        """Parses the document. JSON Lines reads as a list."""
        if self._is_lines:
            return Node([record.value for record in self.records])
        data = self._json_bytes
        if prefix := _SCRIPT_PREFIX.match(data):
            data = b"\n" * prefix[0].count(b"\n") + data[prefix.end() :].rstrip(b"; \t\n")
        return _parse(data, None)

    @cached_property
    def records(self) -> list[Node]:
        """Lists the lines of JSON Lines, the items of a list, or the one object."""
        if not self._is_lines:
            return list(self.json) if isinstance(self.json.value, list) else [self.json]
        numbered = enumerate(self._json_bytes.split(b"\n"), 1)
        return [_parse(line, number) for number, line in numbered if line.strip()]

    def steps(self) -> dict[str, "ResultFile"]:
        """Splits the log of several CI jobs or steps into a file for each, by their names."""
        texts = logs.steps(self._decoded())
        several = texts.items() if len(texts) > 1 else ()
        return {name: ResultFile(text.encode(), self.label) for name, text in several}

    def release(self) -> None:
        """Frees the parsed forms, which are several times the size of the file."""
        for name in ("text", "lines", "whole_lines", "table_lines", "json", "records"):
            vars(self).pop(name, None)

    def stream(self) -> IO[bytes]:
        """Gives the same bytes under the same name, for another reader."""
        stream = io.BytesIO(self.data)
        stream.name = self.label
        return stream

    def problem(self, line: int | None, message: str) -> Skipped:
        """Reports a result that is left out for this reason. The rest of the file is imported."""
        return Skipped(Problem(self.label, line, "", message))

    def unreadable(self, line: int, text: str) -> Skipped:
        """Reports a line that looks like a result but cannot be read."""
        message = f"looks like a result but cannot be read: {abridge(text.strip())!r}"
        return self.problem(line, message)

    def incomplete(self, line: int, text: str) -> Skipped:
        """Reports a line which shows that the tool stopped early."""
        message = f"the tool stopped early, so results may be missing: {abridge(text.strip())!r}"
        return self.problem(line, message)

    def error(self, message: str, line: int | None = None) -> InvalidInputError:
        """Makes the error to raise in order to refuse the whole file."""
        return InvalidInputError.at(self.label, line, message)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Adds this file and the line to a fault in one of its values."""
        try:
            yield
        except FaultyValueError as error:
            path, message, line = error.faults[0]
            if line is None and path and self.is_json and not self._is_lines:
                text = _SCRIPT_PREFIX.sub(lambda m: b"\n" * m[0].count(b"\n"), self._json_bytes, 1)
                line = line_of(text.decode(errors="replace"), path)
            raise InvalidInputError.at(self.label, line, message, spell_path(path)) from None

    def _decoded(self) -> str:
        return logs.without_colours(self._utf8.decode(errors="replace"))

    @cached_property
    def _json_bytes(self) -> bytes:
        """JSON that a CI job printed has the log's prefixes too."""
        return self._utf8 if _JSON_START.match(self._utf8) else self.text.encode()

    @cached_property
    def _is_lines(self) -> bool:
        return bool(_JSON_LINES_START.match(self._json_bytes))


def result_files(source: ResultSource) -> Iterator[ResultFile]:
    """Opens the files of a source one at a time. A folder gives those that may hold results."""
    if isinstance(source, Iterator) and not hasattr(source, "read"):
        source = list(source)
    for given in walk(source, _RESULT_FILES, _is_document):
        if isinstance(given, GivenFile):
            file = ResultFile.open(Path(given.path))
            file.found_in_folder = given.in_folder
            yield file
        elif isinstance(given, GivenStream):
            with reading(given.label):
                yield ResultFile(_read_within_limit(*given), given.label)
        else:
            yield _file_of(given.value)


def shortened(line: str) -> str:
    half = _MAX_LINE_CHARACTERS // 2
    return line if len(line) <= _MAX_LINE_CHARACTERS else line[:half] + line[-half:]


def _filled_lines(text: str) -> list[tuple[int, str]]:
    found, number, position = [], 1, 0
    for rest in re.finditer(r"\S[^\n]*", text):
        start = text.rfind("\n", position, rest.start()) + 1
        number += text.count("\n", position, start)
        position = rest.end()
        found.append((number, text[start:position]))
    return found


def _is_document(source: object) -> bool:
    """A list of objects is one JSON document, and any other list holds several sources."""
    if isinstance(source, Mapping):
        return True
    items = list(source) if isinstance(source, Collection) else []
    return bool(items) and all(isinstance(item, Mapping | list) for item in items)


def _file_of(value: Any) -> ResultFile:
    document = value if isinstance(value, Mapping) else list(value)
    try:
        return ResultFile(orjson.dumps(plain_json(document)), "<value>")
    except orjson.JSONEncodeError as error:
        raise InvalidInputError.at("<value>", None, str(error)) from None


def _read_within_limit(stream: IO[bytes], label: str) -> bytes:
    return join_within(iter(partial(stream.read, MIB), b""), label, _MAX_RESULT_BYTES)


def _parse(data: bytes, line: int | None) -> Node:
    try:
        # Google Benchmark gives NaN a sign, which no parser expects.
        value = parse_json(data.replace(b'": -NaN', b'": NaN'), allow_nan=True, share_text=True)
    except FaultyValueError as error:
        path, message, line_within = error.faults[0]
        raise FaultyValueError.of(path, message, line or line_within) from None
    return Node(value, (), line)
