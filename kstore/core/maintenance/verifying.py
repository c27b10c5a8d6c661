"""Chooses, by the arguments of `verify`, between a run, the whole store and a repair."""

from typing import TYPE_CHECKING

from kstore.core.model.errors import InputError
from kstore.core.storage.repository import Repository

if TYPE_CHECKING:
    from kstore.core.evidence.run_verification import RunVerification
    from kstore.core.maintenance.verification import Verification
    from kstore.core.sync.remotes import Location


def verify(
    repository: Repository,
    run: str | None,
    *,
    quick: bool,
    require: str | None,
    repair: bool,
    remote: "Location | None",
    accept_loss: bool,
) -> "Verification | RunVerification":
    if repair and (run is not None or quick):
        raise InputError(
            "a repair checks the whole store in full; it takes no run and is not quick"
        )
    if not repair and (remote is not None or accept_loss):
        raise InputError("a remote and accept_loss belong to a repair; give repair=True")
    if run is not None:
        return _verify_run(repository, run, require)
    if require is not None:
        raise InputError("a required level applies to one run; name the run")
    if repair:
        from kstore.core.maintenance.repair import repair_and_verify

        return repair_and_verify(repository, remote, accept_loss)
    from kstore.core.maintenance.verification import verify_store

    return verify_store(repository, quick)


def _verify_run(repository: Repository, run: str, require: str | None) -> "RunVerification":
    from kstore.core.evidence.policy import level_named
    from kstore.core.evidence.run_verification import verify_run
    from kstore.core.queries.names import resolve_run

    level = None if require is None else level_named(require)
    return repository.read(
        lambda view: verify_run(view, resolve_run(view, run), level), whole=False
    )
