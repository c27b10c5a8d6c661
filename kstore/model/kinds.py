"""Defines the kinds of object, and which of them a manifest may refer to."""

from kstore.model.json_values import JsonObject

KERNELINDEX_API = "kernelindex.dev/v1alpha1"
KSTORE_API = "kstore/v1"

API_VERSIONS = {
    "BenchmarkProtocol": KERNELINDEX_API,
    "BenchmarkRun": KERNELINDEX_API,
    "ExecutionEnvironment": KERNELINDEX_API,
    "ImplementationRevision": KERNELINDEX_API,
    "ModelRevision": KERNELINDEX_API,
    "OperationSpec": KERNELINDEX_API,
    "ServingConfiguration": KERNELINDEX_API,
    "ServingRun": KERNELINDEX_API,
    "ServingStackRevision": KERNELINDEX_API,
    "ServingWorkload": KERNELINDEX_API,
    "SoftwareProject": KERNELINDEX_API,
    "WorkloadCase": KERNELINDEX_API,
    "WorkloadSuite": KERNELINDEX_API,
    "DataSource": KSTORE_API,
    "NamedWorkload": KSTORE_API,
    "SourceRevision": KSTORE_API,
}

# What `kind` reads as for the two types of object that are not manifests.
STATEMENT = "Statement"
BLOB = "Blob"

RUN_KINDS = ("BenchmarkRun", "ServingRun")
REVISION_KINDS = ("ImplementationRevision", "SourceRevision")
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
"""For each kind, this has the fields that name another manifest, and the kinds they expect."""

_ARTIFACT_FIELDS = {
    "BenchmarkRun": (
        "timing.rawSamples.digest",
        "evidence.rawSamples.digest",
        "evidence.logs.digest",
    ),
    "ImplementationRevision": ("source.contentDigest", "licensing.evidence.digest"),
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
