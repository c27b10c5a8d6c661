"""`bundle` writes a store, or the runs that a query selects and all they need, as one file."""

from collections.abc import Sequence
from pathlib import Path

import attrs

from kstore.core.evidence.authority import AUTHORITY_STATEMENTS
from kstore.core.model.errors import InputError, NotFoundError
from kstore.core.model.kinds import BLOB, STATEMENT, artifacts
from kstore.core.model.other_kinds import mentioned_digests
from kstore.core.model.statement import StatementType
from kstore.core.queries.export import matching_digests, with_references
from kstore.core.storage.files import LocalFiles, system_errors, write_stream
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.sync.mirror_writer import outgoing_packs
from kstore.core.sync.transports.bundle import MAGIC, bundle_chunks

_ALWAYS_BUNDLED = (*AUTHORITY_STATEMENTS, StatementType.PURGE)


@attrs.frozen(kw_only=True)
class Bundled:
    """The file that `Store.bundle` wrote, with its number of objects and its size."""

    path: Path
    objects: int
    bytes: int


def write_bundle(repository: Repository, path: Path, terms: Sequence[str]) -> Bundled:
    wanted = repository.read(
        lambda view: _selection(view, terms) if terms else view.objects.all_ids()
    )
    total = len(wanted)
    with system_errors(str(path)):
        _refuse_to_destroy(path)
        files = LocalFiles(path.parent)
        files.make_folder("")
        packs = ((out.pack, out.content) for out in outgoing_packs(repository, wanted))
        write_stream(files, path.name, bundle_chunks(packs))
        return Bundled(path=path, objects=total, bytes=path.stat().st_size)


def _refuse_to_destroy(path: Path) -> None:
    if "\0" in str(path):
        raise InputError("a file's name cannot hold a NUL character")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) in (MAGIC, b""):
                return
    if path.exists():
        raise InputError(f"{path} exists and is not a bundle; choose another name")


def _selection(view: Snapshot, terms: Sequence[str]) -> set[bytes]:
    """Named refs are left out, since a part of a ref's log would pass for the whole of it."""
    waiting = set(matching_digests(view, terms))
    if not waiting:
        raise NotFoundError("nothing matches these terms, so no bundle was written")
    reached: set[str] = set()
    ids: set[bytes] = set()
    blobs: set[str] = set()
    signed = {s.digest for name in _ALWAYS_BUNDLED for s in view.statements.of_type(name)}
    while waiting:
        reached |= waiting
        manifests = [found for found in with_references(view, waiting) if found.id not in ids]
        waiting = set()
        for stored in manifests:
            ids.add(stored.id)
            manifest = view.parsed(stored)
            mentioned = mentioned_digests(manifest)
            blobs.update(artifacts(manifest).values(), mentioned)
            signed |= mentioned
            for statement in view.statements.mentioning(stored.digest):
                if statement.type != StatementType.REF:
                    signed.add(statement.digest)
                    waiting |= statement.mentions - reached - {stored.digest}
    for kind, digests in ((STATEMENT, signed), (BLOB, blobs)):
        ids.update(o.id for digest in digests for o in view.objects.with_digest(digest, kind))
    return ids
