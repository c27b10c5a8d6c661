"""What the tools write beyond the reference files."""

import gzip
import json
import subprocess
import sys

import pytest

import kstore
from tests.support.importing import custom, data_js, go, values


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ((1.1, "µs"), (1100, "ns")),
        ((4270.5, "ns"), (4270.5, "ns")),
        ((0.0107, "ms/op"), (10700, "ns")),
        ((2, "MS"), (2e6, "ns")),
        ((2, "seconds"), (2e9, "ns")),
        ((2, "KiB"), (2048, "bytes")),
        ((2, "MB"), (2e6, "bytes")),
        ((1.5, "GB/s"), (1.5e9, "bytes_s")),
        ((3, "ops/ms"), (3000, "ops_s")),
        ((2, "TFLOPS"), (2e12, "flops_s")),
        ((50, "%"), (50, "percent")),
    ],
)
def test_each_kind_of_quantity_has_one_unit(store, given, stored):
    store.import_results(custom(x=given), better="lower")
    assert values(store) == {("x", stored[1]): stored[0]}


def test_go_repeats_are_samples_and_each_metric_has_its_direction(store):
    line = "{} ns/op 5 MB/s 0 B/op 0 allocs/op 7 hits/op"
    store.import_results(go(A=[line.format(time) for time in (10, 50, 12)]))
    assert {row.unit: (row.value, row.better) for row in store.query()} == {
        "ns": (12, "lower"),
        "bytes_s": (5e6, "higher"),
        "bytes": (0, "lower"),
        "allocs": (0, "lower"),
        "hits_per_op": (7, None),
    }


def test_a_direction_can_be_set_for_one_metric(store):
    store.import_results(go(A="5 ns/op 7 hits/op"), better="*:hits_per_op=higher")
    assert {row.unit: row.better for row in store.query()} == {
        "ns": "lower",
        "hits_per_op": "higher",
    }


def test_go_packages_keep_namesakes_apart(store):
    store.import_results(b"pkg: a\n" + go(X=1) + b"\npkg: b\n" + go(X=2))
    assert len({row.comparison_key for row in store.query()}) == 2


def test_go_failures_prints_and_panics(store):
    done = store.import_results(
        b"--- FAIL: BenchmarkSub/bad\n    a_test.go:5: no\n--- FAIL: BenchmarkSub\n"
        b"BenchmarkPrint-2    \thello\nhello\n     100\t   77.09 ns/op\n"
        b"--- SKIP: BenchmarkSkip\n"
        b"BenchmarkLate-2     \t--- FAIL: BenchmarkLate-2\n"
        b"BenchmarkPanic-2   \t       0\t     NaN ns/op\npanic: boom\n"
    )
    assert values(store) == {
        ("BenchmarkSub/bad", None): "runtime_error",
        ("BenchmarkPrint-2", "ns"): 77.09,
        ("BenchmarkLate-2", None): "runtime_error",
        ("BenchmarkPanic-2", None): "runtime_error",
    }
    assert [problem.line for problem in done.problems] == [10]


def go_package(name, lines, before=""):
    header = f"goos: linux\npkg: {name}\ncpu: Z80\n" if lines else ""
    return f"{before}{header}{lines}FAIL\t{name}\t0.1s\n"


@pytest.mark.parametrize("sibling", ["BenchmarkOther-2 1 5 ns/op\n", ""])
@pytest.mark.parametrize("order", [1, -1])
def test_a_go_failure_before_the_header_belongs_to_its_own_package(store, sibling, order):
    passing = "BenchmarkX-2 1 5 ns/op\n"
    base = go_package("a", passing) + go_package("b", passing + sibling)
    head = [go_package("a", passing), go_package("b", sibling, "--- FAIL: BenchmarkX\n")]
    rows = store.compare(base.encode(), "".join(head[::order]).encode()).rows
    assert [(r.parameters["package"], r.broke) for r in rows if r.verdict != "unchanged"] == [
        ("b", True)
    ]


@pytest.mark.parametrize(
    "death",
    [
        "BenchmarkB-2 \texit status 3",
        "BenchmarkB-2 \tsignal: killed",
        "BenchmarkB-2 \tfatal error: all goroutines are asleep\nexit status 2",
        "BenchmarkB-2 \t2026/01/01 cannot open the file\nexit status 1",
        "BenchmarkB\npanic: boom\n\ngoroutine 9 [running]:\nexit status 2",
    ],
)
def test_the_go_benchmark_in_which_the_process_died_has_failed(store, death):
    base = go_package("a", "BenchmarkA-2 1 5 ns/op\nBenchmarkB-2 1 5 ns/op\n")
    head = go_package("a", f"BenchmarkA-2 1 5 ns/op\n{death}\n")
    comparison = store.compare(base.encode(), head.encode())
    assert [row.verdict for row in comparison.rows] == ["failed", "unchanged"]
    (note,) = comparison.notes
    assert "stopped early" in note


def test_the_exit_status_after_a_go_failure_is_no_crash(store):
    lines = "BenchmarkA-2 1 5 ns/op\n--- FAIL: BenchmarkB\nBenchmarkC\nFAIL\nexit status 1\n"
    done = store.import_results(go_package("a", lines).encode())
    assert (done.failed, done.problems) == (1, ())


def test_with_one_processor_a_number_that_ends_a_go_name_is_its_own(store):
    sides = (
        f"BenchmarkA{procs} 1 5 ns/op\nBenchmarkB/size-64{procs} 1 5 ns/op".encode()
        for procs in ("-4", "")
    )
    assert [row.verdict for row in store.compare(*sides).rows] == ["unchanged"] * 2
    both = b"BenchmarkB/x-2 1 5 ns/op\nBenchmarkB/x-2-2 1 9 ns/op"
    assert sorted(row.head for row in store.compare(both, both).rows) == [5, 9]


def test_the_actions_rows_that_repeat_a_go_metric_count_as_repeats(store):
    rows = [
        {"name": "BenchmarkA", "value": 5, "unit": "ns/op\t8 B/op"},
        {"name": "BenchmarkA - B/op", "value": 8, "unit": "B/op"},
    ]
    done = store.import_results(data_js([rows]))
    assert (done.added, done.repeats) == (2, 1)


def test_go_json_events_may_split_a_line(store):
    pieces = [("a", "BenchmarkX-2 \t"), ("b", "BenchmarkY-2 1 3 ns/op\n"), ("a", "1 2 ns/op\n")]
    events = [{"Action": "output", "Package": name, "Output": text} for name, text in pieces]
    store.import_results("\n".join(map(json.dumps, events)).encode())
    assert values(store) == {("BenchmarkX-2", "ns"): 2, ("BenchmarkY-2", "ns"): 3}


def test_criterion_wraps_names_mixes_units_and_reports_changes(store):
    store.import_results(
        "\x1b[32ma/very/long/name\x1b[0m\n"
        "                        time:   [990.00 ns 1.0100 µs 1.0300 µs]\n"
        "                        thrpt:  [1.0 MiB/s 2.0 MiB/s 3.0 MiB/s]\n"
        "                 change:\n"
        "                        time:   [-1.0% +0.5% +2.0%] (p = 0.50 > 0.05)\n".encode()
    )
    name = "a/very/long/name"
    assert values(store) == {(name, "ns"): 1010, (name, "bytes_s"): 2 * 2**20}


@pytest.mark.parametrize("noise", ["\nWarning: too few samples.\n", "hello\n"])
def test_what_is_printed_before_a_rust_outcome_does_not_hide_it(store, noise):
    text = f"test a ... {noise}bench:  55,000 ns/iter (+/- 100)\ntest b ... {noise}FAILED\n"
    assert store.import_results(text.encode()).problems == ()
    assert values(store) == {("a", "ns"): 55_000, ("b", None): "runtime_error"}


@pytest.mark.parametrize(
    "start",
    [
        "a  time:   [1 ns 2 ns 3 ns]\nBenchmarking b\nBenchmarking b: Warming up for 3.0000 s\n",
        "test a ... bench: 2 ns/iter (+/- 1)\ntest b ... ",
    ],
)
def test_the_rust_benchmark_in_which_the_process_died_has_failed(store, start):
    death = "thread 'main' panicked at x.rs:3:5:\nerror: bench failed, to rerun pass `--bench x`"
    (problem,) = store.import_results(f"{start}{death}".encode()).problems
    assert "stopped early" in problem.message
    assert values(store) == {("a", "ns"): 2, ("b", None): "runtime_error"}


def test_brackets_in_a_comments_unit_are_no_range(store):
    store.import_results(
        "| Benchmark suite | Current: v2 | Previous: v1 | Ratio |\n|-|-|-|-|\n"
        "| `a` | `6` size (MB) (`± 1`) | `4` size (KB) | `1.5` |".encode()
    )
    assert values(store) == {("a", "size_mb"): 6, ("a", "size_kb"): 4}


def test_a_command_that_hyperfine_saw_fail_has_no_time(store):
    row = {"mean": 0.5, "stddev": None, "times": [0.5]}
    rows = [
        {"command": "ok", "exit_codes": [0], **row},
        {"command": "no", "exit_codes": [1], **row},
    ]
    store.import_results({"results": rows})
    assert values(store) == {("ok", "ns"): 5e8, ("no", None): "runtime_error"}


def test_asv_null_is_failed_and_nan_is_skipped(store):
    done = store.import_results(
        b'{"commit_hash": "abcdef12", "result_columns": ["result", "params"],'
        b' "results": {"m.time_x": [[0.001, null, NaN], [["1", "2", "3"]]]}}'
    )
    assert values(store) == {("m.time_x", "ns"): 1e6, ("m.time_x", None): "runtime_error"}
    assert done.skipped == 1


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (
            "2026-01-01\nRun on (2 X 2 MHz CPU s)\n"
            "name,iterations,real_time,cpu_time,time_unit,error_occurred,error_message\n"
            '"f/8",10,1.5,,us,,\n"f_BigO",,18.9,18.4,N,,\n"bad",,,,,true,"no"\n',
            "gbench-csv",
            {("f/8", "ns"): 1500, ("bad", None): "runtime_error"},
        ),
        (
            "Command;Mean;Stddev;parameter_n\nsleep 1;1,5;0,1;1\n;;;\n",
            "hyperfine-csv",
            {("sleep 1", "ns"): 1.5e9},
        ),
        (
            '"Benchmark","Mode","Threads","Samples","Score","Score Error (99.9%)","Unit"\n'
            '"a.B","thrpt",1,5,"2,5",0.1,"ops/ms"\n'
            '"a.B:gc.alloc.rate.norm","thrpt",1,5,16,NaN,"B/op"\n',
            "jmh-csv",
            {("a.B", "ops_s"): 2500, ("a.B", "bytes"): 16},
        ),
        (
            "Results\n\nName;Value;Unit\nload;1,5;ms\nsave;n/a;ms\n",
            "csv",
            {("load", "ns"): 1.5e6, ("save", None): "incomplete_evidence"},
        ),
        (
            "N,Triton (ms),Torch (ms)\n256.0,0.5,0.25\n",
            "triton-csv",
            {("Triton", "ns"): 5e5, ("Torch", "ns"): 2.5e5},
        ),
    ],
)
def test_tables_are_told_apart_by_their_headers(store, text, name, expected):
    assert store.import_results(text.encode()).format == name
    assert values(store) == expected


def test_triton_plots_of_one_import_stay_apart(store, tmp_path):
    for plot in ("softmax", "matmul"):
        (tmp_path / f"{plot}.csv").write_text("N,Triton\n256,0.5\n")
    store.import_results("softmax.csv", "matmul.csv", unit="ms")
    assert {series.suite for series in store.history()} == {"softmax", "matmul"}


def test_the_actions_comment_gives_ranges_directions_and_new_rows(store):
    store.import_results(
        "| Benchmark suite | Current: bbbbbbb | Previous: aaaaaaa | Ratio |\n|-|-|-|-|\n"
        "| `a|b` | `50` points (`± 2`) | `100` points (`± 3`) | `2` |\n"
        "| `new` | `7` points | | |\n".encode()
    )
    rows = store.compare("aaaaaaa", "bbbbbbb").rows
    assert [(row.benchmark, row.better, row.verdict, row.basis) for row in rows] == [
        ("a|b", "higher", "regressed", "samples"),
        ("new", "higher", "added", "none"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.decode().encode("utf-8-sig"),
        gzip.compress,
    ],
)
def test_how_a_file_was_saved_does_not_matter(store, saved):
    store.import_results(saved(go(A=1, B=2)))
    assert values(store) == {("BenchmarkA-4", "ns"): 1, ("BenchmarkB-4", "ns"): 2}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (b"", {}, "empty"),
        (b"PASS\nok\n", {}, "--from"),
        (b"goos: linux\nPASS\n", {}, "holds no results"),
        (go(A=1), {"format": "gbnch"}, "did you mean 'gbench'"),
        (go(A=1), {"format": "jmh"}, "<bytes>:1"),
        (go(A=1), {"revision": "HEAD~1"}, "needs a checkout"),
        (go(A=1), {"observed_at": "yesterday"}, "not a date"),
        (go(A=1), {"better": "faster"}, "not a direction"),
        (go(A=1), {"project": "p" * 201}, "project"),
        (custom(x=(1, "ms")), {}, "--better"),
        (b"N,Triton\n256,0.5\n", {}, "--unit"),
        (b"N,Triton\n256,0.5\n", {"unit": "points"}, "--better"),
        (b'{"results": [\n{"command": "x",\n"mean": "soon"}]}', {}, r":3: results\[0\].mean"),
        (b'{"apiVersion": "kstore/v1"}', {}, "kstore add"),
        (gzip.compress(b"a" * 2**25), {}, "limit"),
        ("missing.json", {}, "missing.json: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_stores_nothing(store, source, options, message):
    with pytest.raises(kstore.InputError, match=message):
        store.import_results(source, **options)
    assert store.status().manifests == 0


def test_a_comment_copied_with_tabs_is_no_table_of_tritons(store):
    text = "Benchmark suite\tCurrent: v2\tPrevious: v1\tRatio\na\t6 ns\t4 ns\t1.50\n"
    assert store.import_results(text.encode()).format == "gab-comment"


def test_a_name_is_the_same_however_its_accents_and_spaces_are_encoded(store):
    sides = ([{"name": name, "value": 1, "unit": "ms"}] for name in ("a café", "a\xa0cafe\u0301"))
    assert [row.verdict for row in store.compare(*sides, better="lower").rows] == ["unchanged"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_running_out_of_memory_is_an_error_with_exit_3(store, tmp_path):
    (tmp_path / "huge.txt").write_bytes(b"x\n" * 20_000_000 + go(A=1))
    program = (
        "import resource, kstore.bench.importing.storing, kstore.bench.formats.tools; "
        "from kstore_cli.main import main; "
        "pages = int(open('/proc/self/statm').read().split()[0]); "
        "resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**28,) * 2); "
        "main()"
    )
    command = [sys.executable, "-c", program, "--store", store.path, "import", "huge.txt"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, "out of memory" in ended.stderr) == (3, True)
    assert "Traceback" not in ended.stderr
    assert store.status().manifests == 0
