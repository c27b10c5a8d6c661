"""Says how paths that may name a user are stored, for an import and for reading older runs."""

import re
from hashlib import sha256

_USUAL_HOME = r"(?:/[\w.-]+){0,12}?/(?:home|Users|var/lib)/[\w.@-]+|[A-Z]:[\\/]Users[\\/][\w.@-]+"
_EXISTING = "existing-py"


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
