"""Gives out stored bytes: the manifests that a query selects for `export`, an object for `cat`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO

from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import (
    BLOB,
    RUN_KINDS,
    STATEMENT,
    artifacts,
    identity_bytes,
    references,
)
from kstore.core.model.limits import MIB
from kstore.core.model.other_kinds import mentioned_digests
from kstore.core.model.source_notes import WITHDRAWALS, note_name
from kstore.core.model.terms import parse_query, wants_runs
from kstore.core.queries.names import resolve_object
from kstore.core.queries.provenance import data_sources, source_notices
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_PAGE = 5000


def exported_lines(repository: Repository, terms: Sequence[str]) -> Iterator[bytes]:
    """Returns stored manifests in order of arrival. No lock is held between pages."""
    if not terms:
        return _everything(repository)
    ids = repository.read(
        lambda view: [o.id for o in with_references(view, matching_digests(view, terms))]
    )
    return _selected(repository, ids)


def _everything(repository: Repository) -> Iterator[bytes]:
    """Pages by object id, since an index that is rebuilt meanwhile has other numbers."""
    last_id: bytes | None = None

    def page(view: Snapshot) -> tuple[list[bytes], bytes | None]:
        seq = view.objects.with_ids([last_id])[last_id].seq if last_id else 0
        found = view.objects.manifests_after(seq, _PAGE)
        return [view.data(stored) for stored in found], found[-1].id if found else None

    while True:
        lines, last_id = repository.read(page)
        if last_id is None:
            return
        yield from lines


def _selected(repository: Repository, ids: list[bytes]) -> Iterator[bytes]:
    def page(wanted: list[bytes], view: Snapshot) -> list[bytes]:
        return [view.data(stored) for stored in sorted(view.objects.with_ids(wanted).values())]

    for start in range(0, len(ids), _PAGE):
        yield from repository.read(partial(page, ids[start : start + _PAGE]))


def matching_digests(view: Snapshot, terms: Iterable[str]) -> list[str]:
    """Lists the digests of the runs, or other manifests, that match a query's terms."""
    query = parse_query(terms)
    if wants_runs(query):
        return [run.digest for run in view.search.matching_runs(query, -1)]
    return [stored.digest for stored in view.search.matching_manifests(query, -1)]


def with_references(view: Snapshot, digests: Iterable[str]) -> list[StoredObject]:
    """Finds every edition of the manifests, of what they refer to and of the notes on them."""
    found: list[StoredObject] = []
    wanted, seen = set(digests), set()
    while wanted:
        seen |= wanted
        present = filter(None, (view.objects.shown_edition(digest) for digest in wanted))
        wanted = set()
        # In order of arrival, so that each block is expanded once.
        for stored in sorted(present):
            manifest = view.parsed(stored)
            found += view.objects.with_digest(stored.digest, stored.kind)
            wanted.update(references(manifest).values(), mentioned_digests(manifest))
            wanted.update(notice.digest for notice in source_notices(view, manifest))
            wanted.update(note.digest for note in _notes(view, stored, manifest))
        wanted -= seen
    return sorted(found)


def _notes(view: Snapshot, stored: StoredObject, manifest: JsonObject) -> Iterator[StoredObject]:
    """Returns what a catalog export said about a run, or about a manifest's files."""
    names = [note_name(digest, "artifact") for digest in artifacts(manifest).values()]
    if stored.kind in RUN_KINDS:
        names += [note_name(stored.digest, topic) for topic in (*WITHDRAWALS, "supersedes")]
    return (o for name in names for o in data_sources(view, name))


def hashed_chunks(repository: Repository, rev: str) -> Iterator[bytes]:
    """Returns in pieces the bytes that an object's digest covers, once they are checked."""

    def read(view: Snapshot) -> Iterator[bytes]:
        stored = resolve_object(view, rev)
        if stored.kind == BLOB:
            # Damage shows only at a blob's end.
            return spooled(view.blob_chunks(stored))
        data = view.data(stored)
        return iter([data if stored.kind == STATEMENT else identity_bytes(data)])

    return repository.read(read, whole=False)


def spooled(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Takes all the chunks now, into a temporary file, so that a slow reader holds nothing up."""
    from tempfile import SpooledTemporaryFile

    copy = SpooledTemporaryFile(16 * MIB)  # noqa: SIM115
    try:
        for chunk in chunks:
            copy.write(chunk)
    except BaseException:
        copy.close()
        raise
    return _drained(copy)


def _drained(copy: IO[bytes]) -> Iterator[bytes]:
    with copy:
        copy.seek(0)
        yield from iter(partial(copy.read, MIB), b"")
