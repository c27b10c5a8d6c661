"""Undoes what happens to text on its way to a file: compression, UTF-16, byte order marks."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from kstore.model.errors import InvalidInputError
from kstore.model.limits import KIB, MAX_EXPANSION, MIB

_CHUNK_BYTES = 256 * KIB
# zstd can expand 32,000 times, so it is fed little enough at a time to keep memory small.
_COMPRESSED_STEP = KIB
_EXPANSION_CHECKED_FROM = 16 * MIB

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def utf8_chunks(stream: BinaryIO, label: str) -> Iterator[bytes]:
    """The stream's text as UTF-8, in pieces. Content decides, not the file's name."""
    start, chunks = _peek(iter(partial(stream.read, _CHUNK_BYTES), b""))
    if start.startswith(b"\x1f\x8b"):
        start, chunks = _peek(_expanded(chunks, label, partial(zlib.decompressobj, 31), zlib.error))
    elif start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":
        import zstandard

        new_frame = zstandard.ZstdDecompressor().decompressobj
        start, chunks = _peek(_expanded(chunks, label, new_frame, zstandard.ZstdError))
    encoding = _wide_encoding(start)
    if encoding is not None:
        return _transcoded(chunks, encoding, label)
    return chain([next(chunks, b"").removeprefix(codecs.BOM_UTF8)], chunks)


def read_text(stream: BinaryIO, label: str, limit: int) -> str:
    """A whole file as text with `\\n` line ends, refused once it passes `limit` bytes."""
    return decode_text(join_within(utf8_chunks(stream, label), label, limit), label)


def join_within(chunks: Iterator[bytes], label: str, limit: int, advice: str = "") -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limit:
            message = f"the document is larger than the limit of {limit // MIB} MiB{advice}"
            raise InvalidInputError.at(label, None, message)
    return bytes(data)


def decode_text(data: bytes, label: str) -> str:
    try:
        return data.decode().replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError.at(label, line, "not UTF-8 text; save the file as UTF-8") from None


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= 4:
            break
    return start[:4], chain([start], chunks)


def _expanded(
    chunks: Iterator[bytes], label: str, new_frame: Callable[[], Any], failure: type[Exception]
) -> Iterator[bytes]:
    frame, consumed, produced = new_frame(), 0, 0
    for chunk in chunks:
        for offset in range(0, len(chunk), _COMPRESSED_STEP):
            piece = chunk[offset : offset + _COMPRESSED_STEP]
            consumed += len(piece)
            while piece:
                if frame.eof:
                    frame = new_frame()
                try:
                    data = frame.decompress(piece)
                except failure as error:
                    message = f"the compressed data is damaged ({error})"
                    raise InvalidInputError.at(label, None, message) from None
                produced += len(data)
                if produced > max(_EXPANSION_CHECKED_FROM, consumed * MAX_EXPANSION):
                    message = f"it expands past the limit of {MAX_EXPANSION:,} times its size"
                    raise InvalidInputError.at(label, None, message)
                yield data
                piece = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise InvalidInputError.at(label, None, "the compressed data ends too early, as if cut off")


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in start]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else None


def _transcoded(chunks: Iterator[bytes], encoding: str, label: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(chunks, encoding):
            yield text.encode()
    except UnicodeError:
        message = f"not valid {encoding[:6].upper()} text; it may be cut off"
        raise InvalidInputError.at(label, None, message) from None
