"""Makes each format's output as a tool writes it on the host `host`, in the home folder `home`."""

import json


def personal_files(host, home):
    python = f"{home}/venv/bin/python"
    vllm = {"completed": 1, "request_throughput": 2, "output_throughput": 3, "request_rate": 1}
    documents = {
        "pytest": {
            "machine_info": {"node": host, "machine": "x86_64", "system": "Linux"},
            "benchmarks": [{"fullname": "test_a.py::test_a", "stats": {"mean": 1.0}}],
        },
        "pyperf": {
            "metadata": {"hostname": host, "name": "a", "python_executable": python},
            "benchmarks": [{"runs": [{"values": [1.0, 1.1]}]}],
        },
        "gbench": {
            "context": {"host_name": host, "executable": f"{home}/bench", "num_cpus": 2},
            "benchmarks": [
                {"name": "BM_a", "real_time": 1, "time_unit": "ns"},
                {"name": "BM_b", "error_occurred": True, "error_message": f"{host} refused"},
            ],
        },
        "asv": {
            "commit_hash": "a" * 40,
            "env_name": f"existing-py{python.replace('/', '_')}",
            "python": python,
            "params": {"machine": host, "python": python},
            "results": {"time_a": 1.0},
        },
        "hyperfine": {
            "results": [
                {"command": f"{home}/bin/zip -9", "mean": 1.0},
                {"command": "wc", "mean": 1.0, "parameters": {"file": f"{home}/big"}},
            ]
        },
        "trace": {
            "definition": "add",
            "solution": "mine",
            "workload": {"axes": {"n": 1}, "inputs": {}},
            "evaluation": {"status": "RUNTIME_ERROR", "log": f"{python} crashed on {host}"},
        },
        "vllm": {"model_id": f"{home}/models/small", "backend": "vllm", **vllm},
    }
    return {name: json.dumps(document).encode() for name, document in documents.items()}
