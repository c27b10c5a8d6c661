"""Gathers the sources that `add`, `validate` and `digest` are given, and has them checked."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, TypeAlias

from kstore.core.manifests.checks import CatalogRow, Checked, check_pieces, supersession_notes
from kstore.core.manifests.files import FolderFilter, GivenFile, GivenStream, GivenValue, walk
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
from kstore.core.storage.entries import Entry, Parcel
from kstore.core.system.disk import reading
from kstore.core.system.workers import ordered_map

Source: TypeAlias = (
    "str | os.PathLike[str] | bytes | IO[bytes] | Mapping[str, Any] | Iterable[Source]"
)

_FOLDER_SUFFIXES = (".json", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES, *PAGE_SUFFIXES)
_MANIFEST_FILES = FolderFilter(
    lambda name: suffix_of(name) in _FOLDER_SUFFIXES, "JSON, JSON Lines or YAML file"
)
_MOST_REFUSALS = 100

_MOST_IN_MEMORY = 16 * MIB


class _OnDisk(NamedTuple):
    """The place of a pickled piece in the temporary file."""

    offset: int
    size: int


_Part = GivenFile | Piece | Problem | _OnDisk


class Inputs:
    """Sources in a form that can be read again, as a write that is retried needs.

    Streams and values are set aside at the start: first in memory, and then in a temporary file.
    That also keeps a slow pipe, or a caller's generator, from running under the store's lock.
    """

    def __init__(self, sources: Iterable[Source]) -> None:
        self._parts: list[_Part] = []
        self._overflow: IO[bytes] | None = None
        held = 0
        try:
            for part in _gathered(sources):
                if isinstance(part, GivenFile) or (held := held + _size(part)) <= _MOST_IN_MEMORY:
                    self._parts.append(part)
                else:
                    self._parts.append(self._put_on_disk(part))
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._overflow is not None:
            self._overflow.close()

    def parcels(
        self, workers: int, progress: Progress = no_progress, compress: bool = False
    ) -> Iterator[Parcel]:
        """Yields the entries of all sources in order, and raises at the first invalid ones."""
        rows: list[CatalogRow] = []
        for checked in self.check(_MOST_REFUSALS, workers, progress, compress):
            if checked.problems:
                raise InvalidInputError(checked.problems)
            yield from checked.parcels
            rows += checked.rows
        if notes := supersession_notes(rows):
            yield Parcel(notes)

    def check(
        self,
        most_problems: int,
        workers: int,
        progress: Progress = no_progress,
        compress: bool = False,
    ) -> Iterator[Checked]:
        """Yields the entries and the problems of each task, which stops at `most_problems`."""
        work = partial(check_pieces, most_problems=most_problems, compress=compress)
        found_any = False
        for checked in ordered_map(work, self._tasks(progress), workers):
            found_any = found_any or any(checked)
            yield checked
        files = [part.path for part in self._parts if isinstance(part, GivenFile)]
        if files and not found_any:
            yield Checked([], [Problem(files[0], None, "", "no manifest was found")])

    def _tasks(self, progress: Progress) -> Iterator[list[Piece | Problem]]:
        """Bundles pieces, so that many small files cost a worker only one exchange."""
        task: list[Piece | Problem] = []
        task_size, done, total = 0, 0, sum(map(_size, self._parts))
        for part in self._parts:
            for piece, position in self._pieces(part):
                task.append(piece)
                task_size += _size(piece)
                if task_size >= PIECE_BYTES // 2:
                    yield task
                    task, task_size = [], 0
                    progress("Reading", done + position, total)
            done += _size(part)
        yield task

    def _pieces(self, part: _Part) -> Iterator[tuple[Piece | Problem, int]]:
        """Yields each piece of a part, with the number of the part's bytes read so far."""
        if isinstance(part, GivenFile):
            may_be_unrelated = part.in_folder and suffix_of(part.path) in PAGE_SUFFIXES
            with reading(part.path), Path(part.path).open("rb") as stream:
                for piece in file_pieces(stream, part.path, may_be_unrelated):
                    yield piece, stream.tell()
        else:
            yield self._take_from_disk(part) if isinstance(part, _OnDisk) else part, _size(part)

    def _put_on_disk(self, piece: Piece | Problem) -> _OnDisk:
        import pickle
        from tempfile import TemporaryFile

        with reading("the temporary folder"):
            file = self._overflow = self._overflow or TemporaryFile()  # noqa: SIM115
            return _OnDisk(file.tell(), file.write(pickle.dumps(piece)))

    def _take_from_disk(self, place: _OnDisk) -> Piece | Problem:
        import pickle

        assert self._overflow is not None
        self._overflow.seek(place.offset)
        piece: Piece | Problem = pickle.loads(self._overflow.read(place.size))
        return piece


def read_entries(source: Source) -> list[Entry]:
    """Returns the entries of one small source, or raises InvalidInputError."""
    with Inputs([source]) as inputs:
        return [entry for parcel in inputs.parcels(workers=0) for entry in parcel.entries]


def _gathered(sources: Iterable[Source]) -> Iterator[GivenFile | Piece | Problem]:
    """Yields files as they are, and the pieces of all that can be read only once."""
    numbers = count(1)
    for is_value, found in groupby(
        walk(sources, _MANIFEST_FILES), lambda given: isinstance(given, GivenValue)
    ):
        if is_value:
            yield from _value_pieces(zip((given[0] for given in found), numbers, strict=False))
            continue
        for given in found:
            if isinstance(given, GivenFile):
                yield given
            elif isinstance(given, GivenStream):
                with reading(given.label):
                    yield from file_pieces(*given)


def _value_pieces(numbered: Iterable[tuple[object, int]]) -> Iterator[Piece | Problem]:
    """Spells values as JSON Lines, in pieces whose line numbers are those of the values."""
    lines, first = bytearray(), 0
    for value, number in numbered:
        first = first if lines else number
        try:
            lines += canonical_json(value) + b"\n"
        except FaultyValueError as error:
            problems = [problem._replace(file=f"item {number}") for problem in error.problems]
        else:
            problems = []
        if lines and (problems or len(lines) >= PIECE_BYTES):
            yield Piece(None, Syntax.VALUES, first, bytes(lines))
            lines.clear()
        yield from problems
    if lines:
        yield Piece(None, Syntax.VALUES, first, bytes(lines))


def _size(part: _Part) -> int:
    if isinstance(part, Piece):
        return len(part.data)
    return KIB if isinstance(part, Problem) else part.size
