"""A name or a value is read as the file has it, or the file is refused with the cause."""

from pathlib import Path

import pytest

import kstore
from tests.support.importing import go, values

MISREADS = Path(__file__).parent / "misreads"
SAMPLES = Path(__file__).parent / "samples"


def behind(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines()).encode()


def rate(name, value, runs):
    return f"{name} x {value} ops/sec ±1.00% ({runs} runs sampled)\n"


# Names


def test_brackets_that_start_the_names_of_a_table_stay(store):
    store.import_results(MISREADS / "bracket-names.csv")
    assert {name: value for (name, _), value in values(store).items()} == {
        "[small] parse": 1e6,
        "[large] parse": 100e6,
        "[small] print": 2e6,
        "[large] print": 200e6,
    }


@pytest.mark.parametrize(
    "line", ["{}: 1.125ms\n", "{}  time: [1 ns 2 ns 3 ns]\n", rate("{}", 5, 9)]
)
@pytest.mark.parametrize("start", ["[{}] ", "size-{} | ", "#{} 2.5 "])
def test_names_in_a_log_keep_a_start_that_looks_like_a_jobs(store, line, start):
    names = [start.format(size) + name for size in (1, 2) for name in ("parse", "print")]
    store.import_results("".join(map(line.format, names)).encode())
    assert sorted(row.benchmark for row in store.query()) == sorted(names)


@pytest.mark.parametrize("start", ["10:00:0{} ", "[10:00:0{}] ", "2026-01-0{}T10:00:00Z ", "# {} "])
def test_names_in_a_table_keep_a_start_that_looks_like_a_time_stamp_or_a_comment(store, start):
    first, second = (start.format(number) + "batch" for number in (1, 2))
    store.import_results(f"name,value,unit\n# by us, today\n{first},1,ns\n{second},9,ns".encode())
    assert values(store) == {(first, "ns"): 1, (second, "ns"): 9}


@pytest.mark.parametrize("prefix", ["[linux] ", "bench-1  | ", "[CI/bench]   | "])
@pytest.mark.parametrize("sample", ["ruby.txt", "catch2.txt", "llama-bench.csv"])
def test_a_jobs_name_before_every_line_is_refused(store, prefix, sample):
    with pytest.raises(kstore.InputError, match=r"job('s| had put its) name"):
        store.import_results(behind(prefix, (SAMPLES / sample).read_text("utf-8")))


def test_naming_the_format_says_that_a_start_is_no_jobs_name(store):
    log = ("[u8] starting\n" + rate("[u8] a", 5, 9)).encode()
    with pytest.raises(kstore.InputError, match=r":1: lines start with '\[u8\]'"):
        store.import_results(log)
    store.import_results(log, format="benchmarkjs")
    assert values(store) == {("[u8] a", "ops_s"): 5}


def test_the_go_results_of_two_tasks_do_not_become_samples(store):
    text = "goos: linux\ngoarch: amd64\npkg: {}\nBenchmarkA-4\t100\t{} ns/op"
    log = behind("a:bench: ", text.format("a", 100)) + behind("b:bench: ", text.format("b", 900))
    with pytest.raises(kstore.InputError, match=":2: Go's lines start with 'a:bench: '"):
        store.import_results(log)


def test_a_long_criterion_name_behind_a_tasks_name_is_kept(store):
    text = f"a_name_that_is_rather_long\n{' ' * 24}time:   [1 ns 2 ns 3 ns]"
    store.import_results(behind("web> ", text))
    assert values(store) == {("web> a_name_that_is_rather_long", "ns"): 2}


def test_the_seconds_before_a_line_are_a_time_stamp_only_in_buildkits_log(store):
    line = "#12 3.25 " + rate("a", 5, 9)
    store.import_results(f"#12 [linux/amd64 3/3] RUN node bench.js\n{line}".encode())
    store.import_results(line.encode())
    assert sorted(row.benchmark for row in store.query()) == ["#12 3.25 a", "a"]


def test_a_row_called_total_is_read_whatever_its_figures(store):
    store.import_results(b"command,mean,stddev\nparse,1,0.1\nprint,2,0.3\ntotal,3,0.4\n")
    assert values(store)["total", "ns"] == 3e9


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [("version", "1.1", "1.10"), ("metric", "a b", "a-b"), ("benchmark", "x", "y")],
)
def test_rows_that_differ_in_the_file_do_not_become_samples(store, column, first, second):
    table = f"name,{column},value,unit\na,{first},100,ns\na,{second},900,ns\n"
    with pytest.raises(kstore.InputError, match=f":3: `{column}` is '{second}' here and '{first}'"):
        store.import_results(table.encode())


# Decoding


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (b"goos: linux\nBenchmarkCaf\xe9 5 100 ns/op\nBenchmarkCaf\xe8 5 900 ns/op\n", 2),
        (b"BenchmarkA 5 100 ns/op\nBenchmarkA 5 9\xff00 ns/op\n", 2),
        (b"caf\xe9 opens\npkg: th\xe9\nBenchmarkA 5 100 ns/op\n", 2),
        (b"b  time: [1 ns 2 ns 3 ns]\ncaf\xe9\n   time: [1 ns 2 ns 3 ns]\n", 2),
        (b"a  time: [1 \xb5s 2 \xb5s 3 \xb5s]\n", 1),
        (b"a  time: [1 \xe6s 2 \xe6s 3 \xe6s]\n", 1),
        (b"test a ... bench: 1 ns/iter (+/- 0)\ntest \xa7 a ... bench: 9 ns/iter (+/- 0)\n", 2),
        (b"name,value,unit\n\xa3 a,1,ms\n\xa5 a,9,ms\n", 2),
    ],
)
def test_a_result_that_is_not_utf8_is_refused_with_its_line(store, log, line):
    with pytest.raises(kstore.InputError, match=f":{line}: not UTF-8"):
        store.import_results(log)
    assert not store.query()


def test_another_line_that_is_not_utf8_draws_a_note(store):
    done = store.import_results(b"compiling caf\xe9.c\n" + go(A=5))
    assert values(store) == {("BenchmarkA-4", "ns"): 5}
    assert any(":1: this line is not UTF-8" in note for note in done.notes)


@pytest.mark.parametrize("page", ["cp437", "cp850", "cp866", "cp1252"])
def test_what_a_windows_console_garbled_is_refused_with_the_cause(store, page):
    divan = (SAMPLES / "divan.txt").read_bytes()
    for log in (divan, "a  time: [1 µs 2 µs 3 µs]".encode()):
        with pytest.raises(kstore.InputError, match=r":[0-9]+: a Windows console has garbled"):
            store.import_results(log.decode(page, "replace").encode("utf-16"))


@pytest.mark.parametrize("unit", ["\N{MICRO SIGN}sec", "\N{GREEK SMALL LETTER MU}secs/op"])
def test_every_spelling_of_microseconds_may_have_the_greek_letter(store, unit):
    store.import_results(f"name,value,unit\na,2,{unit}\n".encode())
    assert values(store) == {("a", "ns"): 2000}


# JavaScript


def test_benchmarkjs_progress_lines_are_one_benchmark(store):
    store.import_results(MISREADS / "benchmarkjs-cycles.txt")
    assert [(row.benchmark, row.value) for row in store.query()] == [("load words", 472)]


def test_benchmarkjs_namesakes_stay_apart_with_and_without_progress_lines(store):
    # The real tool repeats a count while it calibrates, and may do so later.
    counts = [*(0, 0, 0, 1, 2, 2, 3), *(0, 0, 1, 2), 90, 91]
    log = "".join(rate("a", line, runs) for line, runs in enumerate(counts, 1))
    store.import_results(log.encode())
    assert sorted(row.value for row in store.query()) == [7, 11, 12, 13]


def test_console_time_in_seconds_is_detected(store):
    store.import_results(MISREADS / "console-time-seconds.txt")
    assert values(store) == {("parse", "ns"): 1099e6}


@pytest.mark.parametrize(("time", "expected"), [("12.5ms", 12.5e6), ("12.25ms", 12.25e6)])
def test_console_time_is_detected_without_its_trailing_zeros(store, time, expected):
    store.import_results(f"parsing\nparse: {time}\n".encode())
    assert values(store) == {("parse", "ns"): expected}
