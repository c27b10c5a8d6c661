"""Walks what users give a command or a method: paths, folders, bytes, streams and iterables."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from kstore.model.errors import InputError
from kstore.system.errors import reading


class GivenFile(NamedTuple):
    """This is a regular file, which can be read more than once."""

    path: str
    size: int
    in_folder: bool = False


class GivenStream(NamedTuple):
    """Bytes that can be read once, and only until the walk goes on."""

    stream: IO[bytes]
    label: str


class GivenValue(NamedTuple):
    value: Any


class FolderFilter(NamedTuple):
    """Says which of a folder's files are wanted."""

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
    """Hidden files and folders are left out, and so are pipes, which could block for ever."""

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
