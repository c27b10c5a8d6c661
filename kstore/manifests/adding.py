"""Adds manifests, envelopes and blobs to a store."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

import attrs

from kstore.manifests.sources import Inputs, Source
from kstore.model.as_json import as_json
from kstore.model.digests import HASH_BYTES, digest_text
from kstore.model.json_values import JsonObject
from kstore.model.source_notes import parse_note_name
from kstore.queries.placement import Placement, placements
from kstore.storage.entry import Entry
from kstore.storage.repository import Repository
from kstore.storage.transaction import Outcome, Transaction

if TYPE_CHECKING:
    from kstore.manifests.blobs import BlobSources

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
    from kstore.manifests.blobs import load_blobs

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
