"""Writes what a program records: each measurement at once, or many in one `Batch`.

Manifests are made before the store is locked, so that processes wait for each other only while they
write. A search names the same `like` thousands of times, so what the store said is remembered.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Literal, NamedTuple

from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.batch import PendingRun
from kstore.bench.importing.matching import Claim, joined_claim, load_claim
from kstore.bench.importing.recording import (
    Context,
    Measured,
    Measurement,
    asked_candidate,
    context_of,
    made_run,
    measurement,
)
from kstore.bench.importing.storing import RunWriter
from kstore.bench.project import NOWHERE, Workspace
from kstore.core.manifests.adding import BlobCopies, BlobSources
from kstore.core.manifests.candidates import Code
from kstore.core.manifests.sources import Inputs, Source
from kstore.core.model.digests import ObjectType, digest_text
from kstore.core.model.errors import InputError
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.kinds import RUN_KINDS
from kstore.core.queries import candidates
from kstore.core.queries.names import resolve_run
from kstore.core.ranking.ladders import LadderRowMaker, Ladders
from kstore.core.ranking.rows import RunRow
from kstore.core.storage.entries import Blob, Entry
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Epoch, Snapshot
from kstore.core.storage.transaction import Additions, Outcome, Transaction

_DIGEST = re.compile("sha256:[0-9a-f]{64}")
_MOST_CLAIMS = 1024


class Recorder:
    """Records into one store, for as long as it is open. Threads may share it."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._ladders: Ladders = {}
        self._claims: dict[str, tuple[Claim, Epoch]] = {}

    def record(self, given: Measurement) -> RunRow:
        """Stores a measurement, and returns its run's row."""
        context, epoch = self._likely_context(given)
        pending = made_run(given, context)

        def add(additions: Additions) -> None:
            nonlocal pending
            view = additions.view()
            if epoch not in (None, view.epoch()):
                self._claims.clear()
                pending = made_run(given, context_of(view, given))
            elif context.parent:
                resolve_run(view, context.parent)
            RunWriter(additions, keep_file=False).write([pending])

        def row(view: Snapshot) -> RunRow:
            run = view.runs.with_digest(pending.run.digest)
            if run is None:
                raise InputError(
                    "a maintainer purged this run or a part of it, so it was not added"
                )
            return LadderRowMaker(view, self._ladders).row(run)

        self._repository.tail.write(add)
        return self._repository.tail.read(row)

    def measured(
        self, like: str, source: Code | None, config: Mapping[str, object] | None
    ) -> list[RunRow]:
        """Lists the runs that have been recorded of a candidate, in the group of `like`."""
        code, settings = asked_candidate(like, source, config)

        def work(view: Snapshot) -> list[RunRow]:
            runs = candidates.measured(view, like, code, settings)
            return list(map(LadderRowMaker(view, self._ladders).row, runs)) if runs else []

        return self._repository.tail.read(work)

    @contextmanager
    def batch(self) -> Iterator["Batch"]:
        """Gives a batch, and writes it unless the block raises."""
        with ExitStack() as cleanup:
            batch = Batch(self._repository, cleanup)
            yield batch
            batch._write()

    def _likely_context(self, given: Measurement) -> tuple[Context, Epoch | None]:
        """Asks the store only if it must. The write checks the epoch, and the parent."""
        like, parent = given.options.like, given.parent
        known = (None, None) if like is None else self._claims.get(like)
        if known and (parent is None or _DIGEST.fullmatch(parent)):
            return Context(known[0], parent), known[1]
        read = self._repository.tail.read
        context, epoch = read(lambda view: (context_of(view, given), view.epoch()))
        # A name can come to mean another run, and a missing part can arrive.
        if like and _DIGEST.fullmatch(like) and context.claim and context.claim.is_whole:
            if len(self._claims) >= _MOST_CLAIMS:
                self._claims.clear()
            self._claims[like] = context.claim, epoch
        return context, epoch


class Batch:
    """Collects what `Store.batch` writes at the end of its block.

    Each call checks its arguments at once. A call that raises leaves the batch as it was.
    """

    def __init__(self, repository: Repository, cleanup: ExitStack) -> None:
        self._repository, self._copies = repository, BlobCopies(cleanup)
        self._runs: list[PendingRun] = []
        self._entries: list[Entry] = []
        self._blobs: list[Blob] = []
        self._manifests: dict[str, Entry] = {}
        self._claims: dict[str, Claim] = {}
        self._parents: dict[str, str] = {}
        self._process: int | None = os.getpid()
        cleanup.callback(setattr, self, "_process", None)

    def record(
        self,
        name: str,
        value: Measured,
        unit: str = "",
        *,
        parameters: Mapping[str, object] | None = None,
        like: str | None = None,
        source: Code | None = None,
        config: Mapping[str, object] | None = None,
        parent: str | None = None,
        language: str | None = None,
        status: str | None = None,
        message: str | None = None,
        labels: Mapping[str, object] | None = None,
        better: Literal["lower", "higher", "unknown"] | None = None,
        metric: str | None = None,
        statistic: str | None = None,
        observed_at: str | datetime | None = None,
        checkout: str | os.PathLike[str] | None = None,
        revision: str | None = None,
        project: str | None = None,
        branch: str | None = None,
        variant: str | None = None,
        suite: str | None = None,
        testbed: str | None = None,
    ) -> str:
        """Takes the arguments of `Store.record`, and returns the run's digest.

        `like` and `parent` may also be the whole digest of a run in this batch.
        """
        self._require_open()
        options = ImportOptions(
            like=like,
            checkout=NOWHERE if checkout is None else Workspace.at(checkout),
            revision=revision,
            project=project,
            branch=branch,
            variant=variant,
            suite=suite,
            testbed=testbed,
        )
        given = measurement(
            name,
            value,
            unit,
            options,
            parameters=parameters,
            source=source,
            config=config,
            parent=parent,
            language=language,
            labels=labels,
            status=status,
            message=message,
            better=better,
            metric=metric,
            statistic=statistic,
            observed_at=observed_at,
        )
        context = Context(
            None if like is None else self._claim(like),
            None if parent is None else self._parent(parent),
        )
        pending = made_run(given, context)
        self._runs.append(pending)
        for part in (pending.run, pending.contender, *pending.parts):
            self._manifests.setdefault(part.digest, part.entry)
        return pending.run.digest

    def add(self, *sources: Source) -> list[str]:
        """Takes the sources of `Store.add`, and returns their objects' digests in order."""
        self._require_open()
        with Inputs(sources) as inputs:
            parcels = inputs.parcels(self._repository.workers, self._repository.progress)
            entries = [entry for parcel in parcels for entry in parcel.entries]
        self._entries += entries
        for entry in (entry for entry in entries if entry.type == ObjectType.MANIFEST):
            self._manifests.setdefault(digest_text(entry.digest), entry)
        return [digest_text(entry.digest) for entry in entries]

    def add_blob(self, *sources: BlobSources) -> list[str]:
        """Takes the sources of `Store.add_blob`, and returns their digests in order.

        A file is copied at once, so it may change or go before the block ends.
        """
        self._require_open()
        blobs = self._copies.of(sources)
        self._blobs += blobs
        return [blob.digest for blob in blobs]

    def _require_open(self) -> None:
        if self._process != os.getpid():
            raise InputError("a batch works only inside its `with` block, and in its own process")

    def _claim(self, like: str) -> Claim:
        if like not in self._claims:
            self._claims[like] = self._repository.read(lambda view: self._load_claim(view, like))
        return self._claims[like]

    def _load_claim(self, view: Snapshot, like: str) -> Claim:
        digest = like if self._has_run(like) else resolve_run(view, like).digest
        return joined_claim(load_claim(_WithWaiting(view, self._manifests), digest), like)

    def _parent(self, name: str) -> str:
        if self._has_run(name):
            return name
        if name not in self._parents:
            self._parents[name] = self._repository.read(lambda view: resolve_run(view, name).digest)
        return self._parents[name]

    def _has_run(self, digest: str) -> bool:
        return digest in self._manifests and self._manifests[digest].kind in RUN_KINDS

    def _write(self) -> None:
        def work(transaction: Transaction) -> None:
            writer = RunWriter(transaction, keep_file=False)
            outcomes = transaction.add(self._entries) + transaction.add_blobs(self._blobs)
            writer.write(self._runs)
            if writer.outcomes[Outcome.PURGED] or Outcome.PURGED in outcomes:
                raise InputError("a maintainer purged part of this batch, so none of it was added")

        self._require_open()
        self._process = None
        if self._runs or self._entries or self._blobs:
            self._repository.write(work)


class _WithWaiting(NamedTuple):
    """Finds the manifests of a store, and those that a batch has yet to write."""

    view: Snapshot
    waiting: Mapping[str, Entry]

    def manifest(self, digest: str, *kinds: str) -> JsonObject | None:
        found, own = self.view.manifest(digest, *kinds), self.waiting.get(digest)
        return parse_json(own.data) if own and own.kind in kinds and not found else found
