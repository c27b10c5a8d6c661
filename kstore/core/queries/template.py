"""Answers `template`: makes a run to fill in, which will join another run's group."""

from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import manifest_of
from kstore.core.model.times import now
from kstore.core.storage.snapshot import Snapshot

_NAME = "FILL IN a name, such as my-kernel-v2"
_SERVING_FIELDS = (
    "modelDigest",
    "workloadDigest",
    "topology",
    "harness",
    "placement",
    "qualityPolicy",
)


def template(view: Snapshot, digest: str) -> JsonObject:
    """Makes a run like the one of that digest, and a stub of its implementation.

    Each `FILL IN` breaks the schema, so that a template cannot be added as a result by mistake.
    The run leaves out its implementation's digest, which `add` takes from the stub.
    """
    run = view.manifest(digest)
    assert run is not None
    spec = run["spec"]
    if run["kind"] == "ServingRun":
        return {"run": manifest_of("ServingRun", {"name": _NAME}, _serving_spec(spec))}
    new_spec = {
        field: spec[field] for field in ("workloadDigest", "protocolDigest", "environmentDigest")
    }
    new_spec.update(status="passed", observedAt=now(), **_blank_measurement(view, spec))
    return {
        "run": manifest_of("BenchmarkRun", {"name": _NAME}, new_spec),
        "implementation": _implementation_stub(view, spec),
    }


def _serving_spec(spec: JsonObject) -> JsonObject:
    return {
        **{field: spec[field] for field in _SERVING_FIELDS if field in spec},
        "configurationDigest": "FILL IN what `kstore digest` prints for your ServingConfiguration",
        "status": "valid",
        "observedAt": now(),
        "measurements": [_blank(measurement) for measurement in spec["measurements"]],
    }


def _blank_measurement(view: Snapshot, spec: JsonObject) -> JsonObject:
    if "timing" in spec:
        statistic = spec["timing"]["primaryStatistic"]
    elif spec.get("measurements"):
        return {"measurements": [_blank(spec["measurements"][0])]}
    else:
        protocol = view.manifest(spec["protocolDigest"], "BenchmarkProtocol")
        statistic = protocol["spec"]["measurement"]["primaryStatistic"] if protocol else "median"
    latency = {"mean" if statistic == "mean" else "median": "FILL IN a time, such as 12.5 us"}
    return {"timing": {"primaryStatistic": statistic, "latencyNs": latency}}


def _blank(measurement: JsonObject) -> JsonObject:
    names = {field: measurement[field] for field in ("metric", "statistic", "unit")}
    return {**names, "value": f"FILL IN a number, in {measurement['unit']}"}


def _implementation_stub(view: Snapshot, spec: JsonObject) -> JsonObject:
    theirs = (view.manifest(spec["implementationDigest"]) or {}).get("spec", {})
    workload = (view.manifest(spec["workloadDigest"]) or {}).get("spec", {})
    commit = "FILL IN the commit's 40 hex digits, or replace this with a version"
    if "better" in workload or "project" in theirs:
        stub = {"project": theirs.get("project", "my-project"), "commit": commit}
        return manifest_of("SourceRevision", {"name": _NAME}, stub)
    operation = workload.get("operationSpecDigest") or theirs.get("operation", {}).get("specDigest")
    support = theirs.get("support", {})
    return manifest_of(
        "ImplementationRevision",
        {"name": _NAME},
        {
            "projectRevision": {"commit": commit},
            "operation": {"specDigest": operation or "FILL IN the digest of the OperationSpec"},
            "callable": {"language": "FILL IN a language, such as cuda or triton"},
            "support": {
                field: support.get(field, []) for field in ("hardwareArchitectures", "dtypes")
            },
            "licensing": {},
        },
    )
