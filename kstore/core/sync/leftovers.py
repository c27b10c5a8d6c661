"""Finds the files on a mirror that its head does not account for.

A push or a merge that is cut off leaves packs that no head lists, half-written files, and summaries
without a pack. Only what kstore itself wrote is ever found here, since the caller may delete it.
"""

import math
import re
from collections.abc import Container

from kstore.core.model.errors import DamagedError
from kstore.core.storage.files import MARK, is_temporary_name, starts_as_ours
from kstore.core.storage.packs import PACKS, PackReader, PackRef
from kstore.core.sync.mirror import Mirror
from kstore.core.sync.results import BadPackError
from kstore.core.sync.transports.base import (
    SUMMARIES,
    ListedFile,
    Transport,
    WritableTransport,
)

_is_pack_name = re.compile("[0-9a-f]{64}").fullmatch


def unlisted_files(mirror: Mirror) -> list[ListedFile]:
    """Lists the files that are named like packs, and that the mirror's newest head lacks."""
    files = pack_files(mirror.transport)
    # The head is read after the files, so a pack that was listed meanwhile is not among these.
    mirror.refresh()
    listed = {pack.name for pack in mirror.head.packs}
    return [file for file in files if file.name not in listed]


def pack_files(transport: Transport) -> list[ListedFile]:
    """Lists the files that are named like packs, oldest first."""
    files = transport.list_files(PACKS) if isinstance(transport, WritableTransport) else []
    return sorted((f for f in files if _is_pack_name(f.name)), key=lambda f: f.modified)


def describe_pack(transport: Transport, file: ListedFile) -> PackRef:
    """Works out the head's entry for a pack that is not listed. Raises BadPackError."""
    unknown = PackRef(file.name, file.size, 0, 0)
    reader = PackReader(lambda name, offset, length: transport.read_range(unknown, offset, length))
    try:
        return reader.describe(file.name, file.size)
    except DamagedError as error:
        raise BadPackError(str(error)) from None


def orphaned_summaries(transport: WritableTransport, going: Container[str] = ()) -> list[str]:
    """Returns the paths of the summaries whose packs have gone, or are among the paths `going`."""
    # A writer sends a pack before its summary, so the summaries are listed first.
    names = {file.name for file in transport.list_files(SUMMARIES) if _is_pack_name(file.name)}
    names -= {f.name for f in transport.list_files(PACKS) if f"{PACKS}/{f.name}" not in going}
    return _marked(transport, [f"{SUMMARIES}/{name}" for name in sorted(names)])


def half_written_files(transport: WritableTransport, before: float = math.inf) -> list[str]:
    """Returns the paths of the unfinished packs and summaries that last changed before a time."""
    paths = [
        f"{folder}/{file.name}"
        for folder in (PACKS, SUMMARIES)
        for file in transport.list_files(folder)
        if is_temporary_name(file.name) and file.modified < before
    ]
    return _marked(transport, paths)


def _marked(transport: Transport, paths: list[str]) -> list[str]:
    transport.prefetch(paths)
    starts = {path: transport.read_file(path, len(MARK)) for path in paths}
    return [path for path, start in starts.items() if start is not None and starts_as_ours(start)]
