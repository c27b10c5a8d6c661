"""Turns the result of a rerun, which may be a benchmark tool's output, into a run to sign."""

import os
from collections.abc import Sequence

from kstore.bench.formats import manifests
from kstore.bench.formats.detection import detect, holds_manifests
from kstore.bench.formats.files import ResultFile, result_files
from kstore.bench.formats.machines import environment_spec
from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import Result
from kstore.bench.importing.matching import Claim, load_claim, matching_result
from kstore.bench.importing.reading import read_files
from kstore.core.evidence.reruns import NewRun, run_among_manifests
from kstore.core.manifests.sources import Source
from kstore.core.model.errors import InputError, InvalidInputError, abridge
from kstore.core.model.json_values import JsonObject, plain_json
from kstore.core.model.kinds import REFERENCES, manifest_of
from kstore.core.model.times import now, spell_instant
from kstore.core.storage.checking import manifest_entry
from kstore.core.storage.entries import Blob
from kstore.core.storage.repository import Repository


def read_rerun(
    repository: Repository,
    claim: str,
    result: Source,
    select: str | None,
    format: str | None,
    unit: str | None,
) -> NewRun:
    """Finds the one run in a result: a manifest as it is, or a tool's result for the claim."""
    files = list(result_files(result))
    # A log that only quotes a manifest is a tool's, and a manifest that quotes a log is not.
    if format or (
        not any(map(holds_manifests, files)) and any(detect(file, strict=False) for file in files)
    ):
        claimed = repository.read(lambda view: load_claim(view, claim))
        return _run_from_tool(claimed, files, select, format, unit)
    # A folder's manifests are not among its result files, and a pipe cannot be read twice.
    if isinstance(result, str | os.PathLike) and os.path.isdir(result):  # noqa: PTH112
        return run_among_manifests(result, select)
    return run_among_manifests([file.stream() for file in files], select)


def _run_from_tool(
    claim: Claim,
    files: Sequence[ResultFile],
    select: str | None,
    format: str | None,
    unit: str | None,
) -> NewRun:
    # The claim's workload has the direction, so the file need not.
    readings = read_files(files, ImportOptions(format, unit=unit, better="unknown"))
    reading = readings.files[0]
    if any(other.file is not reading.file for other in readings.files):
        raise InputError(f"give one file of results, not {reading.file.label} and others")
    if problems := [*readings.problems, *(p for own in readings.files for p in own.problems)]:
        raise InvalidInputError(problems)
    results = [result for own in readings.files for result in own.results]
    with reading.file.naming_faults():
        result = matching_result(claim, results, select)
        kept = reading.format.kept(reading.file)
        return NewRun(
            output=Blob.of(kept, reading.file.label),
            run=manifest_entry(plain_json(_manifest(claim.run, result, kept))),
            observed_environment=environment_spec(result.origin.machine),
        )


def _manifest(claim: JsonObject, result: Result, output: bytes) -> JsonObject:
    """Makes a run with the claim's four digests, which is what the runner vouches for."""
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
