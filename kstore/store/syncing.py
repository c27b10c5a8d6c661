"""These methods work with remotes, mirrors and seals.

A remote is a name, a store's folder, `http(s)://...`, `s3://bucket/prefix`, `git+URL` or a bundle.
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
    from kstore.maintenance.mirrors.unlisted import RemoteCollected
    from kstore.maintenance.mirrors.verification import RemoteVerification
    from kstore.sync.bundling import Bundled
    from kstore.sync.remotes import Remote
    from kstore.sync.results import Pulled, Pushed
    from kstore.sync.seals.sealing import Sealed
    from kstore.sync.signers import UntrustedKey
    from kstore.sync.transports.base import Transport
    from kstore.system.workspace import Workspace


class Syncing(StoreBase):
    cloned: Pulled | None = None
    """On the `Store` that `clone` returns, this says what the first pull brought."""

    @property
    def is_partial(self) -> bool:
        """Tells whether only recent results were pulled, so ranks and records may be wrong."""
        from kstore.storage.partial import partial_mirrors

        return bool(partial_mirrors(self._repository))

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
        recent: int | None = None,
        project: str | None = None,
        workers: int = 0,
        progress: Progress | None = None,
    ) -> Self:
        """Makes the new or empty folder `path` a store with `remote` as `origin`, and pulls.

        `trust` gives the roots to pin. The other options are those of `pull`.
        """
        from kstore.sync.cloning import pin_roots, room_for_clone
        from kstore.sync.remotes import ORIGIN

        with room_for_clone(Path(path)):
            store = cls.init(path, workers=workers, progress=progress)
            try:
                pin_roots(store._repository, trust)
                store.remote_add(ORIGIN, remote)
                store.cloned = store.pull(sealed=sealed, recent=recent, project=project)
            except BaseException:
                store.close()
                raise
        return store

    def untrusted_keys(self) -> list[UntrustedKey]:
        """Lists the keys that have signed as maintainers, and are not roots here."""
        from kstore.sync.signers import untrusted_keys

        return self._repository.read(untrusted_keys)

    def pull(
        self,
        remote: StrPath | None = None,
        *,
        sealed: bool = False,
        dry_run: bool = False,
        recent: int | None = None,
        project: str | None = None,
        checkout: StrPath | Workspace | None = None,
    ) -> Pulled:
        """Adds the objects that a mirror has and this store lacks, each checked as by `add`.

        If some are refused, the rest are kept and `IncompletePullError` is raised. `sealed` admits
        exactly what the mirror's seals cover, and is remembered for that mirror.

        `recent` takes only that many revisions of each testbed, of one `project` or of all, and
        leaves the store partial. They are counted back from the newest, and also from the base of
        the commit in the git `checkout`, which by default is the current folder's.
        """
        from kstore.sync.plan import Recent
        from kstore.sync.pull import pull

        scope = Recent.of(recent, project, checkout)
        with self._transport(remote) as transport:
            return pull(self._repository, transport, sealed=sealed, recent=scope, dry_run=dry_run)

    def push(
        self, remote: StrPath | None = None, *, dry_run: bool = False, token: str | None = None
    ) -> Pushed:
        """Gives a mirror the objects that it lacks, and makes the mirror if there is none.

        `token` is for `kstore serve`. By default it comes from KSTORE_TOKEN.
        """
        from kstore.sync.push import push

        with self._transport(remote, token) as transport:
            return push(self._repository, transport, dry_run=dry_run)

    def verify_remote(
        self,
        remote: StrPath | None = None,
        *,
        repair: bool = False,
        accept_loss: bool = False,
        token: str | None = None,
    ) -> RemoteVerification:
        """Reads all of a mirror and checks it. With `repair`, it is mended from this store.

        A pack whose objects cannot all be recovered is replaced only with `accept_loss`.
        """
        from kstore.maintenance.mirrors.repair import verify_remote

        with self._transport(remote, token) as transport:
            return verify_remote(self._repository, transport, repair, accept_loss)

    def gc_remote(self, remote: StrPath | None = None) -> RemoteCollected:
        """Deletes a mirror's unlisted packs that are a day old and hold nothing that it lacks."""
        from kstore.maintenance.mirrors.unlisted import collect_remote

        with self._transport(remote) as transport:
            return collect_remote(self._repository, transport)

    def bundle(self, path: StrPath, *terms: str | Iterable[str]) -> Bundled:
        """Writes the store as one file; given query terms, only what those runs need to verify."""
        from kstore.sync.bundling import write_bundle

        return write_bundle(self._repository, Path(path), flattened(terms))

    def seal(self, key: PrivateKeySource, *, expires: str | timedelta = "30d") -> Sealed:
        """As a root, signs for all that the store holds."""
        from kstore.evidence.keys import load_private_key
        from kstore.sync.seals.sealing import seal

        return seal(self._repository, load_private_key(key), expires)

    def _transport(self, remote: StrPath | None, token: str | None = None) -> Transport:
        from kstore.sync.remotes import read_remotes
        from kstore.sync.transports import open_transport

        return open_transport(read_remotes(self._repository).resolve(remote), token)
