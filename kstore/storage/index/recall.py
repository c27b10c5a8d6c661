"""Asks the index about packs whose own tables can no longer be read."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from kstore.storage.index.database import has_current_schema, uri_of

_PLACES = "FROM objects o JOIN blocks b ON b.id = o.block JOIN packs p ON p.id = b.pack"


def is_index(path: Path) -> bool:
    """Tells whether a file is a store's index, of any release."""
    uri = uri_of(path) + "?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        return tables >= {"objects", "blocks", "packs"}
    return False


def recalled_packs(index: Path) -> list[str]:
    """Returns the packs that it indexed whole, in order of arrival."""
    whole = "p.name NOT IN (SELECT pack FROM missing)"
    rows = _ask(index, f"SELECT p.name {_PLACES} WHERE {whole} GROUP BY p.id ORDER BY min(o.seq)")
    return [name for name in rows if isinstance(name, str) and name.isalnum()]


def recalled_ids(index: Path, pack: str) -> list[bytes] | None:
    rows = _ask(index, f"SELECT o.id {_PLACES} WHERE p.name = ? ORDER BY o.seq", pack)
    return [object_id for object_id in rows if isinstance(object_id, bytes)] or None


def _ask(index: Path, query: str, *values: str) -> list[object]:
    """Reads the file as it is: catching it up with a damaged store would wipe what it knows."""
    uri = uri_of(index) + "?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        if has_current_schema(db):
            return [value for (value,) in db.execute(query, values)]
    return []
