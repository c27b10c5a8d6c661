"""Finds runs in the index."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from kstore.model.digests import digest_bytes, digest_text
from kstore.model.kinds import REVISION_KINDS
from kstore.rules.direction import Better
from kstore.rules.levels import LEVELS, Level
from kstore.rules.ranking import Result, least_value
from kstore.rules.runs import NO_METRIC, PASSING_STATUSES, GroupBasis, RunFacts
from kstore.storage.index.groups import Group
from kstore.storage.index.objects import Objects, StoredObject
from kstore.storage.index.schema import KINDS, finds, finds_manifest, kind_codes

_STANDING = f"""
LEFT JOIN standing s USING (seq)
LEFT JOIN objects c ON {finds_manifest("c", "r.contender")}
"""
FROM = f"FROM runs r JOIN objects o USING (seq) {_STANDING}"
STRENGTH = "max(coalesce(s.vouched, 0), r.has_raw_evidence AND coalesce(c.names_source, 0))"
NEWEST_FIRST = "ORDER BY r.observed DESC, o.digest"

_SELECT = f"""
SELECT r.seq, o.digest, coalesce((SELECT name FROM preferred WHERE seq = r.seq), o.name), r.grp,
    r.contender, r.status, r.observed_at, r.observed, r.value, r.unit, r.low, r.high,
    r.source_native, r.has_raw_evidence, c.kind, c.names_source, {STRENGTH},
    s.disputed, s.retracted, s.superseded, s.is_rerun
{FROM}
"""
_CONTENDER_KINDS = {"BenchmarkRun": REVISION_KINDS, "ServingRun": ("ServingConfiguration",)}


class IndexedRun(NamedTuple):
    """This is a run's row. Its flags are SQL's: 1, or 0 or None."""

    seq: int
    raw_digest: bytes
    name: str
    group_id: int
    contender: bytes
    status: str
    observed_at: str
    observed: int
    value: float | None
    unit: str | None
    low: float | None
    high: float | None
    source_native: bool
    has_raw_evidence: bool
    contender_kind: int | None
    source_named: bool
    strength: int
    disputed: bool
    retracted: bool
    superseded: bool
    is_rerun: bool

    @property
    def digest(self) -> str:
        return digest_text(self.raw_digest)

    @property
    def level(self) -> Level:
        return LEVELS[self.strength]

    def has_wrong_reference(self, group: Group) -> bool:
        expected = _CONTENDER_KINDS[group.basis.run_kind]
        code = self.contender_kind
        return group.wrong_reference or (code is not None and KINDS[code] not in expected)

    def facts(self, basis: GroupBasis) -> RunFacts:
        return RunFacts(
            basis,
            digest_text(self.contender),
            self.status,
            self.observed_at,
            self.observed,
            self.value,
            self.unit,
            self.low,
            self.high,
            bool(self.source_native),
            bool(self.has_raw_evidence),
        )


class Runs:
    """Looks up runs, with what statements make of them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def select(self, clause: str, values: Sequence[object] = ()) -> Iterator[IndexedRun]:
        """`clause` continues FROM, with its names: r, o, s (standing) and c (the contender)."""
        return map(IndexedRun._make, self._db.execute(_SELECT + clause, values))

    def with_digest(self, digest: str) -> IndexedRun | None:
        found = list(self.select(f"WHERE {finds('o.digest', '?1')}", [digest_bytes(digest)]))
        return found[0] if found else None

    def in_group(self, group_id: int) -> Iterator[IndexedRun]:
        return self.select("WHERE r.grp = ?", [group_id])

    def any_in_group(self, group_id: int) -> IndexedRun:
        """Returns one member, for what all runs of a group have in common."""
        return next(self.select("WHERE r.grp = ? LIMIT 1", [group_id]))

    def shown_objects(self, found: Iterable[IndexedRun]) -> list[StoredObject]:
        """Returns the variant that is shown of each run."""
        return Objects(self._db).select(
            "WHERE o.seq IN (SELECT coalesce(p.variant, j.value) FROM json_each(?) j"
            " LEFT JOIN preferred p ON p.seq = j.value)",
            [str([run.seq for run in found])],
        )

    def units(self, group: Group) -> list[str | None]:
        """Only a serving group's runs can differ in the unit of their primary measurement."""
        if group.basis.model is None:
            return [None if group.basis.measure == NO_METRIC else group.basis.measure.split(":")[2]]
        query = "SELECT DISTINCT unit FROM runs WHERE grp = ? ORDER BY unit"
        return [unit for (unit,) in self._db.execute(query, [group.id])]

    def of_contender(self, digest: str, limit: int = -1) -> Iterator[IndexedRun]:
        """Returns the runs of one implementation or revision, newest first."""
        clause = f"WHERE {finds('r.contender', '?1')} {NEWEST_FIRST} LIMIT ?2"
        return self.select(clause, [digest_bytes(digest), limit])

    def newest(self, group_ids: Sequence[int] | None, limit: int) -> Iterator[IndexedRun]:
        where = "" if group_ids is None else f"WHERE r.grp IN ({', '.join('?' * len(group_ids))})"
        return self.select(f"{where} {NEWEST_FIRST} LIMIT ?", [*(group_ids or ()), limit])

    def eligible_results(self, group: Group, unit: str | None, rank_from: Level) -> list[Result]:
        """Returns what ranking needs of a group's eligible runs, far faster than whole rows."""
        return self._results(group, unit, rank_from, "")

    def best_results(
        self,
        group: Group,
        unit: str | None,
        rank_from: Level,
        source_native: int,
        better: Better,
        limit: int,
    ) -> list[Result]:
        """Returns the best eligible results among those with, or those without, `sourceNative`."""
        order = "r.value DESC" if better == "higher" else "r.value"
        more = f"AND r.source_native = {source_native:d} ORDER BY {order} LIMIT {limit:d}"
        return self._results(group, unit, rank_from, more)

    def tied(
        self, group: Group, unit: str | None, rank_from: Level, low: float, high: float
    ) -> Iterator[IndexedRun]:
        """Yields the eligible runs with values from `low` to `high`, in the order of a tie."""
        return self.select(
            f"WHERE {_eligible(group.basis.run_kind, rank_from)} AND r.source_native IN (0, 1)"
            f" AND r.value BETWEEN ? AND ? ORDER BY {STRENGTH} DESC, r.observed DESC, o.digest",
            [group.id, unit, least_value(group.basis, unit), low, high],
        )

    def _results(self, group: Group, unit: str | None, rank_from: Level, more: str) -> list[Result]:
        return self._db.execute(
            f"SELECT r.value, r.low, r.high, r.source_native FROM runs r {_STANDING}"
            f" WHERE {_eligible(group.basis.run_kind, rank_from)} {more}",
            [group.id, unit, least_value(group.basis, unit)],
        ).fetchall()


@cache
def _eligible(run_kind: str, rank_from: Level) -> str:
    """This is `rules.ranking.ineligibility` in SQL, and a test holds the two together.

    Its parameters are the group's id, the unit and the least value. The `+` keeps SQLite from
    searching by that bound in place of a narrower one.
    """
    return (
        f"r.grp = ? AND r.unit = ? AND +r.value >= ? AND r.status IN {PASSING_STATUSES}"
        " AND NOT coalesce(s.retracted OR s.superseded OR s.is_rerun, 0)"
        f" AND coalesce(c.kind IN {kind_codes(_CONTENDER_KINDS[run_kind])}, 1)"
        f" AND {STRENGTH} >= {rank_from.strength}"
    )
