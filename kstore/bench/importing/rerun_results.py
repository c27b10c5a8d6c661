"""Turns the result of a rerun, which may be a benchmark tool's output, into a run to sign."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from kstore.bench.formats import manifests
from kstore.bench.formats.detection import detect, holds_manifests
from kstore.bench.formats.files import ResultFile, result_files
from kstore.bench.formats.machines import environment_spec
from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.matching import load_claim, matching_result, with_interval
from kstore.bench.importing.reading import read_files
from kstore.core.evidence.reruns import NewRun, refuse_other_run, run_among_manifests
from kstore.core.manifests.sources import Source
from kstore.core.model.errors import InputError, InvalidInputError, abridge
from kstore.core.model.json_values import JsonObject, parse_json, plain_json
from kstore.core.model.kinds import REFERENCES, manifest_of
from kstore.core.model.times import now, spell_instant
from kstore.core.storage.checking import manifest_entry
from kstore.core.storage.entries import Blob, Entry
from kstore.core.storage.repository import Repository


class ResultOptions(NamedTuple):
    """How to find the claim's result in a tool's output, and whether to store that output."""

    select: str | None
    format: str | None
    unit: str | None
    keep_file: bool


def read_rerun(
    repository: Repository,
    claim: str,
    result: Source,
    options: ResultOptions,
    is_harness: bool = False,
) -> NewRun:
    """Finds the one run in a result: a manifest, or a tool's result for the claim.

    A harness runs a stranger's code, so what it prints decides neither the run's name nor its date,
    and adds nothing else to the store.
    """
    files = list(result_files(result))
    # A log that only quotes a manifest is a tool's, and a manifest that quotes a log is not.
    if options.format or (
        not any(map(holds_manifests, files)) and any(detect(file, strict=False) for file in files)
    ):
        return _run_from_tool(repository, claim, files, options, is_harness)
    # A folder's manifests are not among its result files, and a pipe cannot be read twice.
    if isinstance(result, str | os.PathLike) and os.path.isdir(result):  # noqa: PTH112
        return run_among_manifests(result, options.select)
    new = run_among_manifests([file.stream() for file in files], options.select)
    if not is_harness:
        return new
    repository.read(lambda view: refuse_other_run(view, claim, new.run))
    claimed = repository.read(lambda view: view.manifest(claim))
    assert claimed is not None
    return NewRun(_run_entry(claimed, parse_json(new.run.data)["spec"] | {"observedAt": now()}))


def _run_from_tool(
    repository: Repository,
    digest: str,
    files: Sequence[ResultFile],
    options: ResultOptions,
    is_harness: bool,
) -> NewRun:
    """Makes a run with the claim's four digests, which is what the runner vouches for."""
    claim = repository.read(lambda view: load_claim(view, digest))
    # The claim's workload has the direction, so the file need not.
    readings = read_files(files, ImportOptions(options.format, unit=options.unit, better="unknown"))
    reading = readings.files[0]
    if any(other.file is not reading.file for other in readings.files):
        raise InputError(f"give one file of results, not {reading.file.label} and others")
    if problems := [*readings.problems, *(p for own in readings.files for p in own.problems)]:
        raise InvalidInputError(problems)
    results = [result for own in readings.files for result in own.results]
    with reading.file.naming_faults():
        result = with_interval(matching_result(claim, results, options.select))
        output, observed = reading.format.kept(reading.file), result.origin.observed_at
        spec = {
            **{field: claim.run["spec"][field] for field in REFERENCES["BenchmarkRun"]},
            **manifests.measured(result),
            "observedAt": spell_instant(observed) if observed and not is_harness else now(),
            "evidence": {"logs": manifests.artifact(output)},
        }
        # A message is a part of the output, and may as well hold a host's name or a token.
        run = _run_entry(claim.run, spec, result.message if options.keep_file else None)
    seen = environment_spec(result.origin.machine)
    product = seen["hardware"]["product"] if result.origin.machine.product else None
    return NewRun(
        run,
        output=Blob.of(output, reading.file.label) if options.keep_file else None,
        conditions={"hardware": product, "observedEnvironment": seen},
    )


def _run_entry(claim: JsonObject, spec: JsonObject, message: str | None = None) -> Entry:
    claimed = claim["metadata"]
    metadata = manifests.metadata(
        f"Rerun of {claimed.get('title', claimed['name'])}", name=f"{claimed['name'][:194]}-rerun"
    )
    metadata |= manifests.present(description=abridge(message or "", 2000))
    return manifest_entry(plain_json(manifest_of(claim["kind"], metadata, spec)))
