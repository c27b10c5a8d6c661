"""The keys that have signed as maintainers, and that this store has not pinned."""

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
)


@attrs.frozen(kw_only=True)
class UntrustedKey:
    fingerprint: str
    public_key: str
    signed: dict[str, int]
    """How many statements of each type."""


def untrusted_keys(view: Snapshot) -> list[UntrustedKey]:
    """The busiest first."""
    lines: dict[str, str] = {}
    signed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in _MAINTAINERS_STATEMENTS:
        for statement in view.statements.of_type(name):
            if statement.signer not in view.authority.roots:
                lines[statement.signer] = statement.predicate["signer"]
                signed[statement.signer][name.value] += 1
    return [
        UntrustedKey(fingerprint=key, public_key=lines[key], signed=dict(signed[key]))
        for key in sorted(signed, key=lambda key: (-signed[key].total(), key))
    ]
