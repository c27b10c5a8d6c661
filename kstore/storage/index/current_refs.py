"""Keeps each ref's current updates in the index, so that no command reads a ref's whole log.

This is `rules.updates.current_updates`, one new update at a time. `verify` compares the two.
"""

from collections import defaultdict
from typing import TYPE_CHECKING

from kstore.model.digests import digest_bytes
from kstore.model.statement import Statement, StatementType
from kstore.rules.authority import Authority
from kstore.rules.updates import current_updates
from kstore.storage.index.schema import finds

if TYPE_CHECKING:
    from kstore.storage.snapshot import Snapshot

_SEQ_OF_DIGEST = f"SELECT seq FROM objects WHERE {finds('digest', '?2')}"


def follow_ref_updates(view: "Snapshot", authority: Authority, first_seq: int) -> None:
    """Takes in the ref updates from `first_seq` on."""
    new = "SELECT seq, ref_name FROM statements NOT INDEXED WHERE seq >= ? AND ref_name NOT NULL"
    is_replaced = "SELECT 1 FROM replaced_refs WHERE name = ? AND digest = ?"
    for seq, name in view.db.execute(new, [first_seq]).fetchall():
        (update,) = view.statements.in_envelope(seq)
        if view.db.execute(is_replaced, [name, update.digest]).fetchone():
            _replace_earlier(view, name, update)
        elif authority.trusts(update):
            view.db.execute("INSERT INTO current_refs VALUES (?, ?)", [name, seq])
            _replace_earlier(view, name, update)


def refs_are_current(view: "Snapshot", authority: Authority) -> bool:
    """Works the current updates out again from all updates, and compares."""
    by_name = defaultdict(list)
    for update in view.statements.of_type(StatementType.REF):
        by_name[update.predicate["name"]].append(update)
    expected = {name: current_updates(found, authority) for name, found in by_name.items()}
    (rows,) = view.db.execute("SELECT count(*) FROM current_refs").fetchone()
    return rows == sum(map(len, expected.values())) and all(
        view.statements.current_ref_updates(name) == current for name, current in expected.items()
    )


def _replace_earlier(view: "Snapshot", name: str, update: Statement) -> None:
    waiting = list(update.predicate["replaces"])
    while waiting:
        digest = waiting.pop()
        marking = "INSERT OR IGNORE INTO replaced_refs VALUES (?, ?)"
        if view.db.execute(marking, [name, digest]).rowcount:
            view.db.execute(
                f"DELETE FROM current_refs WHERE name = ?1 AND seq IN ({_SEQ_OF_DIGEST})",
                [name, digest_bytes(digest)],
            )
            for earlier in view.statements.ref_update(name, digest):
                waiting += earlier.predicate["replaces"]
