"""Orders statements that replace each other: ref updates, relabellings and policies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kstore.model.instants import microseconds
from kstore.model.statement import Statement

if TYPE_CHECKING:
    from kstore.rules.authority import Authority


def current_updates(updates: Sequence[Statement], authority: "Authority") -> list[Statement]:
    """Gives the trusted updates that no trusted update replaces, lowest digest first.

    Replacement carries through an untrusted link, so revoking a key in the middle of a history
    does not bring an older update back beside the newest.
    """
    by_digest = {update.digest: update for update in updates}
    trusted = [update for update in updates if authority.trusts(update)]
    replaced: set[str] = set()
    waiting = [digest for update in trusted for digest in update.predicate["replaces"]]
    while waiting:
        digest = waiting.pop()
        if digest not in replaced and digest in by_digest:
            waiting += by_digest[digest].predicate["replaces"]
        replaced.add(digest)
    return sorted((u for u in trusted if u.digest not in replaced), key=lambda u: u.digest)


def update_target(update: Statement) -> str | None:
    """Gives the digest that a ref update points at, or None for a deletion."""
    return None if update.predicate["pointsAt"] == "nothing" else update.subject


def newest_first(updates: Sequence[Statement]) -> list[Statement]:
    """Puts each update before those that it replaces, whatever the signers' clocks said."""
    from graphlib import TopologicalSorter

    by_digest = {update.digest: update for update in updates}
    graph = {digest: update.predicate["replaces"] for digest, update in by_digest.items()}
    depth: dict[str, int] = {}
    # A digest covers the digests that it replaces, so the graph has no cycle.
    for digest in TopologicalSorter(graph).static_order():
        depth[digest] = 1 + max((depth[older] for older in graph.get(digest, ())), default=0)
    return sorted(
        updates,
        key=lambda u: (depth[u.digest], microseconds(u.predicate["signedAt"]), u.digest),
        reverse=True,
    )
