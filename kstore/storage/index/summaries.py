"""Derives what the index should say of a block's objects, in the shape in which SQLite returns it.

Workers derive these, so that an audit's one process only fetches rows and compares two lists.
"""

import marshal
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kstore.rules.groups import group_id
from kstore.storage.entry import Entry
from kstore.storage.index.schema import KIND_CODES, name_hash

OBJECT_ROWS = """
SELECT id, digest, kind, name, name_hash, names_source FROM objects WHERE seq BETWEEN ?1 AND ?2
"""
RUN_ROWS = """
SELECT seq - ?1, g.pending_id, contender, status, observed_at, observed, value, unit, low, high,
    source_native, has_raw_evidence
FROM runs r LEFT JOIN groups g ON g.id = r.grp WHERE seq BETWEEN ?1 AND ?2
"""

_group_id = lru_cache(1024)(group_id)


class BlockSummary(NamedTuple):
    """Runs and revisions are given with their slots in the block."""

    objects: list[tuple[Any, ...]]
    runs: list[tuple[Any, ...]]
    revisions: list[int]

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "BlockSummary":
        runs = ((slot, entry.run) for slot, entry in enumerate(entries) if entry.run)
        return cls(
            [
                (object_id, digest, KIND_CODES[kind], name, name_hash(name or ""), names_source)
                for _, object_id, digest, _, kind, name, names_source, _, _, _, _ in entries
            ],
            [(slot, _group_id(r[0]), bytes.fromhex(r[1][7:]), *r[2:]) for slot, r in runs],
            [slot for slot, entry in enumerate(entries) if entry.is_revision],
        )

    def only(self, slot: int) -> "BlockSummary":
        """Returns the summary of one of the objects, as if it were a block of its own."""
        runs = [(0, *row[1:]) for row in self.runs if row[0] == slot]
        return BlockSummary([self.objects[slot]], runs, [0] if slot in self.revisions else [])

    def __reduce__(self) -> tuple[Any, ...]:
        # For plain values, marshal takes a third of pickle's time.
        return _unmarshalled, (marshal.dumps(tuple(self), 2),)


def _unmarshalled(data: bytes) -> BlockSummary:
    return BlockSummary(*marshal.loads(data))
