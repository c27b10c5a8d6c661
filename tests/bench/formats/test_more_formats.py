"""The formats of C++, .NET, JavaScript, Rust, Luau, Dart, Ruby and llama.cpp tools.

The samples of Catch2, Google Benchmark, benchmark.js, vitest, `console.time` and Ruby are those
tools' own output. The others follow the layout in each tool's source, with made-up figures.
"""

import csv
import json
import re
from pathlib import Path

import pytest

import kstore
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.reading import read_files
from tests.support.importing import commit, data_js

SAMPLES = Path(__file__).parent / "samples"
FAILED = "runtime_error"


class Read:
    """What a file gives. `values` is keyed by the name, the parameters' values and the metric."""

    def __init__(self, source, **options):
        if isinstance(source, dict | list):
            source = json.dumps(source)
        data = source.read_bytes() if isinstance(source, Path) else source.encode()
        readings = read_files([ResultFile(data, "out")], ImportOptions(**options)).files
        self.formats = [reading.format.name for reading in readings]
        self.results = [result for reading in readings for result in reading.results]
        self.problem_lines = [problem.line for reading in readings for problem in reading.problems]
        self.values = {
            " | ".join(map(str, filter(None, (r.name, *r.parameters.values(), _metric(r))))): (
                r.status if r.value is None else r.value
            )
            for r in self.results
        }
        assert len(self.values) == len(self.results)


def _metric(result):
    return None if result.metric == "latency" else result.metric


def sample(name):
    return (SAMPLES / name).read_text(encoding="utf-8")


LONG_NAME = (
    "a name that is far too long for the first column of the table, so that it wraps over more "
    "lines than the three that hold figures 10 20"
)
WHOLE_SAMPLES = {
    "catch2.txt": (
        "catch2",
        {
            "fib | small": 34.7616,
            f"{LONG_NAME} | small": 122.98,
            "one_word_that_is_far_too_long_for_the_first_column | small": 128.398,
            "parse/deeply.nested(input)/with-punctuation/size=1024 | small": 123.29,
            "fib | small / inner": 195.963,
            "fib | large": 3466.12,
            "broken | throws": FAILED,
            "checked | wrong": FAILED,
            "after | wrong": FAILED,
        },
    ),
    "catch2-no-analysis.txt": ("catch2", {"fib | large": 5975.06}),
    "benchmarkjs.txt": (
        "benchmarkjs",
        {"join x 2 | throughput": 5805446, "broken": FAILED, "split | throughput": 5137297},
    ),
    "vitest.txt": (
        "vitest-console",
        {
            "a.bench.js > sort > long lists > numbers | throughput": 105183.62,
            "a.bench.js > top level | throughput": 8368412.97,
            "a.bench.js > sort > broken": FAILED,
        },
    ),
    "vitest.json": (
        "vitest",
        {
            "a.bench.js > top level": 121.24412274651172,
            "a.bench.js > sort > numbers": 854.6336210578882,
            "a.bench.js > sort > broken": FAILED,
            "a.bench.js > sort > long lists > numbers": 13973.965083797531,
        },
    ),
    "console-time.txt": (
        "console-time",
        {"parse": pytest.approx(3503500), "load: config": 3000, "default": 1.102e9},
    ),
    "ruby.txt": (
        "ruby",
        {
            "times": 5966000,
            "times | cpu_time": 5967000,
            "up to 10": 6118000,
            "up to 10 | cpu_time": 6115000,
            "(no label)": 581000,
            "(no label) | cpu_time": 583000,
            "sort": 5981000,
            "sort | cpu_time": 5982000,
        },
    ),
    "divan.txt": (
        "divan",
        {
            "codec::decode::16": 43,
            "codec::decode::16 | bandwidth": 372e6,
            "codec::decode::16 | throughput": 23.25e6,
            "codec::decode::4096": 10250,
            "codec::decode::4096 | alloc_count": 2,
            "codec::decode::4096 | alloc_bytes": 4096,
            "codec::chatty": 90e9,
            "codec::encode::16": 21,
        },
    ),
    "gungraun.txt": (
        "gungraun",
        {
            "codec::parsing::decode short | instructions": 1500,
            "codec::parsing::decode short | ll_hits": 4,
            "codec::parsing::decode short | estimated_cycles": 2300,
            "codec::parsing::decode short | dhat_at_t_gmax_bytes": 96,
            "codec::parsing::threads | instructions": 350,
        },
    ),
    "iai.txt": (
        "iai",
        {
            "decode_short | instructions": 1500,
            "decode_short | l1_accesses": 2100,
            "decode_short | l2_accesses": 2,
            "decode_short | ram_accesses": 3,
            "decode_short | estimated_cycles": 2215,
        },
    ),
    "luau.txt": (
        "benchmarkluau",
        {
            "sieve: small | luau": 12.5e6,
            "sieve: small | luau --codegen": 6.25e6,
            "queens | luau": FAILED,
        },
    ),
    "dart.txt": (
        "dart",
        {"Json.decode(small)": 152250, "Json.decode(small) | cpu_cycles": 480000, "Layout": 1.5},
    ),
    "llama-bench.md": (
        "llama-bench-md",
        {
            "llama 1B Q8_0 pp512 | CUDA | 99 | throughput": 9100.5,
            "llama 1B Q8_0 pp512 | CUDA | 99 | 1 | throughput": 9900,
            "llama 1B Q8_0 tg128 @ d4096 | CUDA | 99 | 1 | throughput": 210.75,
        },
    ),
    "llama-bench.csv": (
        "llama-bench-csv",
        {
            "llama 1B Q8_0 pp512 | CUDA | 99 | 1 | one.gguf | throughput": 9900,
            "llama 1B Q8_0 tg128 @ d4096 | CUDA | 99 | 1 | one.gguf | throughput": 210.75,
        },
    ),
}


@pytest.mark.parametrize("name", WHOLE_SAMPLES)
def test_a_sample_is_detected_and_gives_exactly_its_results(name, store):
    read, (format_name, expected) = Read(SAMPLES / name), WHOLE_SAMPLES[name]
    assert read.formats == [format_name]
    assert read.values == expected
    # vitest prints no table for the group in which a benchmark threw.
    assert len(read.problem_lines) == (name == "vitest.txt")
    assert store.import_results(SAMPLES / name, revision="v1").added == len(expected)


def test_every_tool_in_one_log_is_read():
    logs = [n for n in WHOLE_SAMPLES if n.endswith((".txt", ".md")) and n != "console-time.txt"]
    logs = [*(n for n in logs if n != "catch2-no-analysis.txt"), "gbench-console.txt"]
    for order in (logs, logs[::-1]):
        read = Read("\n".join(map(sample, order)))
        alone = [Read(SAMPLES / name) for name in order]
        assert read.values == {key: value for one in alone for key, value in one.values.items()}
        assert len(read.problem_lines) == 1


@pytest.mark.parametrize(
    ("name", "figure", "damaged"),
    [
        ("catch2.txt", "3.46612 us", "3.4#612 us"),
        ("benchmarkjs.txt", "5,137,297", "5.137.297"),
        ("vitest.txt", "105,183.62", "105.183,62"),
        ("console-time.txt", "1.102s", "1,102s"),
        ("ruby.txt", "0.006118", "0,006118"),
        ("divan.txt", "10.25 µs", "10.25 ?s"),
        ("gungraun.txt", "1500|", "15x0|"),
        ("iai.txt", "2100", "21x0"),
        ("luau.txt", " 6.250ms +", " 6,250ms +"),
        ("dart.txt", "152.25 us", "152.25 xs"),
        ("llama-bench.md", "210.75", "210,75"),
        ("gbench-console.txt", "0.001 us        0.001", "0,001 us        0,001"),
    ],
)
def test_a_damaged_result_is_reported_with_its_line_and_nothing_is_made_up(name, figure, damaged):
    text = sample(name)
    line = text[: text.index(figure)].count("\n") + 1
    read, whole = Read(text.replace(figure, damaged, 1)), Read(text)
    # Catch2's result starts on the row above its mean.
    assert line - (name == "catch2.txt") in read.problem_lines
    assert read.values.items() <= whole.values.items()


def test_catch2s_two_reporters_name_the_same_benchmarks():
    xml, console = Read(SAMPLES / "catch2.xml"), Read(SAMPLES / "catch2.txt")
    assert xml.formats == ["catch2-xml"]
    assert xml.values["fib | large"] == 3464.36
    assert {key: value == FAILED for key, value in xml.values.items()} == {
        key: value == FAILED for key, value in console.values.items()
    }


@pytest.mark.parametrize(
    ("name", "cut"), [("catch2.xml", '<mean value="3464'), ("catch2.txt", "3.46612 us")]
)
def test_a_catch2_run_that_was_cut_short_keeps_its_results_and_says_so(name, cut):
    read = Read(sample(name).partition(cut)[0])
    assert read.values["fib | small"] == Read(SAMPLES / name).values["fib | small"]
    assert read.values.get("fib | large", FAILED) == FAILED
    assert read.problem_lines


def test_catch2s_xml_expands_no_entities():
    declared = '<!DOCTYPE Catch [<!ENTITY e "other">]>\n<Catch name'
    text = sample("catch2.xml").replace("<Catch name", declared).replace('"large"', '"&e;"')
    read = Read(text)
    assert read.problem_lines
    assert not any("other" in key for key in read.values)


@pytest.mark.parametrize("name", ["gbench-console.txt", "gbench-tabular.txt"])
def test_google_benchmarks_console_gives_the_metrics_of_its_json(name):
    read = Read(SAMPLES / name)
    fill = {r.metric: r for r in read.results if r.name == "BM_Fill/64/repeats:3"}
    assert (read.formats, read.problem_lines) == (["gbench-console"], [])
    assert len(fill["latency"].samples) == 3
    # Each iteration fills 64 items of 4 bytes, so the rates follow from the time.
    assert fill["bandwidth"].value == pytest.approx(256e9 / fill["cpu_time"].value, rel=1e-3)
    assert fill["throughput"].value == pytest.approx(64e9 / fill["cpu_time"].value, rel=1e-3)
    assert fill["each"].value == pytest.approx(fill["cpu_time"].value / 1e9, rel=1e-3)
    assert (fill["peak"].value, fill["small"].value) == (2048, 0.005)
    assert read.values["BM_Bad"] == FAILED
    assert {r.name for r in read.results} == {fill["peak"].name, "BM_Bad", "BM_Pair<int, long>"}


def test_google_benchmarks_skips_and_namesakes_in_other_executables():
    table = "Benchmark  Time  CPU  Iterations\nBM_a  {0} ns  {0} ns  9\nBM_b SKIPPED: 'no GPU'\n"
    read = Read(table.format(10) + table.format(5000))
    assert [r.value for r in read.results if r.metric == "latency"] == [10, 5000]
    assert {r.name for r in read.results} == {"BM_a"}


def test_a_panic_in_divan_is_a_failure_and_the_next_executable_is_read():
    header, *rows = sample("divan.txt").splitlines()
    text = f"{header}\n├─ broken       {header.replace('codec', 'other')}\n" + "\n".join(rows[-3:])
    read = Read(text)
    assert read.values == {"codec::broken": FAILED, "other::encode::16": 21}
    assert read.problem_lines == [2]


def gungraun_summary(version):
    counts = {"Ir": 1500, "LLhits": 4, "EstimatedCycles": 2300}, {"AtTGmaxBytes": 96}
    profiles = []
    for tool, own in zip(("Callgrind", "DHAT"), counts, strict=True):
        if version == 7:
            metrics = {key: {"values": {"new": n, "old": 1}} for key, n in own.items()}
            metrics["Dr"] = {"values": {"old": 1}}
            profiles.append({"tool": tool, "data": {"parts": [], "total": {"metrics": metrics}}})
        else:
            metrics = {k: {"metrics": {"Both": [{"Int": n}, {"Int": 1}]}} for k, n in own.items()}
            metrics["Dr"] = {"metrics": {"Right": {"Int": 1}}}
            profiles.append({"tool": tool, "summaries": {"total": {"summary": {tool: metrics}}}})
    return {
        "baselines": [None, None],
        "benchmark_exe": "codec",
        "description" if version == 7 else "details": "(16)",
        "id": "short",
        "module_path": "codec::parsing::decode",
        "profiles": profiles,
        "version": str(version),
    }


@pytest.mark.parametrize("version", [6, 7])
@pytest.mark.parametrize("layout", ["{}", "running 0 tests\n\n{}\nDone\n", "{}\nDone\n"])
@pytest.mark.parametrize("indent", [None, 2])
def test_gungrauns_json_gives_the_results_of_its_text(version, layout, indent):
    read = Read(layout.format(json.dumps(gungraun_summary(version), indent=indent)))
    text = Read(SAMPLES / "gungraun.txt").values
    assert read.formats == ["gungraun-json"]
    assert read.values == {key: value for key, value in text.items() if "decode" in key}


def test_a_gungraun_summary_of_another_version_is_refused():
    with pytest.raises(kstore.InputError, match="expected 6 or 7"):
        Read(gungraun_summary(5))


def test_llama_benchs_json_gives_the_results_of_its_csv():
    rows = list(csv.DictReader(sample("llama-bench.csv").splitlines()))
    typed = {"flash_attn": True, "use_mmap": True, "n_batch": 2048, "added_later": False}
    records = [row | typed | {"samples_ts": [1, 2]} for row in rows]
    for text in (json.dumps(records), "\n".join(map(json.dumps, records))):
        read = Read(text)
        assert (read.formats, read.values) == (["llama-bench"], WHOLE_SAMPLES["llama-bench.csv"][1])


def dotnet(*jobs):
    named = {"FullName": "App.Codec.Decode(N: 8)", "MethodTitle": "Decode"}
    benchmarks = [
        named | {"DisplayInfo": f"Codec.Decode: {job} [N=8]", "Statistics": mean and {"Mean": mean}}
        for job, mean in jobs
    ]
    return {"HostEnvironmentInfo": {}, "Benchmarks": benchmarks}


def test_benchmarkdotnets_jobs_stay_apart_without_their_made_up_ids():
    jobs = ("DefaultJob", 10), ("Job-QWERTY(Runtime=.NET 8.0)", 20), ("Cold", None)
    assert Read(dotnet(*jobs)).values == {
        "App.Codec.Decode(N: 8)": 10,
        "App.Codec.Decode(N: 8) | Job(Runtime=.NET 8.0)": 20,
        "App.Codec.Decode(N: 8) | Cold": FAILED,
    }


def test_only_benchers_own_measures_have_a_unit_and_a_direction():
    measures = {"build-time": {"value": 2}, "score": {"value": 7}, "latency": {"p99": 30}}
    read = Read({"a": [{"parameters": {"size": 64}, "measures": measures}]})
    assert [(r.metric, r.statistic, r.value, r.unit, r.better) for r in read.results] == [
        ("build_time", "reported", 2e9, "ns", "lower"),
        ("score", "reported", 7, "count", "unknown"),
        ("latency", "p99", 30, "ns", "lower"),
    ]
    assert read.results[0].parameters == {"size": 64}


def test_hyperfine_2s_b_is_bytes_for_memory_and_a_billion_for_a_counter():
    header = "command,instructions_unit,instructions_mean,memory_peak_resident_unit,"
    header += "memory_peak_resident_mean,parameter_n\n"
    assert Read(header + "make,B,1.5,B,2048,4\n").values == {
        "make | 4 | instructions": 1.5e9,
        "make | 4 | peak_memory": 2048,
    }
    with pytest.raises(kstore.InputError, match="a unit that fits memory_peak_resident"):
        Read(header + "make,B,1.5,s,2048,4\n")


def hyperfine_2(seconds, exit_code=0):
    run = {"time_wall_clock": {"value": seconds, "unit": "second"}, "exit_code": exit_code}
    summary = {"time_wall_clock": {"unit": "second", "mean": seconds}}
    results = [{"command": "make", "measurements": [run], "summary": summary}]
    return {"schema_version": 2, "results": results}


def test_hyperfine_2_continues_the_series_of_hyperfine_1(store):
    store.import_results({"results": [{"command": "make", "mean": 1, "stddev": 0}]}, revision="v1")
    store.import_results(hyperfine_2(3), revision="v2")
    assert [row.verdict for row in store.compare("v1", "v2", threshold="10%").rows] == ["regressed"]
    assert Read(hyperfine_2(3, exit_code=1)).values == {"make": FAILED}


def test_console_times_other_spellings():
    text = "a: 1:02.500 (m:ss.mmm)\nb: 1:00:01.000 (h:mm:ss.mmm)\nc: 0.25 ms\nd: 4ms - timer ended"
    assert Read(text).values == {"a": 62.5e9, "b": 3601e9, "c": 250000, "d": 4e6}


def test_a_label_and_a_time_are_not_enough_for_console_time():
    with pytest.raises(kstore.InputError, match="known format"):
        Read("Compiling\nelapsed: 12ms\n")
    assert Read("Compiling\nelapsed: 12ms\n", format="console-time").values == {"elapsed": 12e6}
    assert Read("setup: 1.234ms\nBenchmarkA-4\t100\t5 ns/op\n").formats == ["go"]
    assert len(Read("setup: 1.234ms\n" + sample("benchmarkjs.txt")).formats) == 2


@pytest.mark.parametrize(
    ("tool", "row", "fresh"),
    [
        ("catch2", ("fib", 1.5, "us"), sample("catch2-no-analysis.txt")),
        ("benchmarkdotnet", ("App.Codec.Decode(N: 8)", 10, "ns"), json.dumps(dotnet(("Dry", 40)))),
        ("benchmarkjs", (" - a", 400, "ops/sec"), " - a x 100 ops/sec ±1.00% (9 runs sampled)"),
        ("benchmarkluau", ("a", 2, "ms"), "SUCCESS: a   :    8.000ms +/-  0.100% on luau"),
    ],
    ids=lambda value: value if str(value).isalnum() else "",
)
def test_fresh_output_continues_a_history_from_github_action_benchmark(store, tool, row, fresh):
    rows = [dict(zip(("name", "value", "unit"), row, strict=True))]
    store.import_results(data_js([rows] * 3, tool=tool), project="codec", testbed="ci")
    store.import_results(fresh.encode(), project="codec", testbed="ci", revision="next")
    comparison = store.compare(commit(2), "next", threshold="10%")
    assert [row.verdict for row in comparison.rows] == ["regressed"]


REFERENCE_FORMATS = {
    "bench-serve": "vllm",
    "benchmarkluau": "benchmarkluau",
    "bmf": "bencher",
    "catch2-console": "catch2",
    "hyperfine/own-v2.csv": "hyperfine2-csv",
    "hyperfine/own-v2.json": "hyperfine2",
    "vitest/own.txt": "vitest-console",
}
REFERENCE_UNITS = {
    "ns": ("ns", 1),
    "ms": ("ns", 1e6),
    "ops/sec": ("ops_s", 1),
    "hz": ("ops_s", 1),
    "bytes": ("bytes", 1),
    "instructions": ("instructions", 1),
}


def test_every_further_reference_file_gives_its_value(shared_data, store):
    folder = shared_data / "more-results"
    with (folder / "SOURCES.tsv").open(encoding="utf-8") as table:
        expected = {row["file"]: row["expected"] for row in csv.DictReader(table, delimiter="\t")}
    assert len(expected) == len([path for path in folder.glob("*/*") if path.is_file()])
    for file, stated in expected.items():
        pattern = r"(?:n=([0-9]+); )?(.*) \((.*)\) = (\S+) (\S+)"
        count, name, what, value, unit = re.fullmatch(pattern, stated).groups()
        read, kind = Read(folder / file), file.partition("/")[0]
        assert read.formats == [REFERENCE_FORMATS.get(file) or REFERENCE_FORMATS.get(kind, kind)]
        assert not read.problem_lines, file
        benchmarks = {(result.name, *result.parameters.items()) for result in read.results}
        assert count is None or len(benchmarks) == int(count), file
        imported = store.import_results(folder / file, hardware="1x A100", project=kind)
        assert imported.added == len(read.results), file
        if kind == "bench-serve":
            measured = {(m["statistic"], m["metric"]): m for m in read.results[0].measurements}
            assert read.results[0].name == name
            assert measured[tuple(what.split("_", 1))]["value"] == float(value)
            continue
        name = {"the first command": "sleep 0.05", "sort > numbers": f"a.bench.js > {name}"}.get(
            name, name
        )
        # gungraun prints the arguments after the id, and they are no part of the name.
        name = name.removesuffix(":10") if kind == "gungraun" else name
        token, factor = REFERENCE_UNITS[unit]
        found = [r for r in read.results if (r.name, r.unit) == (name, token)]
        found = [
            r for r in found if r.metric in ("latency", what.lower().replace(" ", "_"))
        ] or found
        assert found[0].value == pytest.approx(float(value) * factor, rel=1e-12), file


def test_trailing_spaces_and_a_headers_case_change_no_result():
    spaced = sample("benchmarkjs.txt").replace("\n", "  \n")
    assert Read(spaced).values == Read(sample("benchmarkjs.txt")).values
    header, rows = sample("llama-bench.csv").split("\n", 1)
    assert Read(f"{header.upper()}\n{rows}").values == Read(sample("llama-bench.csv")).values
