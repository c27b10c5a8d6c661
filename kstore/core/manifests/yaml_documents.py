"""Reads YAML 1.2 as JSON values, with the line of each field.

Values are built from the parser's events with the core schema alone, so a timestamp and `no` stay
text, no tag constructs anything, and an alias is paid for before it is expanded.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from kstore.core.model.errors import FaultyValueError, FieldPath
from kstore.core.model.json_values import LONE_SURROGATE, TOO_DEEP, Json, plain_json
from kstore.core.model.limits import MAX_NESTING, MAX_OBJECT_BYTES

_CONSTANTS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,400}|0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


class YamlDocument(NamedTuple):
    """The value of one document, and the line of each of its fields."""

    value: Json
    lines: dict[FieldPath, int]

    def line_of(self, path: FieldPath) -> int:
        """Finds the line of a field, or of its nearest parent that exists."""
        while path not in self.lines:
            path = path[:-1]
        return self.lines[path]


def yaml_documents(text: str) -> Iterator[YamlDocument]:
    """Yields the documents that are not empty, or raises FaultyValueError with the line."""
    builder = _Builder(_events(text))
    for event in builder.events:
        if isinstance(event, events.DocumentStartEvent):
            document = builder.document()
            if document.value is not None:
                yield document


def _events(text: str) -> Iterator[Any]:
    try:
        yield from YAML(typ="safe", pure=True).parse(text)
    except MarkedYAMLError as error:
        line = error.problem_mark and error.problem_mark.line + 1
        raise FaultyValueError.of((), f"not valid YAML: {error.problem}", line) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        cause = str(error).partition("\n")[0]
        raise FaultyValueError.of((), f"not valid YAML: {cause}", line) from None


class _Builder:
    """Builds values from the parser's events, and counts the bytes that aliases add."""

    def __init__(self, stream: Iterator[Any]) -> None:
        self.events = stream
        self._lines: dict[FieldPath, int] = {}
        self._anchors: dict[str, tuple[Json, int]] = {}
        self._size = 0
        self._expanded = 0

    def document(self) -> YamlDocument:
        self._lines, self._anchors = {}, {}
        return YamlDocument(self._value(next(self.events), ()), self._lines)

    def _value(self, event: Any, path: FieldPath) -> Json:
        line = event.start_mark.line + 1
        self._lines.setdefault(path, line)
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, path, line)
        _refuse_tag(event, path)
        size_before = self._size
        self._size += 2
        if isinstance(event, events.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event, path)
        elif len(path) >= MAX_NESTING:
            raise FaultyValueError.of(path[:3], TOO_DEEP, line)
        elif isinstance(event, events.MappingStartEvent):
            value = self._mapping(path)
        else:
            value = []
            while not isinstance(item := next(self.events), events.SequenceEndEvent):
                value.append(self._value(item, (*path, len(value))))
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _mapping(self, path: FieldPath) -> Json:
        members: dict[str, Json] = {}
        while not isinstance(event := next(self.events), events.MappingEndEvent):
            line = event.start_mark.line + 1
            if not isinstance(event, events.ScalarEvent):
                raise FaultyValueError.of(path, "a key must be plain text", line)
            _refuse_tag(event, path)
            key = _text(event, path)
            if key in members:
                raise FaultyValueError.of((*path, key), "duplicate key", line)
            self._size += len(key)
            self._lines[*path, key] = line
            members[key] = self._value(next(self.events), (*path, key))
        return members

    def _alias(self, anchor: str, path: FieldPath, line: int) -> Json:
        if anchor not in self._anchors:
            raise FaultyValueError.of(path, "this alias has no finished anchor before it", line)
        value, size = self._anchors[anchor]
        self._size += size
        self._expanded += size
        if self._expanded > MAX_OBJECT_BYTES:
            raise FaultyValueError.of(path, "aliases expand past the limit of 1 MiB", line)
        try:
            return plain_json(value, path)
        except FaultyValueError:
            raise FaultyValueError.of(path[:3], TOO_DEEP, line) from None


def _refuse_tag(event: Any, path: FieldPath) -> None:
    if event.tag is not None:
        message = "YAML tags are not allowed; to make a value text, put it in quotes"
        raise FaultyValueError.of(path, message, event.start_mark.line + 1)


def _text(event: Any, path: FieldPath) -> str:
    text: str = event.value
    try:
        # Joins an escaped surrogate pair, as JSON does.
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise FaultyValueError.of(path, LONE_SURROGATE, event.start_mark.line + 1) from None


def _scalar(event: Any, path: FieldPath) -> Json:
    text = _text(event, path)
    if event.style:
        return text
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0 if text[1:2] in ("o", "x") else 10)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _NOT_FINITE.fullmatch(text):
        message = "NaN and infinity are not JSON numbers"
        raise FaultyValueError.of(path, message, event.start_mark.line + 1)
    return text
