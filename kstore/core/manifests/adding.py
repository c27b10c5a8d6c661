"""Adds manifests, envelopes and blobs to a store."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeAlias

import attrs

from kstore.core.manifests.checks import locate_json_faults
from kstore.core.manifests.files import GivenFile, GivenStream, join_within, utf8_chunks, walk
from kstore.core.manifests.pieces import Piece, Syntax
from kstore.core.manifests.sources import Inputs, Source
from kstore.core.model.canonical import canonical_json
from kstore.core.model.digests import HASH_BYTES, digest_text
from kstore.core.model.errors import FaultyValueError, InputError, InvalidInputError, Problem
from kstore.core.model.json_values import JsonObject, as_json, parse_json
from kstore.core.model.kinds import parse_note_name
from kstore.core.model.limits import MAX_JSON_BYTES, MIB
from kstore.core.queries.diff import Placement, placements
from kstore.core.storage.entries import Blob, Entry, check_blob_size
from kstore.core.storage.repository import Repository
from kstore.core.storage.transaction import Outcome, Transaction
from kstore.core.system.disk import reading

_MOST_PLACED_RUNS = 20


@attrs.frozen(kw_only=True)
class Added:
    """Counts are of distinct objects, so a digest counts once for each of its variants."""

    added: int
    existing: int
    variants: int = 0
    """This says how many of the added manifests gave a known digest other metadata."""
    sources: int = 0
    """This counts new credit notices of data sources, which `added` leaves out."""
    purged: int = 0
    """This says how many objects were left out because a maintainer has purged them."""
    ignored_retractions: tuple[str, ...] = ()
    """These are the runs that an export marks as retracted.

    Only a maintainer's signature retracts.
    """
    ignored_supersessions: tuple[str, ...] = ()
    """These are the runs that an export marks as replacing another, to no effect."""
    placements: tuple[Placement, ...] = ()
    """This says where the runs landed, if there were at most 20."""
    _packed_digests: bytes = attrs.field(default=b"", repr=False)

    @cached_property
    def digests(self) -> list[str]:
        """Lists the added and the existing, in the order given. A record's run comes first."""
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


def add(repository: Repository, sources: Iterable[Source], dry_run: bool) -> Added:
    def work(transaction: Transaction) -> Added:
        tally = _Tally()
        batches = inputs.batches(repository.workers, repository.progress, compress=True)
        for entries, block, stored in batches:
            outcomes = (
                transaction.add_block(block, [stored], entries)
                if block
                else transaction.add(entries)
            )
            tally.count(entries, outcomes)
        return tally.result(transaction)

    with Inputs(sources) as inputs:
        return repository.write(work, dry_run=dry_run)


def add_blobs(repository: Repository, sources: Iterable["BlobSources"], dry_run: bool) -> Added:

    with ExitStack() as cleanup:
        blobs = list(load_blobs(sources, cleanup))
        outcomes = repository.write(lambda t: list(map(t.add_blob, blobs)), dry_run=dry_run)
    kept = (b.raw_digest for b, got in zip(blobs, outcomes, strict=True) if got != Outcome.PURGED)
    return Added(
        added=outcomes.count(Outcome.ADDED),
        existing=outcomes.count(Outcome.EXISTING),
        purged=outcomes.count(Outcome.PURGED),
        packed_digests=b"".join(kept),
    )


class _Tally:
    def __init__(self) -> None:
        self._added = self._sources = self._purged = 0
        self._digests = bytearray()
        self._runs: dict[bytes, None] = {}
        self._corrected: dict[str, dict[str, None]] = {"retracted": {}, "supersedes": {}}

    def count(self, entries: list[Entry], outcomes: list[Outcome]) -> None:
        added, repeated, purged = Outcome.ADDED, Outcome.REPEATED, Outcome.PURGED
        for entry, outcome in zip(entries, outcomes, strict=True):
            if outcome is purged:
                self._purged += 1
            elif entry.kind == "DataSource":
                note = parse_note_name(entry.name or "")
                if note is None:
                    self._sources += outcome is added
                elif note[1] in self._corrected:
                    self._corrected[note[1]][note[0]] = None
            elif outcome is not repeated:
                self._added += outcome is added
                self._digests += entry.digest
                if entry.run is not None and len(self._runs) <= _MOST_PLACED_RUNS:
                    self._runs[entry.digest] = None

    def result(self, transaction: Transaction) -> Added:
        view = transaction.view()
        can_place = len(self._runs) <= _MOST_PLACED_RUNS and not view.damage()
        runs = list(map(digest_text, self._runs)) if can_place else []
        return Added(
            added=self._added,
            existing=len(self._digests) // HASH_BYTES - self._added,
            variants=transaction.variants,
            sources=self._sources,
            purged=self._purged,
            ignored_retractions=tuple(self._corrected["retracted"]),
            ignored_supersessions=tuple(self._corrected["supersedes"]),
            placements=placements(view, runs, transaction.last_older_group),
            packed_digests=bytes(self._digests),
        )


# Blobs from paths, bytes and streams.


BlobSource: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes]"
BlobSources: TypeAlias = "BlobSource | Iterable[BlobSources]"

_PRIVATE_KEY_START = rb"(?:\xef\xbb\xbf)?\s*-----BEGIN [A-Z ]*PRIVATE KEY-----"


def load_blobs(sources: Iterable[BlobSources], cleanup: ExitStack) -> Iterator[Blob]:
    """A stream is copied to a temporary file, which lasts as long as `cleanup`."""
    for given in walk(sources, None, is_value=lambda source: False):
        if isinstance(given, GivenFile):
            yield _unless_secret(_from_file(given))
        elif isinstance(given, GivenStream):
            yield _unless_secret(_spooled(*given, cleanup))


def _unless_secret(blob: Blob) -> Blob:
    """A wide `*` can catch a key file, and whoever has pulled it keeps it."""
    if re.match(_PRIVATE_KEY_START, next(iter(blob.read()), b"")):
        raise InputError(
            f"{blob.label} is a private key, and nothing in a store is secret; leave it out"
        )
    return blob


def _from_file(given: GivenFile) -> Blob:
    path, label = Path(given.path), given.path
    check_blob_size(given.size, label)

    def read() -> Iterator[bytes]:
        with reading(label), path.open("rb") as file:
            yield from _chunks(file)

    return Blob.scan(read, label)


def _spooled(stream: IO[bytes], label: str, cleanup: ExitStack) -> Blob:
    spool = cleanup.enter_context(SpooledTemporaryFile(16 * MIB))  # noqa: SIM115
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


# Implements `validate`, `digest` and `canon`, which need no store.


_MOST_ERRORS = 50_000


@attrs.frozen
class Validation:
    errors: tuple[Problem, ...]
    valid: int
    """This many manifests and statements passed."""

    @property
    def ok(self) -> bool:
        return not self.errors


@attrs.frozen
class Digested:
    digest: str
    kind: str
    name: str | None


def validate(sources: Iterable[Source], workers: int) -> Validation:
    errors: list[Problem] = []
    valid = 0
    with Inputs(sources) as inputs:
        for checked in inputs.check(_MOST_ERRORS, workers):
            errors += checked.problems
            valid += sum(len(batch.entries) for batch in checked.batches)
            if len(errors) >= _MOST_ERRORS:
                errors.append(Problem(None, None, "", f"stopped after {len(errors):,} errors"))
                break
    return Validation(tuple(errors), valid)


def digest(sources: Iterable[Source], workers: int) -> list[Digested]:
    found: dict[bytes, Digested] = {}
    with Inputs(sources) as inputs:
        for entries, _, _ in inputs.batches(workers):
            found.update({e.id: Digested(digest_text(e.digest), e.kind, e.name) for e in entries})
    return list(found.values())


def canon(source: str | os.PathLike[str] | bytes | IO[bytes] | Any) -> bytes:
    is_file = isinstance(source, str | os.PathLike | bytes | bytearray | memoryview)
    if not is_file and not hasattr(source, "read"):
        return canonical_json(source)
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
        raise InvalidInputError(locate_json_faults(error.faults, data, piece)) from None
