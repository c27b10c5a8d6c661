"""Opens the index's file, notices that it was replaced, and throws it away.

A repair can also ask the file, as it is, about packs whose own tables can no longer be read.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kstore.core.storage.index import schema
from kstore.core.system import disk

_CACHE_KIB = 32 * 1024
_SMALL_CACHE_KIB = 4 * 1024
_PATIENCE_MILLISECONDS = 200
"""How long a connection waits for others before it finds another way."""

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_UNWRITABLE = (
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PERM,
)

_PLACES = "FROM objects o JOIN blocks b ON b.id = o.block JOIN packs p ON p.id = b.pack"


class Database:
    """Holds one connection to the index. A private index lives only as long as this object."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._identity: tuple[int, ...] | None = None
        self._memo: tuple[object, dict[str, Any]] = None, {}

    @property
    def is_private(self) -> bool:
        return self._path is None

    def existing(self) -> sqlite3.Connection | None:
        """Returns the index if there is one. Nothing is made, so no lock is needed."""
        if self._path is None:
            return self._connection
        identity = _identity(self._path)
        if identity != self._identity:
            self.close()
            if identity is not None:
                self._connection = _connect(uri_of(self._path) + "?mode=rw")
                self._identity = identity
        return self._connection

    def memo(self, db: sqlite3.Connection) -> dict[str, Any]:
        """Returns a dictionary that lasts for as long as `db` sees the very same index."""
        state = db, db.total_changes, db.execute("PRAGMA data_version").fetchone()[0]
        if state != self._memo[0]:
            self._memo = state, {}
        return self._memo[1]

    def writable(self) -> sqlite3.Connection:
        """Returns the index, made anew if it is missing or from another release.

        Needs the store's lock.
        """
        db = self.existing()
        if db is not None and has_current_schema(db):
            return db
        self.discard()
        if self._path is not None and not self._path.exists():
            _create_empty(self._path)
        db = self._connection = _connect(uri_of(self._path) if self._path else "")
        db.execute("BEGIN IMMEDIATE")
        schema.create_tables(db)
        db.execute("COMMIT")
        self._identity = _identity(self._path) if self._path else None
        return db

    def begin_alone(self) -> sqlite3.Connection:
        """Begins a transaction that no reader can hold up. Needs the store's lock.

        Slow readers are left to finish with the file that they have, and a copy takes its name.
        """
        db = self.writable()
        try:
            db.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if not is_busy(error) or self._path is None:
                raise
            self._replace_by_copy(db, self._path)
            return self.begin_alone()
        return db

    def discard(self) -> None:
        """Deletes the index. Needs the store's lock."""
        self.close()
        if self._path is not None:
            try:
                self._path.unlink(missing_ok=True)
            except PermissionError:
                # Windows keeps a file that another process has open, but lets it be emptied.
                _empty(self._path)
            for path in (_beside(self._path, "-journal"), _beside(self._path, "-copy")):
                path.unlink(missing_ok=True)

    def go_private(self) -> None:
        """Carries on in a temporary copy, for a store whose own index cannot be written."""
        copy = _connect("")
        with suppress(sqlite3.Error, OSError):
            shared = self.existing()
            if shared is not None and has_current_schema(shared):
                shared.backup(copy)
        self.close()
        self._path, self._connection = None, copy

    def close(self) -> None:
        connection, self._connection, self._identity = self._connection, None, None
        if connection is not None:
            connection.close()

    def _replace_by_copy(self, db: sqlite3.Connection, path: Path) -> None:
        copy = _beside(path, "-copy")
        try:
            copy.unlink(missing_ok=True)
            _create_empty(copy)
            copy_index(db, copy)
            with copy.open("r+b") as file:
                disk.flush_to_disk(file.fileno())
            self.close()
            copy.replace(path)
        except PermissionError:
            # Windows cannot replace a file that is open.
            self.go_private()
        finally:
            copy.unlink(missing_ok=True)


class Readers:
    """Gives each read a connection of its own, so that no thread waits for another."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._idle: list[Database] = []
        self._generation = 0

    @contextmanager
    def borrowed(self) -> Iterator[Database]:
        generation = self._generation
        try:
            database = self._idle.pop()
        except IndexError:
            database = Database(self._path)
        try:
            yield database
        finally:
            if generation == self._generation:
                self._idle.append(database)
            else:
                database.close()

    def close(self) -> None:
        """Closes the idle connections now, and the others when their reads end."""
        self._generation += 1
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


@contextmanager
def beside_readers(db: sqlite3.Connection) -> Iterator[None]:
    """Begins a transaction during which others read on. What is not committed is rolled back."""
    try:
        db.execute("BEGIN IMMEDIATE")
        # While a reader is in the way, changes stay in memory rather than wait for it.
        db.execute("PRAGMA busy_timeout = 0")
        yield
    finally:
        roll_back(db)
        _be_patient(db)


def commit(db: sqlite3.Connection) -> None:
    """Waits a moment for readers to finish, and then raises."""
    _be_patient(db)
    db.execute("COMMIT")


def size_cache(db: sqlite3.Connection, *, is_small: bool) -> None:
    """Limits the pages that are kept for reading. A transaction's own changes may take more."""
    db.execute(f"PRAGMA cache_size = -{_SMALL_CACHE_KIB if is_small else _CACHE_KIB}")


def roll_back(db: sqlite3.Connection) -> None:
    with suppress(sqlite3.Error):
        db.rollback()


def is_busy(error: BaseException) -> bool:
    return _primary_code(error) in _BUSY


def is_unwritable(error: BaseException) -> bool:
    return _primary_code(error) in _UNWRITABLE


def _primary_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def has_current_schema(db: sqlite3.Connection) -> bool:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    return version == schema.VERSION


def copy_index(db: sqlite3.Connection, target: Path) -> None:
    with closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA journal_mode = OFF")
        copy.execute("PRAGMA synchronous = OFF")
        db.backup(copy)


def uri_of(path: Path) -> str:
    """Returns a file's URI. SQLite refuses a host, so a network share's joins the path."""
    # From Python 3.14 on, Path.as_uri loads the HTTP client, which would slow every command.
    escaped = quote(os.fsencode(path.absolute().as_posix()), safe="/:")
    return "file:///" + escaped.removeprefix("/")


def _connect(uri: str) -> sqlite3.Connection:
    # The default rollback journal is kept: WAL does not work on network file systems.
    db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    try:
        _be_patient(db)
        size_cache(db, is_small=False)
        db.execute(f"PRAGMA cache_spill = -{_CACHE_KIB}")
        db.execute("PRAGMA threads = 1")
        db.execute("PRAGMA trusted_schema = OFF")
    except BaseException:
        db.close()
        raise
    return db


def connect_without_locks(path: Path) -> sqlite3.Connection:
    """Opens the index for changes that stay in memory, as long as nobody commits them."""
    db = _connect(uri_of(path) + "?mode=rw&nolock=1")
    try:
        size_cache(db, is_small=True)
        for setting in ("cache_spill = OFF", "journal_mode = MEMORY", "temp_store = MEMORY"):
            db.execute(f"PRAGMA {setting}")
    except BaseException:
        db.close()
        raise
    return db


def _be_patient(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA busy_timeout = {_PATIENCE_MILLISECONDS}")


def _create_empty(path: Path) -> None:
    """Makes the file with its folder's permissions, which SQLite would ignore."""
    with suppress(FileExistsError):
        os.close(disk.create_file(path))


def _empty(path: Path) -> None:
    try:
        with closing(_connect(uri_of(path))) as db, closing(_connect("")) as nothing:
            nothing.backup(db)
    except sqlite3.DatabaseError:
        os.truncate(path, 0)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _identity(path: Path) -> tuple[int, ...] | None:
    """Returns a value that changes when the file is replaced, and after a fork.

    A connection must outlive neither.
    """
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino, os.getpid()


def is_index(path: Path) -> bool:
    """Tells whether a file is a store's index, of any release."""
    uri = uri_of(path) + "?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        return tables >= {"objects", "blocks", "packs"}
    return False


def recalled_packs(index: Path) -> list[str]:
    """Returns the packs that an index has read whole, in order of arrival."""
    whole = "p.name NOT IN (SELECT pack FROM missing)"
    rows = _ask(index, f"SELECT p.name {_PLACES} WHERE {whole} GROUP BY p.id ORDER BY min(o.seq)")
    return [name for name in rows if isinstance(name, str) and name.isalnum()]


def recalled_ids(index: Path, pack: str) -> list[bytes] | None:
    """Returns the ids that an index has in a pack, or None if it has none."""
    rows = _ask(index, f"SELECT o.id {_PLACES} WHERE p.name = ? ORDER BY o.seq", pack)
    return [object_id for object_id in rows if isinstance(object_id, bytes)] or None


def _ask(index: Path, query: str, *values: str) -> list[object]:
    """Reads the file as it is: catching it up with a damaged store would wipe what it knows."""
    uri = uri_of(index) + "?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        if has_current_schema(db):
            return [value for (value,) in db.execute(query, values)]
    return []
