"""Every file of the reference data, against the answers in its SOURCES.tsv."""

import csv
import json
import re
from collections import Counter

import pytest

import kstore
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.reading import read_files

FOLDERS = (
    *("asv", "cargo-bench", "criterion", "flashinfer-bench", "gab-comment", "gab-custom"),
    *("gab-datajs", "gbench", "go", "hyperfine", "jmh", "julia", "kernelbench-baseline"),
    *("kernelbench-eval", "nvbench", "pyperf", "pytest-benchmark", "sol-execbench", "triton-csv"),
)
OPTIONS = {
    "gab-custom/bigger.json": {"better": "higher"},
    "gab-custom/smaller.json": {"better": "lower"},
    "gab-custom/smaller2.json": {"better": "lower"},
    "triton-csv/softmax-triton-cpu.csv": {"unit": "GB/s"},
}
FACTORS = {
    **dict.fromkeys(("s", "second", "GB/s"), 1e9),
    **dict.fromkeys(("us", "µs", "us/op", "ops/ms"), 1e3),
    "ms": 1e6,
}


def answers(results):
    with (results / "SOURCES.tsv").open(encoding="utf-8", newline="") as file:
        return {row["file"]: row["expected"] for row in csv.DictReader(file, delimiter="\t")}


def benchmarks_in(name, reading):
    """As the reference data counts them."""
    if name.endswith("ndnd-go.data.js"):
        # It counts rows: one for each metric, and one that holds all three.
        return len(reading.results) + sum(result.unit == "ns" for result in reading.results)
    if name.startswith(("gab-datajs", "triton-csv", "flashinfer-bench")):
        return len(reading.results)
    if name.startswith("nvbench"):
        # It counts the states that ran, and not those that ran out of memory.
        return len({result.name for result in reading.results if result.status == "passed"})
    return len(
        {(r.name, r.origin.revision, r.origin.variant, str(r.parameters)) for r in reading.results}
    )


def test_no_folder_of_the_reference_data_is_left_out(results):
    assert {name.partition("/")[0] for name in answers(results)} == set(FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_file_gives_its_benchmarks_and_its_value(folder, results):
    for name, expected in answers(results).items():
        if not name.startswith(f"{folder}/"):
            continue
        path, options = results / name, OPTIONS.get(name, {})
        with kstore.Store.memory() as store:
            if expected == "n=0":
                with pytest.raises(kstore.InputError, match="holds no results"):
                    store.import_results(path)
                continue
            done = store.import_results(path, **options)
            stored = {row.value for row in store.query()}
            assert store.verify().ok
        number, described, value, unit = re.match(
            r"n=(\d+); (.*?) = (\S+) ([^\s,]+)", expected
        ).groups()
        (reading,) = read_files([ResultFile.open(path)], ImportOptions(**options)).files
        wanted = pytest.approx(float(value) * FACTORS.get(unit, 1), rel=1e-8)
        # Of repetitions, the answer is the first, which is one of the samples.
        hits = [
            result
            for result in reading.results
            if any(found == wanted for found in (result.value, *result.samples[:1]))
            and (
                result.name in described
                or str(result.origin.variant) in described
                or name.startswith("julia/mlogit")
            )
        ]
        assert (done.format, done.problems) == (folder, ()), name
        assert benchmarks_in(name, reading) == int(number), name
        assert done.added == len(reading.results), name
        assert hits, name
        assert hits[0].value in stored, name


def test_kernelbench_gives_the_figures_that_kernelindex_published(store, results, shared_data):
    page = (shared_data / "records" / "kernelbench-vgg19.txt").read_text()
    published = json.JSONDecoder().raw_decode(page, page.index("{"))[0]["run"]["spec"]
    store.import_results(results / "kernelbench-baseline" / "h100-modal-inductor.json")
    (row,) = [row for row in store.query() if row.benchmark == "level3/12_VGG19.py"]
    spec = store.show(row.digest).manifest["spec"]
    assert spec["timing"] == published["timing"]
    assert spec["measurements"] == published["measurements"]


def test_eager_and_compiled_share_a_group_and_two_hosts_do_not(store, results):
    for name in ("modal-eager", "modal-inductor", "pcie-eager"):
        path = results / "kernelbench-baseline" / f"h100-{name}.json"
        store.import_results(path, variant=name.partition("-")[2])
    rows = [row for row in store.query() if row.benchmark == "level3/12_VGG19.py"]
    assert sorted(Counter(row.comparison_key for row in rows).values()) == [1, 2]
    assert sorted(row.rank for row in rows) == [1, 1, 2]


def test_a_kernel_that_failed_or_was_not_timed_has_no_value(store, results):
    done = store.import_results(results / "kernelbench-eval" / "gemini-l1-dict.json")
    failed = [row for row in store.query() if row.status != "passed"]
    assert len(failed) == done.failed > 0
    assert {row.value for row in failed} == {None}
    assert all(row.value > 0 for row in store.query("status:passed"))


@pytest.mark.parametrize(
    "trace",
    [
        "sol-execbench/linear_backward/trace-rdna4.jsonl",
        "flashinfer-bench/rmsnorm_h4096/trace.jsonl",
    ],
)
def test_traces_become_kernelindex_kinds_from_their_file_or_their_folder(trace, store, results):
    first = store.import_results(results / trace)
    assert store.import_results((results / trace).parent).existing == first.added
    kinds = ("OperationSpec", "ImplementationRevision", "WorkloadCase", "NamedWorkload")
    assert [len(store.query(f"kind:{kind}")) for kind in kinds] == [1, 1, first.added, 0]
    assert not store.verify().incomplete


def test_jmh_modes_and_parameters_are_separate_groups_with_their_own_directions(store, results):
    store.import_results(results / "jmh" / "jcasbin-mixed-modes.json")
    rows = store.query()
    assert len({row.comparison_key for row in rows}) == 37
    assert {(row.unit, row.better) for row in rows} == {("ns", "lower"), ("ops_s", "higher")}
