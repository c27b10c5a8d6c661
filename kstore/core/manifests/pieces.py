"""Works out a file's syntax, and cuts it into pieces that can be checked on their own."""

import re
from collections.abc import Iterator
from enum import Enum
from itertools import chain
from typing import IO, NamedTuple

from kstore.core.manifests.files import (
    NOT_UTF8,
    decode_text,
    is_unmarked_utf16,
    join_within,
    utf8_chunks,
)
from kstore.core.model.errors import InvalidInputError, Problem
from kstore.core.model.json_places import value_end
from kstore.core.model.limits import KIB, MAX_JSON_BYTES, MAX_YAML_BYTES, MIB

PIECE_BYTES = 512 * KIB
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")
PAGE_SUFFIXES = (".txt", ".html", ".htm")

_OWN_FILE_STARTS = (b"KSTBNDL\n", b"KSTPACK\n", b"KSTHEAD\n")
_STREAMING_ADVICE = "; use JSON Lines, one manifest a line, which has no limit"
_RECORD_START = re.compile(r'\{\s{0,80}"(?:run|protocol|environment)"\s{0,80}:\s{0,80}\{')


class Syntax(Enum):
    """The way in which a piece is parsed."""

    JSON_LINES = "lines"
    JSON = "json"
    YAML = "yaml"
    VALUES = "values"
    """Python values, spelled as JSON Lines. A line's number is the item's."""


class Piece(NamedTuple):
    """Whole lines or documents of the file `label`, as UTF-8."""

    label: str | None
    syntax: Syntax
    first_line: int
    data: bytes


def file_pieces(
    stream: IO[bytes], label: str, may_be_unrelated: bool = False
) -> Iterator[Piece | Problem]:
    """Yields a file's pieces, and then the problem that ended the reading, if one did.

    With `may_be_unrelated`, a file gives nothing unless it is a saved page with a record.
    """
    try:
        yield from _pieces(stream, label, may_be_unrelated)
    except InvalidInputError as error:
        yield from error.problems


def suffix_of(name: str) -> str:
    """Returns a name's suffix apart from compression, such as `.jsonl` for `runs.JSONL.gz`."""
    bare = name.lower().removesuffix(".gz").removesuffix(".zst")
    return "." + bare.rpartition(".")[2]


def _pieces(stream: IO[bytes], label: str, may_be_unrelated: bool) -> Iterator[Piece]:
    chunks, suffix = utf8_chunks(stream, label), suffix_of(label)
    start = _through_first_line(chunks, label)
    chunks = chain([start], chunks)
    first_line = start.lstrip().partition(b"\n")[0]
    if may_be_unrelated:
        yield from _page_pieces(
            join_within(chunks, label, MAX_JSON_BYTES).decode(errors="replace"), label
        )
    elif start.startswith(_OWN_FILE_STARTS):
        message = "this is a bundle or a part of a store; take its objects with `kstore pull`"
        raise InvalidInputError.at(label, None, message)
    elif is_unmarked_utf16(start):
        raise InvalidInputError.at(label, 1, NOT_UTF8)
    elif not first_line:
        raise InvalidInputError.at(label, 1, "the file is empty")
    elif suffix not in YAML_SUFFIXES and _is_json_lines(start, suffix):
        yield from _line_pieces(chunks, label)
    else:
        data = join_within(chunks, label, MAX_JSON_BYTES, _STREAMING_ADVICE)
        yield from _document_pieces(decode_text(data, label), label, suffix)


def _through_first_line(chunks: Iterator[bytes], label: str) -> bytes:
    """Reads at least the first line that is not blank, and the start of the next."""
    start, has_text, has_line = bytearray(), False, False
    for chunk in chunks:
        start += chunk
        if len(start) > MAX_JSON_BYTES:
            raise _too_long(label, 1)
        text = chunk if has_text else chunk.lstrip()
        if has_line and text.strip():
            break
        has_text = has_text or bool(text)
        has_line = has_line or b"\n" in text
        if text.partition(b"\n")[2].strip():
            break
    return bytes(start)


def _is_json_lines(start: bytes, suffix: str) -> bool:
    first, _, rest = start.lstrip().partition(b"\n")
    first = first.rstrip()
    if first[:1] not in (b"{", b"[") or first in (b"{", b"[") or b"\r" in first:
        return False
    if suffix in JSON_LINES_SUFFIXES or not rest.strip():
        return True
    text = first.decode(errors="replace")
    return value_end(text, 0) == len(text)


def _line_pieces(chunks: Iterator[bytes], label: str) -> Iterator[Piece]:
    buffer, line, blank = bytearray(), 1, 0
    for chunk in chunks:
        buffer += chunk
        blank = blank + len(chunk) if not chunk or chunk.isspace() else 0
        if len(buffer) > MAX_JSON_BYTES or blank > MAX_JSON_BYTES:
            raise _too_long(label, line)
        if len(buffer) >= PIECE_BYTES and b"\n" in chunk:
            end = buffer.rindex(b"\n") + 1
            data = bytes(memoryview(buffer)[:end])
            del buffer[:end]
            if not data.isspace():
                yield Piece(label, Syntax.JSON_LINES, line, data)
            line += data.count(b"\n")
    yield Piece(label, Syntax.JSON_LINES, line, bytes(buffer))


def _too_long(label: str, line: int) -> InvalidInputError:
    message = f"a line or a gap is longer than the limit of {MAX_JSON_BYTES // MIB} MiB"
    return InvalidInputError.at(label, line, message + _STREAMING_ADVICE)


def _document_pieces(text: str, label: str, suffix: str) -> Iterator[Piece]:
    if suffix not in YAML_SUFFIXES:
        looks_like_json = text.lstrip().startswith(("{", "["))
        if suffix in (".json", *JSON_LINES_SUFFIXES) or (
            looks_like_json and suffix not in PAGE_SUFFIXES
        ):
            yield from _json_pieces(text, label)
            return
        if records := list(_page_pieces(text, label)):
            yield from records
            return
        if looks_like_json:
            yield from _json_pieces(text, label)
            return
    data = text.encode()
    if len(data) > MAX_YAML_BYTES:
        message = f"the file is larger than YAML's limit of {MAX_YAML_BYTES // MIB} MiB"
        raise InvalidInputError.at(label, None, message + _STREAMING_ADVICE)
    yield Piece(label, Syntax.YAML, 1, data)


def _json_pieces(text: str, label: str) -> Iterator[Piece]:
    """Yields one document, or several in a row, as `jq` and `cat` leave them."""
    start, line = 0, 1
    for boundary in re.finditer(r"(\n[}\]]|[}\]][ \t]*\n)[ \t\n]*(?=[{\[])", text):
        document = text[start : boundary.end()]
        yield Piece(label, Syntax.JSON, line, document.encode())
        start, line = boundary.end(), line + document.count("\n")
    yield Piece(label, Syntax.JSON, line, text[start:].encode())


def _page_pieces(text: str, label: str) -> Iterator[Piece]:
    """Yields the records in the text of a saved page."""
    if text.lstrip()[:9].lower().startswith(("<!doctype", "<html")):
        from html import unescape

        text = unescape(re.sub(r"<[^<>]*>", lambda tag: "\n" * tag[0].count("\n"), text))
    # Browsers save indentation as no-break spaces.
    text = re.sub("(?m)^[ \xa0]+", lambda indent: " " * len(indent[0]), text)
    position, line = 0, 1
    while match := _RECORD_START.search(text, position):
        line += text.count("\n", position, match.start())
        position = value_end(text, match.start()) or len(text)
        record = text[match.start() : position]
        yield Piece(label, Syntax.JSON, line, record.encode())
        line += record.count("\n")
