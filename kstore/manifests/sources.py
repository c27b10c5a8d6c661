"""What `add`, `validate` and `digest` take: paths, folders, bytes, streams, mappings, iterables."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, Self, TypeAlias

from kstore.manifests.checks import Checked, check_pieces
from kstore.manifests.pieces import (
    JSON_LINES_SUFFIXES,
    PAGE_SUFFIXES,
    PIECE_BYTES,
    YAML_SUFFIXES,
    Piece,
    Syntax,
    file_pieces,
    suffix_of,
)
from kstore.manifests.spool import Spool, Spooled, weight
from kstore.model.canonical import canonical_json
from kstore.model.errors import FaultyValueError, InputError, InvalidInputError, Problem
from kstore.model.progress import Progress, no_progress
from kstore.storage.batches import Batch
from kstore.storage.entry import Entry
from kstore.system.errors import reading
from kstore.system.workers import ordered_map

Source: TypeAlias = (
    "str | os.PathLike[str] | bytes | IO[bytes] | Mapping[str, Any] | Iterable[Source]"
)

_FOLDER_SUFFIXES = (".json", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES, *PAGE_SUFFIXES)
_MOST_REFUSALS = 100


class _File(NamedTuple):
    path: str
    size: int
    may_be_unrelated: bool = False


class Inputs:
    """Sources that can be read again. What can be read only once is set aside at the start.

    That also keeps a slow pipe, or a caller's generator, from running under the store's lock.
    """

    def __init__(self, sources: Iterable[Source]) -> None:
        self._parts: list[_File | Spooled] = []
        self._spool = Spool()
        self._values = bytearray()
        self._value_count = self._first_value = 0
        try:
            for source in sources:
                self._gather(source)
            self._spool_values()
        except BaseException:
            self._spool.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spool.close()

    def check(
        self,
        most_problems: int,
        workers: int,
        progress: Progress = no_progress,
        compress: bool = False,
    ) -> Iterator[Checked]:
        """Everything in the sources, in order and in parts. A part ends at `most_problems`."""
        work = partial(check_pieces, most_problems=most_problems, compress=compress)
        found_any = False
        for checked in ordered_map(work, self._tasks(progress), workers):
            found_any = found_any or any(checked)
            yield checked
        files = [part.path for part in self._parts if isinstance(part, _File)]
        if files and not found_any:
            yield Checked([], [Problem(files[0], None, "", "no manifest was found")])

    def batches(
        self, workers: int, progress: Progress = no_progress, compress: bool = False
    ) -> Iterator[Batch]:
        """Like `check`, but the first part with a problem raises."""
        for checked in self.check(_MOST_REFUSALS, workers, progress, compress):
            if checked.problems:
                raise InvalidInputError(checked.problems)
            yield from checked.batches

    def _gather(self, source: Source) -> None:
        if isinstance(source, Mapping):
            self._gather_value(source)
        elif isinstance(source, str | os.PathLike):
            self._gather_path(os.fspath(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            self._gather_stream(io.BytesIO(source), "<bytes>")
        elif hasattr(source, "read"):
            self._gather_stream(binary_stream(source), str(getattr(source, "name", "<stream>")))
        elif isinstance(source, Iterable):
            for item in source:
                self._gather(item)
        else:
            raise InputError(f"cannot read manifests from a {type(source).__name__}")

    def _gather_value(self, value: Mapping[str, Any]) -> None:
        try:
            self._values += canonical_json(value) + b"\n"
        except FaultyValueError as error:
            self._spool_values()
            self._first_value += 1
            for problem in error.problems:
                self._set_aside(problem._replace(file=f"item {self._value_count + 1}"))
        self._value_count += 1
        if len(self._values) >= PIECE_BYTES:
            self._spool_values()

    def _gather_path(self, name: str) -> None:
        self._spool_values()
        path = Path(name)
        with reading(name):
            if path.is_dir():
                self._parts += _files_in(name)
            elif path.is_file():
                self._parts.append(_File(name, path.stat().st_size))
            else:
                with path.open("rb") as stream:
                    self._gather_stream(stream, name)

    def _gather_stream(self, stream: BinaryIO, label: str) -> None:
        self._spool_values()
        with reading(label):
            for piece in _pieces_or_problems(stream, label, False):
                self._set_aside(piece)

    def _spool_values(self) -> None:
        if self._values:
            self._set_aside(Piece(None, Syntax.VALUES, self._first_value + 1, bytes(self._values)))
        self._values.clear()
        self._first_value = self._value_count

    def _set_aside(self, piece: Piece | Problem) -> None:
        with reading("the temporary folder"):
            self._parts.append(self._spool.keep(piece))

    def _tasks(self, progress: Progress) -> Iterator[list[Piece | Problem]]:
        task: list[Piece | Problem] = []
        task_size, done, total = 0, 0, sum(part.size for part in self._parts)
        for part in self._parts:
            for piece, position in self._pieces(part):
                task.append(piece)
                task_size += weight(piece)
                if task_size >= PIECE_BYTES // 2:
                    yield task
                    task, task_size = [], 0
                    progress("Reading", done + position, total)
            done += part.size
        yield task

    def _pieces(self, part: _File | Spooled) -> Iterator[tuple[Piece | Problem, int]]:
        if isinstance(part, Spooled):
            yield self._spool.fetch(part), part.size
            return
        with reading(part.path), Path(part.path).open("rb") as stream:
            for piece in _pieces_or_problems(stream, part.path, part.may_be_unrelated):
                yield piece, stream.tell()


def read_entries(source: Source) -> list[Entry]:
    """All that one small source holds."""
    with Inputs([source]) as inputs:
        return [entry for batch in inputs.batches(workers=0) for entry in batch.entries]


def binary_stream(source: Any) -> BinaryIO:
    """The bytes of a stream, which may have been opened as text."""
    stream: BinaryIO = getattr(source, "buffer", source)
    if isinstance(stream, io.TextIOBase):
        return io.BytesIO(source.read().encode(errors="surrogatepass"))
    return stream


def _pieces_or_problems(
    stream: BinaryIO, label: str, may_be_unrelated: bool
) -> Iterator[Piece | Problem]:
    try:
        yield from file_pieces(stream, label, may_be_unrelated)
    except InvalidInputError as error:
        yield from error.problems


def _files_in(folder: str) -> list[_File]:
    """Hidden files and folders are left out, and so are other files' types."""

    def refuse(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path, suffix = Path(parent, name), suffix_of(name)
            if suffix in _FOLDER_SUFFIXES and not name.startswith("."):
                found.append(_File(str(path), path.stat().st_size, suffix in PAGE_SUFFIXES))
    if not found:
        raise InputError(f"{folder}: the folder has no JSON, JSON Lines or YAML file")
    return found
