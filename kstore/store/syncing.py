"""Remotes, mirrors and seals.

A remote is a name, a store's folder, `http(s)://...`, `s3://bucket/prefix` or a bundle file.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kstore.model.progress import Progress
from kstore.store.base import StoreBase, StrPath, flattened

if TYPE_CHECKING:
    from datetime import timedelta

    from kstore.evidence.keys import PrivateKeySource, PublicKeySource
    from kstore.sync.bundling import Bundled
    from kstore.sync.remotes import Remote
    from kstore.sync.results import Pulled, Pushed
    from kstore.sync.seals.sealing import Sealed
    from kstore.sync.signers import UntrustedKey


class Syncing(StoreBase):
    cloned: Pulled | None = None
    """What the first pull brought, on the `Store` that `clone` returns."""

    def remote_add(self, name: str, url: StrPath, *, sealed: bool = False) -> Remote:
        """Names a mirror, without contacting it. With `sealed`, every pull demands a seal."""
        from kstore.sync.remotes import changing_remotes

        with changing_remotes(self._repository) as remotes:
            remotes.add(name, url)
            if sealed:
                remotes.demand_seals(remotes.urls[name])
            return remotes.named(name)

    def remote_list(self) -> list[Remote]:
        from kstore.sync.remotes import read_remotes

        remotes = read_remotes(self._repository)
        return [remotes.named(name) for name in sorted(remotes.urls)]

    def remote_remove(self, name: str) -> Remote:
        """Forgets a name, and what was remembered of its mirror. No object is removed."""
        from kstore.sync.mirror_state import forget_mirror
        from kstore.sync.remotes import changing_remotes

        with changing_remotes(self._repository) as remotes:
            removed = remotes.remove(name)
            if removed.url not in remotes.urls.values():
                forget_mirror(self._repository.files, removed.url)
            return removed

    @classmethod
    def clone(
        cls,
        remote: StrPath,
        path: StrPath,
        *,
        trust: PublicKeySource | Iterable[PublicKeySource] | None = None,
        sealed: bool = False,
        workers: int = 0,
        progress: Progress | None = None,
    ) -> Self:
        """Makes the new or empty folder `path` a store with `remote` as `origin`, and pulls.

        `trust` gives the roots to pin.
        """
        from kstore.sync.cloning import pin_roots, room_for_clone
        from kstore.sync.remotes import ORIGIN

        with room_for_clone(Path(path)):
            store = cls.init(path, workers=workers, progress=progress)
            try:
                pin_roots(store._repository, trust)
                store.cloned = store.pull(store.remote_add(ORIGIN, remote).name, sealed=sealed)
            except BaseException:
                store.close()
                raise
        return store

    def untrusted_keys(self) -> list[UntrustedKey]:
        """The keys that have signed grants, corrections, refs or seals, and are not roots here."""
        from kstore.sync.signers import untrusted_keys

        return self._repository.read(untrusted_keys)

    def pull(
        self, remote: StrPath | None = None, *, sealed: bool = False, dry_run: bool = False
    ) -> Pulled:
        """Adds the objects that a mirror has and this store lacks, each checked as by `add`.

        If some are refused, the rest are kept and `IncompletePullError` is raised. `sealed` admits
        exactly what the mirror's seals cover, and is remembered for that mirror.
        """
        from kstore.sync.pull import pull
        from kstore.sync.remotes import read_remotes
        from kstore.sync.transports import open_transport

        remotes = read_remotes(self._repository)
        url = remotes.resolve(remote)
        with open_transport(url) as transport:
            sealed = sealed or url in remotes.seals
            return pull(self._repository, transport, sealed=sealed, dry_run=dry_run)

    def push(
        self, remote: StrPath | None = None, *, dry_run: bool = False, token: str | None = None
    ) -> Pushed:
        """Gives a mirror the objects that it lacks, and makes the mirror if there is none.

        `token` is for `kstore serve`. By default it comes from KSTORE_TOKEN.
        """
        from kstore.sync.push import push
        from kstore.sync.remotes import read_remotes
        from kstore.sync.transports import open_transport

        with open_transport(read_remotes(self._repository).resolve(remote), token) as transport:
            return push(self._repository, transport, dry_run=dry_run)

    def bundle(self, path: StrPath, *terms: str | Iterable[str]) -> Bundled:
        """Writes the store as one file; given query terms, only what those runs need to verify."""
        from kstore.sync.bundling import write_bundle

        return write_bundle(self._repository, Path(path), flattened(terms))

    def seal(self, key: PrivateKeySource, *, expires: str | timedelta = "30d") -> Sealed:
        """As a root, signs for all that the store holds."""
        from kstore.evidence.keys import load_private_key
        from kstore.sync.seals.sealing import seal

        return seal(self._repository, load_private_key(key), expires)
