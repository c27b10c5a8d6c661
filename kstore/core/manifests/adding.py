"""Adds manifests, statements and blobs to a store, or checks them without one."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import attrs

from kstore.core.manifests.checks import locate_json_faults
from kstore.core.manifests.files import (
    GivenFile,
    GivenStream,
    GivenValue,
    join_within,
    utf8_chunks,
    walk,
)
from kstore.core.manifests.pieces import Piece, Syntax
from kstore.core.manifests.sources import Inputs, Source
from kstore.core.model.canonical import canonical_json
from kstore.core.model.digests import HASH_BYTES, digest_text
from kstore.core.model.errors import FaultyValueError, InputError, InvalidInputError, Problem
from kstore.core.model.json_values import JsonObject, as_json, parse_json
from kstore.core.model.limits import MAX_JSON_BYTES, MIB
from kstore.core.model.source_notes import WITHDRAWALS, parse_note_name
from kstore.core.ranking.rows import Placement
from kstore.core.storage.entries import Blob, Entry, check_blob_size
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.storage.transaction import Outcome, Transaction
from kstore.core.system.disk import read_stream, reading

_Place = Callable[[Snapshot, list[str], int], tuple[Placement, ...]]
"""Says where runs stand, given their digests and the id of the last group that is not new."""

_MOST_PLACED_RUNS = 20
_MOST_ERRORS = 50_000

BlobSource: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes]"
BlobSources: TypeAlias = "BlobSource | Iterable[BlobSources]"

_PRIVATE_KEY_START = rb"(?:\xef\xbb\xbf)?\s*-----BEGIN [A-Z ]*PRIVATE KEY-----"


@attrs.frozen(kw_only=True)
class Added:
    """What an `add` did. The counts are of distinct objects, so each edition counts once."""

    added: int
    """The number of objects that the store did not have."""
    existing: int
    """The number of objects that the store had already."""
    variants: int = 0
    """The number of added manifests that gave a known digest other metadata."""
    sources: int = 0
    """The number of new credit notices of data sources, which `added` leaves out."""
    purged: int = 0
    """The number of objects that were left out because a maintainer has purged them."""
    ignored_retractions: tuple[str, ...] = ()
    """The runs that a catalog export withdraws, to no effect since a runner has measured them."""
    ignored_supersessions: tuple[str, ...] = ()
    """The runs that a catalog export marks as replacing a run whose row was not given."""
    placements: tuple[Placement, ...] = ()
    """The group and the rank of each run, if at most 20 runs were given."""
    _packed_digests: bytes = attrs.field(default=b"", repr=False)

    @cached_property
    def digests(self) -> list[str]:
        """The digests of the added and the existing objects, in the order given.

        Of a run that was given together with its parts, the run comes first.
        """
        packed = self._packed_digests
        starts = range(0, len(packed), HASH_BYTES)
        return [digest_text(packed[start : start + HASH_BYTES]) for start in starts]

    def __json__(self) -> JsonObject:
        members = ("added", "existing", "variants", "sources", "purged", "placements")
        return {
            **{name: as_json(getattr(self, name)) for name in members},
            "ignoredRetractions": list(self.ignored_retractions),
            "ignoredSupersessions": list(self.ignored_supersessions),
        }


def add(repository: Repository, sources: Iterable[Source], place: _Place, dry_run: bool) -> Added:
    """Stores all that the sources hold, or nothing if any of it is invalid.

    `place` is asked once all is written, but inside the transaction, so that it also sees a dry
    run.
    """

    def write(transaction: Transaction) -> Added:
        tally = _Tally()
        parcels = inputs.parcels(repository.workers, repository.progress, compress=True)
        for entries, block, stored in parcels:
            if block:
                tally.count(entries, transaction.add_block(block, [stored], entries))
            else:
                tally.count(entries, transaction.add(entries))
        return tally.result(transaction, place)

    with Inputs(sources) as inputs:
        return repository.write(write, dry_run=dry_run)


class _Tally:
    """Counts what a transaction made of each entry, without keeping the entries."""

    def __init__(self) -> None:
        self._added = self._sources = self._purged = 0
        self._digests = bytearray()
        self._runs: dict[bytes, None] = {}
        self._corrected: dict[str, dict[str, None]] = defaultdict(dict)

    def count(self, entries: list[Entry], outcomes: list[Outcome]) -> None:
        added, repeated, purged = Outcome.ADDED, Outcome.REPEATED, Outcome.PURGED
        for entry, outcome in zip(entries, outcomes, strict=True):
            if outcome is purged:
                self._purged += 1
            elif entry.kind == "DataSource":
                note = parse_note_name(entry.name or "")
                if note is None:
                    self._sources += outcome is added
                elif note[1] != "artifact":
                    self._corrected[note[1]][note[0]] = None
            elif outcome is not repeated:
                self._added += outcome is added
                self._digests += entry.digest
                if entry.run is not None and len(self._runs) <= _MOST_PLACED_RUNS:
                    self._runs[entry.digest] = None

    def result(self, transaction: Transaction, place: _Place) -> Added:
        view = transaction.view()
        can_place = len(self._runs) <= _MOST_PLACED_RUNS and not view.damage()
        runs = list(map(digest_text, self._runs)) if can_place else []
        withdrawn = (view.runs.with_digest(d) for t in WITHDRAWALS for d in self._corrected[t])
        return Added(
            added=self._added,
            existing=len(self._digests) // HASH_BYTES - self._added,
            variants=transaction.editions,
            sources=self._sources,
            purged=self._purged,
            ignored_retractions=tuple(run.digest for run in withdrawn if run and run.is_measured),
            ignored_supersessions=tuple(self._corrected["supersedes"]),
            placements=place(view, runs, transaction.last_older_group),
            packed_digests=bytes(self._digests),
        )


def add_blobs(repository: Repository, sources: Iterable[BlobSources], dry_run: bool) -> Added:
    """Stores each file, stream or `bytes` as one blob, or none of them if one is refused."""
    with ExitStack() as cleanup:
        blobs = list(_blobs(sources, cleanup))
        outcomes = repository.write(lambda t: t.add_blobs(blobs), dry_run=dry_run)
    kept = (b.raw_digest for b, got in zip(blobs, outcomes, strict=True) if got != Outcome.PURGED)
    return Added(
        added=outcomes.count(Outcome.ADDED),
        existing=outcomes.count(Outcome.EXISTING),
        purged=outcomes.count(Outcome.PURGED),
        packed_digests=b"".join(kept),
    )


class BlobCopies:
    """Keeps copies of blobs in one temporary file, which lasts as long as `cleanup`."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self._lock = cleanup, threading.Lock()

    def of(self, sources: Iterable[BlobSources]) -> list[Blob]:
        """Makes the checks of `add_blobs`, and returns blobs that no longer need their sources."""
        with self._lock, ExitStack() as streams, reading("the temporary folder"):
            return list(map(self._copy, _blobs(sources, streams)))

    @cached_property
    def _spool(self) -> IO[bytes]:
        return _spool(self._cleanup)

    def _copy(self, blob: Blob) -> Blob:
        start = self._spool.seek(0, os.SEEK_END)
        for chunk in blob.chunks():
            self._spool.write(chunk)
        return blob._replace(read=partial(read_stream, self._read, start, start + blob.size))

    def _read(self, offset: int, length: int) -> bytes:
        self._spool.seek(offset)
        return self._spool.read(length)


def _spool(cleanup: ExitStack) -> IO[bytes]:
    from tempfile import SpooledTemporaryFile

    return cleanup.enter_context(SpooledTemporaryFile(16 * MIB))


def _blobs(sources: Iterable[BlobSources], cleanup: ExitStack) -> Iterator[Blob]:
    for given in walk(sources, None, is_value=lambda source: False):
        assert not isinstance(given, GivenValue)
        blob = _file_blob(given) if isinstance(given, GivenFile) else _stream_blob(given, cleanup)
        refuse_private_key(next(iter(blob.read()), b""), blob.label)
        yield blob


def refuse_private_key(start: bytes, label: str) -> None:
    """A wide `*` can catch a key file, and whoever has pulled it keeps it."""
    if re.match(_PRIVATE_KEY_START, start):
        raise InputError(
            f"{label} is a private key, and nothing in a store is secret; leave it out"
        )


def _file_blob(given: GivenFile) -> Blob:
    check_blob_size(given.size, given.path)

    def read() -> Iterator[bytes]:
        with reading(given.path), Path(given.path).open("rb") as file:
            yield from _chunks(file)

    return Blob.scan(read, given.path)


def _stream_blob(given: GivenStream, cleanup: ExitStack) -> Blob:
    """Copies a stream to a temporary file, which lasts as long as `cleanup`."""
    stream, label = given
    spool = _spool(cleanup)
    with reading(label):
        for chunk in _chunks(stream):
            spool.write(chunk)
            check_blob_size(spool.tell(), label)

    def read() -> Iterator[bytes]:
        spool.seek(0)
        return _chunks(spool)

    return Blob.scan(read, label)


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, MIB), b"")


@attrs.frozen
class Validation:
    """What `validate` found in its sources."""

    errors: tuple[Problem, ...]
    """Each fault, with its file, line and field."""
    valid: int
    """The number of manifests and statements that passed."""

    @property
    def ok(self) -> bool:
        """True if there is no error."""
        return not self.errors


def validate(sources: Iterable[Source], workers: int) -> Validation:
    """Makes the checks of `add`, and collects the errors rather than raise the first ones."""
    errors: list[Problem] = []
    valid = 0
    with Inputs(sources) as inputs:
        for checked in inputs.check(_MOST_ERRORS, workers):
            errors += checked.problems
            valid += sum(len(parcel.entries) for parcel in checked.parcels)
            if len(errors) >= _MOST_ERRORS:
                errors.append(Problem(None, None, "", f"stopped after {len(errors):,} errors"))
                break
    return Validation(tuple(errors), valid)


@attrs.frozen
class Digested:
    """A manifest or a statement that `digest` has read."""

    digest: str
    """The digest, as `sha256:` and 64 hex digits."""
    kind: str
    """The manifest's `kind`, or `Statement`."""
    name: str | None
    """The manifest's `metadata.name`. A statement has none."""


def digest(sources: Iterable[Source], workers: int) -> list[Digested]:
    """Returns the digest of each distinct manifest and statement, in the order given."""
    found: dict[bytes, Digested] = {}
    with Inputs(sources) as inputs:
        for entries, _, _ in inputs.parcels(workers):
            found.update({e.id: Digested(digest_text(e.digest), e.kind, e.name) for e in entries})
    return list(found.values())


def canon(source: "BlobSource | Mapping[str, Any] | Sequence[Any]") -> bytes:
    """Returns the canonical JSON of a value, or of the JSON text in a file, bytes or a stream."""
    is_file = isinstance(source, str | os.PathLike | bytes | bytearray | memoryview)
    if not is_file and not hasattr(source, "read"):
        return canonical_json(source)
    # A stream that the walk has opened stays open only while the walk is alive.
    sources = walk(source, None)
    given = next(sources)
    if isinstance(given, GivenStream):
        return _canonical_file(*given)
    with reading(given[0]), Path(given[0]).open("rb") as file:
        return _canonical_file(file, given[0])


def _canonical_file(stream: IO[bytes], label: str) -> bytes:
    data = join_within(utf8_chunks(stream, label), label, MAX_JSON_BYTES)
    try:
        return canonical_json(parse_json(data))
    except FaultyValueError as error:
        piece = Piece(label, Syntax.JSON, 1, data)
        raise InvalidInputError(locate_json_faults(error.faults, piece)) from None
