"""Sets and deletes named refs. Each update names the updates that it replaces."""

import re
from collections.abc import Iterator

from kstore.evidence.keys import PrivateKeySource
from kstore.evidence.signing import Signed, UnsignedStatement, sign_and_store
from kstore.model.digests import SHORT_DIGITS, digest_text
from kstore.model.errors import InputError, NotFoundError, abridge
from kstore.model.kinds import API_VERSIONS, REVISION_KINDS, RUN_KINDS
from kstore.model.statement import Statement, StatementType
from kstore.queries.resolve import resolve
from kstore.rules.groups import GROUP_REFS
from kstore.rules.updates import update_target
from kstore.storage.index.groups import Group
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot


def set_ref(repository: Repository, name: str, target: str, key: PrivateKeySource) -> Signed:
    _refuse_reserved(name)

    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        yield _update(name, *_pointer(view, target), view.statements.current_ref_updates(name))

    return sign_and_store(repository, key, StatementType.REF, draft)


def delete_ref(repository: Repository, name: str, key: PrivateKeySource) -> Signed:
    def draft(view: Snapshot) -> Iterator[UnsignedStatement]:
        current = view.statements.current_ref_updates(name)
        last_target = next(filter(None, map(update_target, current)), None)
        if last_target is None:
            raise NotFoundError(f"no ref is named {abridge(name)!r}; list them with `kstore refs`")
        yield _update(name, last_target, "nothing", current)

    return sign_and_store(repository, key, StatementType.REF, draft)


def _refuse_reserved(name: str) -> None:
    """A ref is looked up first, so such a name would hide something else."""
    if name.startswith(GROUP_REFS):
        raise InputError(f"refs under {GROUP_REFS} are computed from the runs, and cannot be set")
    if re.fullmatch(f"[0-9a-fA-F]{{{SHORT_DIGITS},}}", name):
        raise InputError(f"the name {abridge(name)!r} would be taken for a digest; choose another")
    if "/" in name and name.partition("/")[0] in API_VERSIONS:
        raise InputError(f"the name {abridge(name)!r} would be taken for Kind/name; choose another")


def _pointer(view: Snapshot, target: str) -> tuple[str, str]:
    found = resolve(view, target)
    if isinstance(found, Group):
        return found.key or digest_text(found.pending_id), "group"
    if found.kind not in (*RUN_KINDS, *REVISION_KINDS):
        raise InputError(
            f"{abridge(target)} is a {found.kind}; a ref points at a group, a run or a revision"
        )
    return found.digest, "run" if found.kind in RUN_KINDS else "revision"


def _update(
    name: str, subject: str, points_at: str, replaced: list[Statement]
) -> UnsignedStatement:
    replaces = [update.digest for update in replaced]
    return UnsignedStatement([subject], {"name": name, "pointsAt": points_at, "replaces": replaces})
