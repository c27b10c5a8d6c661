"""Follows what new rows mean for older ones: it links variants, and gives groups their keys."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from kstore.model.digests import digest_text
from kstore.model.kinds import STATEMENT, WORKLOAD_KINDS
from kstore.rules.groups import comparison_key, serving_key, workload_facts
from kstore.storage.index import groups
from kstore.storage.index.objects import StoredObject
from kstore.storage.index.schema import KIND_CODES, KINDS, finds_manifest, kind_codes, start_of

if TYPE_CHECKING:
    from kstore.storage.snapshot import Snapshot

_KEYLESS_WITH_WORKLOAD = f"""
SELECT w.seq, w.id, w.digest, w.kind, w.block, w.slot, g.id, {groups.BASIS_COLUMNS}
FROM groups g CROSS JOIN objects w ON {finds_manifest("w", "g.workload")}
WHERE {start_of("g.key")} IS NULL AND CASE WHEN g.model IS NULL
    THEN w.kind IN {kind_codes(WORKLOAD_KINDS)} ELSE w.kind IN {kind_codes(["ServingWorkload"])} END
ORDER BY w.seq
"""


def link_variants(db: sqlite3.Connection, suspects: Iterable[int]) -> int:
    """Points those new rows that repeat a digest at its first. Returns how many there were."""
    links = db.execute(
        "SELECT o.seq, n.seq FROM json_each(?) s CROSS JOIN objects n ON n.seq = s.value"
        f" CROSS JOIN objects o ON {finds_manifest('o', 'n.digest')}"
        f" WHERE o.seq < n.seq AND n.kind < {KIND_CODES[STATEMENT]} ORDER BY o.seq DESC",
        [str(list(suspects))],
    )
    first_of = {later: first for first, later in links}
    db.executemany("UPDATE objects SET variant_of = ?2 WHERE seq = ?1", first_of.items())
    db.executemany("DELETE FROM runs WHERE seq = ?", [(seq,) for seq in first_of])
    return len(first_of)


def find_keys(view: "Snapshot") -> None:
    """Gives their comparison keys to the groups whose workloads are now present."""
    view.db.executemany(
        "UPDATE groups SET key = ?, stated_better = ?, benchmark = ?, operation = ? WHERE id = ?",
        _found_keys(view),
    )


def _found_keys(view: "Snapshot") -> Iterator[tuple[object, ...]]:
    by_workload = groupby(view.db.execute(_KEYLESS_WITH_WORKLOAD), itemgetter(slice(6)))
    for (seq, object_id, digest, kind, block, slot), rows in by_workload:
        workload = StoredObject(seq, object_id, digest_text(digest), KINDS[kind], None, block, slot)
        spec = view.parsed(workload)["spec"]
        facts = workload_facts(spec)
        for row in rows:
            basis = groups.basis_from(row[7:])
            if basis.model is None:
                key = comparison_key(basis, facts)
            elif model := view.manifest(basis.model, "ModelRevision"):
                key = serving_key(basis, spec, model["spec"])
            else:
                continue
            yield *groups.key_row(key, facts), row[6]
