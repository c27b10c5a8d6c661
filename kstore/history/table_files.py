"""Writes the flat rows as Arrow, Parquet or CSV, a page at a time."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from kstore.history.flat_rows import COLUMNS, FlatRow, flat_pages
from kstore.history.table import SeriesTable
from kstore.model.errors import InputError, abridge
from kstore.model.instants import spell_instant
from kstore.model.tables import csv_table
from kstore.queries.contents import spooled
from kstore.queries.export import exported_lines
from kstore.storage.files import LocalFiles, system_errors, write_stream
from kstore.storage.repository import Repository
from kstore.system.workspace import Workspace

Pages = Iterable[list[FlatRow]]

_PAGES_A_ROW_GROUP = 10


def arrow_table(table: SeriesTable, terms: Sequence[str]) -> Any:
    arrow = _pyarrow()
    return arrow.Table.from_batches(_batches(flat_pages(table, terms)), _schema())


def table_chunks(
    repository: Repository, terms: Sequence[str], layout: str, workspace: Workspace
) -> Iterator[bytes]:
    """The table waits in a temporary file, since a read may be done again from its start."""
    chunks = _writer(layout)
    return repository.read(lambda v: spooled(chunks(flat_pages(SeriesTable(v, workspace), terms))))


def write_export(
    repository: Repository,
    terms: Sequence[str],
    path: Path,
    layout: str | None,
    workspace: Workspace,
) -> str:
    """The file appears whole or not at all. Returns the layout, which its name may decide."""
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
            repository.read(
                lambda view: write(chunks(flat_pages(SeriesTable(view, workspace), terms)))
            )
    return layout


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
    """This stream keeps what is written until it is taken."""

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
