"""Finds the files, streams and values in what a user gives, and reads files as text.

`walk` takes paths, folders, bytes, streams and iterables of those. `utf8_chunks` undoes what
happens to text on its way into a file: compression, UTF-16 and byte order marks.
"""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from kstore.core.model.errors import InputError, InvalidInputError
from kstore.core.model.limits import KIB, MAX_EXPANSION, MIB
from kstore.core.system.disk import reading

NOT_UTF8 = "not UTF-8 text; save the file as UTF-8"

_CHUNK_BYTES = 256 * KIB
_EXPANSION_CHECKED_FROM = 16 * MIB


class GivenFile(NamedTuple):
    """A regular file, which can be read more than once."""

    path: str
    size: int
    in_folder: bool = False


class GivenStream(NamedTuple):
    """Bytes that can be read once, and only until the walk goes on."""

    stream: IO[bytes]
    label: str


class GivenValue(NamedTuple):
    """A Python value that needs no reading."""

    value: Any


class FolderFilter(NamedTuple):
    """A test for the names of a folder's wanted files, and what a message calls those."""

    accepts: Callable[[str], bool]
    description: str


def walk(
    source: object,
    wanted: FolderFilter | None,
    is_value: Callable[[object], bool] = lambda source: isinstance(source, Mapping),
) -> Iterator[GivenFile | GivenStream | GivenValue]:
    """Yields everything in a source, in order. Without `wanted`, a folder is refused."""
    if isinstance(source, str | os.PathLike):
        yield from _at_path(os.fspath(source), wanted)
    elif isinstance(source, bytes | bytearray | memoryview):
        yield GivenStream(io.BytesIO(source), "<bytes>")
    elif hasattr(source, "read"):
        yield GivenStream(_binary(source), str(getattr(source, "name", "<stream>")))
    elif is_value(source):
        yield GivenValue(source)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        for item in source:
            yield from walk(item, wanted, is_value)
    else:
        raise InputError(f"cannot read a {type(source).__name__}; give a path, bytes or a stream")


def _at_path(name: str, wanted: FolderFilter | None) -> Iterator[GivenFile | GivenStream]:
    path = Path(name)
    with reading(name):
        if wanted and path.is_dir():
            yield from _files_in(name, wanted)
        elif path.is_file():
            yield GivenFile(name, path.stat().st_size)
        else:
            with path.open("rb") as stream:
                yield GivenStream(stream, name)


def _files_in(folder: str, wanted: FolderFilter) -> list[GivenFile]:
    """Lists a folder's files but for hidden ones, and pipes, which could block for ever."""

    def refuse(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            if wanted.accepts(name) and not name.startswith(".") and not path.is_fifo():
                found.append(GivenFile(str(path), path.stat().st_size, in_folder=True))
    if not found:
        raise InputError(f"{folder}: the folder has no {wanted.description}")
    return found


def _binary(source: Any) -> IO[bytes]:
    """Gives the bytes of a stream, which may have been opened as text."""
    stream: IO[bytes] = getattr(source, "buffer", source)
    if isinstance(stream, io.TextIOBase) or isinstance(stream.read(0), str):
        return io.BytesIO(source.read().encode(errors="surrogatepass"))
    return stream


def read_text(stream: IO[bytes], label: str, limit: int) -> str:
    """Reads a whole file as text with `\\n` line ends, refused once it passes `limit` bytes."""
    return decode_text(join_within(utf8_chunks(stream, label), label, limit), label)


def utf8_chunks(stream: IO[bytes], label: str) -> Iterator[bytes]:
    """Yields the stream's text as UTF-8, in pieces.

    Bytes that are not UTF-8 pass through unchanged.
    """
    counted = _CountedStream(stream, label)
    buffered = io.BufferedReader(counted)
    # Most files start as ASCII text, and are spared the time that the two libraries take.
    if re.fullmatch(rb"[\t\n\r -~]*", buffered.peek(4)[:4]):
        yield from iter(partial(buffered.read, _CHUNK_BYTES), b"")
        return
    from webencodings import iter_decode

    try:
        texts, _ = iter_decode(_expanded(buffered, counted, label), "utf-8", "surrogateescape")
        for text in texts:
            yield text.encode(errors="surrogateescape")
    except UnicodeError:
        raise InvalidInputError.at(
            label, None, "not valid UTF-16 text; it may be cut off"
        ) from None


class _CountedStream(io.RawIOBase):
    """Counts what is read from a caller's stream, and leaves that stream open."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self.name, self.consumed = stream, name, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self.consumed += len(data)
        return len(data)


def _expanded(buffered: IO[bytes], counted: _CountedStream, label: str) -> Iterator[bytes]:
    """Yields the bytes of a stream that may be compressed, up to the limit on expansion."""
    from xopen import xopen

    produced = 0
    try:
        with xopen(buffered, "rb", threads=0) as expanding:
            while produced <= max(_EXPANSION_CHECKED_FROM, counted.consumed * MAX_EXPANSION):
                if not (chunk := expanding.read(_CHUNK_BYTES)):
                    return
                produced += len(chunk)
                yield chunk
        message = f"it expands past the limit of {MAX_EXPANSION:,} times its size"
    except EOFError:
        message = "the compressed data ends too early, as if cut off"
    except Exception as error:
        # Each decompressor has an exception class of its own.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        message = f"the compressed data is damaged ({error})"
    raise InvalidInputError.at(label, None, message)


def join_within(chunks: Iterator[bytes], label: str, limit: int, advice: str = "") -> bytes:
    """Joins chunks, and refuses them as soon as they pass `limit` bytes."""
    data = io.BytesIO()
    for chunk in chunks:
        data.write(chunk)
        if data.tell() > limit:
            message = f"the document is larger than the limit of {limit // MIB} MiB{advice}"
            raise InvalidInputError.at(label, None, message)
    return data.getvalue()


def decode_text(data: bytes, label: str) -> str:
    """Decodes UTF-8 and gives it `\\n` line ends, or names the line that is not UTF-8."""
    try:
        return with_plain_line_ends(data).decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError.at(label, line, NOT_UTF8) from None


def is_unmarked_utf16(data: bytes) -> bool:
    """Tells whether text is UTF-16 or UTF-32 without a byte order mark, by its NUL bytes."""
    return b"\0" in data[:4]


def with_plain_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
