"""Decides the terms that words alone cannot: the word index narrows, and manifests confirm.

Indexing each axis, shape and revision as a word of its own would make the index much larger.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from kstore.model.commits import PROJECT_LABEL
from kstore.model.digests import digest_text
from kstore.model.json_values import JsonObject
from kstore.model.kinds import REVISION_KINDS, WORKLOAD_KINDS
from kstore.rules.contenders import is_revision, project_of
from kstore.rules.spellings import names_model, words_in
from kstore.rules.workloads import InputCase, cases_of, comparable, parse_shape
from kstore.storage.index.schema import finds, finds_manifest, kind_codes, start_of
from kstore.storage.index.words import match_expression

if TYPE_CHECKING:
    from kstore.storage.snapshot import Snapshot

_HITS = "FROM words CROSS JOIN objects h ON h.seq = words.rowid"
_GROUPS_WITH_WORDS = " UNION ".join(
    f"SELECT g.id {_HITS} CROSS JOIN groups g ON {finds(f'g.{field}', 'h.digest')}"
    f" WHERE words MATCH ?1 AND h.kind IN {kind_codes(kinds)}"
    for field, kinds in (("workload", WORKLOAD_KINDS), ("operation", ["OperationSpec"]))
)


class Confirmer:
    def __init__(self, view: "Snapshot") -> None:
        self._view = view

    def groups(self, name: str, value: str) -> list[int]:
        """Returns the ids of the groups that match an `axis`, `shape` or `model` term."""
        if name == "model":
            return self._of_model(value)
        if name == "shape":
            shape = parse_shape(value) or ()
            return self._with_case(list(map(str, shape)), lambda c: shape in c.shapes.values())
        axis, _, asked = value.partition("=")
        size = comparable(asked)
        words = str(size) if isinstance(size, int) else axis
        return self._with_case([words], lambda case: case.has_axis(axis, asked))

    def contenders(self, name: str, value: str) -> list[int]:
        """Returns the `seq` of each contender that matches a `project` or `revision` term."""
        ways = [match_expression("text", value)]
        if name == "project":
            ways.append(match_expression("label", f"{PROJECT_LABEL}={value}"))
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

    def _with_case(self, words: list[str], fits: Callable[[InputCase], bool]) -> list[int]:
        """Each of `words` must be in the group's workload or in its operation."""
        db, view = self._view.db, self._view
        expressions = filter(None, (match_expression("text", word) for word in set(words)))
        each = [{row[0] for row in db.execute(_GROUPS_WITH_WORDS, [e])} for e in expressions]
        # In order of arrival, so that each block is expanded once.
        rows = db.execute(
            "SELECT g.id, g.workload, g.operation FROM json_each(?) j"
            " CROSS JOIN groups g ON g.id = j.value"
            f" CROSS JOIN objects w ON {finds_manifest('w', 'g.workload')} ORDER BY w.seq",
            [str(list(set.intersection(*each)) if each else [])],
        )

        def spec(digest: bytes | None, *kinds: str) -> JsonObject | None:
            manifest = view.manifest(digest_text(digest), *kinds) if digest else None
            return manifest and manifest["spec"]

        operation_spec = cache(lambda digest: spec(digest, "OperationSpec"))

        @cache
        def has_case(workload: bytes, operation: bytes | None) -> bool:
            cases = cases_of(spec(workload, *WORKLOAD_KINDS), operation_spec(operation))
            return any(map(fits, cases))

        return [group_id for group_id, *digests in rows.fetchall() if has_case(*digests)]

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
