"""vLLM's and SGLang's serving benchmarks become ServingRuns."""

import json
import math
from hashlib import sha256

import pytest

import kstore

KEY = "sk-made-up-for-this-test"
H100 = {"hardware": "8x NVIDIA H100"}
MEASURED = {
    "duration": 50.0,
    "completed": 100,
    "total_input_tokens": 102400,
    "total_output_tokens": 12800,
    "request_throughput": 2.0,
    "output_throughput": 256.0,
    "mean_ttft_ms": 80.0,
    "p99_ttft_ms": 140.0,
}


def vllm(**changes):
    run = {"date": "20260105-101500", "backend": "vllm", "model_id": "org/model-8b"}
    return run | {"num_prompts": 100, "request_rate": "inf", **MEASURED, **changes}


def sglang(**changes):
    arguments = {"model_path": "org/model-8b", "tp_size": 8, "api_key": KEY, "random_seed": 7}
    server = arguments | {"version": "0.5.1", "internal_states": [arguments]}
    server["command"] = f"serve --api-key {KEY}"
    run = {"backend": "sglang", "dataset_name": "random", "request_rate": math.inf}
    run |= {"total_output_tokens_retokenized": 12790, "server_info": server}
    return (json.dumps(run | MEASURED | changes) + "\n").encode()


def manifest(store, digest):
    return store.show(digest).manifest


def runs(store):
    return [manifest(store, row.digest)["spec"] for row in store.query()]


def test_a_vllm_result_is_a_serving_run_with_all_its_measurements(store):
    imported = store.import_results(vllm(**{"request_goodput:": 1.5}), hardware="2x8x NVIDIA H100")
    assert (imported.format, imported.added, imported.failed) == ("vllm", 1, 0)
    (run,) = runs(store)
    assert {(m["metric"], m["statistic"]): m["value"] for m in run["measurements"]} == {
        ("output_token_throughput_tps", "reported"): 256,
        ("request_throughput_rps", "reported"): 2,
        ("request_goodput_rps", "reported"): 1.5,
        ("ttft_ms", "mean"): 80,
        ("ttft_ms", "p99"): 140,
    }
    assert run["topology"] == {
        "acceleratorVendor": "nvidia",
        "acceleratorModel": "NVIDIA H100",
        "acceleratorsPerNode": 8,
        "nodeCount": 2,
    }
    assert run["observedAt"] == "2026-01-05T10:15:00.000Z"
    assert store.verify().ok


def test_what_the_file_lacks_is_asked_for_at_once(store):
    with pytest.raises(kstore.InputError, match=r"--hardware.*--model.*--project"):
        store.import_results(sglang(server_info=None, backend="openai"))
    with pytest.raises(kstore.InputError, match="how many accelerators"):
        store.import_results(vllm(), hardware="H100")
    assert not runs(store)


def test_servers_compete_under_one_load_and_not_across_loads(store):
    store.import_results(vllm(total_output_tokens=12843), revision="0.9", **H100)
    store.import_results(vllm(total_output_tokens=12911), revision="0.10", **H100)
    assert len({run["workloadDigest"] for run in runs(store)}) == 1
    assert len({run["configurationDigest"] for run in runs(store)}) == 2
    loads = [
        {"max_concurrency": 8},
        {"max_concurrency": 64},
        {"request_rate": 4},
        {"request_rate": 4, "burstiness": 0.5},
        {"total_input_tokens": 100000},
        {"total_output_tokens": 25600},
    ]
    store.import_results([vllm(**load) for load in loads], **H100)
    assert len({run["workloadDigest"] for run in runs(store)}) == 1 + len(loads)


def test_a_run_in_which_requests_failed_is_invalid(store):
    assert store.import_results(vllm(completed=60), **H100).failed == 1
    (run,) = runs(store)
    assert (run["status"], run["caveats"]) == ("invalid", ["60 requests completed, and 40 failed"])


def test_an_sglang_file_is_imported_once_although_it_has_no_time(store):
    file = sglang() + sglang(max_concurrency=16)
    assert [store.import_results(file, **H100).added for _ in range(2)] == [2, 0]
    configuration = manifest(store, runs(store)[0]["configurationDigest"])["spec"]
    assert configuration["parallelism"] == {"tensor": 8}
    assert manifest(store, configuration["stackDigest"])["spec"]["revision"] == {"version": "0.5.1"}


@pytest.mark.parametrize("named", [None, "sglang", "vllm"])
def test_sglangs_api_key_is_stored_nowhere(store, named):
    store.import_results(sglang(), format=named, keep_file=True, **H100)
    (row,) = store.query()
    run = manifest(store, row.digest)
    kept = store.cat(run["metadata"]["labels"]["source_file"])
    assert json.loads(kept)["output_throughput"] == 256
    assert KEY.encode() not in kept + b"".join(store.export())
    with pytest.raises(kstore.NotFoundError):
        store.cat("sha256:" + sha256(sglang()).hexdigest())
