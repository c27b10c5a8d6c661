"""Stores the runs that tools' files give, unless the store has them already."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from kstore.importers.batch import PendingImport
from kstore.importers.files import ResultFile
from kstore.importers.options import Imported, ImportOptions
from kstore.importers.reading import Readings, read_files
from kstore.importers.storing import RunWriter
from kstore.model.errors import InputError, abridge
from kstore.model.json_values import JsonObject, parse_json
from kstore.model.text import count
from kstore.storage.repository import Repository
from kstore.storage.transaction import Outcome, Transaction

_PURGED = "left out {}, since a maintainer purged them, their benchmark or their file"


def import_files(
    repository: Repository,
    files: Iterable[ResultFile],
    options: ImportOptions,
    dry_run: bool,
) -> Imported:
    if options.get("testbed") and options.get("environment"):
        raise InputError("--testbed and --environment both decide the environment; give one")
    if like := options.get("like"):
        return _import_like(repository, files, options, dry_run, like)
    if options.get("select"):
        raise InputError("--select chooses the result for --like, so give that too")
    named = {
        "BenchmarkProtocol": options.get("protocol"),
        "ExecutionEnvironment": options.get("environment"),
    }
    given = {kind: _manifest(repository, kind, name) for kind, name in named.items() if name}
    return import_readings(repository, read_files(files, options), options, given, dry_run)


def _import_like(
    repository: Repository,
    files: Iterable[ResultFile],
    options: ImportOptions,
    dry_run: bool,
    like: str,
) -> Imported:
    from kstore.importers.claims import claim_to_join
    from kstore.importers.joining import join, refuse_rival_options

    refuse_rival_options(options)
    claim = repository.read(lambda view: claim_to_join(view, like))
    # The group has the direction, so the file need not.
    readings = read_files(files, {**options, "better": "unknown"})
    join(readings, claim, options.get("select"))
    given = {"ExecutionEnvironment": claim.environment} if claim.environment else {}
    return import_readings(repository, readings, options, given, dry_run, claim.run["spec"])


def import_readings(
    repository: Repository,
    readings: Readings,
    options: ImportOptions,
    given: Mapping[str, JsonObject],
    dry_run: bool = False,
    like: JsonObject | None = None,
) -> Imported:
    """`given` holds the caller's own protocol or environment, by kind."""
    batch = PendingImport(readings, options, given, like)

    def work(transaction: Transaction) -> Imported:
        writer = RunWriter(transaction, options.get("keep_file", False))
        writer.write(batch.runs())
        repeats, purged = writer.outcomes[Outcome.REPEATED], writer.outcomes[Outcome.PURGED]
        is_history = like is None and len(batch.revisions) > 1
        problems = (problem for reading in readings.files for problem in reading.problems)
        return Imported(
            format=", ".join(dict.fromkeys(reading.format.name for reading in readings.files)),
            added=writer.outcomes[Outcome.ADDED],
            existing=writer.outcomes[Outcome.EXISTING],
            skipped=sum(r.skipped for r in readings.files) + repeats,
            repeats=sum(r.repeats for r in readings.files) + repeats,
            failed=writer.failed,
            purged=purged,
            revisions=tuple(batch.revisions),
            projects=tuple(batch.projects),
            branches=tuple(batch.branches),
            testbeds=tuple(batch.testbeds),
            suites=tuple(batch.suites),
            variants=tuple(batch.variants),
            problems=(*readings.problems, *problems),
            notes=(*batch.notes, *([_PURGED.format(count(purged, "run"))] if purged else [])),
            placements=() if is_history else writer.placements(of_all=like is not None),
        )

    return repository.write(work, dry_run=dry_run)


def _manifest(
    repository: Repository, kind: str, given: str | PathLike[str] | Mapping[str, Any]
) -> JsonObject:
    from kstore.manifests.sources import read_entries
    from kstore.queries.resolve import resolve_object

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
