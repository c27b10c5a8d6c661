"""Checking, repairing and tidying a store."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

from kstore.model.errors import InputError
from kstore.store.base import StoreBase, StrPath

if TYPE_CHECKING:
    from kstore.evidence.run_verification import RunVerification
    from kstore.maintenance.collection import Collected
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
        if repair and (run is not None or quick):
            raise InputError(
                "a repair checks the whole store in full; it takes no run and is not quick"
            )
        if not repair and (remote is not None or accept_loss):
            raise InputError("a remote and accept_loss belong to a repair; give repair=True")
        if run is not None:
            return self._verify_run(run, require)
        if require is not None:
            raise InputError("a required level applies to one run; name the run")
        from kstore.maintenance.verification import verify_store

        if not repair:
            return verify_store(self._repository, quick)
        from kstore.maintenance.repair import RepairedVerification

        repaired = self.repair(remote, accept_loss=accept_loss)
        return RepairedVerification.of(verify_store(self._repository, quick), repaired)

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

    def _verify_run(self, run: str, require: str | None) -> RunVerification:
        from kstore.evidence.run_verification import verify_run
        from kstore.queries.resolve import resolve_run
        from kstore.rules.levels import level_named

        level = None if require is None else level_named(require)
        return self._repository.read(
            lambda view: verify_run(view, resolve_run(view, run), level), whole=False
        )
