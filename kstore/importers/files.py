"""A tool's output as text, lines or JSON, each parsed at most once."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import IO, Any

import orjson

from kstore.importers.nodes import Node
from kstore.importers.results import Skipped
from kstore.manifests.decoding import read_text
from kstore.model.errors import (
    FaultyValueError,
    InputError,
    InvalidInputError,
    Problem,
    abridge,
    spell_path,
)
from kstore.model.json_places import line_of
from kstore.model.json_values import parse_json, plain_json
from kstore.model.limits import MIB

MAX_RESULT_BYTES = 256 * MIB
MAX_LINE_CHARACTERS = 10_000
"""Longer lines of a console log are cut, which bounds the work of every pattern."""

ResultSource = str | PathLike[str] | bytes | IO[bytes] | Mapping[str, Any] | Iterable[Any]
"""A path, a file's bytes, an open file, parsed JSON, or several of these."""

_SCRIPT_PREFIX = re.compile(r"\s*window\.BENCHMARK_DATA\s*=")
_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*[\[\]{"])')
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[A-Za-z]")


class ResultFile:
    def __init__(self, data: bytes, label: str, path: Path | None = None) -> None:
        self.data, self.label, self.path = data, label, path
        self.text = read_text(io.BytesIO(data), label, MAX_RESULT_BYTES)
        self.found_in_folder = False

    @classmethod
    def open(cls, path: Path) -> "ResultFile":
        try:
            with path.open("rb") as stream:
                return cls(_read_within_limit(stream, str(path)), str(path), path)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidInputError.at(str(path), None, f"cannot be read: {cause}") from None

    @cached_property
    def is_json(self) -> bool:
        return bool(_JSON_START.match(self.text) or _SCRIPT_PREFIX.match(self.text))

    @cached_property
    def lines(self) -> list[str]:
        """Without the colours of a terminal."""
        plain = _COLOUR.sub("", self.text)
        return [line[:MAX_LINE_CHARACTERS].rstrip() for line in plain.split("\n")]

    @cached_property
    def json(self) -> Node:
        """The document. JSON Lines reads as a list."""
        return Node([record.value for record in self.records]) if self._is_lines else self._whole

    @cached_property
    def records(self) -> list[Node]:
        """The lines of JSON Lines, the items of a list, or the one object."""
        if not self._is_lines:
            return list(self._whole) if isinstance(self._whole.value, list) else [self._whole]
        numbered = enumerate(self.text.split("\n"), 1)
        return [_parse(line, number) for number, line in numbered if line.strip()]

    def stream(self) -> IO[bytes]:
        """The same bytes under the same name, for another reader."""
        stream = io.BytesIO(self.data)
        stream.name = self.label
        return stream

    def unreadable(self, line: int, text: str) -> Skipped:
        message = f"looks like a result but cannot be read: {abridge(text.strip())!r}"
        return Skipped(Problem(self.label, line, "", message))

    def incomplete(self, line: int, text: str) -> Skipped:
        message = f"the tool stopped early, so results may be missing: {abridge(text.strip())!r}"
        return Skipped(Problem(self.label, line, "", message))

    def error(self, message: str, line: int | None = None) -> InvalidInputError:
        return InvalidInputError.at(self.label, line, message)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Adds this file and the line to a fault in one of its values."""
        try:
            yield
        except FaultyValueError as error:
            path, message, line = error.faults[0]
            if line is None and path and self.is_json and not self._is_lines:
                line = line_of(self._json_text, path)
            raise InvalidInputError.at(self.label, line, message, spell_path(path)) from None

    @cached_property
    def _json_text(self) -> str:
        prefix = _SCRIPT_PREFIX.match(self.text)
        if prefix is None:
            return self.text
        return "\n" * prefix[0].count("\n") + self.text[prefix.end() :].rstrip().removesuffix(";")

    @cached_property
    def _whole(self) -> Node:
        return _parse(self._json_text, None)

    @cached_property
    def _is_lines(self) -> bool:
        first, _, rest = self.text.strip().partition("\n")
        return first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip()[:1] == "{"


def result_files(source: ResultSource) -> Iterator[ResultFile]:
    if isinstance(source, str | PathLike):
        yield from _files_at(Path(source))
    elif isinstance(source, bytes):
        yield ResultFile(source, "<bytes>")
    elif hasattr(source, "read"):
        label = str(getattr(source, "name", "<stream>"))
        yield ResultFile(_read_within_limit(source, label), label)
    elif isinstance(source, Mapping):
        yield _file_of(source)
    elif isinstance(source, Iterable):
        items: list[Any] = list(source)
        if items and all(isinstance(item, Mapping | list) for item in items):
            yield _file_of(items)
        else:
            for item in items:
                yield from result_files(item)
    else:
        raise InputError(f"cannot import a {type(source).__name__}; give a path, bytes or JSON")


def _files_at(path: Path) -> Iterator[ResultFile]:
    if not is_folder(path):
        yield ResultFile.open(path)
        return
    for member in sorted(path.rglob("*")):
        hidden = any(part.startswith(".") for part in member.relative_to(path).parts)
        if not hidden and member.is_file() and _RESULT_SUFFIXES.intersection(member.suffixes):
            file = ResultFile.open(member)
            file.found_in_folder = True
            yield file


_RESULT_SUFFIXES = {".json", ".jsonl", ".js", ".txt", ".log", ".out", ".csv", ".tsv", ".md"}


def is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:
        return False


def _file_of(value: object) -> ResultFile:
    try:
        return ResultFile(orjson.dumps(plain_json(value)), "<value>")
    except orjson.JSONEncodeError as error:
        raise InvalidInputError.at("<value>", None, str(error)) from None


def _read_within_limit(stream: Any, label: str) -> bytes:
    data = bytearray()
    while chunk := stream.read(MIB):
        data += chunk.encode(errors="replace") if isinstance(chunk, str) else chunk
        if len(data) > MAX_RESULT_BYTES:
            message = f"the file is larger than the limit of {MAX_RESULT_BYTES // MIB} MiB"
            raise InvalidInputError.at(label, None, message)
    return bytes(data)


def _parse(text: str, line: int | None) -> Node:
    # Google Benchmark gives NaN a sign, which no parser expects.
    data = text.replace('": -NaN', '": NaN').encode()
    try:
        return Node(parse_json(data, allow_nan=True), (), line)
    except FaultyValueError as error:
        path, message, line_within = error.faults[0]
        raise FaultyValueError.of(path, message, line or line_within) from None
