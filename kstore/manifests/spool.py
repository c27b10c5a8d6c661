"""Keeps pieces of input that could be read only once."""

from typing import IO, NamedTuple

from kstore.manifests.pieces import Piece
from kstore.model.errors import Problem
from kstore.model.limits import KIB, MIB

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
