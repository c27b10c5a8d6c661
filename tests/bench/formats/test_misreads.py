"""Tools' output in which a name or a value is easily mistaken, with the right ones."""

import json
from pathlib import Path

import pytest

from kstore.bench.formats.equivalents import Stated, restated
from tests.bench.formats.test_more_formats import FAILED, Read
from tests.support.importing import go

MISREADS = Path(__file__).parent / "misreads"
SERVING = {"hardware": "1x NVIDIA H100", "model": "acme/m"}


def text_of(name):
    return (MISREADS / name).read_text(encoding="utf-8")


def rates(name):
    values = Read(MISREADS / name).values
    return {key.removesuffix(" | throughput"): value for key, value in values.items()}


def verdicts(cli, before, after):
    files = (MISREADS / before, MISREADS / after)
    report = cli("compare", *files, "--fail-on", "regression", "--json", code=1).json
    return {(row["label"], row["verdict"]) for row in report["rows"]}


# vitest


def test_vitest_5s_rows_keep_their_first_word():
    assert rates("vitest5-table.txt") == {
        "|bench| a.bench.mjs > ordering > copy only": 1770797.31,
        "|bench| a.bench.mjs > ordering > copy and sort": 11522.13,
        "|bench| a.bench.mjs > joining > comma": 90744.25,
    }
    assert rates("vitest5-verbose.txt") == {
        "|bench| a.bench.js > math > fib > fib10": 1151532.41,
        "|bench| a.bench.js > math > fib > fib15": 108477.85,
        "|bench| a.bench.js > math > single > fib12": 481192.20,
    }


def test_vitest_rows_that_change_places_keep_their_names(cli):
    assert verdicts(cli, "vitest5-before.txt", "vitest5-after.txt") == {
        ("|bench| p.bench.js > parsers > ours", "regressed"),
        ("|bench| p.bench.js > parsers > theirs", "unchanged"),
    }


def test_vitest_5s_json_report_gives_mean_times():
    values = Read(MISREADS / "vitest5.json").values
    assert len(values) == 3
    assert values["a.bench.mjs > ordering > copy only"] == pytest.approx(4882.84)


@pytest.mark.parametrize("ending", [".txt", "-verbose.txt", ".json"])
def test_every_reporter_of_vitest_5_gives_the_same_tests_and_failures(ending):
    found = rates(f"vitest5-nested{ending}")
    found = {name.removeprefix("|bench| src/"): value == FAILED for name, value in found.items()}
    # Only the JSON marks a result that was loaded from an earlier run.
    assert found == ({} if ending == ".json" else {"a.bench.mjs > stored > earlier": False}) | {
        "a.bench.mjs > outer > inner (2) > same > one way": False,
        "a.bench.mjs > outer > inner (2) > same > other way": False,
        "a.bench.mjs > outer > same > one way": False,
        "a.bench.mjs > outer > same > again": False,
        "a.bench.mjs > top > saved": False,
        "a.bench.mjs > stored > now": False,
        "a.bench.mjs > throws": True,
        "a.bench.mjs > asserts > fine": True,
        "b.bench.mjs > outer > deep > same > one way": False,
    }


def test_vitest_files_of_one_name_are_told_apart_by_their_folders():
    report = json.loads(text_of("vitest5.json"))
    (source,) = report["testResults"]
    report["testResults"] = [source | {"name": f"/app/{own}/a.mjs"} for own in ("web", "worker")]
    targets = {result.parameters["target"] for result in Read(report).results}
    assert targets == {"web/a.mjs", "worker/a.mjs"}


@pytest.mark.parametrize("name", ["vitest-project-plain.txt", "vitest-project-colour.txt"])
def test_a_vitest_project_has_one_name_with_and_without_colour(name):
    broken = f"{text_of(name).rstrip().partition('Benchmark report')[0].rstrip()}\n"
    values = Read(f"{broken}    NaNx faster than broken\n").values
    assert set(values) == {
        "|dom| a.bench.mjs > ordering > copy and sort | throughput",
        "|unit| a.bench.mjs > ordering > copy and sort | throughput",
        "|dom| a.bench.mjs > ordering > broken",
    }


def test_a_number_in_brackets_is_part_of_a_vitest_groups_name():
    text = text_of("vitest-project-plain.txt").replace("ordering", "sort (100)")
    assert "|dom| a.bench.mjs > sort (100) > copy and sort | throughput" in Read(text).values


# gungraun


def test_a_gungraun_comparison_alone_gives_the_benchmarks_own_counts():
    assert Read(MISREADS / "gungraun-only-comparison.txt").values == {
        "sets::lookup::tree few | instructions": 620,
        "sets::lookup::tree few | estimated_cycles": 990,
    }


def test_a_gungraun_comparison_after_the_counts_adds_nothing():
    read = Read(MISREADS / "gungraun-comparison.txt")
    assert (list(read.values.values()), read.problem_lines) == ([410, 574, 620, 868], [])


def test_a_gungraun_benchmark_is_known_by_its_id_and_not_its_arguments(cli):
    assert verdicts(cli, "gungraun-args-base.txt", "gungraun-args-head.txt") == {
        ("wire::decoding::header small", "regressed"),
        ("wire::decoding::checksum", "unchanged"),
    }


# Catch2 and Google Benchmark


def test_catch2s_console_agrees_with_its_xml_on_scenarios_and_expected_failures():
    console, xml = (Read(MISREADS / f"catch2-mayfail.{end}").values for end in ("txt", "xml"))
    assert (len(console), set(console)) == (13, set(xml))
    assert FAILED not in console.values()


def test_a_catch2_failure_belongs_to_its_own_executable():
    text = text_of("catch2-mayfail.txt")
    read = Read(text + text.replace(" as expected", ""))
    assert [r.status for r in read.results if r.name == "m"] == ["passed", FAILED]


def test_google_benchmarks_label_is_no_counter():
    found = {r.metric: r.value for r in Read(MISREADS / "gbench-label.txt").results[:8]}
    assert found["two_words"] == 7
    assert not {"n", "words"} & {r.metric for r in Read(MISREADS / "gbench-label.txt").results}


def test_google_benchmarks_columns_can_have_spaces_in_their_titles():
    results = Read(MISREADS / "gbench-columns.txt").results
    assert {r.metric: r.value for r in results if r.unit != "ns"} == {
        "a": 64650900,
        "b_b": 2,
        "level_one_data_cache_misses": 3,
        "two_words": 7,
    }


@pytest.mark.parametrize(
    ("tool", "older", "newer"),
    [
        ("gungraun", ("a::b small:f(16)", {}), ("a::b small", {})),
        ("vitest", (" dom  a.js > b", {}), ("|dom| a.js > b", {})),
        (
            "catch2",
            ("b", {"test_case": "Scenario: s Given: g When: w"}),
            ("b", {"test_case": "Scenario: s / Given: g / When: w"}),
        ),
    ],
)
def test_a_series_that_was_stored_under_an_older_name_continues(tool, older, newer):
    groups = [
        Stated(tool, None, False, name, None, own, "m:mean:ns") for name, own in (older, newer)
    ]
    assert restated(groups) == [groups[1], groups[1]]


# Models and their servers


def test_llama_bench_without_devices_is_another_benchmark():
    gpu, cpu = (Read(MISREADS / f"llama-{on}.json").results[0] for on in ("gpu", "cpu"))
    assert "devices" not in gpu.parameters
    assert cpu.parameters == {**gpu.parameters, "devices": "none"}


def serving_runs(store):
    manifests = [store.show(row.digest).manifest for row in store.query()]
    return {run["metadata"]["title"].partition(" · ")[2]: run["spec"] for run in manifests}


def test_a_server_that_answered_nothing_does_not_rank(store):
    store.import_results(MISREADS / "sglang-empty-answers.jsonl", **SERVING)
    statuses = {title: run["status"] for title, run in serving_runs(store).items()}
    assert statuses == {"sglang healthy": "valid", "sglang no-answers": "invalid"}
    assert [row.value for row in store.query() if row.rank] == [5000]


@pytest.mark.parametrize("change", [{"total_output_tokens": 0}, {"mean_ttft_ms": 0}])
def test_a_vllm_run_without_answers_is_invalid(store, change):
    record = json.loads(text_of("vllm-no-oversample.json")) | {"num_prompts": 80} | change
    assert store.import_results(record, **SERVING).failed == 1


def test_vllms_own_count_of_failures_decides(store):
    store.import_results(MISREADS / "vllm-no-oversample.json", **SERVING)
    (run,) = serving_runs(store).values()
    workload = store.show(run["workloadDigest"]).manifest["spec"]
    assert (run["status"], workload["requestCount"]) == ("valid", 80)


def test_vllms_metadata_tells_runs_apart_unless_it_is_private(store):
    private = {"api_key": "k", "hf_token": "t", "hostname": "h", "weights": "/home/u/w"}
    records = [json.loads(line) | private for line in text_of("vllm-metadata.json").splitlines()]
    assert not store.import_results(records, **SERVING).notes
    runs = serving_runs(store)
    assert set(runs) == {"vllm server=alpha", "vllm server=beta"}
    assert len({run["configurationDigest"] for run in runs.values()}) == 2


# Times that no timer gives


def test_a_kernel_of_less_than_a_nanosecond_does_not_rank(store):
    store.import_results(MISREADS / "trace-tiny.jsonl")
    ranked = sorted((row.rank, row.value) for row in store.query() if row.rank)
    assert ranked == [(1, 1e6), (1, 1e6), (2, 1.5e6)]


@pytest.mark.parametrize("time", ["0", "0.0000004"])
def test_an_impossible_time_is_kept_but_does_not_rank_in_any_format(store, time):
    store.import_results(go(Parse=f"{time} ns/op"), revision="empty")
    store.import_results(go(Parse=0.25), revision="real")
    expected = {(float(time), None, ("IMPOSSIBLE_TIME",)), (0.25, 1, ())}
    rows = list(store.query())
    for listed in (rows, store.rank(rows[0].digest)):
        assert {(row.value, row.rank, row.ineligible) for row in listed} == expected
