"""These are the failures of a remote to which sync reacts."""

from kstore.model.errors import RemoteError, abridge
from kstore.model.text import terminal_text


class BadPackError(RemoteError):
    """One pack is missing or damaged. The others may be fine, and a merge may have replaced it."""


class BadHeadError(RemoteError):
    """The remote's head is damaged, or is some other file."""


class NoMirrorError(RemoteError):
    """The remote answered that it has no head, so nothing has been pushed there."""


class UnreachableError(RemoteError):
    """No answer came, so a write may or may not have happened."""


class SealError(RemoteError):
    """A mirror's seal is missing, expired or old, or the mirror withholds what it covers."""


def quoted(text: object) -> str:
    """Makes a remote's words fit for one line of a message."""
    return terminal_text(abridge(str(text).strip(), 400))
