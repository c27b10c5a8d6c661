"""Finds comparison groups in the index."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from kstore.model.digests import digest_bytes, digest_text
from kstore.model.kinds import REFERENCES
from kstore.rules.direction import Better, direction
from kstore.rules.groups import WorkloadFacts, group_ref
from kstore.rules.runs import NO_METRIC, GroupBasis
from kstore.storage.index.schema import KINDS, finds, finds_manifest, prefix_range, starts_with

BASIS_COLUMNS = ", ".join(f"g.{field}" for field in GroupBasis._fields)

_SELECT = f"""
SELECT g.id, g.pending_id, g.key, g.stated_better, coalesce(g.benchmark, shown.name, w.name),
    w.kind, p.kind, e.kind, m.kind, g.operation, {BASIS_COLUMNS}
FROM groups g
LEFT JOIN objects w ON {finds_manifest("w", "g.workload")}
LEFT JOIN preferred shown ON shown.seq = w.seq
LEFT JOIN objects p ON {finds_manifest("p", "g.protocol")}
LEFT JOIN objects e ON {finds_manifest("e", "g.environment")}
LEFT JOIN objects m ON {finds_manifest("m", "g.model")}
"""
_REFERENCE_FIELDS = ("workloadDigest", "protocolDigest", "environmentDigest", "modelDigest")


class Group(NamedTuple):
    id: int
    pending_id: bytes
    key: str | None
    stated_better: str | None
    benchmark: str | None
    wrong_reference: bool
    basis: GroupBasis
    operation: str | None = None
    """This is the digest of the workload's operation, once the workload is present."""

    @property
    def ref(self) -> str:
        return group_ref(self.key, self.pending_id)

    def better(self, unit: str | None) -> Better | None:
        return direction(self.basis.ranked_on[0], unit, self.stated_better)


def basis_from(row: Sequence[Any]) -> GroupBasis:
    return GroupBasis._make([digest_text(c) if isinstance(c, bytes) else c for c in row])


def basis_row(basis: GroupBasis) -> tuple[bytes | str | None, ...]:
    digests = (
        digest and digest_bytes(digest)
        for digest in (basis.protocol, basis.environment, basis.model)
    )
    return (digest_bytes(basis.workload), basis.measure, *digests, *basis[5:])


def key_row(key: str, workload: WorkloadFacts) -> tuple[bytes | str | None, ...]:
    """Returns the columns `key`, `stated_better`, `benchmark` and `operation`."""
    operation = workload.operation and digest_bytes(workload.operation)
    return digest_bytes(key), workload.better, workload.name, operation


class Groups:
    """Looks up comparison groups."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def select(self, clause: str = "", values: Sequence[object] = ()) -> list[Group]:
        """`clause` continues `... FROM groups g`."""
        found = []
        for row in self._db.execute(_SELECT + clause, values):
            basis = basis_from(row[10:])
            expected = REFERENCES[basis.run_kind]
            wrong_reference = any(
                code is not None and KINDS[code] not in expected[field]
                for field, code in zip(_REFERENCE_FIELDS, row[5:9], strict=True)
            )
            key = row[2] and digest_text(row[2])
            found.append(
                Group(
                    row[0],
                    row[1],
                    key,
                    row[3],
                    row[4],
                    wrong_reference,
                    basis,
                    row[9] and digest_text(row[9]),
                )
            )
        return found

    def with_id(self, group_id: int) -> Group:
        found = self.select("WHERE g.id = ?", [group_id])
        if not found:
            raise sqlite3.DatabaseError("a run's group is not in the index")
        return found[0]

    def with_ids(self, group_ids: Iterable[int]) -> list[Group]:
        return self.select("WHERE g.id IN (SELECT value FROM json_each(?))", [str(list(group_ids))])

    def with_key_prefix(self, hex_prefix: str, limit: int) -> list[Group]:
        return self.select(
            f"WHERE {starts_with('g.key')} LIMIT ?", [*prefix_range(hex_prefix), limit]
        )

    def with_pending_prefix(self, hex_prefix: str, limit: int) -> list[Group]:
        clause = f"WHERE {starts_with('g.pending_id')} LIMIT ?"
        return self.select(clause, [*prefix_range(hex_prefix), limit])

    def with_workload(self, workload: str, limit: int = -1) -> list[Group]:
        clause = f"WHERE {finds('g.workload', '?1')} ORDER BY g.id LIMIT ?2"
        return self.select(clause, [digest_bytes(workload), limit])

    def with_same_setup(self, basis: GroupBasis, limit: int) -> list[Group]:
        """Finds the groups of one operation that differ from `basis` only in the workload."""
        _, measure, protocol, environment, model, *_ = basis_row(basis)
        clause = (
            "WHERE g.measure = ? AND g.protocol IS ? AND g.environment IS ? AND g.model IS ?"
            " AND g.operation IS (SELECT operation FROM groups"
            f" WHERE {finds('workload', '?5')}) AND g.workload != ?5 LIMIT ?6"
        )
        return self.select(
            clause, [measure, protocol, environment, model, digest_bytes(basis.workload), limit]
        )

    def unmeasured_beside(self, group: Group) -> Group | None:
        """Returns the group of failed runs that share this group's three digests."""
        wanted = group.basis._replace(measure=NO_METRIC)
        if wanted == group.basis:
            return None
        clause = f"WHERE {finds('g.workload', '?1')} AND g.measure = ?2"
        candidates = self.select(clause, [digest_bytes(wanted.workload), NO_METRIC])
        return next((candidate for candidate in candidates if candidate.basis == wanted), None)

    def count(self) -> int:
        total: int = self._db.execute("SELECT count(*) FROM groups").fetchone()[0]
        return total

    def last_id(self) -> int:
        group_id: int = self._db.execute("SELECT coalesce(max(id), 0) FROM groups").fetchone()[0]
        return group_id

    def names(self) -> Iterator[tuple[int, str]]:
        """Returns each group's id and ref."""
        for group_id, key, pending_id in self._db.execute("SELECT id, key, pending_id FROM groups"):
            yield group_id, group_ref(key and digest_text(key), pending_id)

    def members(self, group_ids: Sequence[int]) -> Iterator[tuple[int, list[bytes]]]:
        """Returns the digests of each group's runs."""
        rows = self._db.execute(
            "SELECT r.grp, o.digest FROM runs r JOIN objects o USING (seq)"
            " WHERE r.grp IN (SELECT value FROM json_each(?)) ORDER BY r.grp",
            [str(list(group_ids))],
        )
        for group_id, runs in groupby(rows, itemgetter(0)):
            yield group_id, [digest for _, digest in runs]
