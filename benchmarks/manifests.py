"""Seeded manifests for the benchmarks: made up, or varied from a catalog export."""

import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import orjson

import kstore
from kstore.core.model.kinds import RUN_KINDS, manifest_of, references

Manifest = dict

_FAMILIES = ("rmsnorm", "gemm", "softmax", "attention", "conv1d", "moe", "rope", "sampling")
_GPUS = (
    ("NVIDIA B200", "sm_100"),
    ("NVIDIA H100", "sm_90"),
    ("NVIDIA A100", "sm_80"),
    ("NVIDIA L4", "sm_89"),
)


def made_up(seed: int) -> Iterator[Manifest]:
    """An endless catalog with about the mix of kinds and sizes of KernelIndex's."""
    chance = random.Random(seed)
    protocols = [_protocol(version) for version in range(3)]
    environments = [_environment(*gpu) for gpu in _GPUS]
    yield from (*protocols, *environments)
    setups = [
        {
            "protocolDigest": kstore.manifest_digest(p),
            "environmentDigest": kstore.manifest_digest(e),
        }
        for p in protocols
        for e in environments
    ]
    for number in count():
        operation = _operation(chance, number)
        digest = kstore.manifest_digest(operation)
        workloads = [_workload(chance, operation, digest, case) for case in range(12)]
        implementations = [_implementation(chance, operation, digest) for _ in range(10)]
        yield from (operation, *workloads, *implementations)
        contenders = list(map(kstore.manifest_digest, implementations))
        for workload in chance.sample(workloads, 4):
            group = {"workloadDigest": kstore.manifest_digest(workload), **chance.choice(setups)}
            for contender in chance.sample(contenders, chance.randint(1, 8)):
                yield _run(chance, {**group, "implementationDigest": contender})


def varied(export: Path, seed: int) -> Iterator[Manifest]:
    """A catalog, then endless copies with other operations, names and times."""
    with kstore.Store.memory() as store:
        store.add(export)
        originals = [orjson.loads(line) for line in store.export()]
    originals = [manifest for manifest in originals if manifest["kind"] != "DataSource"]
    digests = list(map(kstore.manifest_digest, originals))
    yield from originals
    chance = random.Random(seed)
    for copy in count(1):
        renamed: dict[str, str] = {}
        for original, digest in zip(originals, digests, strict=True):
            manifest = _copy_of(original, copy, renamed, chance)
            new_digest = kstore.manifest_digest(manifest)
            if new_digest != digest:
                renamed[digest] = new_digest
                yield manifest


def rivals(run: Manifest, seed: int) -> Iterator[Manifest]:
    """Endless new runs in the group of a run that has `timing`."""
    chance = random.Random(seed)
    fields = {name: value for name, value in run["spec"].items() if name.endswith("Digest")}
    while True:
        yield _run(chance, fields, run["spec"]["timing"]["primaryStatistic"])


def _copy_of(
    original: Manifest, copy: int, renamed: dict[str, str], chance: random.Random
) -> Manifest:
    data = orjson.dumps(original)
    for digest in references(original).values():
        data = data.replace(digest.encode(), renamed.get(digest, digest).encode())
    manifest = orjson.loads(data)
    spec = manifest["spec"]
    manifest["metadata"]["name"] = f"{manifest['metadata']['name'][:190]}-c{copy}"
    if manifest["kind"] == "OperationSpec":
        spec["axes"]["copy"] = {"role": "constant", "type": "integer", "value": copy}
    elif manifest["kind"] == "SoftwareProject":
        spec["name"] = f"{spec['name'][:190]} {copy}"
    elif manifest["kind"] in RUN_KINDS:
        spec["observedAt"] = _instant(chance)
        factor, latency = chance.uniform(0.8, 1.25), spec.get("timing", {}).get("latencyNs", {})
        latency.update(
            {name: round(ns * factor) for name, ns in latency.items() if isinstance(ns, int)}
        )
    return manifest


def _instant(chance: random.Random) -> str:
    month, day, hour, minute, second, thousandth = map(chance.randrange, (12, 28, 24, 60, 60, 1000))
    return f"2026-{month + 1:02}-{day + 1:02}T{hour:02}:{minute:02}:{second:02}.{thousandth:03}Z"


def _protocol(version: int) -> Manifest:
    measurement = {"timer": "cuda_events", "warmupIterations": 10, "primaryStatistic": "mean"}
    spec = {"harness": {"name": "harness", "version": f"1.{version}"}, "measurement": measurement}
    return manifest_of("BenchmarkProtocol", {"name": f"harness-{version}"}, spec)


def _environment(product: str, architecture: str) -> Manifest:
    hardware = {"vendor": "nvidia", "product": product, "architecture": architecture}
    name = product.lower().replace(" ", "-")
    return manifest_of(
        "ExecutionEnvironment", {"name": name}, {"hardware": hardware, "software": {}}
    )


def _operation(chance: random.Random, number: int) -> Manifest:
    family = chance.choice(_FAMILIES)
    tensors = [
        {
            "name": name,
            "tensor": {"shape": ["rows", "width"], "dtype": chance.choice(("bf16", "fp32"))},
        }
        for name in ("x", "weight", "bias", "residual", "scale", "y")
    ]
    axes = {
        "rows": {"role": "variable", "type": "integer"},
        "width": {"role": "constant", "type": "integer", "value": 64 * (number + 1)},
    }
    return manifest_of(
        "OperationSpec",
        {"name": f"{family}-n{number}", "title": f"{family} n{number}"},
        {
            "family": family,
            "axes": axes,
            "inputs": tensors[chance.randrange(4) : -1],
            "outputs": tensors[-1:],
            "semantics": {"mutation": "none", "determinism": "unspecified"},
        },
    )


def _workload(chance: random.Random, operation: Manifest, digest: str, case: int) -> Manifest:
    rows, spec = 512 * case + chance.randint(1, 512), operation["spec"]
    tensors = {
        argument["name"]: {
            "shape": [rows, spec["axes"]["width"]["value"]],
            "dtype": argument["tensor"]["dtype"],
            "data": {"generator": "random"},
        }
        for argument in spec["inputs"]
    }
    correctness = {"comparator": "allclose", "maxAbsoluteError": 0.01, "maxRelativeError": 0.01}
    name = f"{operation['metadata']['name']}-{chance.randbytes(4).hex()}"
    return manifest_of(
        "WorkloadCase",
        {"name": name, "title": f"{spec['family']} · {rows} rows"},
        {
            "operationSpecDigest": digest,
            "axes": {"rows": rows},
            "tensors": tensors,
            "correctness": correctness,
        },
    )


def _implementation(chance: random.Random, operation: Manifest, digest: str) -> Manifest:
    submission, title = chance.randrange(10**7), operation["metadata"]["title"]
    metadata = {
        "name": f"kernel-{submission}",
        "title": f"{title} · submission {submission}",
        "authors": [{"name": f"team{chance.randrange(500)}"}],
        "sourceRefs": [{"url": f"https://example.org/submissions/{submission}"}],
    }
    return manifest_of(
        "ImplementationRevision",
        metadata,
        {
            "projectRevision": {"version": f"submission-{submission}"},
            "operation": {"specDigest": digest},
            "callable": {"language": chance.choice(("cuda", "triton", "python"))},
            "support": {"hardwareArchitectures": ["sm_100"], "dtypes": ["bf16"]},
            "licensing": {},
            "source": {
                "contentDigest": "sha256:" + chance.randbytes(32).hex(),
                "sizeBytes": chance.randint(900, 90_000),
            },
        },
    )


def _run(chance: random.Random, digests: dict[str, str], statistic: str = "mean") -> Manifest:
    number, mean = chance.randrange(10**10), round(chance.lognormvariate(12, 1.5)) + 1
    metadata = {
        "name": f"submission-{number}",
        "title": f"Submission {number}",
        "labels": {"worker": f"node-{chance.randrange(9)}"},
    }
    metrics = {"latency_ms": mean / 1e6, "score": round(chance.random(), 6), "cases": 16}
    return manifest_of(
        "BenchmarkRun",
        metadata,
        {
            **digests,
            "status": "passed" if chance.random() > 0.01 else "runtime_error",
            "observedAt": _instant(chance),
            "timing": {
                "primaryStatistic": statistic,
                "samples": 100,
                "latencyNs": {"mean": mean, "minimum": mean * 9 // 10},
            },
            "sourceNative": {"source": "example", "externalId": str(number), "metrics": metrics},
        },
    )
