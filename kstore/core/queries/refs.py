"""Lists the refs of a store, and the updates of a named ref."""

import attrs

from kstore.core.evidence.authority import newest_first, update_target
from kstore.core.model.errors import NotFoundError, abridge
from kstore.core.model.statement import Statement
from kstore.core.queries.dossier import StatementRow
from kstore.core.ranking.groups import GROUP_REFS, group_target
from kstore.core.storage.snapshot import Snapshot


@attrs.frozen
class Ref:
    """A name for a digest: one that a root has set, or the one of a group."""

    name: str
    target: str | None
    """The digest that the ref names: for a group, the hash of its members. None if it diverged."""
    points_at: str | None
    """What the target is: `group`, `run` or `revision`, or `members` for a group's ref."""
    diverged: bool = False
    """Whether updates that did not know of each other set the ref to different targets."""
    candidates: tuple[str | None, ...] = ()
    """The targets of the concurrent updates. None stands for a deletion."""


@attrs.frozen(kw_only=True)
class RefUpdate(StatementRow):
    """A statement that set or deleted a named ref."""

    target: str | None
    """The digest that the ref was set to, or None for a deletion."""
    current: bool
    """Whether the update is trusted, and no later one replaces it."""


def list_refs(view: Snapshot, prefix: str) -> list[Ref]:
    """Lists named refs, then groups' refs, each sorted by name."""
    named = (
        _named_ref(name, view.statements.current_ref_updates(name))
        for name in view.statements.ref_names()
        if name.startswith(prefix) and not name.startswith(GROUP_REFS)
    )
    names = {
        group_id: name
        for group_id, name in view.groups.names()
        if name.startswith(prefix) or name.replace("sha256:", "").startswith(prefix)
    }
    of_groups = [
        Ref(names[group_id], group_target(members), "members")
        for group_id, members in view.groups.members(list(names))
    ]
    return [*filter(None, named), *sorted(of_groups, key=lambda ref: ref.name)]


def _named_ref(name: str, current: list[Statement]) -> Ref | None:
    targets = tuple(dict.fromkeys(map(update_target, current)))
    if len(targets) > 1:
        return Ref(name, None, None, diverged=True, candidates=targets)
    return Ref(name, targets[0], current[0].predicate["pointsAt"]) if any(targets) else None


def ref_log(view: Snapshot, name: str) -> list[RefUpdate]:
    """Lists every update of a named ref, trusted or not, newest first."""
    updates = view.statements.ref_updates(name)
    if not updates:
        raise NotFoundError(
            f"no ref was ever named {abridge(name)!r}; list them with `kstore refs`"
        )
    current = view.statements.current_ref_updates(name)
    return [
        RefUpdate(
            **attrs.asdict(StatementRow.of(update, view.authority), recurse=False),
            target=update_target(update),
            current=update in current,
        )
        for update in newest_first(updates)
    ]
