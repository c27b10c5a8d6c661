"""Decides whose statements count, from a reader's pinned keys and what those have signed.

Nothing here depends on dates or on the order of arrival. An *ending* is a revocation or a
retirement of a key.

1. An ending only takes trust away. So each one by a root stands, even if that root is revoked,
   unless a retirement that surely counts has voided it.
2. A retirement surely counts if no ending that stands voids it.
3. Steps 1 and 2 repeat until nothing more is voided. Two keys that end each other both stay
   ended, because nobody can tell which of them was stolen.
4. The roots are then the pinned keys, their delegates, and the roots that they have retired.
5. The runners and the sealers are the keys that a root has granted those roles.
6. A statement counts if its signer has the role that its type needs, and no ending voids it.
7. Ref updates, relabellings and policies name the earlier ones that they replace. Those that
   count, and that none which counts has replaced, are current.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from kstore.core.evidence.policy import Policy, strictest_policy
from kstore.core.model.keys import PublicKey
from kstore.core.model.statement import Statement, StatementType
from kstore.core.model.times import microseconds

KEY_STATEMENTS = (
    StatementType.GRANT,
    StatementType.SEALER,
    StatementType.REVOCATION,
    StatementType.DELEGATION,
    StatementType.RETIREMENT,
)
AUTHORITY_STATEMENTS = (*KEY_STATEMENTS, StatementType.POLICY)
RUNNER_STATEMENTS = (StatementType.EXECUTION, StatementType.RERUN)
SEALING_STATEMENTS = (StatementType.SEAL, StatementType.EDITIONS)
"""The types of statement that make up a seal, which a sealer may sign as well as a root."""
ROOT_STATEMENTS = tuple(
    statement_type
    for statement_type in StatementType
    if statement_type not in (*RUNNER_STATEMENTS, StatementType.ATTESTATION, StatementType.UNKNOWN)
)
"""The types of statement that need a root, or for a seal a sealer."""


class Authority:
    """The roots and runners that follow from pinned keys, and the policy that they have set.

    Keys are named by their fingerprints. The statements may be anyone's, in any order.
    """

    def __init__(self, pinned: Iterable[str], statements: Iterable[Statement]) -> None:
        self.pinned = frozenset(pinned)
        self.statements = [s for s in statements if s.type in AUTHORITY_STATEMENTS]
        known = key_statements(s for s in self.statements if s.type in KEY_STATEMENTS)
        self._succession = _settle(self.pinned, known)
        self.revocations = self._succession.revocations
        self.retirements = self._succession.retirements
        self.chain = self._succession.roots
        """Each root, pinned ones first, with the statement that made it one."""
        self._endings = {found.statement.digest for found in self._succession.endings}
        self.roots = frozenset(
            (*self.chain, *(found.statement.signer for found in self._succession.endings))
        )
        """Every key that is or was a root."""
        # 5.
        self.grants: dict[str, list[Statement]] = {}
        self.sealers: dict[str, list[Statement]] = {}
        by_role = {StatementType.GRANT: self.grants, StatementType.SEALER: self.sealers}
        for statement, key, _ in known:
            if statement.type in by_role and self._succession.counts(statement):
                by_role[statement.type].setdefault(key, []).append(statement)

    @cached_property
    def current_policies(self) -> list[Statement]:
        """The policy statements in force. There are several if they were set at once."""
        policies = [s for s in self.statements if s.type == StatementType.POLICY]
        return current_updates(policies, self)

    @cached_property
    def policy(self) -> Policy:
        return strictest_policy(self.current_policies)

    def is_maintainer(self, key: str) -> bool:
        """Tells whether the key is a root that may still sign."""
        return key in self.chain and not self.ending(key)

    def is_runner(self, key: str) -> bool:
        """Tells whether the key is a runner that may still sign."""
        return key in self.grants and not self.ending(key)

    def is_sealer(self, key: str) -> bool:
        """Tells whether the key is a sealer that may still sign."""
        return key in self.sealers and not self.ending(key)

    def ending(self, key: str) -> Literal["revoked", "retired"] | None:
        """Says how the key was ended, if it was. A revocation outweighs a retirement."""
        if key in self.revocations:
            return "revoked"
        return "retired" if key in self.retirements else None

    def operators(self, key: str) -> tuple[str, ...]:
        """Lists the operators that the key's grants name."""
        return tuple(sorted({grant.predicate["operator"] for grant in self.grants.get(key, ())}))

    def independent(self, key: str, other: str) -> bool:
        """Tells whether two runners are different keys that no one operator holds both of."""
        names = [
            {" ".join(name.casefold().split()) for name in self.operators(k)} for k in (key, other)
        ]
        return key != other and names[0].isdisjoint(names[1])

    def trusts(self, statement: Statement) -> bool:
        """Tells whether the signer has the role that the statement needs, and it is not void."""
        # 6.
        if statement.type == StatementType.UNKNOWN:
            return False
        by_runner = statement.signer in self.grants and not self._succession.voids(statement)
        if statement.type in RUNNER_STATEMENTS:
            return by_runner
        if statement.type == StatementType.ATTESTATION and by_runner:
            return True
        if statement.type in SEALING_STATEMENTS and statement.signer in self.sealers:
            return not self._succession.voids(statement)
        return self.has_root_force(statement)

    def has_root_force(self, statement: Statement) -> bool:
        """Tells whether the statement is a root's, and is not void."""
        return statement.digest in self._endings or self._succession.counts(statement)


class KeyStatement(NamedTuple):
    """One envelope about a key, with all its subjects."""

    statement: Statement
    key: str
    """The fingerprint of the key that the envelope is about."""
    subjects: frozenset[str]

    @property
    def names_a_root(self) -> bool:
        statement = self.statement
        return (
            statement.type == StatementType.DELEGATION or statement.predicate.get("role") == "root"
        )


def key_statements(statements: Iterable[Statement]) -> list[KeyStatement]:
    """Joins the statements of each envelope. The lowest digest comes first."""
    envelopes = defaultdict(list)
    for statement in statements:
        envelopes[statement.digest].append(statement)
    return [
        KeyStatement(
            found[0],
            PublicKey.parse(found[0].predicate["key"]).fingerprint,
            frozenset(statement.subject for statement in found),
        )
        for _, found in sorted(envelopes.items())
    ]


def _settle(pinned: Collection[str], known: Sequence[KeyStatement]) -> "_Succession":
    """Finds the endings that stand, and the roots that are left."""
    standing = _of_type(known, StatementType.REVOCATION, StatementType.RETIREMENT)
    sure: list[KeyStatement] = []
    while True:
        # 1.
        lenient = _Succession(pinned, known, sure)
        standing = [ending for ending in standing if lenient.counts(ending.statement)]
        # 2.
        strict = _Succession(pinned, known, standing)
        retirements = _of_type(standing, StatementType.RETIREMENT)
        more = [r for r in retirements if r not in sure and strict.counts(r.statement)]
        # 3.
        if not more:
            return strict
        sure += more


class _Succession:
    """Whose statements count as a root's, supposing that the given endings stand."""

    def __init__(
        self,
        pinned: Collection[str],
        known: Sequence[KeyStatement],
        endings: Sequence[KeyStatement],
    ) -> None:
        self.endings = endings
        retirements = _of_type(endings, StatementType.RETIREMENT)
        self.revocations = {e.key: e.statement for e in _of_type(endings, StatementType.REVOCATION)}
        self.retirements = {ending.key: ending.statement for ending in retirements}
        self.kept = _kept_statements(retirements)
        self.roots: dict[str, Statement | None] = dict.fromkeys(sorted(pinned))
        """Each root in the order of the chain, with the statement that made it one."""
        self._predecessors: dict[str, frozenset[str]] = {}
        # 4.
        delegations = _of_type(known, StatementType.DELEGATION)
        while self._admit(delegations) or self._add_predecessors(known):
            pass

    def voids(self, statement: Statement) -> bool:
        """Tells whether the signer is revoked, or is retired and this statement was not kept."""
        kept = self.kept.get(statement.signer)
        is_dropped = kept is not None and statement.digest not in kept
        return is_dropped or statement.signer in self.revocations

    def counts(self, statement: Statement) -> bool:
        """Tells whether the statement has a root's force."""
        limit = self._predecessors.get(statement.signer)
        is_by_root = statement.signer in self.roots and (limit is None or statement.digest in limit)
        return is_by_root and not self.voids(statement)

    def _add_predecessors(self, known: Sequence[KeyStatement]) -> bool:
        """A reader who pins only a successor takes its word for what its predecessor signed."""
        admitted = self._admit(_of_type(known, StatementType.RETIREMENT))
        self._predecessors.update(_kept_statements(admitted))
        return bool(admitted)

    def _admit(self, candidates: Sequence[KeyStatement]) -> list[KeyStatement]:
        admitted = [
            found
            for found in candidates
            if found.names_a_root and found.key not in self.roots and self.counts(found.statement)
        ]
        for found in admitted:
            self.roots.setdefault(found.key, found.statement)
        return admitted


def _of_type(known: Sequence[KeyStatement], *types: StatementType) -> list[KeyStatement]:
    return [found for found in known if found.statement.type in types]


def _kept_statements(retirements: Sequence[KeyStatement]) -> dict[str, frozenset[str]]:
    """Finds, for each key, the digests that all of its retirements keep."""
    lists: dict[str, dict[tuple[str, str], set[str]]] = defaultdict(lambda: defaultdict(set))
    for statement, key, subjects in retirements:
        # A long list takes several envelopes. A key that retires itself keeps that statement too.
        parts = lists[key][statement.signer, statement.predicate["list"]]
        parts.update(subjects, [statement.digest])
    return {key: frozenset(set.intersection(*found.values())) for key, found in lists.items()}


def current_updates(updates: Sequence[Statement], authority: Authority) -> list[Statement]:
    """Gives the trusted updates that no trusted update replaces, lowest digest first.

    Replacement carries through an untrusted link, so revoking a key in the middle of a history
    does not bring an older update back beside the newest.
    """
    # 7.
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
