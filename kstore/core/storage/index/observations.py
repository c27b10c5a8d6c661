"""Finds what revisions measured, without reading the runs' manifests."""

import sqlite3
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from kstore.core.model.candidates import SUBMITTED_STATUS
from kstore.core.model.digests import digest_bytes, digest_text
from kstore.core.ranking.groups import PASSING_STATUSES
from kstore.core.storage.index.objects import Objects, StoredObject
from kstore.core.storage.index.runs import SHOWN_STATUS, Group, Groups, is_barred_as
from kstore.core.storage.index.schema import finds

_STANDING_RUNS = (
    "FROM runs r LEFT JOIN standing s USING (seq)"
    f" WHERE NOT {is_barred_as('RETRACTED', 'SUPERSEDED', 'RERUN')}"
    f" AND {SHOWN_STATUS} != '{SUBMITTED_STATUS}'"
)
_SELECT = (
    "SELECT r.observed, r.seq, r.grp, r.contender, r.status, coalesce(r.value, s.measured)"
    f" {_STANDING_RUNS}"
)
_LISTED = "IN (SELECT value FROM json_each(?))"


class Observation(NamedTuple):
    """A run that is neither retracted, superseded nor a rerun, nor still `submitted`."""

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
    """The number of observations of a contender, and the time of the first."""

    runs: int
    first_observed: int


class Observations:
    """Looks up revisions, and the values that they measured."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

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

    def groups_of(self, contender: str) -> frozenset[int]:
        query = f"SELECT group_concat(r.grp) {_STANDING_RUNS} AND {finds('r.contender', '?1')}"
        (listed,) = self._db.execute(query, [digest_bytes(contender)]).fetchone()
        return _numbers(listed or "")

    def contenders(self, group_ids: Iterable[int] | None = None) -> list[str]:
        """Lists the digests of what was measured, in these groups or in any."""
        query = f"SELECT DISTINCT r.contender {_STANDING_RUNS}"
        if group_ids is None:
            rows = self._db.execute(query)
        else:
            rows = self._db.execute(f"{query} AND r.grp {_LISTED}", [str(list(group_ids))])
        return [digest_text(digest) for (digest,) in rows]

    def in_groups(self, group_ids: Iterable[int]) -> list[Observation]:
        rows = self._db.execute(f"{_SELECT} AND r.grp {_LISTED}", [str(list(group_ids))])
        return list(map(Observation._make, rows))

    def groups_with_ids(self, group_ids: Iterable[int]) -> list[Group]:
        """Returns the groups but for serving ones, which measure no revisions."""
        return Groups(self._db).select(
            f"WHERE g.id {_LISTED} AND g.model IS NULL", [str(list(group_ids))]
        )

    def benchmark_names(self) -> dict[int, str]:
        """Lists the benchmark's name of each group that has a named workload."""
        return dict(
            self._db.execute("SELECT id, benchmark FROM groups WHERE benchmark IS NOT NULL")
        )

    def run_objects(self, seqs: Iterable[int]) -> list[StoredObject]:
        """Finds runs in order of arrival, in which each block is read once."""
        return Objects(self._db).select(f"WHERE o.seq {_LISTED} ORDER BY o.seq", [str(list(seqs))])

    def runs_of(self, contender: str) -> list[StoredObject]:
        """Finds a contender's runs, also those that are retracted or superseded."""
        clause = f"JOIN runs r USING (seq) WHERE {finds('r.contender', '?1')} ORDER BY o.seq"
        return Objects(self._db).select(clause, [digest_bytes(contender)])


@lru_cache(64)
def _numbers(listed: str) -> frozenset[int]:
    """Most revisions have the same groups, and so share one set."""
    return frozenset(map(int, filter(None, listed.split(","))))
