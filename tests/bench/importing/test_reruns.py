"""`rerun` from a tool's output."""

import base64
import json
import math
import sys

import pytest

import kstore
from tests.support import manifests as make
from tests.support.importing import go

DIGESTS = [f"{role}Digest" for role in ("implementation", "workload", "protocol", "environment")]


@pytest.fixture
def runner(store):
    root, key = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    store.trust_root(root)
    store.trust_grant(key, operator="lab", key=root)
    return key


@pytest.fixture
def trace_file(results):
    return results / "flashinfer-bench" / "rmsnorm_h4096" / "trace.jsonl"


@pytest.fixture
def traces(trace_file):
    return [json.loads(line) for line in trace_file.read_text().splitlines()]


@pytest.fixture
def claim(store, trace_file):
    store.import_results(trace_file)
    return next(row for row in store.query() if row.benchmark == "rmsnorm_h4096-batch_size-7")


def latency(trace):
    return trace["evaluation"]["performance"]["latency_ms"] * 1e6


def on(hardware, traces):
    for trace in traces:
        trace["evaluation"]["environment"]["hardware"] = hardware
    return traces


def suite_claim(store, traces, statistic, nanoseconds):
    suite = make.manifest(
        "WorkloadSuite",
        "suite",
        operationSpecDigest=kstore.manifest_digest(make.operation()),
        cases=[{"externalId": str(n), "axes": t["workload"]["axes"]} for n, t in enumerate(traces)],
        correctness={"comparator": "allclose"},
        aggregation={"metric": "latency", "statistic": statistic},
    )
    run = make.run("claim", round(nanoseconds), workloadDigest=kstore.manifest_digest(suite))
    store.add(make.setup(), suite, run)
    for trace in traces:
        trace |= {"definition": "softmax", "solution": "kernel-1"}
    return on("NVIDIA H100 80GB HBM3", traces)


def test_a_real_trace_verifies_its_case_and_the_statement_says_what_it_saw(
    store, runner, claim, trace_file
):
    done = store.rerun(claim.digest, key=runner, result=trace_file, keep_file=True)
    assert (done.agrees, done.claim.evidence, done.run.ineligible) == (True, "verified", ("RERUN",))
    old, new = (store.show(row.digest).manifest["spec"] for row in (claim, done.run))
    assert [new[field] for field in DIGESTS] == [old[field] for field in DIGESTS]
    assert store.cat(new["evidence"]["logs"]["digest"]) == trace_file.read_bytes()
    payload = json.loads(base64.b64decode(json.loads(store.cat(done.statement.digest))["payload"]))
    seen = payload["predicate"]["observedEnvironment"]
    assert seen["hardware"]["product"] == "NVIDIA A800-SXM4-80GB"
    assert store.verify().ok


@pytest.mark.parametrize(
    "change", [{"performance": {"latency_ms": 1}}, {"status": "INCORRECT_NUMERICAL"}]
)
def test_a_slower_or_wrong_result_disputes_the_claim(store, runner, claim, traces, change):
    traces[0]["evaluation"] |= change
    done = store.rerun(claim.digest, key=runner, result=traces)
    assert (done.agrees, done.claim.disputed) == (False, True)


def test_other_hardware_another_shape_or_a_broken_line_signs_nothing(store, runner, claim, traces):
    before = store.status().fingerprint
    with pytest.raises(kstore.InputError, match="claim's axes"):
        store.rerun(claim.digest, key=runner, result=traces[1:])
    with pytest.raises(kstore.InputError, match="other hardware: NVIDIA B200"):
        store.rerun(claim.digest, key=runner, result=on("NVIDIA B200", traces))
    with pytest.raises(kstore.InputError, match="cannot be read"):
        store.rerun(claim.digest, key=runner, result=go(A=[1, "x ns/op"]))
    assert store.status().fingerprint == before


def test_a_published_claim_takes_its_own_gpu_and_no_namesake(catalog, traces):
    key = kstore.PrivateKey.generate()
    rows = catalog.query("op:rmsnorm_h4096 gpu:B200 source:sol-execbench")
    claim = next(row for row in rows if row.benchmark.startswith("025"))
    solution = catalog.show(catalog.show(claim.digest).manifest["spec"][DIGESTS[0]]).manifest
    traces = [{**trace, "solution": solution["metadata"]["name"]} for trace in traces]
    with pytest.raises(kstore.InputError, match="other hardware"):
        catalog.rerun(claim.digest, key=key, result=on("NVIDIA GB200", traces))
    done = catalog.rerun(claim.digest, key=key, result=on("NVIDIA B200", traces))
    assert done.run.comparison_key == claim.comparison_key
    assert done.run.value == pytest.approx(sum(map(latency, traces)) / len(traces))


def test_a_suite_is_combined_by_its_aggregation_all_cases_or_none(store, runner, traces):
    geomean = math.prod(latency(trace) for trace in traces) ** (1 / len(traces))
    traces = suite_claim(store, traces, "geomean", geomean)
    with pytest.raises(kstore.InputError, match="14 cases, and 1 have no result"):
        store.rerun("claim", key=runner, result=traces[1:])
    done = store.rerun("claim", key=runner, result=traces[::-1])
    assert (done.agrees, done.run.value) == (True, pytest.approx(geomean))
    traces[5]["evaluation"]["status"] = "TIMEOUT"
    assert store.rerun("claim", key=runner, result=traces).run.status == "timeout"


def test_an_aggregation_that_is_not_known_is_not_guessed(store, runner, traces):
    traces = suite_claim(store, traces, "unspecified", 1000)
    with pytest.raises(kstore.InputError, match="cannot be combined"):
        store.rerun("claim", key=runner, result=traces)


def test_select_picks_one_of_several_solutions(store, runner, claim, traces):
    rivals = [{**traces[0], "solution": name} for name in ("one", "two")]
    with pytest.raises(kstore.InputError, match=r"is of 'one'.*--select"):
        store.rerun(claim.digest, key=runner, result=rivals)
    assert store.rerun(claim.digest, key=runner, result=rivals, select="two").agrees


def test_a_named_benchmark_is_found_with_its_metric_on_any_number_of_processors(store, runner):
    store.import_results(go(A="100 ns/op 8 B/op"), testbed="ci")
    (claim,) = store.query("metric:memory")
    output = go(B=1, A="500 ns/op 8 B/op").replace(b"-4", b"-16")
    assert store.rerun(claim.digest, key=runner, result=output).agrees
    with pytest.raises(kstore.AmbiguousError, match="no result is the claim's"):
        store.rerun(claim.digest, key=runner, result=go(B="8 B/op"))


def test_a_command_may_print_a_tools_output_in_another_unit_and_statistic(store, cli, tmp_path):
    store.add(make.setup(), make.run("claim", 2_000_000))
    cli("key", "create", tmp_path / "key")
    output = {"results": [{"command": "softmax", "mean": 0.004, "times": [0.002, 0.002, 0.008]}]}
    command = [sys.executable, "-c", f"print({json.dumps(output)!r})"]
    options = ["--key", tmp_path / "key", "--json", "--no-sandbox"]
    done = cli("rerun", "claim", *options, "--", *command).json
    assert (done["agrees"], done["run"]["value"]) == (True, 2_000_000)


@pytest.mark.parametrize("procs", ["-4", "-8", ""])
def test_a_go_rerun_tells_a_names_own_number_from_the_processors(store, runner, procs):
    store.import_results(go(**{"Hash/size-64": 100}))
    (claim,) = store.query()

    def output(*sizes):
        return "".join(f"BenchmarkHash/size-{n}{procs} 1 {n + 36} ns/op\n" for n in sizes).encode()

    with pytest.raises(kstore.AmbiguousError, match="no result is the claim's"):
        store.rerun(claim.digest, key=runner, result=output(1024))
    assert store.rerun(claim.digest, key=runner, result=output(64, 1024)).agrees


def _pytest_benchmark(commit):
    benchmark = {"name": "A", "fullname": "A", "stats": {"median": 1e-7, "mean": 1e-7}}
    return {"machine_info": {}, "commit_info": {"id": commit}, "benchmarks": [benchmark]}


def test_an_imported_claim_takes_no_result_of_another_commit_or_tool(store, runner):
    store.import_results(_pytest_benchmark("a" * 40))
    (claim,) = store.query()
    with pytest.raises(kstore.InputError, match="of the commit bbbb"):
        store.rerun(claim.digest, key=runner, result=_pytest_benchmark("b" * 40))
    with pytest.raises(kstore.InputError, match="the claim from pytest-benchmark"):
        store.rerun(claim.digest, key=runner, result=go(A=100), select="*")
    assert store.rerun(claim.digest, key=runner, result=_pytest_benchmark("a" * 40)).agrees
