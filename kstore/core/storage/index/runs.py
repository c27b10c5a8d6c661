"""Finds groups and their runs in the index."""

import heapq
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from math import inf
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from kstore.core.evidence.levels import Witness, median
from kstore.core.evidence.policy import LEVELS, Level
from kstore.core.model.candidates import SUBMITTED_STATUS
from kstore.core.model.digests import digest_bytes, digest_text
from kstore.core.model.direction import Better, direction
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.kinds import REFERENCES, REVISION_KINDS
from kstore.core.ranking.groups import (
    NO_METRIC,
    PASSING_STATUSES,
    GroupBasis,
    Quantity,
    RunFacts,
    WorkloadFacts,
    group_ref,
    serving_metrics,
)
from kstore.core.ranking.ranks import Result, Rules, tie_order
from kstore.core.storage.index.objects import Objects, StoredObject
from kstore.core.storage.index.schema import (
    KIND_CODES,
    finds,
    finds_manifest,
    kind_named,
    prefix_range,
    starts_with,
)

BASIS_COLUMNS = ", ".join(f"g.{field}" for field in GroupBasis._fields)

_SELECT_GROUPS = f"""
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

_STANDING = f"""
LEFT JOIN standing s USING (seq)
LEFT JOIN objects c ON {finds_manifest("c", "r.contender")}
"""
FROM = f"FROM runs r JOIN objects o USING (seq) {_STANDING}"
STRENGTH = "max(coalesce(s.vouched, 0), r.has_raw_evidence AND coalesce(c.names_source, 0))"
DATED = "coalesce(s.dated, r.observed)"
NEWEST_FIRST = "ORDER BY r.observed DESC, o.digest"

RANKED_VALUE = "coalesce(s.measured, r.value)"

_NAME = """coalesce(
    (SELECT name FROM preferred WHERE seq = coalesce(s.credit, r.seq)),
    (SELECT name FROM objects WHERE seq = s.credit), o.name)"""
_SELECT_RUNS = f"""
SELECT r.seq, o.digest, {_NAME}, r.grp,
    r.contender, r.status, r.observed_at, r.observed, r.value, r.unit, r.low, r.high,
    r.source_native, r.has_raw_evidence, c.kind, c.names_source, {STRENGTH}, s.barred,
    s.measured, s.low, s.high, s.dated_at, {DATED}, s.witnesses
{FROM}
"""
_COLUMNS = {
    "status": "r.status",
    "barred": "s.barred",
    "contender_kind": "c.kind",
    "strength": STRENGTH,
    "is_measured": "s.measured NOT NULL",
    "ranked_value": RANKED_VALUE,
    "dated": DATED,
    "raw_digest": "o.digest",
}
"""The SQL for each field of `IndexedRun` that the rules of ranking name."""
_CONTENDER_KINDS = {"BenchmarkRun": REVISION_KINDS, "ServingRun": ("ServingConfiguration",)}


def is_barred_as(*codes: str) -> str:
    """Returns SQL that tells whether the evidence holds one of these codes against a run."""
    found = " OR ".join(f"instr(s.barred || ' ', '{code} ')" for code in codes)
    return f"(s.barred NOT NULL AND ({found}))"


IS_SUBMISSION = f"(r.value IS NULL AND r.unit NOT NULL AND r.status IN {PASSING_STATUSES})"
SHOWN_STATUS = (
    f"CASE WHEN {IS_SUBMISSION} AND (s.measured IS NULL OR {is_barred_as('DISPUTED')})"
    f" THEN '{SUBMITTED_STATUS}' ELSE r.status END"
)


class Group(NamedTuple):
    """A group's row. `key` is None until the store has the group's workload."""

    id: int
    pending_id: bytes
    key: str | None
    stated_better: str | None
    benchmark: str | None
    wrong_reference: bool
    basis: GroupBasis
    operation: str | None = None
    """The digest of the workload's operation, once the workload is present."""

    @property
    def ref(self) -> str:
        return group_ref(self.key, self.pending_id)

    def better(self, unit: str | None) -> Better | None:
        return direction(self.basis.ranked_on[0], unit, self.stated_better)

    @property
    def contender_kinds(self) -> tuple[int | None, ...]:
        """The kinds of contender with which a run has no wrong reference. None is an absent one."""
        if self.wrong_reference:
            return ()
        return None, *(KIND_CODES[kind] for kind in _CONTENDER_KINDS[self.basis.run_kind])


class Groups:
    """Looks up comparison groups."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def select(self, clause: str = "", values: Sequence[object] = ()) -> list[Group]:
        """Returns the groups that `clause` picks, which continues `... FROM groups g`."""
        found = []
        for row in self._db.execute(_SELECT_GROUPS + clause, values):
            basis = basis_from(row[10:])
            expected = REFERENCES[basis.run_kind]
            is_wrong = any(
                code is not None and kind_named(code) not in expected[field]
                for field, code in zip(_REFERENCE_FIELDS, row[5:9], strict=True)
            )
            key, operation = (raw and digest_text(raw) for raw in (row[2], row[9]))
            found.append(Group(row[0], row[1], key, row[3], row[4], is_wrong, basis, operation))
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


def basis_from(row: Sequence[Any]) -> GroupBasis:
    """Reads a group's basis from its `BASIS_COLUMNS`."""
    return GroupBasis._make([digest_text(c) if isinstance(c, bytes) else c for c in row])


def basis_row(basis: GroupBasis) -> tuple[bytes | str | None, ...]:
    """Returns the `BASIS_COLUMNS` of a group's basis."""
    digests = (
        digest and digest_bytes(digest)
        for digest in (basis.protocol, basis.environment, basis.model)
    )
    return (digest_bytes(basis.workload), basis.measure, *digests, *basis[5:])


def key_row(key: str, workload: WorkloadFacts) -> tuple[bytes | str | None, ...]:
    """Returns the columns `key`, `stated_better`, `benchmark` and `operation`."""
    operation = workload.operation and digest_bytes(workload.operation)
    return digest_bytes(key), workload.better, workload.name, operation


class IndexedRun(NamedTuple):
    """A run's row. Its flags are SQL's: 1, or 0 or None."""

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
    barred: str | None
    """The codes that the evidence holds against the run, between spaces."""
    measured: float | None
    measured_low: float | None
    measured_high: float | None
    measured_at: str | None
    dated: int
    """When runners first measured the run, or else when it says that it was observed."""
    witnesses: bytes | None
    """The fields of each `Witness`, as JSON."""

    @property
    def is_measured(self) -> bool:
        return self.measured is not None

    @property
    def is_submission(self) -> bool:
        """Whether the run names a measure and claims no value. `IS_SUBMISSION` is the same."""
        return self.value is None and self.unit is not None and self.status in PASSING_STATUSES

    @property
    def shown_status(self) -> str:
        """The status in listings and terms, which `SHOWN_STATUS` gives in SQL."""
        has_passed = self.is_measured and not self.is_barred_as("DISPUTED")
        return SUBMITTED_STATUS if self.is_submission and not has_passed else self.status

    @property
    def ranked_value(self) -> float | None:
        return self.value if self.measured is None else self.measured

    @property
    def result(self) -> Result:
        if self.measured is not None:
            return self.measured, self.measured_low, self.measured_high, False, self
        assert self.value is not None
        return self.value, self.low, self.high, self.source_native, self

    @property
    def retracted(self) -> bool:
        return self.is_barred_as("RETRACTED")

    @property
    def is_corrected(self) -> bool:
        """Whether a root has retracted or superseded the run."""
        return self.retracted or self.is_barred_as("SUPERSEDED")

    def is_barred_as(self, code: str) -> bool:
        return self.barred is not None and code in self.barred.split()

    @property
    def digest(self) -> str:
        return digest_text(self.raw_digest)

    @property
    def level(self) -> Level:
        return LEVELS[self.strength]

    @property
    def measured_by(self) -> tuple[Witness, ...]:
        return tuple(map(Witness._make, parse_json(self.witnesses))) if self.witnesses else ()

    def metrics(self, read: Callable[[str], JsonObject | None]) -> dict[str, Quantity]:
        """Reads all of a serving run's measurements, which are the runners' if there are any."""
        digests = dict.fromkeys(found.run for found in self.measured_by) or [self.digest]
        each = [serving_metrics(manifest["spec"]) for manifest in filter(None, map(read, digests))]
        return {
            name: Quantity(median([m[name].value for m in each if m[name].unit == unit]), unit)
            for name, (_, unit) in each[0].items()
        }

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
        """Yields the runs that `clause` picks from r, o, s (standing) and c (the contender)."""
        return map(IndexedRun._make, self._db.execute(_SELECT_RUNS + clause, values))

    def with_digest(self, digest: str) -> IndexedRun | None:
        found = list(self.select(f"WHERE {finds('o.digest', '?1')}", [digest_bytes(digest)]))
        return found[0] if found else None

    def in_group(self, group_id: int) -> Iterator[IndexedRun]:
        return self.select("WHERE r.grp = ?", [group_id])

    def any_in_group(self, group_id: int) -> IndexedRun:
        """Returns one member to describe a group by. It is the first, which no newcomer changes."""
        clause = "WHERE r.seq = (SELECT min(seq) FROM runs WHERE grp = ?)"
        return next(self.select(clause, [group_id]))

    def shown_objects(self, found: Iterable[IndexedRun]) -> list[StoredObject]:
        """Returns the edition that is shown of each run."""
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

    def latest_dated(self, group_id: int | None) -> Iterator[IndexedRun]:
        """Yields the runs of a group or of all by `dated`, newest first, reading only as needed."""
        chosen = "NOT NULL" if group_id is None else f"= {group_id:d}"
        measured = self.select(f"WHERE s.grp {chosen} ORDER BY s.dated DESC, o.digest")
        others = self.select(f"WHERE s.grp IS NULL AND r.grp {chosen} {NEWEST_FIRST}")
        return heapq.merge(measured, others, key=attrgetter("dated"), reverse=True)

    def results(
        self,
        group: Group,
        unit: str | None,
        rules: Rules,
        is_measured: bool,
        span: tuple[float, float] = (-inf, inf),
    ) -> Iterator[Result]:
        """Yields what meets the rules, best first, of the measured runs or of the others.

        `span` has the least and the greatest value to yield.
        """
        values = [group.id, unit, max(rules.least_value, span[0]), span[1]]
        return self._db.execute(_results_query(rules, is_measured), values)

    def after(self, seq: int, group_id: int, unit: str | None, limit: int) -> list[IndexedRun]:
        """Returns the runs that state a group, and arrived after the object numbered `seq`."""
        # The plus keeps SQLite to the new rows, rather than to all of the group's.
        clause = "WHERE r.seq > ? AND +r.grp = ? AND r.unit = ? LIMIT ?"
        return list(self.select(clause, [seq, group_id, unit, limit]))

    def contender_arrived_after(self, seq: int) -> bool:
        """Tells whether a run up to the object numbered `seq` measured a later object."""
        query = (
            f"SELECT 1 FROM objects o CROSS JOIN runs r ON {finds('r.contender', 'o.digest')}"
            " WHERE o.seq > ?1 AND o.variant_of IS NULL AND +r.seq <= ?1 LIMIT 1"
        )
        return self._db.execute(query, [seq]).fetchone() is not None

    def of_tie(self, tie: Iterable[Result], better: Better | None) -> Iterator[IndexedRun]:
        """Reads the whole runs of one rank, in the order in which a leaderboard lists them."""
        order = ", ".join(_COLUMNS[field] + " DESC" * down for field, down in tie_order(better))
        clause = f"WHERE r.seq IN (SELECT value FROM json_each(?)) ORDER BY {order}"
        return self.select(clause, [str([result[-1] for result in tie])])


@lru_cache(256)
def _results_query(rules: Rules, is_measured: bool) -> str:
    """Spells the rules in SQL. The parameters are the group's id, the unit and two values."""
    conditions = (
        " OR ".join(f"{_COLUMNS[field]} IS {'NULL' if v is None else repr(v)}" for v in values)
        or "0"
        for field, values in rules.allowed
    )
    if is_measured:
        t, value, native, sort = "s", "s.measured", "0", "1"
    else:
        t, value, native, sort = "r", "r.value", "r.source_native", "s.measured IS NULL"
    return (
        f"SELECT {value}, {t}.low, {t}.high, {native}, r.seq FROM runs r {_STANDING}"
        f" WHERE {t}.grp = ? AND r.unit = ? AND {value} BETWEEN ? AND ? AND {sort}"
        f" AND ({') AND ('.join(conditions)})"
        f" ORDER BY {value} {'DESC' if rules.better == 'higher' else 'ASC'}"
    )
