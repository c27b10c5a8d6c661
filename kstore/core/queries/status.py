"""Counts what a store holds, for `status`."""

import attrs
from blake3 import blake3

from kstore.core.model.kinds import BLOB, RUN_KINDS, STATEMENT
from kstore.core.storage.local import partial_mirrors
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class Status:
    """The totals of a store."""

    manifests: int
    """How many distinct manifest digests there are, without the sources' notices."""
    variants: int
    """How many further editions those digests have."""
    runs: int
    groups: int
    sources: int
    statements: int
    blobs: int
    kinds: dict[str, int]
    """The number of manifests of each kind."""
    roots: int
    packs: int
    bytes: int
    """The size of the packs."""
    fingerprint: str
    """A hash that two stores share exactly when they hold the same objects."""
    partial: bool = False
    """Whether a pull has taken only the recent results of a mirror."""


def store_status(repository: Repository) -> Status:
    """Counts a store's objects, and hashes their ids into its fingerprint."""
    return attrs.evolve(repository.read(_totals), partial=bool(partial_mirrors(repository)))


def _totals(view: Snapshot) -> Status:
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
