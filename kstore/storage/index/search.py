"""Turns query terms into SQL. Users' text only ever travels as a bound value."""

import sqlite3
from collections.abc import Iterator, Sequence

from kstore.model.errors import InputError
from kstore.model.kinds import REVISION_KINDS, RUN_KINDS, WORKLOAD_KINDS
from kstore.model.units import NANOSECONDS_IN
from kstore.rules.query import Term
from kstore.rules.runs import PASSING_STATUSES
from kstore.storage.index import objects, runs
from kstore.storage.index.objects import Objects
from kstore.storage.index.runs import Runs
from kstore.storage.index.schema import KIND_CODES, finds, kind_codes
from kstore.storage.index.words import match_expression

_WORD_FILTERS = ("text", "gpu", "op", "source", "label")
_EXPECTED_KINDS = {
    "contender": (*REVISION_KINDS, "ServingConfiguration"),
    "workload": (*WORKLOAD_KINDS, "ServingWorkload"),
    "operation": ("OperationSpec",),
    "protocol": ("BenchmarkProtocol",),
    "environment": ("ExecutionEnvironment",),
    "model": ("ModelRevision",),
}
_REFERENCES_FOLLOWED = {
    "text": tuple(_EXPECTED_KINDS),
    "gpu": ("environment",),
    "op": ("operation", "workload"),
}
_NANOSECONDS = "CASE r.unit {} END".format(
    " ".join(
        f"WHEN '{unit}' THEN round(r.value * {size}, 6)" for unit, size in NANOSECONDS_IN.items()
    )
)


class _Query:
    def __init__(self) -> None:
        self.conditions: list[str] = []
        self.values: list[object] = []

    def bind(self, value: object) -> str:
        self.values.append(value)
        return f"?{len(self.values)}"

    def hits(self, column: str, words: str, select: str) -> str:
        """A subquery over the manifests that have the words, as `h`. Any variant may match."""
        expression = match_expression(column, words)
        if expression is None:
            return f"(SELECT {select} FROM objects h WHERE 0)"
        return (
            f"(SELECT {select} FROM words JOIN objects h ON h.seq = words.rowid"
            f" WHERE words MATCH {self.bind(expression)})"
        )

    def require(self, term: Term, conditions: Sequence[str]) -> None:
        met = " AND ".join(conditions)
        # A comparison with an absent value is NULL, and its negation must be true.
        self.conditions.append(f"NOT coalesce({met}, 0)" if term.negated else met)

    def clause(self, order: str, limit: int) -> str:
        return f"WHERE {' AND '.join(self.conditions) or 1} {order} LIMIT {self.bind(limit)}"


def wants_runs(terms: Sequence[Term]) -> bool:
    kinds = [term.value for term in terms if term.filter == "kind" and not term.negated]
    return all(kind in RUN_KINDS for kind in kinds)


class Search:
    """Finds what matches a query."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def matching_runs(self, terms: Sequence[Term], limit: int) -> Iterator[runs.IndexedRun]:
        query = _Query()
        for term in terms:
            if term.filter in _WORD_FILTERS:
                query.require(term, [_run_has_words(query, term.filter, w) for w in _parts(term)])
            else:
                query.require(term, [_run_condition(query, term)])
        return Runs(self._db).select(query.clause(runs.NEWEST_FIRST, limit), query.values)

    def matching_manifests(self, terms: Sequence[Term], limit: int) -> list[objects.StoredObject]:
        """For a query whose `kind:` is not a run's. Words match the manifest's own text."""
        query = _Query()
        query.conditions.append("o.variant_of IS NULL")
        for term in terms:
            if term.filter == "kind":
                query.require(term, [f"o.kind = {KIND_CODES[str(term.value)]}"])
            elif term.filter in _WORD_FILTERS:
                hits = query.hits(term.filter, str(term.value), "coalesce(h.variant_of, h.seq)")
                query.require(term, [f"o.seq IN {hits}"])
            else:
                name = "since: and until:" if term.filter == "observed" else f"{term.filter}:"
                raise InputError(f"{name} can only filter runs; leave out kind: to search runs")
        return Objects(self._db).select(
            query.clause("ORDER BY o.name, o.digest", limit), query.values
        )


def _parts(term: Term) -> list[str]:
    """Each plain word may be found in a different manifest. A filter's words stay together."""
    value = str(term.value)
    if term.filter != "text":
        return [value]
    words = [word for word in value.split() if match_expression("text", word)]
    if len(words) > 20:
        raise InputError("a query term has at most 20 plain words")
    return words or [value]


def _run_has_words(query: _Query, column: str, words: str) -> str:
    """True of a run that has the words, or that refers to a manifest that has them."""
    found = query.hits(column, words, "coalesce(h.variant_of, h.seq), h.digest, h.kind")
    ways = [] if column == "op" else ["SELECT seq FROM found"]
    for field in _REFERENCES_FOLLOWED.get(column, ()):
        is_expected = f"found.kind IN {kind_codes(_EXPECTED_KINDS[field])}"
        join = f"groups g ON {finds(f'g.{field}', 'found.digest')} CROSS JOIN runs ON grp = g.id"
        if field == "contender":
            join = f"runs ON {finds(field, 'found.digest')}"
        ways.append(f"SELECT runs.seq FROM found CROSS JOIN {join} WHERE {is_expected}")
    return f"r.seq IN (WITH found (seq, digest, kind) AS {found} {' UNION ALL '.join(ways)})"


def _run_condition(query: _Query, term: Term) -> str:
    if term.filter == "kind":
        return f"o.kind = {KIND_CODES[str(term.value)]}"
    if term.filter == "disputed":
        return f"coalesce(s.disputed, 0) = {int(term.value == 'true')}"
    if term.filter == "status" and term.value == "failed":
        return f"r.status NOT IN ({', '.join(map(query.bind, PASSING_STATUSES))})"
    value = query.bind(term.value)
    if term.filter == "metric":
        starts = (
            f"instr(measure, {value} || ':') = 1 OR instr(',' || measure, ',' || {value} || '·')"
        )
        return f"r.grp IN (SELECT id FROM groups WHERE {starts})"
    column = {
        "status": "r.status",
        "observed": "r.observed",
        "evidence": runs.STRENGTH,
        "latency": _NANOSECONDS,
    }
    return f"{column[term.filter]} {term.operator} {value}"
