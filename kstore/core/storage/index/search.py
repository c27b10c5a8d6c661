"""Turns query terms into SQL. Users' text only ever travels as a bound value."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from kstore.core.model.candidates import PARENT_LABEL
from kstore.core.model.digests import DIGEST_PREFIX, HASH_BYTES, digest_bytes, digest_text
from kstore.core.model.errors import AmbiguousError, InputError, abridge, suggest
from kstore.core.model.hardware import testbed_names
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import API_VERSIONS, REVISION_KINDS, RUN_KINDS, WORKLOAD_KINDS
from kstore.core.model.source_notes import NOTE_NAMES
from kstore.core.model.spellings import (
    UNKNOWN,
    known_architecture,
    known_dtype,
    language_named,
    names_model,
    operation_spellings,
    words_in,
)
from kstore.core.model.terms import Term, is_within, plain_words
from kstore.core.model.units import NANOSECONDS_IN
from kstore.core.model.workloads import (
    InputCase,
    cases_of,
    comparable,
    is_revision,
    parse_shape,
    project_of,
)
from kstore.core.ranking.groups import PASSING_STATUSES
from kstore.core.storage.index import runs
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.queue import pending_runs
from kstore.core.storage.index.schema import (
    KIND_CODES,
    finds,
    finds_manifest,
    kind_codes,
    prefix_range,
    start_of,
    starts_with,
)
from kstore.core.storage.index.words import blob_expression, match_expression, tag_expression

if TYPE_CHECKING:
    from kstore.core.storage.snapshot import Snapshot


_DIGEST = "(?:sha256:)?([0-9a-f]{8,64})"
_MOST_NAMED = 20
_WORD_FILTERS = ("text", "gpu", "op", "source", "label", "config")
_TAG_FILTERS = ("dtype", "lang", "license", "arch")
_EXPECTED_KINDS = {
    "contender": (*REVISION_KINDS, "ServingConfiguration"),
    "workload": (*WORKLOAD_KINDS, "ServingWorkload"),
    "operation": ("OperationSpec",),
    "protocol": ("BenchmarkProtocol",),
    "environment": ("ExecutionEnvironment",),
    "model": ("ModelRevision",),
}
_SEARCHED = {
    "text": ("run", *_EXPECTED_KINDS),
    "gpu": ("run", "environment"),
    "arch": ("run", "environment"),
    "op": ("operation", "workload"),
    "config": ("contender",),
    "lang": ("contender",),
    "license": ("contender",),
}
"""The manifests of a run that may have a filter's words. The default is the run's own."""
_NANOSECONDS = "CASE r.unit {} END".format(
    " ".join(
        f"WHEN '{unit}' THEN round({runs.RANKED_VALUE} * {size}, 6)"
        for unit, size in NANOSECONDS_IN.items()
    )
)
_NAMES_IN_MESSAGES = {"observed": "since: and until:", "bound": "a bound"}
_IS_NOTE = f"o.kind = {KIND_CODES['DataSource']} AND o.name GLOB '{NOTE_NAMES}'"

_HITS = "FROM words CROSS JOIN objects h ON h.seq = words.rowid"
_GROUPS_WITH_WORDS = " UNION ".join(
    f"SELECT g.id {_HITS} CROSS JOIN groups g ON {finds(f'g.{field}', 'h.digest')}"
    f" WHERE words MATCH ?1 AND h.kind IN {kind_codes(kinds)}"
    for field, kinds in (("workload", WORKLOAD_KINDS), ("operation", ["OperationSpec"]))
)


class Search:
    """Finds what matches a query."""

    def __init__(self, view: "Snapshot") -> None:
        self._view = view
        self._db = view.db

    def matching_runs(
        self, terms: Sequence[Term], limit: int, groups: list[int] | None = None
    ) -> Iterator[runs.IndexedRun]:
        """Yields the matching runs, of the `groups` if any are given, newest first."""
        query = _Query(self._view)
        where = query.where(terms) + (f" AND {query.among('r.grp', groups)}" if groups else "")
        clause = f"{where} {runs.NEWEST_FIRST} LIMIT {query.bind(limit)}"
        return self._view.runs.select(clause, query.values)

    def runs_by_arrival(self, terms: Sequence[Term]) -> Iterator[runs.IndexedRun]:
        query = _Query(self._view)
        return self._view.runs.select(f"{query.where(terms)} ORDER BY r.seq", query.values)

    def matching_digests(self, terms: Sequence[Term]) -> Iterator[bytes]:
        """Yields the digests of the matching runs, newest first."""
        query = _Query(self._view)
        sql = f"SELECT o.digest {runs.FROM} {query.where(terms)} {runs.NEWEST_FIRST}"
        return (digest for (digest,) in self._db.execute(sql, query.values))

    def count_runs(self, terms: Sequence[Term]) -> int:
        query = _Query(self._view)
        sql = f"SELECT count(*) {runs.FROM} {query.where(terms)}"
        return int(self._db.execute(sql, query.values).fetchone()[0])

    def finds_runs(self, terms: Sequence[Term]) -> bool:
        query = _Query(self._view)
        sql = f"SELECT EXISTS (SELECT 1 {runs.FROM} {query.where(terms)})"
        return bool(self._db.execute(sql, query.values).fetchone()[0])

    def matching_members(self, terms: Sequence[Term]) -> dict[int, set[int]]:
        """Returns the `seq` of each matching run, by group."""
        query = _Query(self._view)
        sql = f"SELECT r.grp, r.seq {runs.FROM} {query.where(terms)}"
        found: dict[int, set[int]] = {}
        for group_id, seq in self._db.execute(sql, query.values):
            found.setdefault(group_id, set()).add(seq)
        return found

    def matching_manifests(self, terms: Sequence[Term], limit: int) -> list[StoredObject]:
        """Serves a query whose `kind:` is not a run's. Words match the manifest's own text."""
        query = _Query(self._view)
        conditions = ["o.variant_of IS NULL", f"NOT ({_IS_NOTE})"]
        for term in terms:
            if term.filter == "kind":
                met = query.is_of_kind(str(term.value))
            elif term.filter in (*_WORD_FILTERS, *_TAG_FILTERS, "axis"):
                name = "text" if term.filter == "axis" else term.filter
                hits = query.hits(_expression(name, str(term.value)), "coalesce(variant_of, seq)")
                met = f"o.seq IN {hits}"
            else:
                name = _NAMES_IN_MESSAGES.get(term.filter, f"{term.filter}:")
                raise InputError(f"{name} can only filter runs; leave out kind: to search runs")
            conditions.append(_applied(term, met))
        clause = f"WHERE {' AND '.join(conditions)} ORDER BY o.name, o.digest"
        return self._view.objects.select(f"{clause} LIMIT {query.bind(limit)}", query.values)

    def occurs(self, term: Term) -> bool:
        """Tells whether any manifest has the term's words."""
        query = _Query(self._view)
        hits = query.hits(_expression(term.filter, str(term.value)), "1")
        return bool(self._db.execute(f"SELECT EXISTS {hits}", query.values).fetchone()[0])


class _Query:
    """Builds conditions on the tables of `runs.FROM`, and collects their values."""

    def __init__(self, view: "Snapshot") -> None:
        self._view = view
        self.values: list[object] = []

    def bind(self, value: object) -> str:
        self.values.append(value)
        return f"?{len(self.values)}"

    def where(self, terms: Sequence[Term]) -> str:
        others = [term for term in terms if term.filter != "bound"]
        conditions = [_applied(term, self._condition(term)) for term in others]
        if bounds := [term for term in terms if term.filter == "bound"]:
            # No word narrows a bound, so it is checked in the groups that the other terms leave.
            sql = f"SELECT DISTINCT r.grp {runs.FROM} WHERE {' AND '.join(conditions) or 1}"
            groups = [group_id for (group_id,) in self._view.db.execute(sql, self.values)]
            conditions += [_applied(term, self._within(term, groups)) for term in bounds]
        return f"WHERE {' AND '.join(conditions) or 1}"

    def hits(self, expression: str | None, select: str) -> str:
        """Returns a subquery over the manifests that have the words. Any edition may match."""
        if expression is None:
            return f"(SELECT {select} FROM objects h WHERE 0)"
        return (
            f"(SELECT {select} FROM words JOIN objects h ON h.seq = words.rowid"
            f" WHERE words MATCH {self.bind(expression)})"
        )

    def is_of_kind(self, kind: str) -> str:
        """Refuses a kind that no manifest has if it looks like a slip for one of kstore's own."""
        if kind in KIND_CODES:
            return f"o.kind = {KIND_CODES[kind]}"
        hint = suggest(kind, API_VERSIONS, closeness=0.9)
        if hint and not self._view.objects.select("WHERE o.kind = ? LIMIT 1", [kind]):
            raise InputError(f"kind: cannot be {kind!r}{hint}")
        return f"o.kind = {self.bind(kind)}"

    def _condition(self, term: Term) -> str:
        name, value = term.filter, str(term.value)
        if name == "text":
            # Each plain word may be found in a different manifest.
            return " AND ".join(map(self._plain_word, plain_words(term)))
        if name == "word":
            as_language = self._condition(Term("lang", language_named(value)))
            ways = map(self._plain_word, operation_spellings(value))
            return f"({' OR '.join(ways)} OR {as_language})"
        if name == "dtype":
            return self._has_dtype(value)
        if name in ("lang", "license") and value == UNKNOWN:
            known = f"{tag_expression(name)} NOT {tag_expression(name, UNKNOWN)}"
            return f"NOT {self._refers_to(known, _SEARCHED[name])}"
        if name in (*_WORD_FILTERS, *_TAG_FILTERS, "operation"):
            searched = _SEARCHED.get("op" if name == "operation" else name, ("run",))
            return self._refers_to(_expression(name, value), searched)
        if name == "impl":
            return self._starts_with("r.contender", value)
        if name == "parent":
            return self._has_parent(_Confirmer(self._view).runs_named(value))
        if name in ("axis", "shape", "model", "testbed", "project", "revision"):
            return self._confirmed(name, value)
        return self._of_run(term)

    def _plain_word(self, word: str) -> str:
        ways = [self._refers_to(match_expression("text", word), _SEARCHED["text"])]
        if dtype := known_dtype(word):
            ways.append(self._has_dtype(dtype))
        elif architecture := known_architecture(word):
            ways.append(self._condition(Term("arch", architecture)))
        elif len(parse_shape(word) or ()) > 1:
            ways.append(self._confirmed("shape", word))
        if digits := re.fullmatch(_DIGEST, word.lower()):
            ways += self._refers_to_digest(digits[1])
        return f"({' OR '.join(ways)})"

    def _refers_to_digest(self, digits: str) -> Iterator[str]:
        """Yields the ways in which a run has, or refers to, a digest that starts with `digits`."""
        yield from (self._starts_with(column, digits) for column in ("o.digest", "r.contender"))
        for field in _EXPECTED_KINDS.keys() - {"contender"}:
            yield f"r.grp IN (SELECT id FROM groups WHERE {self._starts_with(field, digits)})"
        for digest in _Confirmer(self._view).digests(digits):
            yield self._has_parent([digest])
            yield self._refers_to(blob_expression(digest), _SEARCHED["text"])

    def _starts_with(self, column: str, digits: str) -> str:
        numbered = map(self.bind, prefix_range(digits))
        return f"({starts_with(column).replace('?', '{}').format(*numbered)})"

    def _has_parent(self, digests: Sequence[str]) -> str:
        labels = (match_expression("label", f"{PARENT_LABEL}={digest}") for digest in digests)
        return self._refers_to(" OR ".join(filter(None, labels)) or None, ("run",))

    def _has_dtype(self, dtype: str) -> str:
        """The operation's dtypes count only where the workload states none."""
        wanted = tag_expression("dtype", dtype)
        states_any = f"{tag_expression('dtype')} NOT {wanted}"
        return (
            f"({self._refers_to(wanted, ('workload', 'contender'))}"
            f" OR {self._refers_to(wanted, ('operation',))}"
            f" AND NOT {self._refers_to(states_any, ('workload',))})"
        )

    def _refers_to(self, expression: str | None, fields: Sequence[str]) -> str:
        """Makes a condition that holds for a run if one of these manifests has the words."""
        found = self.hits(expression, "coalesce(h.variant_of, h.seq), h.digest, h.kind")
        ways = []
        for field in fields:
            if field == "run":
                ways.append("SELECT seq FROM found")
                continue
            is_expected = f"found.kind IN {kind_codes(_EXPECTED_KINDS[field])}"
            join = (
                f"groups g ON {finds(f'g.{field}', 'found.digest')} CROSS JOIN runs ON grp = g.id"
            )
            if field == "contender":
                join = f"runs ON {finds(field, 'found.digest')}"
            ways.append(f"SELECT runs.seq FROM found CROSS JOIN {join} WHERE {is_expected}")
        return f"r.seq IN (WITH found (seq, digest, kind) AS {found} {' UNION ALL '.join(ways)})"

    def _confirmed(self, name: str, value: str) -> str:
        confirmer = _Confirmer(self._view)
        if name in ("project", "revision"):
            column, chosen = "c.seq", confirmer.contenders(name, value)
        else:
            column, chosen = "r.grp", confirmer.groups(name, value)
        return self.among(column, chosen)

    def _within(self, bound: Term, groups: list[int]) -> str:
        """A bound is on an axis of a workload, or on a metric of a serving run."""
        confirmer = _Confirmer(self._view)
        on_axis = confirmer.with_case(groups, lambda case: is_within(bound, case))
        on_metric = list(confirmer.served_within(groups, str(bound.value)))
        return f"({self.among('r.grp', on_axis)} OR {self.among('r.seq', on_metric)})"

    def among(self, column: str, chosen: list[int]) -> str:
        return f"{column} IN (SELECT value FROM json_each({self.bind(str(chosen))}))"

    def _of_run(self, term: Term) -> str:
        if term.filter == "kind":
            return self.is_of_kind(str(term.value))
        if term.filter == "disputed":
            return f"{runs.is_barred_as('DISPUTED')} = {int(term.value == 'true')}"
        if term.filter == "pending":
            listed = f"(SELECT value FROM json_each({self.bind(str(pending_runs(self._view)))}))"
            return f"(r.seq IN {listed}) = {int(term.value == 'true')}"
        if term.filter == "status" and term.value == "failed":
            return f"r.status NOT IN ({', '.join(map(self.bind, PASSING_STATUSES))})"
        value = self.bind(term.value)
        if term.filter == "metric":
            is_first = f"instr(measure, {value} || ':') = 1"
            is_listed = f"instr(',' || measure, ',' || {value} || '·')"
            return f"r.grp IN (SELECT id FROM groups WHERE {is_first} OR {is_listed})"
        column = {
            "status": runs.SHOWN_STATUS,
            "observed": "r.observed",
            "dated": runs.DATED,
            "evidence": runs.STRENGTH,
            "latency": _NANOSECONDS,
        }
        return f"{column[term.filter]} {term.operator} {value}"


def _applied(term: Term, condition: str) -> str:
    # A comparison with an absent value is NULL, and its negation must be true.
    return f"NOT coalesce({condition}, 0)" if term.negated else condition


def _expression(name: str, value: str) -> str | None:
    """Returns the expression for the word index that finds a term, or None if it has no word.

    `operation` is `op` in any of its spellings, which is what `best` makes of a plain word.
    """
    if name in _TAG_FILTERS:
        return tag_expression(name, value)
    if name != "operation":
        return match_expression(name, value)
    ways = filter(None, (match_expression("op", words) for words in operation_spellings(value)))
    return " OR ".join(f"({way})" for way in ways) or None


class _Confirmer:
    """Decides the terms that words alone cannot: the word index narrows, and manifests confirm.

    Indexing each axis, shape and revision as a word of its own would make the index much larger.
    """

    def __init__(self, view: "Snapshot") -> None:
        self._view = view

    def groups(self, name: str, value: str) -> list[int]:
        """Returns the ids of the groups that match `axis`, `shape`, `model` or `testbed`."""
        if name == "model":
            return self._of_model(value)
        if name == "testbed":
            return self._on_testbed(value)
        if name == "shape":
            shape = parse_shape(value) or ()
            return self.with_case(
                self._with_words(map(str, shape)), lambda c: shape in c.shapes.values()
            )
        axis, _, asked = value.partition("=")
        size = comparable(asked)
        words = str(size) if isinstance(size, int) else axis
        return self.with_case(self._with_words([words]), lambda case: case.has_axis(axis, asked))

    def contenders(self, name: str, value: str) -> list[int]:
        """Returns the `seq` of each contender that matches a `project` or `revision` term."""
        ways = [match_expression("text", value)]
        if name == "project":
            ways.append(tag_expression("project", value.casefold()))
        elif words_in(value) == [value]:
            ways.append(f'text : "{value[:7]}" *')
        expression = " OR ".join(f"({way})" for way in ways if way)
        clause = f"WHERE o.kind IN {kind_codes(REVISION_KINDS)}"
        if words_in(value):
            clause += " AND o.seq IN (SELECT rowid FROM words WHERE words MATCH ?)"
        candidates = self._view.objects.select(
            f"{clause} ORDER BY o.seq", [expression] if words_in(value) else []
        )

        def matches(contender: JsonObject) -> bool:
            if name == "revision":
                return is_revision(contender, value)
            return (project_of(contender) or "").casefold() == value.casefold()

        seqs = [stored.seq for stored in candidates if matches(self._view.parsed(stored))]
        rows = self._view.db.execute(
            "SELECT coalesce(variant_of, seq) FROM objects"
            " WHERE seq IN (SELECT value FROM json_each(?))",
            [str(seqs)],
        )
        return [seq for (seq,) in rows]

    def digests(self, text: str) -> list[str]:
        """Completes the start of a digest. A whole one need not be in the store."""
        digits = re.fullmatch("(?:sha256:)?([0-9a-f]{4,64})", text.lower())
        if digits is None or len(digits[1]) == 2 * HASH_BYTES:
            return [DIGEST_PREFIX + digits[1]] if digits else []
        return [found.digest for found in self._view.objects.with_prefix(digits[1], _MOST_NAMED)]

    def runs_named(self, text: str) -> list[str]:
        """Finds the one run that has a digest or a name, or none."""
        named = (o.digest for o in self._view.objects.with_name(text) if o.kind in RUN_KINDS)
        found = self.digests(text) or sorted(set(named))
        if len(found) > 1:
            raise AmbiguousError(
                f"{abridge(text)!r} is ambiguous; it could be:", found[:_MOST_NAMED]
            )
        return found

    def _on_testbed(self, name: str) -> list[int]:
        view = self._view
        stored = view.objects.select(f"WHERE o.kind IN {kind_codes(['ExecutionEnvironment'])}")
        digests = {own.digest for own in stored if name in testbed_names(view.parsed(own))}
        clause = f"WHERE {finds('g.environment', '?1')}"
        return [g.id for own in digests for g in view.groups.select(clause, [digest_bytes(own)])]

    def served_within(self, groups: list[int], bound: str) -> Iterator[int]:
        """Yields the `seq` of each serving run of the groups that is known to meet the bound."""
        from kstore.core.ranking.serving import GroupBounds  # It loads `decimal`.

        view, read = self._view, cache(self._view.manifest)
        clause = "WHERE g.id IN (SELECT value FROM json_each(?)) AND g.model IS NOT NULL"
        for group in view.groups.select(clause, [str(groups)]):
            bounds = GroupBounds(
                group.basis, read(group.basis.workload, "ServingWorkload"), [bound]
            )
            for run in view.runs.in_group(group.id):
                if not bounds.unmet(partial(run.metrics, view.manifest)):
                    yield run.seq

    def _with_words(self, words: Iterable[str]) -> list[int]:
        """Finds the groups whose workload or operation has all the words."""
        db = self._view.db
        expressions = filter(None, (match_expression("text", word) for word in set(words)))
        each = [{row[0] for row in db.execute(_GROUPS_WITH_WORDS, [e])} for e in expressions]
        return list(set.intersection(*each)) if each else []

    def with_case(self, groups: list[int], fits: Callable[[InputCase], bool]) -> list[int]:
        """Keeps the groups that have a case that `fits`."""
        db, view = self._view.db, self._view
        # In order of arrival, so that each block is expanded once.
        rows = db.execute(
            "SELECT g.id, g.workload, g.operation FROM json_each(?) j"
            " CROSS JOIN groups g ON g.id = j.value"
            f" CROSS JOIN objects w ON {finds_manifest('w', 'g.workload')}"
            " WHERE g.model IS NULL ORDER BY w.seq",
            [str(groups)],
        )

        def spec(digest: bytes | None, *kinds: str) -> JsonObject | None:
            manifest = view.manifest(digest_text(digest), *kinds) if digest else None
            return manifest and manifest["spec"]

        operation_spec = cache(lambda digest: spec(digest, "OperationSpec"))

        def read_cases(digests: tuple[bytes, bytes | None]) -> list[InputCase]:
            return cases_of(spec(digests[0], *WORKLOAD_KINDS), operation_spec(digests[1]))

        cases = view.remembered("cases", read_cases)
        return [row[0] for row in rows.fetchall() if any(map(fits, cases(row[1:])))]

    def _of_model(self, asked: str) -> list[int]:
        view, found, read = self._view, [], cache(self._view.manifest)
        for group in view.groups.select(f"WHERE {start_of('g.model')} IS NOT NULL"):
            model = read(group.basis.model or "", "ModelRevision")
            run = view.manifest(view.runs.any_in_group(group.id).digest)
            assert run is not None
            names = [run["spec"].get("sourceNative", {}).get("benchmark", "")]
            if model is not None:
                names += [model["metadata"]["name"], model["spec"]["model"]]
                names.append(model["spec"].get("repository", {}).get("id", ""))
            if any(names_model(asked, name) for name in names):
                found.append(group.id)
        return found
