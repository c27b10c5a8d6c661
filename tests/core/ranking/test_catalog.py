"""kstore's answers against KernelIndex's own."""

import json
import random
import re
from collections import defaultdict
from hashlib import sha256

import pytest
import zstandard

from kstore import Store, manifest_digest
from kstore.core.queries.best import best
from kstore.core.storage.page_views import CachedView

_DIGEST_COLUMNS = (
    "runDigest",
    "semanticDigest",
    "workloadDigest",
    "implementationDigest",
    "modelDigest",
    "stackDigest",
    "configurationDigest",
)


@pytest.fixture(scope="module")
def tables(shared_data):
    found = defaultdict(list)
    for name in ("kernels", "serving"):
        with zstandard.open(
            shared_data / "catalog" / f"{name}.jsonl.zst", "rt", encoding="utf-8"
        ) as lines:
            for line in map(json.loads, lines):
                found[line["table"]].append(line["row"])
    return found


def test_saved_pages_go_in_as_they_are(store, shared_data):
    added = store.add(shared_data / "records")
    assert (added.added, added.existing) == (11, 0)
    assert store.show("sol-submission-26280").digest.startswith("sha256:393459bf3c83451cc199eaf")
    assert store.show("sol-submission-17451").digest.startswith("sha256:68e4b0b4246c7e980eea7ed")
    assert [(row.comparison_key, row.rank) for row in store.log()] == [(None, 1)] * 4
    verification = store.verify()
    assert verification.ok
    assert {absent.field for absent in verification.incomplete} == {
        "workloadDigest",
        "implementationDigest",
    }

    store.add(shared_data / "catalog" / "kernels.jsonl.zst")
    shown = store.show("393459bf")
    assert (shown.comparison_key[:23], shown.rank, shown.ranked) == (
        "sha256:c0cd3a2597dec154",
        2,
        2,
    )
    assert store.show("68e4b0b4").comparison_key.startswith("sha256:36edb0077c3a18bb")


def test_show_says_all_that_the_published_page_does(cli, catalog, shared_data):
    catalog.add(shared_data / "records" / "sol-26280.txt")
    text = cli("--store", catalog.path, "show", "393459bf").stdout
    for fact in (
        "609.7 µs mean",
        "Rank 2 of 2",
        "source-native",
        "observed 2026-07-20",
        "SOL 0.5868",
        "1.49× reference",
        "12/16 cases faster",
        "Amir M. Mir | SF Tensor",
        "submission-26280",
        "suite of 16 cases · mean latency",
        "c0cd3a2597dec154",
        "NVIDIA SOL-ExecBench",
        "sol_execbench_eval",
        "Correctness must pass on every case",
        "evaluation stack v1.1",
        "harness_reported",
        "definition reference implementation",
        "sol_execbench_leaderboard",
        "NVIDIA B200 (sm_100)",
        "No artifacts",
        "No attestations",
    ):
        assert fact in text


def test_every_digest_equals_kernelindexs(tables):
    checked = 0
    for row in (row for rows in tables.values() for row in rows if "manifest" in row):
        for column in (column for column in _DIGEST_COLUMNS if column in row):
            assert manifest_digest(row["manifest"].get("run", row["manifest"])) == row[column]
            checked += 1
    assert checked == 18_769


def test_keys_values_and_records_equal_kernelindexs(catalog, tables):
    status = catalog.status()
    assert (status.manifests, status.runs, status.groups, status.sources) == (18_792, 7857, 1912, 3)
    theirs = {
        row["runDigest"]: (row["comparisonKey"], row["primaryValue"], row["primaryUnit"])
        for row in tables["benchmark_runs"]
    }
    assert {
        row.digest: (row.comparison_key, row.value, row.unit) for row in catalog.log()
    } == theirs
    digest_of = {row["id"]: row["runDigest"] for row in tables["benchmark_runs"]}
    records = sorted(digest_of[event["runId"]] for event in tables["record_events"])
    assert len(records) == 2948
    assert sorted(row.digest for row in catalog.log(records=True)) == records


def test_serving_keys_equal_kernelindexs(store, shared_data, tables):
    assert store.add(shared_data / "catalog" / "serving.jsonl.zst").added == 586
    assert store.status().groups == 135
    rows = store.log()
    assert {row.digest: row.comparison_key for row in rows} == {
        row["runDigest"]: row["cohortKey"] for row in tables["serving_runs"]
    }
    assert all(row.rank and row.better == "higher" for row in rows)


@pytest.mark.parametrize(
    ("term", "runs"),
    [
        ("gpu:b200", 4078),
        ("status:failed", 86),
        ("status:passed", 7771),
        ("evidence:reproducible", 175),
        ("gpu:200", 0),
    ],
)
def test_queries_count_as_kernelindex_does(catalog, term, runs):
    assert len(catalog.query(term)) == runs


def test_a_sources_notice_is_shown_with_its_runs(cli, catalog):
    (run,) = catalog.query("source:gpumode-kernelbot", limit=1)
    text = cli("--store", catalog.path, "show", run.digest).stdout
    assert "GPU Mode and the KernelBot dataset" in text
    assert "June 9 Researcher Reciprocity License v1.0" in text


def test_a_kernel_is_found_by_the_words_that_people_use(catalog):
    exact = [row for row in catalog.best("rmsnorm", "4096", "bf16", "B200") if row.match == "exact"]
    assert (exact[0].digest[7:19], exact[0].quantity) == ("1159777aece5", "5.755 µs")
    assert exact[0].lead == 6065 / 5755
    assert all(row.axes["hidden_size"] == 4096 for row in exact)
    assert catalog.best("RMSNorm 4096 bfloat16 b200") == catalog.best("rmsnorm 4096 bf16 B200")
    assert len(catalog.query("op:rmsnorm", "gpu:B200")) == 128
    assert 100 < len(catalog.query("op:rmsnorm gpu:B200 bf16")) < 128


def test_groups_that_look_alike_say_what_tells_them_apart(catalog):
    rows = catalog.best("op:046_attention_softmax")
    assert [row.distinction.rpartition(" ")[2] for row in rows] == ["v1.0", "v1.1"]


@pytest.mark.slow
def test_every_single_case_is_an_exact_fit_for_its_own_facts(catalog, tables):
    operations, workloads = ({r["id"]: r for r in tables[t]} for t in ("operations", "workloads"))
    groups = defaultdict(list)
    for run in tables["benchmark_runs"]:
        if run["status"] == "passed" and "axes" in workloads[run["workloadId"]]["manifest"]["spec"]:
            groups[run["comparisonKey"]].append(run)
    assert len(groups) == 1447

    def ask_for_each(view):
        for key, runs in groups.items():
            workload = workloads[runs[0]["workloadId"]]
            axes = workload["manifest"]["spec"]["axes"]
            terms = [
                f"op:{operations[workload['operationId']]['name']}",
                f"gpu:{runs[0]['hardwareModel']}",
                *(f"dtype:{dtype}" for dtype in workload["dtypes"]),
                *(f"{axis}={size}" for axis, size in axes.items()),
            ]
            fits = {row.comparison_key: row for row in best(view, terms) if row.match == "exact"}
            assert fits[key].value == min(run["primaryValue"] for run in runs), terms

    # One view for all the questions reads each manifest once.
    catalog._repository.read(lambda view: ask_for_each(CachedView(view)))


def test_a_kernels_licence_is_its_own_and_not_the_data_sets(cli, catalog):
    shown = catalog.show("kernelbot-554356-leaderboard")
    assert (shown.license, shown.origin.copy_license) == (
        None,
        "LicenseRef-GPUMode-Reciprocity-1.0",
    )
    assert shown.origin.data_license == "June 9 Researcher Reciprocity License v1.0"
    text = cli("--store", catalog.path, "show", shown.digest).stdout
    assert re.search(r"licence +unknown", text)
    assert "causal_conv1d_py/task.yml" in text
    (row,) = catalog.best("rmsnorm_h4096 batch_size=64 license:apache not:fused")
    assert row.license == "Apache-2.0"
    assert row.url.endswith("/rmsnorm_h4096/flashinfer_wrapper_2e27cd.json")


def test_serving_groups_are_titled_and_bounded_as_mlperf_has_them(cli, store, shared_data):
    store.add(shared_data / "catalog" / "serving.jsonl.zst")
    stricter = {row.group for row in store.query("model:llama2-70b-99.9")}
    assert len(stricter) == 41
    assert {store.describe(group).title.split(" · ")[0] for group in stricter} == {
        "llama2-70b-99.9"
    }
    rows = store.best("kind:ServingRun")
    assert len({(row.title, row.hardware, row.distinction) for row in rows}) == len(rows) == 135
    for scenario, is_within in (("Interactive", True), ("Server", False), ("Offline", False)):
        group = next(row.group for row in rows if row.title == f"llama2-70b-99.9 · {scenario}")
        reasons = {row.ineligible for row in store.rank(group, where="ttft_ms:p99<=500")}
        assert reasons == {() if is_within else ("METRIC_NOT_REPORTED:ttft_ms:p99",)}
    text = cli("rank", "f61dc217a4f5").stdout
    assert text.startswith("llama2-70b-99.9 · Server · NVIDIA B200-SXM-180GB × 8")
    assert "TensorRT 10.11, CUDA 12.9 · fp4" in text


def test_the_start_of_a_version_is_only_a_near_fit(cli, store, shared_data):
    store.add(shared_data / "catalog" / "serving.jsonl.zst")

    def fits(question):
        rows = store.best(question, "B200", "Offline", near=True)
        return {r.title.split(" · ")[0]: r.differences for r in rows if "B200" not in r.unmet_terms}

    for question in ("llama2-70b-99", "llama2-70b 99"):
        assert fits(question) == {"llama2-70b-99": (), "llama2-70b-99.9": ("99.9, not 99",)}
    assert fits("llama2-70b-99.9") == {"llama2-70b-99.9": ()}
    assert fits("llama2-70b") == {"llama2-70b-99": (), "llama2-70b-99.9": ()}
    assert fits("llama3 8b") == {"llama3.1-8b": ("llama3.1, not llama3",)}
    assert "Drop or change llama3, or " in cli("best", "llama3", "8b", "B200").stderr


@pytest.mark.slow
def test_the_order_of_arrival_changes_nothing(catalog, store):
    lines = list(catalog.export())
    random.Random(1).shuffle(lines)
    lines.sort(key=lambda line: b'"kind":"Workload' in line)
    for start in range(0, len(lines), 2500):
        store.add(b"".join(lines[start : start + 2500]))
    assert store.status().fingerprint == catalog.status().fingerprint
    assert store.refs() == catalog.refs()
    assert store.log() == catalog.log()
    verification = store.verify()
    assert verification.ok
    assert not verification.index_rebuilt


def test_adding_again_adds_nothing(catalog, shared_data):
    head = (catalog.path / "head").read_bytes()
    with Store.open(catalog.path, workers=2) as parallel:
        again = parallel.add(shared_data / "catalog" / "kernels.jsonl.zst")
    assert (again.added, again.existing) == (0, 18_792)
    assert (catalog.path / "head").read_bytes() == head


def test_cat_gives_the_bytes_that_were_hashed(catalog):
    for kind in catalog.status().kinds:
        for row in catalog.query(f"kind:{kind}", limit=20):
            assert "sha256:" + sha256(catalog.cat(row.digest)).hexdigest() == row.digest
