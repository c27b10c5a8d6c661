"""Marks the packs whose writers have yet to list them in the head.

The mark tells what a write under way or a crash has left from a pack that a head once listed,
whose objects are lost unless it is adopted. It is only a hint, so it is not synced.
"""

from collections.abc import Iterable
from contextlib import suppress

from kstore.core.storage.files import LOCAL, Files

_PREFIX = "unfinished-"


def mark_unfinished(files: Files, pack_name: str) -> None:
    """Marks a pack, which must happen before the pack gets its name."""
    with suppress(OSError):
        files.close(files.create(f"{LOCAL}/{_PREFIX}{pack_name}"))


def unmark(files: Files, pack_names: Iterable[str]) -> None:
    """Removes the marks of packs that have been listed or deleted."""
    for name in pack_names:
        with suppress(OSError):
            files.remove(f"{LOCAL}/{_PREFIX}{name}")


def unfinished_packs(files: Files) -> set[str]:
    with suppress(FileNotFoundError):
        return {n.removeprefix(_PREFIX) for n in files.names(LOCAL) if n.startswith(_PREFIX)}
    return set()
