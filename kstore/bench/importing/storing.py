"""Stores the runs that tools' files give, unless the store has them already."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.options import Imported, ImportOptions
from kstore.bench.importing.batch import SOURCE_FILE_LABEL, Part, PendingImport, PendingRun
from kstore.bench.importing.migrated import parted_histories
from kstore.bench.importing.reading import Readings, read_files
from kstore.core.model.canonical import canonical_bytes
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.revisions import ATTEMPT_LABEL, BRANCH_LABEL
from kstore.core.model.text import count
from kstore.core.ranking.groups import PASSING_STATUSES
from kstore.core.storage.entries import Blob, Entry, blob_entry
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.repository import Repository
from kstore.core.storage.transaction import Additions, IdSet, Outcome, Transaction

if TYPE_CHECKING:
    from kstore.core.ranking.rows import Placement


_RUNS_A_BATCH = 1000
_MOST_PLACED = 20
_MOST_NEW_GROUPS_SHOWN = 3

_PURGED = "left out {}, since a maintainer purged them, their benchmark or their file"


def import_files(
    repository: Repository,
    files: Iterable[ResultFile],
    options: ImportOptions,
    dry_run: bool,
) -> Imported:
    """Reads the files and stores their runs in one transaction."""
    if options.testbed and options.environment:
        raise InputError("--testbed and --environment both decide the environment; give one")
    if like := options.like:
        return _import_like(repository, files, options, dry_run, like)
    if options.select:
        raise InputError("--select chooses the result for --like, so give that too")
    named = {
        "BenchmarkProtocol": options.protocol,
        "ExecutionEnvironment": options.environment,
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
    from kstore.bench.importing.joining import join, refuse_rival_options
    from kstore.bench.importing.matching import claim_to_join

    claim = repository.read(lambda view: claim_to_join(view, like))
    refuse_rival_options(options, claim)
    # The group has the direction, so the file need not.
    readings = read_files(files, options._replace(better="unknown"))
    join(readings, claim, options.select)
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
    """Stores results that have been read. `given` and `like` are those of `PendingImport`."""
    batch = PendingImport(readings, options, given, like)

    def work(transaction: Transaction) -> Imported:
        writer = RunWriter(transaction, options.keep_file)
        writer.write(batch.runs())
        repeats, purged = writer.outcomes[Outcome.REPEATED], writer.outcomes[Outcome.PURGED]
        is_history = like is None and len(batch.revisions) > 1
        problems = (problem for reading in readings.files for problem in reading.problems)
        renamed = options.checkout.settings.renamed_testbeds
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
            notes=(
                *map(str, batch.notes),
                *parted_histories(transaction.view(), renamed, transaction.last_older_group),
                *([_PURGED.format(count(purged, "run"))] if purged else []),
            ),
            placements=() if is_history else writer.placements(transaction, like is not None),
        )

    return repository.write(work, dry_run=dry_run)


def _manifest(
    repository: Repository, kind: str, given: str | PathLike[str] | Mapping[str, Any]
) -> JsonObject:
    from kstore.core.manifests.sources import read_entries
    from kstore.core.queries.names import resolve_object

    if isinstance(given, str) and not os.path.exists(given):  # noqa: PTH110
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


class RunWriter:
    """Adds runs to one transaction, and counts what became of them."""

    def __init__(self, additions: Additions, keep_file: bool) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self.failed = 0
        self.first_runs: list[str] = []
        """The digests of the first runs that were added."""
        self._additions, self._keep_file = additions, keep_file
        self._view = additions.view()
        self._view.require_whole()
        self._last_older = self._view.objects.last_seq()
        self._runs = IdSet()
        self._stored: set[bytes] = set()
        self._entries: list[Entry] = []
        self._blobs: dict[bytes, Blob] = {}
        self._sightings: dict[str, set[bytes]] = {}
        self._was_known: dict[str, bool] = {}

    def write(self, runs: Iterable[PendingRun]) -> None:
        remaining = iter(runs)
        while batch := list(islice(remaining, _RUNS_A_BATCH)):
            are_new = self._runs.add_all([pending.run.entry.digest for pending in batch])
            for pending, is_new in zip(batch, are_new, strict=True):
                self._take(pending, self._outcome(pending) if is_new else Outcome.REPEATED)
            self._additions.add(self._entries)
            self._entries = []
        blobs = iter(self._blobs.values())
        while some := list(islice(blobs, _RUNS_A_BATCH)):
            self._additions.add_blobs(some)

    def placements(self, transaction: Transaction, of_all: bool) -> tuple["Placement", ...]:
        """Says where the first runs landed, or unless `of_all` only those that missed a group."""
        view, older = transaction.view(), transaction.last_older_group
        if of_all:
            runs = self.first_runs[:_MOST_PLACED]
        elif older in (0, view.groups.last_id()):
            runs = []
        else:
            runs = self._strays(older)[:_MOST_NEW_GROUPS_SHOWN]
        if not runs:
            return ()
        from kstore.core.queries.diff import placements

        return tuple(p for p in placements(view, runs, older) if of_all or p.nearest_group)

    def _strays(self, last_older_group: int) -> list[str]:
        """A benchmark that is merely new has no group that it should have joined."""
        view, strays = self._view, {}
        for digest in self.first_runs:
            run = view.runs.with_digest(digest)
            if run is None or run.value is None or run.group_id <= last_older_group:
                continue
            group = view.groups.with_id(run.group_id)
            others = view.groups.with_workload(group.basis.workload, 50)
            older = [g.basis for g in others if g.id <= last_older_group]
            metric = group.basis.ranked_on[0]
            if group.benchmark is None or any(basis.ranked_on[0] == metric for basis in older):
                strays[run.group_id] = digest
        return list(strays.values())

    def _outcome(self, pending: PendingRun) -> Outcome:
        run, contender, view = pending.run, pending.contender, self._view
        if contender.digest not in self._was_known:
            # The runs of a revision that is new need not be looked for.
            self._was_known[contender.digest] = bool(self._older_editions(contender))
        if not pending.is_dated and contender.digest not in self._sightings:
            stored = view.observations.runs_of(contender.digest)
            older = (own for own in stored if own.seq <= self._last_older)
            self._sightings[contender.digest] = {_sighting(view.parsed(own)) for own in older}
        sightings = self._sightings.get(contender.digest)
        if (self._was_known[contender.digest] and view.objects.shown_edition(run.digest)) or (
            sightings and _sighting(run.value) in sightings
        ):
            return Outcome.EXISTING
        return Outcome.PURGED if view.purged and self._is_purged(pending) else Outcome.ADDED

    def _is_purged(self, pending: PendingRun) -> bool:
        """A run that is measured again has a new digest, but its parts or blobs give it away."""
        purged, file = self._view.purged, pending.file if self._keep_file else None
        blobs = (blob_entry(b.id, b.raw_digest) for b in (file, *pending.blobs) if b is not None)
        entries = [pending.run.entry, *blobs]
        parts = (part.entry.digest for part in (pending.contender, *pending.parts))
        return any(map(purged.excludes, entries)) or not purged.digests.isdisjoint(parts)

    def _take(self, pending: PendingRun, outcome: Outcome) -> None:
        self.outcomes[outcome] += 1
        if outcome in (Outcome.REPEATED, Outcome.PURGED):
            return
        self.failed += pending.run.value["spec"]["status"] not in PASSING_STATUSES
        # A known revision can arrive on a further branch although all its runs are known.
        self._add_part(pending.contender)
        if pending.file and self._keep_file:
            self._blobs[pending.file.id] = pending.file
        if outcome is Outcome.EXISTING:
            return
        for part in pending.parts:
            self._add_part(part)
        self._blobs |= {blob.id: blob for blob in pending.blobs}
        self._entries.append(pending.run.entry)
        if len(self.first_runs) < _RUNS_A_BATCH:
            self.first_runs.append(pending.run.digest)

    def _add_part(self, part: Part) -> None:
        if part.entry.id not in self._stored and self._adds_something(part):
            self._entries.append(part.entry)
        self._stored.add(part.entry.id)

    def _adds_something(self, part: Part) -> bool:
        """Other metadata for a known manifest is worth a variant if it places a revision better."""
        if self._was_known.get(part.digest) is False:
            return True
        known = [_labels(self._view.parsed(own)) for own in self._older_editions(part)]
        labels = _labels(part.value)
        branch = labels.get(BRANCH_LABEL)
        return (
            not known
            or bool(branch and all(own.get(BRANCH_LABEL) != branch for own in known))
            or bool(set(labels).difference(*known))
        )

    def _older_editions(self, part: Part) -> list[StoredObject]:
        stored = self._view.objects.with_digest(part.digest, part.entry.kind)
        return [own for own in stored if own.seq <= self._last_older]


def _sighting(run: JsonObject) -> bytes:
    """Makes a hash of the file and the job that a run came from, and of all it says but the time.

    A file without a time gets the clock's, so its digests differ from one import to the next.
    """
    file = _labels(run).get(SOURCE_FILE_LABEL)
    spec = {**run["spec"], "observedAt": None} if file else run["spec"]
    return sha256(canonical_bytes([file, _labels(run).get(ATTEMPT_LABEL), spec])).digest()


def _labels(manifest: JsonObject) -> dict[str, str]:
    labels: dict[str, str] = manifest["metadata"].get("labels", {})
    return labels
