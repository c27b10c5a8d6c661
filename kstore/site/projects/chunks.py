"""Keeps the values in chunks of revisions, so that a new revision changes only the last chunk."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from kstore.site.projects.earlier import HistoryFiles
from kstore.site.projects.index import ProjectIndex, RevisionLine, Value

REVISIONS_A_CHUNK = 16

_Values = Mapping[str, Mapping[str, Value]]


def write_chunks(
    files: HistoryFiles,
    lines: Sequence[RevisionLine],
    values: _Values,
    keys: Collection[str],
    earlier: ProjectIndex | None,
) -> tuple[list[RevisionLine], list[str]]:
    """Gives the lines with the numbers of their chunks, and the chunks' paths.

    `values` are laid over those of the earlier build. Other branches have chunks of their own,
    which charts never load.
    """
    old_path = (
        {line.id: earlier.chunks[line.chunk] for line in earlier.revisions} if earlier else {}
    )
    old_members: dict[str, list[str]] = {}
    for name, path in old_path.items():
        old_members.setdefault(path, []).append(name)
    files.prefetch(old_path[name] for name in values if name in old_path)
    read = cache(lambda path: files.read(path, _rows_of))

    def chunk(names: list[str]) -> str:
        path = old_path.get(names[0], "")
        if old_members.get(path) == names and values.keys().isdisjoint(names):
            return path
        rows = [
            {**(read(old_path[name])[name] if name in old_path else {}), **values.get(name, {})}
            for name in names
        ]
        used = sorted(key for key in set().union(*rows) if key in keys)
        table = [list(map(row.get, used)) for row in rows]
        return files.add({"keys": used, "revisions": names, "values": table})

    paths: list[str] = []
    numbers: dict[str, int] = {}
    for followed in (True, False):
        names = [line.id for line in lines if line.followed == followed]
        for start in range(0, len(names), REVISIONS_A_CHUNK):
            members = names[start : start + REVISIONS_A_CHUNK]
            numbers.update(dict.fromkeys(members, len(paths)))
            paths.append(chunk(members))
    return [line._replace(chunk=numbers[line.id]) for line in lines], paths


def _rows_of(chunk: dict[str, Any]) -> _Values:
    return {
        name: {
            key: value for key, value in zip(chunk["keys"], row, strict=True) if value is not None
        }
        for name, row in zip(chunk["revisions"], chunk["values"], strict=True)
    }
