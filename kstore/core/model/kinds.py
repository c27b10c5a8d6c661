"""Defines the kinds of manifest, what each may refer to, and which part its digest covers."""

import re
from typing import Literal

from kstore.core.model.digests import DIGEST_PREFIX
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
"""Each kind's fields that name another manifest, with the kinds that they expect."""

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


def identity_bytes(stored: bytes) -> bytes:
    """Returns `JCS({apiVersion, kind, spec})`, cut out of a valid manifest's canonical bytes.

    Canonical order puts `metadata` between `kind` and `spec`. Neither marker can occur earlier:
    a quote inside text is escaped, and no member of `metadata` named `spec` holds an object.
    """
    start = stored.index(b',"metadata":{')
    return stored[:start] + stored[stored.index(b',"spec":{', start) :]


# Keeps what a catalog export says about an object outside of any manifest.
#
# Such a note is kept as a DataSource that is named after the object's digest. Every release can
# read that kind, and no published digest changes.


Topic = Literal["artifact", "retracted", "supersedes"]

_START = "about-"
NOTE_NAMES = f"{_START}{'[0-9a-f]' * 64}-*"
"""The name of every note fits this glob pattern."""


def note_name(digest: str, topic: Topic) -> str:
    return f"{_START}{digest.removeprefix(DIGEST_PREFIX)}-{topic}"


def source_note(digest: str, topic: Topic, **fields: object) -> JsonObject:
    """Keeps those of the fields that are text of a size that the schema allows."""
    name = note_name(digest, topic)
    stated = {key: v for key, v in fields.items() if isinstance(v, str) and 0 < len(v) <= 2000}
    return manifest_of("DataSource", {"name": name}, {"slug": name, "name": topic, **stated})


def parse_note_name(name: str) -> tuple[str, str] | None:
    """Returns the digest and the topic, or None for the name of a source's credit notice."""
    match = re.fullmatch(_START + "([0-9a-f]{64})-(.*)", name)
    return (DIGEST_PREFIX + match[1], match[2]) if match else None
