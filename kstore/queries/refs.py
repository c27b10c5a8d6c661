"""Lists groups' refs and named refs, and a named ref's updates."""

import attrs

from kstore.model.errors import NotFoundError, abridge
from kstore.model.statement import Statement
from kstore.queries.statement_rows import StatementRow
from kstore.rules.groups import GROUP_REFS, group_target
from kstore.rules.updates import newest_first, update_target
from kstore.storage.snapshot import Snapshot


@attrs.frozen
class Ref:
    name: str
    target: str | None
    """A group's ref has the hash of its members here. A named ref that has diverged has None."""
    points_at: str | None
    """This is `members` for a group's ref, and else `group`, `run` or `revision`."""
    diverged: bool = False
    candidates: tuple[str | None, ...] = ()
    """These are the targets of the concurrent updates. None stands for a deletion."""


@attrs.frozen(kw_only=True)
class RefUpdate(StatementRow):
    target: str | None
    """This is the digest that the ref was set to, or None for a deletion."""
    current: bool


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


def ref_log(view: Snapshot, name: str) -> list[RefUpdate]:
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


def _named_ref(name: str, current: list[Statement]) -> Ref | None:
    targets = tuple(dict.fromkeys(map(update_target, current)))
    if len(targets) > 1:
        return Ref(name, None, None, diverged=True, candidates=targets)
    return Ref(name, targets[0], current[0].predicate["pointsAt"]) if any(targets) else None
