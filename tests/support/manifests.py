"""Small valid manifests. Runs made here share one group unless told otherwise."""

from copy import deepcopy

from kstore import manifest_digest
from kstore.core.model.kinds import manifest_of


def manifest(kind, name, /, **spec):
    return manifest_of(kind, {"name": name}, spec)


def operation():
    tensor = {"name": "x", "tensor": {"shape": [8], "dtype": "fp32"}}
    semantics = {"mutation": "none", "determinism": "deterministic"}
    return manifest(
        "OperationSpec",
        "softmax",
        family="softmax",
        axes={},
        inputs=[tensor],
        outputs=[tensor],
        semantics=semantics,
    )


def workload(rows=8):
    return manifest(
        "WorkloadCase",
        f"softmax-{rows}",
        operationSpecDigest=manifest_digest(operation()),
        axes={"rows": rows},
        tensors={},
        correctness={"comparator": "allclose"},
    )


def protocol(timer="cuda_events"):
    return manifest(
        "BenchmarkProtocol",
        "protocol",
        harness={"name": "harness"},
        measurement={"timer": timer, "primaryStatistic": "median"},
    )


def environment(product="NVIDIA H100"):
    hardware = {"vendor": "nvidia", "product": product, "architecture": "sm_90"}
    return manifest("ExecutionEnvironment", "environment", hardware=hardware, software={})


def implementation(version="1", **revision):
    return manifest(
        "ImplementationRevision",
        f"kernel-{version}",
        projectRevision={"version": version, **revision},
        operation={"specDigest": manifest_digest(operation())},
        callable={"language": "cuda"},
        support={"hardwareArchitectures": ["sm_90"], "dtypes": ["fp32"]},
        licensing={},
    )


def setup():
    """All that a plain `run` refers to."""
    return [operation(), workload(), protocol(), environment(), implementation()]


_DIGESTS = {
    f"{make.__name__}Digest": manifest_digest(make())
    for make in (implementation, workload, protocol, environment)
}


def run(name="run", nanoseconds=1000, *, day=1, interval=None, **spec):
    """Give `nanoseconds=None` for no timing, and a field of the spec by its name."""
    fields = {**_DIGESTS, "status": "passed", "observedAt": f"2026-01-{day:02}T00:00:00Z"}
    if nanoseconds is not None:
        latency = {"median": nanoseconds, **({"confidence95": interval} if interval else {})}
        fields["timing"] = {"primaryStatistic": "median", "latencyNs": latency}
    return manifest("BenchmarkRun", name, **{**fields, **spec})


def runs(number, first=0):
    return [run(f"run-{n}", 1000 + n) for n in range(first, first + number)]


def with_metadata(original, **metadata):
    changed = deepcopy(original)
    changed["metadata"].update(metadata)
    return changed
