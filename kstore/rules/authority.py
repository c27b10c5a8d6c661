"""Decides who may say what: the roots, and the runners that they have granted."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from kstore.model.statement import Statement, StatementType
from kstore.rules.policy import Policy, strictest_policy
from kstore.rules.succession import key_statements, settle
from kstore.rules.updates import current_updates

KEY_STATEMENTS = (
    StatementType.GRANT,
    StatementType.REVOCATION,
    StatementType.DELEGATION,
    StatementType.RETIREMENT,
)
AUTHORITY_STATEMENTS = (*KEY_STATEMENTS, StatementType.POLICY)
RUNNER_STATEMENTS = (StatementType.EXECUTION, StatementType.RERUN)


class Authority:
    """Authority follows from a reader's pinned keys, and the statements on keys and policies.

    Keys are named by their fingerprints. The statements may be anyone's, in any order.
    """

    def __init__(self, pinned: Iterable[str], statements: Iterable[Statement]) -> None:
        self.pinned = frozenset(pinned)
        self.statements = [s for s in statements if s.type in AUTHORITY_STATEMENTS]
        known = key_statements(s for s in self.statements if s.type in KEY_STATEMENTS)
        self._succession = settle(self.pinned, known)
        self.revocations = self._succession.revocations
        self.retirements = self._succession.retirements
        self.chain = self._succession.roots
        """This has each root, pinned ones first, with the statement that made it one."""
        self._endings = {found.statement.digest for found in self._succession.endings}
        self.roots = frozenset(
            (*self.chain, *(found.statement.signer for found in self._succession.endings))
        )
        """This has every key that is or was a root."""
        self.grants: dict[str, list[Statement]] = {}
        for statement, key, _ in known:
            if statement.type == StatementType.GRANT and self._succession.counts(statement):
                self.grants.setdefault(key, []).append(statement)

    @cached_property
    def current_policies(self) -> list[Statement]:
        """No other trusted policy replaces these. There are several if they were set at once."""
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

    def ending(self, key: str) -> Literal["revoked", "retired"] | None:
        if key in self.revocations:
            return "revoked"
        return "retired" if key in self.retirements else None

    def operators(self, key: str) -> tuple[str, ...]:
        return tuple(sorted({grant.predicate["operator"] for grant in self.grants.get(key, ())}))

    def independent(self, key: str, other: str) -> bool:
        """Tells whether two runners are different keys that no one operator holds both of."""
        names = [
            {" ".join(name.casefold().split()) for name in self.operators(k)} for k in (key, other)
        ]
        return key != other and names[0].isdisjoint(names[1])

    def trusts(self, statement: Statement) -> bool:
        """Tells whether the signer has the role that the statement needs, and it is not void."""
        if statement.type == StatementType.UNKNOWN:
            return False
        by_runner = statement.signer in self.grants and not self._succession.voids(statement)
        if statement.type in RUNNER_STATEMENTS:
            return by_runner
        if statement.type == StatementType.ATTESTATION and by_runner:
            return True
        return statement.digest in self._endings or self._succession.counts(statement)
