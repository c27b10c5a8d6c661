"""Makes one flat row for each run, and writes the rows as Arrow, Parquet or CSV for other tools."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from kstore.bench.project import Workspace
from kstore.bench.series.revisions import Revision
from kstore.bench.series.setups import SetupReader
from kstore.bench.series.table import SeriesTable
from kstore.core.model.candidates import (
    ConfigValue,
    config_of,
    config_value,
    parent_of,
    source_digest_of,
    value_text,
)
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.model.manifest_text import authors_of, title_of
from kstore.core.model.terms import parse_query, wants_runs
from kstore.core.model.text import csv_table
from kstore.core.model.times import spell_instant
from kstore.core.model.workloads import (
    dtypes_in,
    language_of,
    license_of,
    project_of,
    revision_fields,
)
from kstore.core.queries.export import exported_lines, spooled
from kstore.core.ranking.group_facts import FactsReader
from kstore.core.ranking.rows import REMEMBERED_GROUPS, RowMaker
from kstore.core.storage.files import LocalFiles, system_errors, write_stream
from kstore.core.storage.index.runs import IndexedRun
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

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
    **dict.fromkeys(("value", "low", "high", "measured"), "number"),
    "better": "text",
    "rank": "integer",
    "evidence": "text",
    "disputed": "flag",
    "ineligible": "texts",
    "source": "text",
    "labels": "texts by name",
    "metrics": "numbers by name",
    "metric_units": "texts by name",
    **dict.fromkeys(("implementation", "source_digest", "config", "parent"), "text"),
}
"""Each column's name and type. A cell whose value is unknown is None."""

FlatRow = dict[str, Any]
Pages = Iterable[list[FlatRow]]

_PAGE = 5000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PAGES_A_ROW_GROUP = 10


def arrow_table(repository: Repository, terms: Sequence[str], workspace: Workspace) -> Any:
    """Gives the matching runs as a `pyarrow.Table`, with a typed column for each key of a map."""
    arrow = _pyarrow()

    def read(view: Snapshot) -> Any:
        keyed = _KeyedColumns()
        batches = _batches(map(keyed.take, _pages(view, workspace, terms)))
        table = arrow.Table.from_batches(batches, _schema())
        columns = dict(keyed.columns())
        if config := {key: own for (name, key), own in columns.items() if name == "config"}:
            arrays = [own.combine_chunks() for own in config.values()]
            absent = table["config"].is_null().combine_chunks()
            struct = arrow.StructArray.from_arrays(arrays, list(config), mask=absent)
            table = table.set_column(list(COLUMNS).index("config"), "config", struct)
        names = [*table.column_names, *map(".".join, columns)]
        return arrow.table([*table.columns, *columns.values()], names=names)

    return repository.read(read)


def table_chunks(
    repository: Repository, terms: Sequence[str], layout: str, workspace: Workspace
) -> Iterator[bytes]:
    """Gives a Parquet or CSV file in pieces. They are spooled, since a read may start again."""
    chunks = _writer(layout)
    return repository.read(lambda v: spooled(chunks(_pages(v, workspace, terms))))


def write_export(
    repository: Repository,
    terms: Sequence[str],
    path: Path,
    layout: str | None,
    workspace: Workspace,
) -> str:
    """Writes a file, whole or not at all. Returns the layout, which its name may decide."""
    layout = layout or {".parquet": "parquet", ".csv": "csv"}.get(path.suffix.lower(), "jsonl")
    with system_errors(str(path)):
        if "\0" in str(path) or (path.exists() and not path.is_file()):
            raise InputError(f"{abridge(str(path))} is not a regular file")
        target = path.resolve()
        if not target.parent.is_dir():
            raise InputError(f"there is no folder {path.parent}")
        write = partial(write_stream, LocalFiles(target.parent), target.name)
        if layout == "jsonl":
            write(line + b"\n" for line in exported_lines(repository, terms))
        else:
            chunks = _writer(layout)
            repository.read(lambda view: write(chunks(_pages(view, workspace, terms))))
    return layout


def _pages(view: Snapshot, workspace: Workspace, terms: Iterable[str]) -> Iterator[list[FlatRow]]:
    """Returns the matching runs in order of arrival, in which each block is expanded once."""
    query = parse_query(terms)
    if not wants_runs(query):
        raise InputError("a table has only runs; export other kinds as JSON Lines")
    runs, flattener = view.search.runs_by_arrival(query), _Flattener(SeriesTable(view, workspace))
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
                    "measured": row.measured,
                    "better": row.better,
                    "rank": row.rank,
                    "evidence": run.level.value,
                    "disputed": row.disputed,
                    "ineligible": row.ineligible,
                    "source": manifest["spec"].get("sourceNative", {}).get("source"),
                    "implementation": manifest["spec"].get("implementationDigest"),
                    "parent": parent_of(manifest),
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
            "source_digest": source_digest_of(manifest),
            "config": json.dumps(config) if (config := config_of(manifest)) else None,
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


class _KeyedColumns:
    """Collects a column for each key of the rows' maps. Its type is known only at the end."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._cells: dict[tuple[str, str], dict[int, list[ConfigValue]]] = {}

    def take(self, page: list[FlatRow]) -> list[FlatRow]:
        typed, number = lru_cache(_PAGE)(config_value), len(self._sizes)
        for position, row in enumerate(page):
            maps = {
                "config": json.loads(row["config"]) if row.get("config") else {},
                "parameters": {key: typed(text) for key, text in row["parameters"].items()},
                "labels": row["labels"],
                "metrics": row["metrics"],
            }
            for name, members in maps.items():
                for key, value in members.items():
                    pages = self._cells.setdefault((name, key), {})
                    if number not in pages:
                        pages[number] = [None] * len(page)
                    pages[number][position] = value
        self._sizes.append(len(page))
        return page

    def columns(self) -> Iterator[tuple[tuple[str, str], Any]]:
        arrow = _pyarrow()
        for name, pages in sorted(self._cells.items()):
            kind, convert = _type_of([v for own in pages.values() for v in own if v is not None])
            # The pages that lack a key share one array, so that rare keys take little room.
            nulls = arrow.nulls(max(self._sizes), kind)
            chunks = [
                arrow.array([None if v is None else convert(v) for v in pages[number]], kind)
                if number in pages
                else nulls.slice(0, size)
                for number, size in enumerate(self._sizes)
            ]
            yield name, arrow.chunked_array(chunks, kind)


def _type_of(values: Sequence[ConfigValue]) -> tuple[Any, Callable[[Any], object]]:
    """Finds the narrowest Arrow type for the values, and what turns one into it."""
    arrow, types = _pyarrow(), set(map(type, values))
    if types == {bool}:
        return arrow.bool_(), bool
    if types == {int} and all(abs(v) < 2**63 for v in values if isinstance(v, int)):
        return arrow.int64(), int
    if types in ({float}, {int, float}):
        return arrow.float64(), float
    return arrow.string(), value_text


def _writer(layout: str) -> Callable[[Pages], Iterator[bytes]]:
    if layout not in ("parquet", "csv"):
        raise InputError(f"the format cannot be {abridge(layout)!r}; use jsonl, parquet or csv")
    return _parquet_chunks if layout == "parquet" else _csv_chunks


def _csv_chunks(pages: Pages) -> Iterator[bytes]:
    def cell(value: object) -> object:
        return spell_instant(value) if isinstance(value, datetime) else value

    yield f"{next(csv_table(list(COLUMNS), ()))}\n".encode()
    for page in pages:
        _, *lines = csv_table((), ([cell(row.get(name)) for name in COLUMNS] for row in page))
        yield "".join(f"{line}\n" for line in lines).encode()


def _parquet_chunks(pages: Pages) -> Iterator[bytes]:
    arrow, sink, batches = _pyarrow(), _Sink(), _batches(pages)
    with arrow.parquet.ParquetWriter(sink, _schema(), compression="zstd") as writer:
        while row_group := list(islice(batches, _PAGES_A_ROW_GROUP)):
            writer.write_table(arrow.Table.from_batches(row_group))
            yield from sink.taken()
    yield from sink.taken()


class _Sink(io.RawIOBase):
    """A stream that keeps what is written until it is taken."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(self._chunks[-1])

    def taken(self) -> list[bytes]:
        chunks, self._chunks = self._chunks, []
        return chunks


def _batches(pages: Pages) -> Iterator[Any]:
    arrow, schema = _pyarrow(), _schema()
    return (arrow.RecordBatch.from_pylist(page, schema) for page in pages)


def _schema() -> Any:
    arrow = _pyarrow()
    types = {
        "text": arrow.string(),
        "time": arrow.timestamp("us", "UTC"),
        "integer": arrow.int64(),
        "number": arrow.float64(),
        "flag": arrow.bool_(),
        "texts": arrow.list_(arrow.string()),
        "texts by name": arrow.map_(arrow.string(), arrow.string()),
        "numbers by name": arrow.map_(arrow.string(), arrow.float64()),
    }
    return arrow.schema([(name, types[kind]) for name, kind in COLUMNS.items()])


def _pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            "Parquet and Store.table need pyarrow: pip install 'kstore[tables]'. CSV does not"
        ) from None
    return pyarrow
