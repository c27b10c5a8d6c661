"""Checks, repairs, tidies and purges a store."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, overload

from kstore.store.base import StoreBase, StrPath, flattened

if TYPE_CHECKING:
    from kstore.evidence.keys import PrivateKeySource
    from kstore.evidence.run_verification import RunVerification
    from kstore.maintenance.collection import Collected
    from kstore.maintenance.purge import Purge
    from kstore.maintenance.repair import Repaired, RepairedVerification
    from kstore.maintenance.verification import Verification


class Maintaining(StoreBase):
    @overload
    def verify(self, run: None = None, *, quick: bool = False) -> Verification: ...

    @overload
    def verify(
        self, *, repair: Literal[True], remote: StrPath | None = None, accept_loss: bool = False
    ) -> RepairedVerification: ...

    @overload
    def verify(self, run: str, *, require: str | None = None) -> RunVerification: ...

    def verify(
        self,
        run: str | None = None,
        *,
        quick: bool = False,
        require: str | None = None,
        repair: bool = False,
        remote: StrPath | None = None,
        accept_loss: bool = False,
    ) -> Verification | RunVerification:
        """Checks the whole store, with `quick` only its hashes; or follows a run to a root.

        What is wrong is returned, not raised. `require` is the level that the run must reach.
        With `repair`, the method of that name is given `remote` and `accept_loss` first.
        """
        from kstore.maintenance.verifying import verify

        return verify(
            self._repository,
            run,
            quick=quick,
            require=require,
            repair=repair,
            remote=remote,
            accept_loss=accept_loss,
        )

    def repair(self, remote: StrPath | None = None, *, accept_loss: bool = False) -> Repaired:
        """Rewrites damaged packs with what can be salvaged or fetched, and rebuilds a lost head.

        A pack with objects that cannot be recovered is left as it is, unless `accept_loss` is set.
        """
        from kstore.maintenance.repair import repair

        return repair(self._repository, remote, accept_loss)

    def gc(self) -> Collected:
        """Merges packs, and removes what crashes left behind. No object is ever dropped."""
        from kstore.maintenance.collection import collect

        return collect(self._repository)

    def purge(
        self,
        *revs: str | Iterable[str],
        reason: str | None = None,
        key: PrivateKeySource | None = None,
        matching: str | Iterable[str] = (),
        containing: str | None = None,
        variants: str | Iterable[str] = (),
        keep_files: bool = False,
        dry_run: bool = False,
    ) -> Purge:
        """As a root, removes objects for good. A dry run needs no reason or key.

        It takes the `revs`, the runs `matching` all terms, every object `containing` a text, and
        single `variants` by their ids. Unless `keep_files` is set, the blobs that only these
        manifests name go too.
        """
        from kstore.maintenance.purge import purge
        from kstore.maintenance.purge_plan import PurgeRequest

        request = PurgeRequest(
            flattened(revs), flattened([matching]), flattened([variants]), containing, keep_files
        )
        return purge(self._repository, request, reason, key, dry_run)
