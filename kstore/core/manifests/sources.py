"""Reads and checks the sources that `add`, `validate` and `digest` are given."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, TypeAlias

from kstore.core.manifests.checks import Checked, check_pieces
from kstore.core.manifests.files import FolderFilter, GivenFile, GivenValue, walk
from kstore.core.manifests.pieces import (
    JSON_LINES_SUFFIXES,
    PAGE_SUFFIXES,
    PIECE_BYTES,
    YAML_SUFFIXES,
    Piece,
    Syntax,
    file_pieces,
    suffix_of,
)
from kstore.core.model.canonical import canonical_json
from kstore.core.model.errors import FaultyValueError, InvalidInputError, Problem
from kstore.core.model.limits import KIB, MIB
from kstore.core.model.progress import Progress, no_progress
from kstore.core.storage.entries import Batch, Entry
from kstore.core.system.disk import reading
from kstore.core.system.workers import ordered_map

# Keeps pieces of input that could be read only once.


_MOST_IN_MEMORY = 16 * MIB


class _OnDisk(NamedTuple):
    offset: int
    size: int


class Spooled(NamedTuple):
    size: int
    place: Piece | Problem | _OnDisk


class Spool:
    """The first pieces stay in memory, and the rest go to a temporary file."""

    def __init__(self) -> None:
        self._size = 0
        self._file: IO[bytes] | None = None

    def keep(self, piece: Piece | Problem) -> Spooled:
        size = weight(piece)
        self._size += size
        if self._size <= _MOST_IN_MEMORY:
            return Spooled(size, piece)
        import pickle
        from tempfile import TemporaryFile

        self._file = self._file or TemporaryFile()  # noqa: SIM115
        return Spooled(size, _OnDisk(self._file.tell(), self._file.write(pickle.dumps(piece))))

    def fetch(self, spooled: Spooled) -> Piece | Problem:
        if not isinstance(spooled.place, _OnDisk):
            return spooled.place
        import pickle

        assert self._file is not None
        self._file.seek(spooled.place.offset)
        piece: Piece | Problem = pickle.loads(self._file.read(spooled.place.size))
        return piece

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def weight(piece: Piece | Problem) -> int:
    return len(piece.data) if isinstance(piece, Piece) else KIB


Source: TypeAlias = (
    "str | os.PathLike[str] | bytes | IO[bytes] | Mapping[str, Any] | Iterable[Source]"
)

_FOLDER_SUFFIXES = (".json", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES, *PAGE_SUFFIXES)
_MANIFEST_FILES = FolderFilter(
    lambda name: suffix_of(name) in _FOLDER_SUFFIXES, "JSON, JSON Lines or YAML file"
)
_MOST_REFUSALS = 100


class Inputs:
    """Sources that can be read again. What can be read only once is set aside at the start.

    That also keeps a slow pipe, or a caller's generator, from running under the store's lock.
    """

    def __init__(self, sources: Iterable[Source]) -> None:
        self._parts: list[GivenFile | Spooled] = []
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
        """Yields everything in the sources, in order and in parts.

        A part ends at `most_problems`.
        """
        work = partial(check_pieces, most_problems=most_problems, compress=compress)
        found_any = False
        for checked in ordered_map(work, self._tasks(progress), workers):
            found_any = found_any or any(checked)
            yield checked
        files = [part.path for part in self._parts if isinstance(part, GivenFile)]
        if files and not found_any:
            yield Checked([], [Problem(files[0], None, "", "no manifest was found")])

    def batches(
        self, workers: int, progress: Progress = no_progress, compress: bool = False
    ) -> Iterator[Batch]:
        """Works like `check`, but the first part with a problem raises."""
        for checked in self.check(_MOST_REFUSALS, workers, progress, compress):
            if checked.problems:
                raise InvalidInputError(checked.problems)
            yield from checked.batches

    def _gather(self, source: Source) -> None:
        for given in walk(source, _MANIFEST_FILES):
            if isinstance(given, GivenValue):
                self._gather_value(given.value)
                continue
            self._spool_values()
            if isinstance(given, GivenFile):
                self._parts.append(given)
                continue
            with reading(given.label):
                for piece in _pieces_or_problems(*given, may_be_unrelated=False):
                    self._set_aside(piece)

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

    def _pieces(self, part: GivenFile | Spooled) -> Iterator[tuple[Piece | Problem, int]]:
        if isinstance(part, Spooled):
            yield self._spool.fetch(part), part.size
            return
        may_be_unrelated = part.in_folder and suffix_of(part.path) in PAGE_SUFFIXES
        with reading(part.path), Path(part.path).open("rb") as stream:
            for piece in _pieces_or_problems(stream, part.path, may_be_unrelated):
                yield piece, stream.tell()


def read_entries(source: Source) -> list[Entry]:
    """Reads all that one small source holds."""
    with Inputs([source]) as inputs:
        return [entry for batch in inputs.batches(workers=0) for entry in batch.entries]


def _pieces_or_problems(
    stream: IO[bytes], label: str, may_be_unrelated: bool
) -> Iterator[Piece | Problem]:
    try:
        yield from file_pieces(stream, label, may_be_unrelated)
    except InvalidInputError as error:
        yield from error.problems
