"""Who may say what: the pinned roots, and the runners that they have granted."""

from collections.abc import Iterable

from kstore.model.keys import PublicKey
from kstore.model.statement import Statement, StatementType

KEY_STATEMENTS = (
    StatementType.GRANT,
    StatementType.REVOCATION,
    StatementType.DELEGATION,
    StatementType.RETIREMENT,
)
RUNNER_STATEMENTS = (StatementType.EXECUTION, StatementType.RERUN)


class Authority:
    """Keys are named by their fingerprints. The order of the statements does not matter."""

    def __init__(self, roots: Iterable[str], statements: Iterable[Statement]) -> None:
        self.roots = frozenset(roots)
        by_roots = [
            (statement, PublicKey.parse(statement.predicate["key"]).fingerprint)
            for statement in sorted(statements, key=lambda statement: statement.digest)
            if statement.type in KEY_STATEMENTS and statement.signer in self.roots
        ]
        # A revoked root's revocations stand, or a thief could undo them by provoking its own.
        self.revocations = {
            key: statement
            for statement, key in by_roots
            if statement.type == StatementType.REVOCATION
        }
        self.grants: dict[str, list[Statement]] = {}
        for statement, key in by_roots:
            if statement.type == StatementType.GRANT and self.is_maintainer(statement.signer):
                self.grants.setdefault(key, []).append(statement)

    def is_maintainer(self, key: str) -> bool:
        return key in self.roots and key not in self.revocations

    def is_runner(self, key: str) -> bool:
        return key in self.grants and key not in self.revocations

    def operators(self, key: str) -> tuple[str, ...]:
        return tuple(sorted({grant.predicate["operator"] for grant in self.grants.get(key, ())}))

    def independent(self, key: str, other: str) -> bool:
        """Whether two runners are different keys that no one operator holds both of."""
        names = [
            {" ".join(name.casefold().split()) for name in self.operators(k)} for k in (key, other)
        ]
        return key != other and names[0].isdisjoint(names[1])

    def trusts(self, statement: Statement) -> bool:
        """Whether the signer has the role that this type of statement needs."""
        signer = statement.signer
        if statement.type in RUNNER_STATEMENTS:
            return self.is_runner(signer)
        if statement.type == StatementType.ATTESTATION:
            return self.is_runner(signer) or self.is_maintainer(signer)
        if statement.type == StatementType.REVOCATION:
            return signer in self.roots
        return statement.type != StatementType.UNKNOWN and self.is_maintainer(signer)
