"""Makes the run of a rerun from a benchmark tool's output."""

from collections.abc import Sequence
from typing import NamedTuple

from kstore.importers import manifests
from kstore.importers.batch import Part
from kstore.importers.claims import Claim, rerun_result
from kstore.importers.detection import detect, holds_manifests
from kstore.importers.files import ResultFile
from kstore.importers.machines import environment_spec
from kstore.importers.options import ImportOptions
from kstore.importers.reading import read_files
from kstore.importers.results import Result
from kstore.model.errors import InputError, InvalidInputError, abridge
from kstore.model.instants import now, spell_instant
from kstore.model.json_values import JsonObject
from kstore.model.kinds import REFERENCES, manifest_of
from kstore.storage.blobs import Blob
from kstore.storage.snapshot import Snapshot


class ToolRun(NamedTuple):
    run: Part
    output: Blob
    observed_environment: JsonObject


def is_tool_output(files: Sequence[ResultFile]) -> bool:
    """A file that parses as a tool's output is that, even if it quotes a manifest."""
    return any(detect(file, strict=False) for file in files) and not any(
        holds_manifests(file) for file in files if not detect(file, strict=False)
    )


def load_claim(view: Snapshot, digest: str) -> Claim:
    run = view.manifest(digest, "BenchmarkRun")
    if run is None:
        raise InputError("no tool's output can rerun a ServingRun; give the rerun as a manifest")
    parts = {
        field: view.manifest(run["spec"][field], *kinds)
        for field, kinds in REFERENCES["BenchmarkRun"].items()
    }
    workload = parts["workloadDigest"]
    operation = workload["spec"].get("operationSpecDigest") if workload else None
    return Claim(
        run,
        workload,
        view.manifest(operation, "OperationSpec") if operation else None,
        parts["implementationDigest"],
        parts["environmentDigest"],
    )


def run_from_tool(
    claim: Claim, files: Sequence[ResultFile], select: str | None, options: ImportOptions
) -> ToolRun:
    """It takes the claim's four digests, which is what the runner vouches for."""
    # The claim's workload has the direction, so the file need not.
    reading, *others = read_files(files, {**options, "better": "unknown"}).files
    if others:
        raise InputError(f"give one file of results, not {reading.file.label} and others")
    if reading.problems:
        raise InvalidInputError(reading.problems)
    with reading.file.naming_faults():
        result = rerun_result(claim, reading.results, select)
        kept = reading.format.kept(reading.file)
        output = Blob.of(kept, reading.file.label)
        run = Part.of(_manifest(claim.run, result, kept))
    return ToolRun(run, output, environment_spec(result.origin.machine))


def _manifest(claim: JsonObject, result: Result, output: bytes) -> JsonObject:
    observed = result.origin.observed_at
    spec = {
        **{field: claim["spec"][field] for field in REFERENCES["BenchmarkRun"]},
        **manifests.measured(result),
        "observedAt": spell_instant(observed) if observed else now(),
        "evidence": {"logs": manifests.artifact(output)},
    }
    claimed = claim["metadata"]
    metadata = manifests.metadata(
        f"Rerun of {claimed.get('title', claimed['name'])}", name=f"{claimed['name'][:194]}-rerun"
    )
    metadata |= manifests.present(description=abridge(result.message or "", 2000))
    return manifest_of("BenchmarkRun", metadata, spec)
