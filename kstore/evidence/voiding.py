"""Works out what revoking a key would void, before anything is signed."""

from collections import Counter

import attrs

from kstore.model.keys import PublicKey
from kstore.model.statement import Statement, StatementType
from kstore.rules.authority import Authority
from kstore.rules.evidence import judge
from kstore.storage.index.standing import load_case, signed_runs
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class Voided:
    fingerprint: str
    public_key: str
    is_root: bool
    statements: dict[str, int]
    """This many statements of each type stop counting, with those of the keys in `keys`."""
    keys: tuple[str, ...]
    """These other roots and runners owe their role to this key alone."""
    roots_left: int
    """This many roots can still sign afterwards, for a reader with this store's pins."""
    runs_lowered: int
    """This many runs fall to a lower level."""
    runs_restored: int
    """This many runs stop being retracted or superseded."""


def voided_by_revoking(view: Snapshot, revoked: PublicKey, signer: str) -> Voided:
    before = view.authority
    revocation = Statement(
        "", StatementType.REVOCATION, signer, revoked.digest, {"key": revoked.line}
    )
    after = Authority(before.pinned, [*before.statements, revocation])
    known = sorted(before.roots | before.grants.keys())
    void = Counter(
        statement.type.value
        for key in known
        for statement in view.statements.signed_by(key)
        if before.trusts(statement) and not after.trusts(statement)
    )
    lowered = restored = 0
    for run in signed_runs(view):
        now = judge(load_case(view, run), after)
        lowered += not now.level.reaches(run.level)
        restored += bool(run.retracted or run.superseded) and not (now.retracted or now.superseded)
    return Voided(
        fingerprint=revoked.fingerprint,
        public_key=revoked.line,
        is_root=revoked.fingerprint in before.roots,
        statements=dict(void.most_common()),
        keys=tuple(
            key
            for key in known
            if key != revoked.fingerprint and _roles(before, key) > _roles(after, key)
        ),
        roots_left=sum(map(after.is_maintainer, after.roots)),
        runs_lowered=lowered,
        runs_restored=restored,
    )


def _roles(authority: Authority, key: str) -> int:
    return (key in authority.chain) + (key in authority.grants)
