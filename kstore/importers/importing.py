"""`import`: stores the runs that tools' files give, unless the store has them already."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from kstore.importers.batch import SOURCE_FILE_LABEL, Part, PendingImport, PendingRun
from kstore.importers.files import ResultFile
from kstore.importers.options import Imported, ImportOptions
from kstore.importers.reading import Readings, read_files
from kstore.manifests.sources import read_entries
from kstore.model.canonical import canonical_bytes
from kstore.model.errors import InputError, abridge
from kstore.model.json_values import JsonObject, parse_json
from kstore.queries.resolve import resolve_object
from kstore.rules.runs import PASSING_STATUSES
from kstore.rules.series import BRANCH_LABEL
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot
from kstore.storage.transaction import Transaction


def import_files(
    repository: Repository,
    files: Iterable[ResultFile],
    options: ImportOptions,
    dry_run: bool,
) -> Imported:
    if options.get("testbed") and options.get("environment"):
        raise InputError("--testbed and --environment both decide the environment; give one")
    named = {
        "BenchmarkProtocol": options.get("protocol"),
        "ExecutionEnvironment": options.get("environment"),
    }
    given = {kind: _manifest(repository, kind, name) for kind, name in named.items() if name}
    return import_readings(repository, read_files(files, options), options, given, dry_run)


def import_readings(
    repository: Repository,
    readings: Readings,
    options: ImportOptions,
    given: Mapping[str, JsonObject],
    dry_run: bool = False,
) -> Imported:
    """`given` holds the caller's own protocol or environment, by kind."""
    batch = PendingImport(readings, options, given)
    drafts = list({draft.run.digest: draft for draft in batch.drafts}.values())
    repeats = len(batch.drafts) - len(drafts)
    added = repository.write(
        lambda transaction: _store(transaction, drafts, options.get("keep_file", True)),
        dry_run=dry_run,
    )
    return Imported(
        format=", ".join(dict.fromkeys(reading.format.name for reading in readings.files)),
        added=added,
        existing=len(drafts) - added,
        skipped=sum(r.skipped for r in readings.files) + repeats,
        repeats=sum(r.repeats for r in readings.files) + repeats,
        failed=sum(draft.run.value["spec"]["status"] not in PASSING_STATUSES for draft in drafts),
        revisions=tuple(batch.revisions),
        projects=tuple(batch.projects),
        branches=tuple(batch.branches),
        testbeds=tuple(batch.testbeds),
        problems=tuple(problem for reading in readings.files for problem in reading.problems),
        notes=tuple(dict.fromkeys(batch.notes)),
    )


def _manifest(
    repository: Repository, kind: str, given: str | PathLike[str] | Mapping[str, Any]
) -> JsonObject:
    if isinstance(given, str) and not _exists(given):
        found = repository.read(
            lambda view: view.manifest(resolve_object(view, given).digest, kind)
        )
        manifests = [found] if found else []
    else:
        data = {entry.data for entry in read_entries(given) if entry.kind == kind}
        manifests = list(map(parse_json, data))
    if len(manifests) != 1:
        label = "the mapping" if isinstance(given, Mapping) else abridge(str(given))
        raise InputError(f"{label} holds {len(manifests)} manifests of the kind {kind}, not one")
    return manifests[0]


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def _store(transaction: Transaction, drafts: list[PendingRun], keep_file: bool) -> int:
    """Returns how many of the runs were new."""
    view = transaction.view()
    view.require_whole()
    earlier = _imported_before(view, drafts)
    new = [
        draft
        for draft in drafts
        if view.objects.shown_variant(draft.run.digest) is None
        and not (earlier and _sighting(draft.run.value) in earlier)
    ]
    # A known revision can arrive on a further branch although all its runs are known.
    wanted = [*(draft.parts[0] for draft in drafts), *(p for draft in new for p in draft.parts)]
    parts = {part.entry.id: part for part in wanted}.values()
    transaction.add([part.entry for part in parts if _adds_something(view, part)])
    transaction.add([draft.run.entry for draft in new])
    for blob in {blob.id: blob for draft in new for blob in draft.blobs[not keep_file :]}.values():
        transaction.add_blob(blob)
    return len(new)


def _imported_before(view: Snapshot, drafts: list[PendingRun]) -> set[bytes]:
    """A file without a time gets the clock's, so its digests differ from one import to the next."""
    contenders = {draft.parts[0].digest for draft in drafts}
    stored = (run for digest in contenders for run in view.observations.runs_of(digest))
    return {_sighting(view.parsed(run)) for run in stored}


def _sighting(run: JsonObject) -> bytes:
    """The file that a run came from, and all that it says but the time."""
    file = run["metadata"].get("labels", {}).get(SOURCE_FILE_LABEL)
    return canonical_bytes([file, {**run["spec"], "observedAt": None}])


def _adds_something(view: Snapshot, part: Part) -> bool:
    """Other metadata for a known manifest is worth a variant if it places the revision better."""
    stored = view.objects.with_digest(part.digest, part.entry.kind)
    known = [_labels(view.parsed(variant)) for variant in stored]
    labels = _labels(part.value)
    branch = labels.get(BRANCH_LABEL)
    return (
        not known
        or bool(branch and all(own.get(BRANCH_LABEL) != branch for own in known))
        or bool(set(labels).difference(*known))
    )


def _labels(manifest: JsonObject) -> dict[str, str]:
    labels: dict[str, str] = manifest["metadata"].get("labels", {})
    return labels
