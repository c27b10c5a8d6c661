"""Keeps the path of the home folder, which names its user, out of what is stored."""

from contextlib import suppress
from pathlib import Path
from re import escape
from typing import TypeVar

from kstore.core.model.homes import with_tilde

_Value = TypeVar("_Value")


class Home:
    """The home folder of the user who runs kstore. A name such as `GET /home/feed` is no path."""

    def __init__(self) -> None:
        self._spellings: set[str] = set()
        # A container's user may have no home, and `/` and `/root` name nobody.
        with suppress(RuntimeError):
            if len((path := Path.home()).parts) > 2:
                self._spellings = {str(path), path.as_posix()}

    def is_in(self, *values: object) -> bool:
        return any(own in v for own in self._spellings for v in values if isinstance(v, str))

    def hidden(self, value: _Value) -> _Value | str:
        """Writes the folder as `~`. A value that is no text stays as it is."""
        if isinstance(value, str) and self.is_in(value):
            return with_tilde(value, "|".join(map(escape, self._spellings)))
        return value
