"""Where a file could mean two things, kstore finds out which, or refuses and says why."""

from pathlib import Path

import pytest

import kstore
from tests.support.importing import values

_VITEST = (Path(__file__).parent / "misreads/vitest3-milliseconds.txt").read_text(encoding="utf-8")
_GH = "{}\tRun benchmarks\t2026-03-01T10:00:00.1234567Z "


def _go_log(*jobs):
    return "".join(
        f"{prefix}{line}\n"
        for prefix, name, time in jobs
        for line in ("goos: linux", "pkg: codec", f"Benchmark{name}-4 \t100\t{time} ns/op", "PASS")
    ).encode()


@pytest.mark.parametrize(
    ("start", "prefixes", "named"),
    [
        (b"", (_GH.format("go (1.24)"), _GH.format("go (1.25)")), r"go \(1.24\).*go \(1.25\)"),
        (b"#7 [a 2/2] RUN go test\n", ("#7 0.51 ", "#8 0.52 "), "'#7' and '#8'"),
    ],
)
def test_two_jobs_results_of_one_name_are_not_merged(store, start, prefixes, named):
    one, other = prefixes
    with pytest.raises(kstore.InputError, match=f"{named}.*BenchmarkA-4"):
        store.import_results(start + _go_log((one, "A", 100), (other, "A", 900)))
    assert not store.query()

    store.import_results(start + _go_log((one, "A", 100), (one, "A", 300), (other, "B", 900)))
    assert values(store) == {("BenchmarkA-4", "ns"): 200, ("BenchmarkB-4", "ns"): 900}


def _groups(store, text):
    store.import_results(text.encode())
    return {row.benchmark.split(" > ")[1] for row in store.query()}


def test_a_vitest_group_keeps_the_milliseconds_in_its_name(store):
    assert _groups(store, _VITEST) == {"debounce 100ms", "debounce 900ms", "debounce", "wait 5ms"}


def test_without_vitests_summary_only_a_certain_duration_is_removed(store):
    tables = _VITEST.partition("BENCH")[0]
    with pytest.raises(kstore.InputError, match="100ms could be this group's duration"):
        store.import_results(tables.encode())
    certain = tables.replace("100ms", "1ms").replace("900ms", "9ms")
    assert _groups(store, certain) == {"debounce 1ms", "debounce 9ms", "debounce", "wait 5ms"}


@pytest.mark.parametrize(
    ("table", "measured"),
    [
        ("M,N,K,a,b\n8,8,8,1.2345,2\n16,16,16,2.3456,4", "ab"),
        ("N,p,a\n8,0.1,1.2345\n8,0.5,2.3456\n9,0.1,3.4567", "a"),
        ("N,causal,a,b\n8,True,1.2345,2", "ab"),
        ("N,a,b\n8,,2\n16,3,4", "ab"),
        ("N,a,a-min,a-max\n8,2,1,3", "a"),
        ("N,p,a (ms),b (ms)\n8,0.1,1,2\n16,0.5,3,4", "ab"),
    ],
)
def test_tritons_x_columns_are_found_where_the_table_shows_them(store, table, measured):
    store.import_results(table.encode(), unit="ms")
    assert {name for name, _ in values(store)} == set(measured)


@pytest.mark.parametrize(
    "table",
    [
        "N,p,b\n8,0.1,1.2345\n16,0.5,2.3456",
        "N,p,b\n8,512,1.2345\n16,1024,2.3456",
        "N,p,b\n8,12.3,1.5\nN,p,b\n8,12.4,1.6",
        "N,p,b (ms)\n8,1.2345,2.3456",
    ],
)
def test_a_column_that_could_be_tritons_x_or_a_measurement_is_refused(store, table):
    with pytest.raises(kstore.InputError, match="whether the column `p` is an x value"):
        store.import_results(table.encode(), unit="ms")
