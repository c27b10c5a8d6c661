"""Inputs that were once read wrongly, and others of the same kinds, with their right values."""

import json
from pathlib import Path

import pytest

import kstore
from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.reading import read_as
from tests.support.importing import custom, data_js, go, values

FAULTS = Path(__file__).parent / "faults"


@pytest.fixture
def gate(cli):
    """Compares two of the files as CI would, and gives the rows and the notes."""

    def compare(before, after, code):
        files = (FAULTS / before, FAULTS / after)
        report = cli("compare", *files, "--fail-on", "regression", "--json", code=code).json
        rows = {
            (r["label"], r["metric"]): (r["base"], r["head"], r["verdict"]) for r in report["rows"]
        }
        return rows, " ".join(report["notes"])

    return compare


@pytest.fixture
def load(store):
    return lambda name, **options: store.import_results(FAULTS / name, **options)


def told(done):
    return " ".join(map(str, (*done.problems, *done.notes)))


# Nothing merges


def test_each_unit_of_a_go_line_is_a_metric(gate):
    rows, _ = gate("go-units-before.txt", "go-units-after.txt", 1)
    assert {metric: row for (_, metric), row in rows.items()} == {
        "latency": (1003, 3003, "regressed"),
        "memory": (100, 300, "regressed"),
        "bytes": (500_000, 500_000, "unchanged"),
        "ms_per_op": (7e6, 7e6, "unchanged"),
        "allocations": (4, 4, "unchanged"),
    }


def test_each_unit_of_a_go_line_in_a_history_is_a_metric_too(store):
    unit = "ns/op\t500 bytes\t8 B/op"
    store.import_results(data_js([[{"name": "BenchmarkA", "value": 5, "unit": unit}]]))
    assert {r.metric: r.value for r in store.query()} == {"latency": 5, "bytes": 500, "memory": 8}


def test_two_benchmarks_of_one_name_are_two_results(gate):
    rows, notes = gate("dup-a.txt", "dup-b.txt", 1)
    assert sorted(rows.values()) == [(1e4, 1e5, "regressed"), (5e7, 5e7, "unchanged")]
    assert "several benchmarks are called 'solve/small'" in notes


def gbench(*times, **members):
    rows = [{"name": "a", "real_time": time, "time_unit": "ns"} for time in times]
    return {"context": members, "benchmarks": rows}


NAMESAKES = {
    "libtest": lambda *times: "".join(
        f"test a ... bench: {t} ns/iter (+/- 0)\n" for t in times
    ).encode(),
    "gbench": gbench,
    "hyperfine": lambda *times: {"results": [{"command": "a", "mean": t / 1e9} for t in times]},
    "history": lambda *times: data_js([[custom(a=(t, "ns/iter"))[0] for t in times]], "cargo"),
    "triton": lambda *times: f"N,a (ns),a (ns)\n1,{times[0]}.5,{times[1]}.5\n".encode(),
}


@pytest.mark.parametrize("tool", NAMESAKES)
def test_a_slow_namesake_hides_no_regression(store, tool):
    sides = (NAMESAKES[tool](time, 50_000) for time in (10, 100))
    rows = store.compare(*sides, threshold="10%").rows
    assert [(int(row.base), row.verdict) for row in rows] == [
        (10, "regressed"),
        (50_000, "unchanged"),
    ]


def test_namesakes_in_two_executables_stay_apart_and_in_two_bare_files_draw_a_note(store):
    store.import_results(gbench(1, executable="./x"), gbench(9, executable="out/y"), revision="1")
    assert sorted(series.label for series in store.history()) == ["a [target=x]", "a [target=y]"]
    assert "several files have 'a'" in told(store.import_results(gbench(1), gbench(9)))


def test_an_executable_that_runs_again_repeats_its_benchmarks(store):
    run = "  Running benches/a.rs (target/release/deps/a-0123456789abcdef)\n"
    run += "test a ... bench: {} ns/iter (+/- 0)\n"
    store.import_results("".join(map(run.format, (10, 10, 50))).encode())
    (series,) = store.history()
    assert (series.points[0].value, len(store.query())) == (10, 3)


def test_equal_repetitions_in_a_history_all_count(store, load):
    load("gab-equal-repeats.js")
    assert [point.value for point in store.history()[0].points] == [10, 10]


@pytest.mark.parametrize(
    "sources",
    [
        [[{"name": "a", "value": value, "unit": "ns"} for value in (10, 10, 50)]],
        [b"name,value,unit\na,10,ns\na,10,ns\na,50,ns\n"],
        [go(A=10), go(A=10) + b"\n", go(A=50)],
    ],
)
def test_equal_repetitions_in_rows_and_in_files_all_count(store, sources):
    assert store.import_results(*sources, better="lower").added
    assert store.import_results(*sources, better="lower").added == 0
    assert [series.points[0].value for series in store.history()] == [10]


def test_two_statistics_stay_apart(store):
    rows = [
        {"name": "a", "value": v, "unit": "ns", "statistic": s} for v, s in ((1, "p50"), (9, "p99"))
    ]
    store.import_results(rows, better="lower")
    assert {s.statistic: s.points[0].value for s in store.history()} == {"p50": 1, "p99": 9}


@pytest.mark.parametrize("trial", ["jl-trial.json", "jl-slow-trial.json"])
def test_a_trial_after_a_history_says_that_the_statistics_may_differ(store, load, trial):
    load("jl.data.js", project="shop", testbed="ci")
    load(trial, project="shop", testbed="ci", revision="new")
    assert "statistics may differ" in " ".join(store.compare("4" * 40, "new").notes)


def test_problems_of_two_levels_are_two_and_an_unknown_level_is_said(store, load):
    load("kernelbench-level1.json")
    load("kernelbench-level3.json")
    assert [row.rank for row in store.query()] == [1, 1]
    nameless = (FAULTS / "kernelbench-level1.json").read_bytes()
    assert "level of these problems is unknown" in told(store.import_results(nameless))
    assert "level" not in told(store.import_results(nameless, suite="level2"))


def test_an_evaluation_meets_its_baseline(store):
    stats = {"mean": 4.0, "std": 0.01, "num_trials": 100}
    baseline = {"level1": {"1_Square.py": stats}, "level2": {"1_Conv.py": stats | {"mean": 1.0}}}
    store.import_results(baseline, revision="eager", testbed="h100")
    evaluation = (FAULTS / "kernelbench-level1.json").read_bytes()
    store.import_results(evaluation, revision="model", testbed="h100", suite="level1")
    rows = [row for row in store.compare("eager", "model").rows if row.head]
    assert [(row.base, row.head, row.verdict) for row in rows] == [(4e6, 2e6, "improved")]
    (standing,) = [s for s in store.score(baseline="eager") if "model" in s.contender]
    assert (standing.geomean, standing.fast_p["1"]) == (pytest.approx(2), 1)


# Nothing is invented


def test_the_unit_gives_jmh_its_direction(gate):
    rows, _ = gate("jmh-mode-a.json", "jmh-mode-b.json", 1)
    assert list(rows.values()) == [(40_000, 10_000, "regressed")]


def test_a_rate_of_unknown_things_has_no_direction_until_one_is_given(gate, store):
    rows, _ = gate("go-rate-before.txt", "go-rate-after.txt", 0)
    assert rows["BenchmarkEnc-4", "throughput"][2] not in ("regressed", "improved")
    files = (FAULTS / "go-rate-before.txt", FAULTS / "go-rate-after.txt")
    assert store.compare(*files, better="*:errors_s=lower").counts["improved"] == 1


def test_a_direction_that_contradicts_the_unit_is_not_guessed(store):
    history = data_js([custom(time=(1, "ms"), rate=(1, "ops/s"))], "customSmallerIsBetter")
    assert "contradicts the unit of 'rate'" in told(store.import_results(history))
    assert {row.benchmark: row.better for row in store.query()} == {"time": "lower", "rate": None}


def test_microseconds_that_a_windows_console_garbled_are_refused_with_the_cause(cli):
    done = cli("compare", FAULTS / "cp437-a.txt", FAULTS / "cp437-b.txt", code=2)
    assert "cp437-a.txt:1: a Windows console has garbled" in done.stderr


@pytest.mark.parametrize("unit", ["\N{MICRO SIGN}s".encode(), "μs".encode(), b"us"])
def test_other_spellings_of_microseconds(store, unit):
    store.import_results(b"a  time: [1 %s 2 %s 3 %s]" % (unit, unit, unit))
    assert values(store) == {("a", "ns"): 2000}


@pytest.mark.parametrize("unit", [b"?s", "\ufffds".encode(), "ﾎｼs".encode()])
def test_a_garbled_unit_is_reported_and_never_stored(store, unit):
    done = store.import_results(
        b"ok time: [1 s 2 s 3 s]\na  time: [1 %s 2 %s 3 %s]" % ((unit,) * 3)
    )
    assert (values(store), [p.line for p in done.problems]) == ({("ok", "ns"): 2e9}, [2])


def test_a_format_with_fixed_units_reports_any_other():
    results = [kstore.Result(unit, kstore.Origin("t"), 1, unit, line=3) for unit in ("ms", "mz")]
    known = kstore.Format("t", lambda file: True, lambda file: results, units=("ns",))
    reading = read_as(kstore.ResultFile(b"", "out"), known, ImportOptions())
    assert [result.name for result in reading.results] == ["ms"]
    assert "out:3: 'mz' is left out" in str(reading.problems[0])


def test_jmh_counts_megabytes_in_powers_of_two(store, load):
    load("jmh-gc.json")
    assert values(store)["a.B.x", "bytes_s"] == 1_048_576_000


def test_sol_execbench_reports_a_median(store, load):
    load("sol-trace.json")
    assert [(row.statistic, row.value) for row in store.query()] == [("median", 1e6)]


def test_bits_a_second_are_one_unit_with_any_prefix(store, load):
    load("criterion-units.txt")
    found = values(store)
    assert (found["fast", "bits_s"], found["slow", "bits_s"]) == (909_090, 909.09)
    assert (found["both", "items_s"], found["both", "bytes_s"]) == (909_090, 909.09 * 2**20)


def test_points_beside_decimal_commas_separate_thousands(store, load):
    load("thousands-points.csv")
    assert sorted(values(store).values()) == [20.25e6, 1234.5e6, 3000e6]


@pytest.mark.parametrize("row", ["a;3.000;ms", "a\t3,000\tms"])
def test_a_number_that_could_be_either_of_two_is_named(store, row):
    with pytest.raises(kstore.InputError, match=r":2: .*3.000 is ambiguous"):
        store.import_results(f"{row[1].join(('name', 'value', 'unit'))}\n{row}\n".encode())


@pytest.mark.parametrize(
    "text",
    [
        "parse took 10,623,895 cycles\nwrite took 12,001,200 cycles\n",
        "label,mean,stddev\na,1.5,0.1\n",
        "BenchmarkA 100 120 +20.00%\n",
    ],
)
def test_a_format_is_detected_only_from_positive_evidence(store, text):
    with pytest.raises(kstore.InputError, match="no results"):
        store.import_results(text.encode(), unit="ms")


# Failed, skipped and not comparable


def test_a_crash_in_nvbench_is_a_failure(gate):
    rows, _ = gate("nvbench-before.json", "nvbench-after.json", 1)
    assert rows["copy Device=0 N=8", "latency"][2] == "failed"


def test_a_skip_in_google_benchmarks_csv_is_no_failure(store, load):
    done = load("gbench-skipped.csv")
    assert (done.skipped, done.failed, {row.benchmark for row in store.query()}) == (
        1,
        0,
        {"BM_ok"},
    )


def test_a_benchmark_whose_own_code_changed_is_not_comparable(cli):
    files = (FAULTS / "asv-version-before.json", FAULTS / "asv-version-after.json")
    said = cli("compare", *files, "--fail-on", "regression").stdout
    assert "own code changed" in said
    assert "regressed" not in said


def test_kernelbench_keeps_a_gpus_error_and_its_warning(store, load, cli):
    done = load("kernelbench-gpu-error.json", keep_file=True)
    crashed, suspect = sorted(store.query(), key=lambda row: row.benchmark)
    assert crashed.status == "runtime_error"
    assert "illegal memory access" in cli("show", crashed.digest).stdout
    assert "speed-up excessive" in cli("show", suspect.digest).stdout
    assert "speed-up excessive" in told(done)


def test_jmhs_csv_has_its_error(gate):
    rows, _ = gate("jmh-error-a.csv", "jmh-error-b.csv", 1)
    assert list(rows.values()) == [(100, 160, "regressed")]


# Nothing vanishes


def test_time_stamps_are_no_names(store, load):
    load("ts-criterion.txt")
    long = "parse/a_name_that_is_rather_long"
    assert values(store) == {("parse/short", "ns"): 100, (long, "ns"): 2e6, (long, "items_s"): 5e7}


def test_every_tool_of_a_log_is_read(store, load):
    assert load("mixed.txt").format == "cargo-bench, go"
    assert values(store) == {("BenchmarkA-2", "ns"): 25.5, ("beta", "ns"): 1200}
    assert "--from leaves out the results of cargo-bench" in told(load("mixed.txt", format="go"))


def test_a_result_after_other_output_on_its_line(store, load):
    load("go-print.txt")
    assert values(store)["BenchmarkPrint-2", "ns"] == 13_837


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("BenchmarkA \tone\ntwo       5\t   7 ns/op\n", "BenchmarkA"),
        ("." * 30_000 + "BenchmarkA \t5\t7 ns/op\n", "BenchmarkA"),
        ('{"level": "info"}\nBenchmarkA 5 7 ns/op\n', "BenchmarkA"),
        ("loadingtest a ... bench: 7 ns/iter (+/- 1)\n", "a"),
        ("test a ... loadingbench: 7 ns/iter (+/- 1)\n", "a"),
        ("test a ... one\ntwobench: 7 ns/iter (+/- 1)\n", "a"),
        ("Benchmarking a: Warming up for 3 s\nloading...a  time: [6 ns 7 ns 8 ns]\n", "a"),
        ("Benchmarking a: Warming up for 3 s\na\nhello\n  time: [6 ns 7 ns 8 ns]\n", "a"),
    ],
    ids=range(8),
)
def test_what_a_benchmark_prints_hides_no_result(store, text, name):
    assert store.import_results(text.encode()).problems == ()
    assert values(store) == {(name, "ns"): 7}


def test_cargo_stopping_draws_a_warning(load):
    (problem,) = load("cargo-stop.txt").problems
    assert (problem.line, "results may be missing" in problem.message) == (6, True)


@pytest.mark.parametrize(
    "end",
    [
        "BenchmarkB-4 \t",
        "BenchmarkB-4 \t5\t7 ns/o",
        "  5\t  7 ns/op",
        "test b ... ",
        "Benchmarking b: Warming up for 3 s",
    ],
)
def test_a_log_that_is_cut_short_draws_a_warning(store, end):
    done = store.import_results(
        f"test a ... bench: 1 ns/iter (+/- 0)\nBenchmarkA-4 5 1 ns/op\n{end}".encode()
    )
    assert [problem.line for problem in done.problems] == [3]
    assert {row.value for row in store.query()} <= {1, None}


def test_a_fit_in_a_history_is_skipped(store, load):
    assert load("gab-gbench-complexity.js").skipped == 2
    assert values(store) == {("BM_x/8", "ns"): 10}


def test_aggregates_in_a_history_are_their_benchmark(store, load):
    load("gab-gbench-aggregates.js", testbed="ci")
    load("gbench-aggregates.json", testbed="ci", revision="new")
    (row,) = [row for row in store.compare("a" * 40, "new").rows if row.metric == "latency"]
    assert (row.benchmark, row.base, row.head) == ("BM_x", 11, 110)


def test_a_stray_byte_in_an_unrelated_file_does_not_stop_a_folder(store, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "bench.txt").write_bytes(go(A=1))
    (tmp_path / "out" / "build.log").write_bytes(b"caf\xe9\n")
    (tmp_path / "out" / "authors.json").write_bytes(b'{"name": "Ren\xe9"}')
    assert store.import_results("out").added == 1


def test_a_name_that_is_not_utf8_is_refused_in_a_table(store):
    with pytest.raises(kstore.InputError, match=":2: not UTF-8"):
        store.import_results("name,value,unit\ncafé,1,ms\n".encode("cp1252"))


# Users' own rows


def test_rows_keep_their_parameters_and_status_and_unknown_keys_are_reported(store):
    rows = [
        {"name": "k", "value": 5, "unit": "ns", "params": {"n": 1, "shape": [2, 3]}},
        {"name": "k", "value": 9, "unit": "ns", "params": {"n": 2}, "gpu": "H100"},
        {
            "name": "k",
            "value": 1,
            "unit": "ns",
            "params": {"n": 3},
            "status": "incorrect_numerical",
        },
        {"name": "k", "status": "skipped"},
    ]
    done = store.import_results(rows, better="lower")
    assert {(row.value, row.status, row.rank) for row in store.query()} == {
        (5, "passed", 1),
        (9, "passed", 1),
        (None, "incorrect_numerical", None),
    }
    assert (done.skipped, "unknown keys 'gpu'" in told(done)) == (1, True)
    with pytest.raises(kstore.InputError, match=r"\[0\].status: .*did you mean 'timeout'"):
        store.import_results([{"name": "k", "value": 1, "status": "timedout"}])


def test_a_csv_row_that_failed_has_no_value(store):
    store.import_results(b"name,value,unit,status\na,5,ns,passed\nb,1,ns,timeout\n")
    assert values(store) == {("a", "ns"): 5, ("b", None): "timeout"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("name,time,unit\na,1,ms\n", {}, "column `value` is missing"),
        ("name,time\na,1\n", {}, "column `value` is missing"),
        ("test,value,unit\na,1,ms\n", {}, "column `name` is missing"),
        ("name,value,unit\n,1,ms\n", {}, ":2: .*column `name` is empty"),
        ("name,value,unit\na,1\n", {}, "before the column `unit`"),
        ("name,value,unit\na,1,\n", {}, "no unit for 'a'"),
        ("command,mean\na,1\n", {"format": "hyperfine-csv"}, "column `stddev` is missing"),
        (
            "Benchmark,Threads,Score,Unit\na,1,2,ns/op\n",
            {},
            "jmh-csv, the column `Mode` is missing",
        ),
        ("command,mean,stddev\na,,1\n", {}, ":2: mean: expected a number, but there is none"),
    ],
)
def test_a_refused_csv_names_its_column(store, text, options, message):
    with pytest.raises(kstore.InputError, match=message):
        store.import_results(text.encode(), **options)


def test_a_rerun_tells_a_manifest_from_a_log_by_parsing(store):
    key = kstore.PrivateKey.generate()
    store.import_results(go(A=100), observed_at="2026-01-01")
    (claim,) = store.query()
    log = b"applying apiVersion: apps/v1\n" + go(A=101)
    assert store.rerun(claim.digest, key=key, result=log).agrees
    run = store.show(claim.digest).manifest
    run["spec"]["observedAt"] = "2026-02-02T00:00:00.000Z"
    run["metadata"]["description"] = "BenchmarkA-4 \t100\t999 ns/op"
    as_yaml = "".join(f"{name}: {json.dumps(value)}\n" for name, value in run.items())
    assert store.rerun(claim.digest, key=key, result=as_yaml.encode()).run.value == 100
