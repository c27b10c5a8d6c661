"""Defines the kinds of manifest, what each may refer to, and which part its digest covers."""

from kstore.core.model.json_values import JsonObject

_KERNELINDEX_API = "kernelindex.dev/v1alpha1"
_KSTORE_API = "kstore/v1"

API_VERSIONS = {
    "BenchmarkProtocol": _KERNELINDEX_API,
    "BenchmarkRun": _KERNELINDEX_API,
    "ExecutionEnvironment": _KERNELINDEX_API,
    "ImplementationRevision": _KERNELINDEX_API,
    "ModelRevision": _KERNELINDEX_API,
    "OperationSpec": _KERNELINDEX_API,
    "ServingConfiguration": _KERNELINDEX_API,
    "ServingRun": _KERNELINDEX_API,
    "ServingStackRevision": _KERNELINDEX_API,
    "ServingWorkload": _KERNELINDEX_API,
    "SoftwareProject": _KERNELINDEX_API,
    "WorkloadCase": _KERNELINDEX_API,
    "WorkloadSuite": _KERNELINDEX_API,
    "DataSource": _KSTORE_API,
    "NamedWorkload": _KSTORE_API,
    "SourceRevision": _KSTORE_API,
    "CandidateRevision": _KSTORE_API,
}

# What `kind` reads as for the two types of object that are not manifests.
STATEMENT = "Statement"
BLOB = "Blob"

RUN_KINDS = ("BenchmarkRun", "ServingRun")
REVISION_KINDS = ("ImplementationRevision", "SourceRevision", "CandidateRevision")
WORKLOAD_KINDS = ("WorkloadCase", "WorkloadSuite", "NamedWorkload")

REFERENCES: dict[str, dict[str, tuple[str, ...]]] = {
    "BenchmarkRun": {
        "implementationDigest": REVISION_KINDS,
        "workloadDigest": WORKLOAD_KINDS,
        "protocolDigest": ("BenchmarkProtocol",),
        "environmentDigest": ("ExecutionEnvironment",),
    },
    "ServingRun": {
        "configurationDigest": ("ServingConfiguration",),
        "workloadDigest": ("ServingWorkload",),
        "modelDigest": ("ModelRevision",),
    },
    "ImplementationRevision": {"operation.specDigest": ("OperationSpec",)},
    "ServingConfiguration": {"stackDigest": ("ServingStackRevision",)},
    "WorkloadCase": {"operationSpecDigest": ("OperationSpec",)},
    "WorkloadSuite": {"operationSpecDigest": ("OperationSpec",)},
}
"""Each kind's fields that name another manifest, with the kinds that they expect."""

_ARTIFACT_FIELDS = {
    "BenchmarkRun": (
        "timing.rawSamples.digest",
        "evidence.rawSamples.digest",
        "evidence.logs.digest",
    ),
    "ImplementationRevision": ("source.contentDigest", "licensing.evidence.digest"),
    "CandidateRevision": ("source.contentDigest",),
    "OperationSpec": ("reference.artifact.digest",),
}


def manifest_of(kind: str, metadata: JsonObject, spec: JsonObject) -> JsonObject:
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata, "spec": spec}


def references(manifest: JsonObject) -> dict[str, str]:
    """Returns the digests of the manifests that a manifest refers to, by field."""
    return _present(manifest["spec"], tuple(REFERENCES.get(manifest["kind"], ())))


def artifacts(manifest: JsonObject) -> dict[str, str]:
    """Returns the digests of the blobs that a manifest refers to, by field."""
    fields = _ARTIFACT_FIELDS.get(manifest["kind"], ())
    if manifest["kind"] == "WorkloadCase":
        tensors = manifest["spec"]["tensors"]
        fields = tuple(f"tensors.{name}.data.artifact.digest" for name in tensors)
    return _present(manifest["spec"], fields)


def _present(spec: JsonObject, fields: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for field in fields:
        value = spec
        for step in field.split("."):
            value = value.get(step, {})
        if isinstance(value, str):
            found[field] = value
    return found


def identity_bytes(stored: bytes) -> bytes:
    """Returns `JCS({apiVersion, kind, spec})`, cut out of a valid manifest's canonical bytes.

    Canonical order puts `metadata` between `kind` and `spec`. Neither marker can occur earlier:
    a quote inside text is escaped, and no member of `metadata` named `spec` holds an object.
    """
    start = stored.index(b',"metadata":{')
    return stored[:start] + stored[stored.index(b',"spec":{', start) :]
