"""Finds the manifests that a query selects, with all that they refer to."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO

from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import (
    BLOB,
    RUN_KINDS,
    STATEMENT,
    artifacts,
    identity_bytes,
    manifest_of,
    note_name,
    references,
)
from kstore.core.model.limits import MIB
from kstore.core.model.terms import parse_query
from kstore.core.model.times import now
from kstore.core.queries.dossier import source_notices
from kstore.core.queries.names import resolve_object
from kstore.core.queries.provenance import data_sources
from kstore.core.storage.index import search
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_PAGE = 5000


def matching_digests(view: Snapshot, terms: Iterable[str]) -> list[str]:
    query = parse_query(terms)
    if search.wants_runs(query):
        return [run.digest for run in view.search.matching_runs(query, -1)]
    return [stored.digest for stored in view.search.matching_manifests(query, -1)]


def with_references(view: Snapshot, digests: Iterable[str]) -> list[StoredObject]:
    """Finds every variant of the manifests, of what they refer to and of the notes on them."""
    found: list[StoredObject] = []
    wanted, seen = set(digests), set()
    while wanted:
        seen |= wanted
        present = filter(None, (view.objects.shown_variant(digest) for digest in wanted))
        wanted = set()
        # In order of arrival, so that each block is expanded once.
        for stored in sorted(present):
            manifest = view.parsed(stored)
            found += view.objects.with_digest(stored.digest, stored.kind)
            wanted.update(references(manifest).values())
            wanted.update(notice.digest for notice in source_notices(view, manifest))
            wanted.update(note.digest for note in _notes(view, stored, manifest))
        wanted -= seen
    return sorted(found)


def _notes(view: Snapshot, stored: StoredObject, manifest: JsonObject) -> Iterator[StoredObject]:
    """Returns what a catalog export said about a run, or about a manifest's files."""
    names = [note_name(digest, "artifact") for digest in artifacts(manifest).values()]
    if stored.kind in RUN_KINDS:
        names += [note_name(stored.digest, "retracted"), note_name(stored.digest, "supersedes")]
    return (o for name in names for o in data_sources(view, name))


def exported_lines(repository: Repository, terms: Sequence[str]) -> Iterator[bytes]:
    """Returns stored manifests in order of arrival. No lock is held between pages."""
    if not terms:
        return _everything(repository)
    ids = repository.read(
        lambda view: [o.id for o in with_references(view, matching_digests(view, terms))]
    )
    return _selected(repository, ids)


def _everything(repository: Repository) -> Iterator[bytes]:
    """Pages go by id, not by `seq`: an index that is rebuilt meanwhile has other numbers."""
    last_id: bytes | None = None

    def page(view: Snapshot) -> tuple[list[bytes], bytes | None]:
        seq = view.objects.with_ids([last_id])[last_id].seq if last_id else 0
        found = view.objects.manifests_after(seq, _PAGE)
        return [view.data(stored) for stored in found], found[-1].id if found else None

    while True:
        lines, last_id = repository.read(page)
        if last_id is None:
            return
        yield from lines


def _selected(repository: Repository, ids: list[bytes]) -> Iterator[bytes]:
    for start in range(0, len(ids), _PAGE):
        yield from repository.read(partial(_read_all, ids[start : start + _PAGE]))


def _read_all(ids: list[bytes], view: Snapshot) -> list[bytes]:
    return [view.data(stored) for stored in sorted(view.objects.with_ids(ids).values())]


# Reads the bytes that an object's digest covers.


def hashed_chunks(repository: Repository, rev: str) -> Iterator[bytes]:
    def read(view: Snapshot) -> Iterator[bytes]:
        stored = resolve_object(view, rev)
        if stored.kind == BLOB:
            # Damage shows only at a blob's end.
            return spooled(view.blob_chunks(stored))
        data = view.data(stored)
        return iter([data if stored.kind == STATEMENT else identity_bytes(data)])

    return repository.read(read, whole=False)


def spooled(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Takes all the chunks now, into a temporary file, so that a slow reader holds nothing up."""
    from tempfile import SpooledTemporaryFile

    copy = SpooledTemporaryFile(16 * MIB)  # noqa: SIM115
    try:
        for chunk in chunks:
            copy.write(chunk)
    except BaseException:
        copy.close()
        raise
    return _drained(copy)


def _drained(copy: IO[bytes]) -> Iterator[bytes]:
    with copy:
        copy.seek(0)
        yield from iter(partial(copy.read, MIB), b"")


# Makes a run to fill in, which will join another run's group.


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
    """Each `FILL IN` breaks the schema, so that a template cannot be added as a result by mistake.

    The run leaves out its implementation's digest, which `add` takes from the stub beside it.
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


def _blank(measurement: JsonObject) -> JsonObject:
    names = {field: measurement[field] for field in ("metric", "statistic", "unit")}
    return {**names, "value": f"FILL IN a number, in {measurement['unit']}"}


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


def _serving_spec(spec: JsonObject) -> JsonObject:
    return {
        **{field: spec[field] for field in _SERVING_FIELDS if field in spec},
        "configurationDigest": "FILL IN what `kstore digest` prints for your ServingConfiguration",
        "status": "valid",
        "observedAt": now(),
        "measurements": [_blank(measurement) for measurement in spec["measurements"]],
    }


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
