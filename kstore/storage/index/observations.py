"""Finds what revisions measured, without reading the runs' manifests."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from kstore.model.digests import digest_bytes
from kstore.rules.runs import PASSING_STATUSES
from kstore.storage.index.groups import Group, Groups
from kstore.storage.index.objects import Objects, StoredObject
from kstore.storage.index.schema import KIND_CODES, finds
from kstore.storage.index.words import match_expression

_STANDING_RUNS = (
    "FROM runs r LEFT JOIN standing s USING (seq)"
    " WHERE NOT coalesce(s.retracted OR s.superseded OR s.is_rerun, 0)"
)
_SELECT = f"SELECT r.observed, r.seq, r.grp, r.contender, r.status, r.value {_STANDING_RUNS}"
_LISTED = "IN (SELECT value FROM json_each(?))"


class Observation(NamedTuple):
    """A run that is neither retracted, superseded nor a rerun. Sorts oldest first."""

    observed: int
    seq: int
    group_id: int
    contender: bytes
    status: str
    value: float | None

    @property
    def passed(self) -> bool:
        return self.status in PASSING_STATUSES and self.value is not None


class Activity(NamedTuple):
    runs: int
    first_observed: int


class Observations:
    """Looks up revisions, and the values that they measured."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def revision_manifests(self) -> list[StoredObject]:
        """Lists every variant of SourceRevisions, and of implementations labelled `project`."""
        clause = (
            "WHERE o.kind = ? OR (o.kind = ? AND o.seq IN"
            " (SELECT rowid FROM words WHERE words MATCH ?)) ORDER BY o.seq"
        )
        kinds = KIND_CODES["SourceRevision"], KIND_CODES["ImplementationRevision"]
        return Objects(self._db).select(clause, [*kinds, match_expression("label", "project")])

    def activity(self, contender: str) -> Activity:
        query = (
            f"SELECT count(*), coalesce(min(r.observed), 0) {_STANDING_RUNS}"
            f" AND {finds('r.contender', '?1')}"
        )
        return Activity._make(self._db.execute(query, [digest_bytes(contender)]).fetchone())

    def of_contender(self, contender: str) -> list[Observation]:
        rows = self._db.execute(
            f"{_SELECT} AND {finds('r.contender', '?1')}", [digest_bytes(contender)]
        )
        return list(map(Observation._make, rows))

    def in_groups(self, group_ids: Iterable[int]) -> list[Observation]:
        rows = self._db.execute(f"{_SELECT} AND r.grp {_LISTED}", [str(list(group_ids))])
        return list(map(Observation._make, rows))

    def groups_with_ids(self, group_ids: Iterable[int]) -> list[Group]:
        """Leaves out serving runs' groups, which measure configurations and not revisions."""
        return Groups(self._db).select(
            f"WHERE g.id {_LISTED} AND g.model IS NULL", [str(list(group_ids))]
        )

    def benchmark_names(self) -> dict[int, str]:
        """By group, for the groups of named workloads."""
        return dict(
            self._db.execute("SELECT id, benchmark FROM groups WHERE benchmark IS NOT NULL")
        )

    def run_objects(self, seqs: Iterable[int]) -> list[StoredObject]:
        """In order of arrival, in which each block is read once."""
        return Objects(self._db).select(f"WHERE o.seq {_LISTED} ORDER BY o.seq", [str(list(seqs))])

    def runs_of(self, contender: str) -> list[StoredObject]:
        """Whatever their standing."""
        clause = f"JOIN runs r USING (seq) WHERE {finds('r.contender', '?1')} ORDER BY o.seq"
        return Objects(self._db).select(clause, [digest_bytes(contender)])
