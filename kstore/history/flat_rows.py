"""Makes one flat row for each run, with all that identifies it, for other tools."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from kstore.history.revisions import Revision
from kstore.history.setups import SetupReader
from kstore.history.table import SeriesTable
from kstore.model.digests import digest_text
from kstore.model.errors import InputError
from kstore.model.kinds import REVISION_KINDS
from kstore.queries.group_facts import FactsReader
from kstore.queries.manifest_text import authors_of, title_of
from kstore.queries.rows import REMEMBERED_GROUPS, RowMaker
from kstore.rules.contenders import language_of, license_of, project_of, revision_fields
from kstore.rules.query import parse_query
from kstore.rules.workloads import dtypes_in
from kstore.storage.index.runs import IndexedRun
from kstore.storage.index.search import wants_runs

COLUMNS: Mapping[str, str] = {
    **dict.fromkeys(("digest", "kind", "name", "status"), "text"),
    "observed_at": "time",
    **dict.fromkeys(("project", "revision", "branch", "variant"), "text"),
    "revision_time": "time",
    **dict.fromkeys(("contender", "authors", "language", "license"), "text"),
    **dict.fromkeys(("group", "benchmark", "suite"), "text"),
    "parameters": "texts by name",
    "dtypes": "texts",
    **dict.fromkeys(("testbed", "hardware"), "text"),
    "hardware_count": "integer",
    **dict.fromkeys(("architecture", "harness", "metric", "statistic", "unit"), "text"),
    **dict.fromkeys(("value", "low", "high"), "number"),
    "better": "text",
    "rank": "integer",
    "evidence": "text",
    "disputed": "flag",
    "ineligible": "texts",
    "source": "text",
    "labels": "texts by name",
    "metrics": "numbers by name",
    "metric_units": "texts by name",
}
"""This has each column's name and type. A cell whose value is unknown is None."""

FlatRow = dict[str, Any]

_PAGE = 5000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def flat_pages(table: SeriesTable, terms: Iterable[str]) -> Iterator[list[FlatRow]]:
    """Returns the matching runs in order of arrival, in which each block is expanded once."""
    query = parse_query(terms)
    if not wants_runs(query):
        raise InputError("a table has only runs; export other kinds as JSON Lines")
    runs, flattener = table.view.search.runs_by_arrival(query), _Flattener(table)
    return map(flattener.page, iter(lambda: list(islice(runs, _PAGE)), []))


class _Flattener:
    def __init__(self, table: SeriesTable) -> None:
        self._table, self._view = table, table.view
        self._maker, self._facts = RowMaker(table.view), FactsReader(table.view)
        self._of_group = lru_cache(REMEMBERED_GROUPS)(self._group_cells)
        self._of_contender = lru_cache(_PAGE)(self._contender_cells)
        self._testbeds: dict[str | None, str | None] = {None: None}

    def page(self, runs: list[IndexedRun]) -> list[FlatRow]:
        shown = {stored.digest: stored for stored in self._view.runs.shown_objects(runs)}
        found = []
        for run in runs:
            row = self._maker.row(run)
            manifest = self._view.parsed(shown[row.digest])
            found.append(
                {
                    **self._of_group(run.group_id),
                    **self._of_contender(run.contender),
                    "digest": row.digest,
                    "kind": row.kind,
                    "name": row.name,
                    "status": row.status,
                    "observed_at": _EPOCH + timedelta(microseconds=run.observed),
                    "metric": row.metric,
                    "statistic": row.statistic,
                    "unit": row.unit,
                    "value": row.value,
                    "low": run.low,
                    "high": run.high,
                    "better": row.better,
                    "rank": row.rank,
                    "evidence": run.level.value,
                    "disputed": row.disputed,
                    "ineligible": row.ineligible,
                    "source": manifest["spec"].get("sourceNative", {}).get("source"),
                    "labels": manifest["metadata"].get("labels", {}),
                    "metrics": {name: found.value for name, found in row.metrics.items()},
                    "metric_units": {name: found.unit for name, found in row.metrics.items()},
                    **({"contender": row.configuration} if row.configuration else {}),
                }
            )
        self._maker.limit_memory()
        return found

    def _group_cells(self, group_id: int) -> FlatRow:
        group = self._maker.group(group_id)
        facts, environment = self._facts.facts(group), group.basis.environment
        if environment not in self._testbeds:
            (setup,) = SetupReader(self._view, self._table.workspace.settings).setups([group_id])
            self._testbeds[environment] = setup.testbed
        return {
            "group": facts.group,
            "benchmark": facts.title,
            "suite": facts.operation or None,
            "parameters": {
                name: str(value).lower() if isinstance(value, bool) else str(value)
                for name, value in facts.axes.items()
            },
            "dtypes": facts.dtypes,
            "testbed": self._testbeds[environment],
            "hardware": facts.gpu,
            "hardware_count": facts.gpu_count,
            "architecture": facts.architecture,
            "harness": facts.harness or None,
        }

    def _contender_cells(self, raw_digest: bytes) -> FlatRow:
        digest = digest_text(raw_digest)
        manifest = self._view.manifest(digest, *REVISION_KINDS, "ServingConfiguration")
        if manifest is None:
            return {}
        fields = revision_fields(manifest)
        cells = {
            "project": project_of(manifest),
            "revision": fields.get("commit") or fields.get("version"),
            "variant": fields.get("variant"),
            "contender": title_of(manifest),
            "authors": authors_of(manifest) or None,
            "language": language_of(manifest),
            "license": license_of(manifest),
        }
        if manifest["kind"] == "ServingConfiguration":
            return {**cells, "dtypes": dtypes_in(manifest["spec"])}
        if revision := self._revisions.get(digest):
            default = self._table.lineage(revision.project).default_branch
            branches = sorted(revision.branches, key=lambda branch: branch != default)
            cells |= {
                "revision": revision.id,
                "variant": revision.variants[digest],
                "branch": next(iter(branches), None),
                "revision_time": datetime.fromisoformat(revision.time),
            }
        return cells

    @cached_property
    def _revisions(self) -> dict[str, Revision]:
        return {digest: found for found in self._table.revisions for digest in found.variants}
