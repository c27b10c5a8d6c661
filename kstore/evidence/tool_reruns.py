"""Makes the run of a rerun from a benchmark tool's output."""

from collections.abc import Sequence
from typing import NamedTuple

from kstore.importers import manifests
from kstore.importers.batch import Part
from kstore.importers.claims import Claim, load_claim
from kstore.importers.detection import detect, holds_manifests
from kstore.importers.files import ResultFile
from kstore.importers.machines import environment_spec
from kstore.importers.matching import matching_result
from kstore.importers.options import ImportOptions
from kstore.importers.reading import read_files
from kstore.importers.results import Result
from kstore.model.errors import InputError, InvalidInputError, abridge
from kstore.model.instants import now, spell_instant
from kstore.model.json_values import JsonObject
from kstore.model.kinds import REFERENCES, manifest_of
from kstore.storage.blobs import Blob

__all__ = ["is_tool_output", "load_claim", "run_from_tool"]


class ToolRun(NamedTuple):
    run: Part
    output: Blob
    observed_environment: JsonObject


def is_tool_output(files: Sequence[ResultFile]) -> bool:
    """A log that only quotes a manifest is a tool's, and a manifest that quotes a log is not."""
    return not any(map(holds_manifests, files)) and any(detect(f, strict=False) for f in files)


def run_from_tool(
    claim: Claim, files: Sequence[ResultFile], select: str | None, options: ImportOptions
) -> ToolRun:
    """It takes the claim's four digests, which is what the runner vouches for."""
    # The claim's workload has the direction, so the file need not.
    readings = read_files(files, {**options, "better": "unknown"})
    reading = readings.files[0]
    if any(other.file is not reading.file for other in readings.files):
        raise InputError(f"give one file of results, not {reading.file.label} and others")
    if problems := [*readings.problems, *(p for own in readings.files for p in own.problems)]:
        raise InvalidInputError(problems)
    results = [result for own in readings.files for result in own.results]
    with reading.file.naming_faults():
        result = matching_result(claim, results, select)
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
