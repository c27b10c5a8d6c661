"""Lists the keys that have signed as maintainers, and that are not roots here."""

from collections import Counter, defaultdict

import attrs

from kstore.model.statement import StatementType
from kstore.storage.snapshot import Snapshot

_MAINTAINERS_STATEMENTS = (
    StatementType.GRANT,
    StatementType.REVOCATION,
    StatementType.RETRACTION,
    StatementType.SUPERSESSION,
    StatementType.RELABEL,
    StatementType.REF,
    StatementType.SEAL,
    StatementType.PURGE,
    StatementType.DELEGATION,
    StatementType.RETIREMENT,
    StatementType.POLICY,
)


@attrs.frozen(kw_only=True)
class UntrustedKey:
    fingerprint: str
    public_key: str
    signed: dict[str, int]
    """The key has signed this many statements of each type."""


def untrusted_keys(view: Snapshot) -> list[UntrustedKey]:
    """The key that has signed most comes first."""
    lines: dict[str, str] = {}
    signed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in _MAINTAINERS_STATEMENTS:
        for key in view.statements.signers(name) - view.authority.roots:
            statements = view.statements.of_type(name, key)
            lines[key] = statements[0].predicate["signer"]
            signed[key][name.value] = len({statement.digest for statement in statements})
    return [
        UntrustedKey(fingerprint=key, public_key=lines[key], signed=dict(signed[key]))
        for key in sorted(signed, key=lambda key: (-signed[key].total(), key))
    ]
