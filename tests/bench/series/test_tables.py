"""Runs as flat tables, read back by the tools that people use."""

import sys
from datetime import UTC, datetime

import duckdb
import pandas as pd
import pytest

import kstore
from kstore.bench.series import flat_rows
from kstore.core.queries import listings as paging
from kstore.core.ranking import rows
from tests.support import FIXTURES
from tests.support import manifests as make
from tests.support.serving import serving_run


@pytest.fixture
def mixed(leaderboard):
    results = FIXTURES / "results" / "before.txt"
    leaderboard.import_results(results, project="codec", revision="v1", branch="next", testbed="ci")
    hostile = make.with_metadata(make.run("hostile"), labels={"note": 'a,"b"\nc'})
    leaderboard.add(hostile, serving_run("served", {"throughput:mean": (5, "tokens_s")}))
    return leaderboard


def test_a_row_has_all_that_identifies_its_run(mixed):
    table = {row["name"]: row for row in mixed.table().to_pylist()}
    kernel = table["rmsnorm-fused"]
    assert (kernel["hardware"], kernel["dtypes"], kernel["rank"]) == ("NVIDIA H100", ["bf16"], 1)
    assert dict(kernel["parameters"]) == {"rows": "2048", "width": "4096"}
    assert (kernel["evidence"], kernel["observed_at"].date()) == (
        "reported",
        datetime(2026, 6, 1, tzinfo=UTC).date(),
    )
    assert dict(table["served"]["metrics"]) == {"throughput:mean": 5}
    imported = mixed.table("project:codec").select(["project", "revision", "branch", "testbed"])
    assert {tuple(row.values()) for row in imported.to_pylist()} == {("codec", "v1", "next", "ci")}


@pytest.mark.parametrize("name", ["runs.parquet", "runs.csv"])
def test_duckdb_and_pandas_read_what_query_lists(cli, mixed, tmp_path, monkeypatch, name):
    monkeypatch.setattr(flat_rows, "_PAGE", 1)
    path = tmp_path / name
    cli("export", "--output", path)
    expected = {(row.digest, row.value, row.rank) for row in mixed.query()}
    assert set(duckdb.sql(f"SELECT digest, value, rank FROM '{path}'").fetchall()) == expected
    frame = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(path)
    assert list(frame.columns) == list(flat_rows.COLUMNS)
    assert sorted(frame["digest"]) == sorted(digest for digest, _, _ in expected)
    note = "labels['note']" if name.endswith("parquet") else "labels::JSON ->> 'note'"
    found = duckdb.sql(f"SELECT {note} FROM '{path}' WHERE name = 'hostile'")
    assert found.fetchall() == [('a,"b"\nc',)]
    assert cli("export", "--format", path.suffix[1:]).stdout_bytes == path.read_bytes()


def test_a_table_of_nothing_keeps_its_columns(store, tmp_path):
    store.export_to(tmp_path / "empty.parquet")
    assert list(pd.read_parquet(tmp_path / "empty.parquet").columns) == store.table().column_names


def test_a_failed_export_leaves_the_older_file(mixed, tmp_path, monkeypatch):
    path = tmp_path / "out" / "runs.parquet"
    with pytest.raises(kstore.InputError, match="no folder"):
        mixed.export_to(path)
    path.parent.mkdir()
    path.write_text("older")
    with pytest.raises(kstore.InputError, match="only runs"):
        mixed.export_to(path, "kind:OperationSpec")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(kstore.InputError, match=r"kstore\[tables\]"):
        mixed.export_to(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["older"]


def test_iter_query_gives_querys_rows_and_lets_others_write_meanwhile(mixed, monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_BYTES", 64)
    monkeypatch.setattr(rows, "REMEMBERED_GROUPS", 1)
    assert list(mixed.iter_query()) == mixed.query()
    expected, stream = mixed.query("rmsnorm"), mixed.iter_query("rmsnorm")
    first = next(stream)
    mixed.add(make.runs(3))
    assert [first, *stream] == expected
    with pytest.raises(kstore.InputError, match="unknown filter"):
        mixed.iter_query("gpus:H100")
