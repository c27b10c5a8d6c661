"""Keeps paths that may name a user, such as the home folder's, out of what is stored.

The same rules apply to the runs that an earlier release stored, so that their series continue.
"""

import os
import re
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

_USUAL_HOME = r"(?:/[\w.-]+){0,12}?/(?:home|Users|var/lib)/[\w.@-]+|[A-Z]:[\\/]Users[\\/][\w.@-]+"
_EXISTING = "existing-py"
_Value = TypeVar("_Value")


class Home:
    """The home folder of the user who runs kstore. A name such as `GET /home/feed` is no path."""

    def __init__(self) -> None:
        self._spellings = _spellings_of(os.path.expanduser("~"))  # noqa: PTH111

    def is_in(self, *values: object) -> bool:
        return any(own in v for own in self._spellings for v in values if isinstance(v, str))

    def hidden(self, value: _Value) -> _Value | str:
        """Writes the folder as `~`. A value that is no text stays as it is."""
        if isinstance(value, str) and self.is_in(value):
            return with_tilde(value, "|".join(map(re.escape, self._spellings)))
        return value


@lru_cache(maxsize=1)
def _spellings_of(home: str) -> frozenset[str]:
    # A container's user may have no home, and `/` and `/root` name nobody.
    path = Path(home)
    return frozenset({str(path), path.as_posix()} if len(path.parts) > 2 else ())


def with_tilde(text: str, home: str = _USUAL_HOME) -> str:
    """Writes as `~` each start of a path that the pattern `home` matches.

    The default matches what looks like anyone's home, so it can only suggest that two are one.
    """
    return re.sub(rf"(?<![\w.~/\\-])(?:{home})(?![\w.-])", "~", text)


def without_path(version: str) -> str:
    """Gives a hash for a library's version that is a path, as asv's of an existing Python is."""
    return f"path-{_hash(version)}" if re.match(r"/|[A-Za-z]:[\\/]", version) else version


def without_interpreter_path(variant: str | None) -> str | None:
    """Hashes the interpreter's path, by which asv names an existing environment."""
    before, found, path = (variant or "").partition(_EXISTING)
    return f"{before}{found}-{_hash(path)}" if re.match(r"(?:[A-Za-z]:)?_", path) else variant


def _hash(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:12]
