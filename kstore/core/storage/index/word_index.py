"""Fills the table of words. A bulk load leaves that to the first search, as most need none."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

import orjson

from kstore.core.model.kinds import STATEMENT
from kstore.core.model.progress import Progress, no_progress
from kstore.core.storage.index.schema import KIND_CODES
from kstore.core.storage.index.words import WORD_COLUMNS, words_of
from kstore.core.storage.packs import Block, split_block
from kstore.core.system.workers import ordered_map

if TYPE_CHECKING:
    from kstore.core.storage.snapshot import Snapshot

_COLUMNS = ", ".join(WORD_COLUMNS)
_CREATE = f"""
CREATE VIRTUAL TABLE words USING fts5({_COLUMNS}, content='', detail=column, columnsize=0)
"""
_INSERT = f"INSERT INTO words (rowid, {_COLUMNS}) VALUES (?{', ?' * len(WORD_COLUMNS)})"
_BLOCKS_A_TASK = 16

_Task = list[tuple[Block, bytes, list[tuple[int, int]]]]
"""Blocks as they are stored, each with the `seq` and the slot of its wanted manifests."""


def index_words(view: "Snapshot", workers: int = 0, progress: Progress = no_progress) -> None:
    """Adds the words of the manifests that have none yet, inside the caller's transaction."""
    db, done, last = view.db, view.words_indexed(), view.objects.last_seq()
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'words'").fetchone():
        db.execute(_CREATE)
        db.execute("INSERT INTO words (words, rank) VALUES ('hashsize', 16777216)")
    for rows in ordered_map(_word_rows, _tasks(view, done), workers):
        db.executemany(_INSERT, rows)
        progress("Indexing words", int(rows[-1][0]) - done, last - done)
    db.execute("UPDATE reflects SET words_through = ?", [last])


def _tasks(view: "Snapshot", after: int) -> Iterator[_Task]:
    query = "SELECT block, seq, slot FROM objects WHERE seq > ? AND kind < ? ORDER BY seq"
    rows = view.db.execute(query, [after, KIND_CODES[STATEMENT]])
    task: _Task = []
    for number, members in groupby(rows, itemgetter(0)):
        block = view.objects.block(number)
        task.append((block, view.reader.stored(block), [row[1:] for row in members]))
        if len(task) == _BLOCKS_A_TASK:
            yield task
            task = []
    if task:
        yield task


def _word_rows(task: _Task) -> list[tuple[int | str, ...]]:
    rows: list[tuple[int | str, ...]] = []
    for block, stored, members in task:
        lines = split_block(block, stored)
        rows += [(seq, *words_of(orjson.loads(lines[slot]))) for seq, slot in members]
    return rows
