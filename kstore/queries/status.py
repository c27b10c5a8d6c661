"""`status`: what a store holds."""

import attrs
from blake3 import blake3

from kstore.model.kinds import BLOB, RUN_KINDS, STATEMENT
from kstore.storage.partial import partial_mirrors
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class Status:
    manifests: int
    """This is how many distinct manifest digests there are, without the sources' notices."""
    variants: int
    """This is how many further variants those digests have."""
    runs: int
    groups: int
    sources: int
    statements: int
    blobs: int
    kinds: dict[str, int]
    roots: int
    packs: int
    bytes: int
    """This is the size of the packs."""
    fingerprint: str
    """Two stores have the same fingerprint exactly when they hold the same objects."""
    partial: bool = False
    """This tells whether a pull has taken only the recent results of a mirror."""


def store_status(repository: Repository) -> Status:
    return attrs.evolve(repository.read(status), partial=bool(partial_mirrors(repository)))


def status(view: Snapshot) -> Status:
    kinds, variants = view.objects.count_by_kind()
    sources, statements, blobs = (kinds.pop(kind, 0) for kind in ("DataSource", STATEMENT, BLOB))
    fingerprint = blake3()
    for object_id in view.objects.sorted_ids():
        fingerprint.update(object_id)
    return Status(
        manifests=sum(kinds.values()),
        variants=variants,
        runs=sum(kinds.get(kind, 0) for kind in RUN_KINDS),
        groups=view.groups.count(),
        sources=sources,
        statements=statements,
        blobs=blobs,
        kinds=kinds,
        roots=len(view.roots),
        packs=len(view.head.packs),
        bytes=sum(pack.size for pack in view.head.packs),
        fingerprint="blake3:" + fingerprint.hexdigest(),
    )
