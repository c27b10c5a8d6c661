"""Lists the keys that a store knows, and their roles."""

from typing import Literal

import attrs

from kstore.model.keys import PublicKey
from kstore.model.statement import StatementType
from kstore.rules.authority import KEY_STATEMENTS, Authority
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class TrustedKey:
    fingerprint: str
    role: Literal["root", "runner"]
    public_key: str
    operators: tuple[str, ...] = ()
    revoked: bool = False
    retired: bool = False
    pinned: bool = False
    delegated_by: str | None = None
    """This root made the key a root. A pinned key has none."""
    retired_by: str | None = None


def trusted_keys(view: Snapshot) -> list[TrustedKey]:
    """Gives the roots in the order of their chain, then the runners."""
    authority = view.authority
    lines = {
        PublicKey.parse(line).fingerprint: line
        for line in {s.predicate["key"] for s in authority.statements if s.type in KEY_STATEMENTS}
    }
    lines.update({key.fingerprint: key.line for key in view.roots})
    ended = authority.revocations.keys() | authority.retirements.keys()
    roots = dict.fromkeys(
        [*view.root_fingerprints, *authority.chain, *sorted(ended & authority.roots)]
    )
    runners = authority.grants.keys() | (ended - roots.keys())
    return [
        *(_row(authority, key, lines[key], "root") for key in roots),
        *(_row(authority, key, lines[key], "runner") for key in sorted(runners)),
    ]


def _row(authority: Authority, key: str, line: str, role: Literal["root", "runner"]) -> TrustedKey:
    link = authority.chain.get(key) if role == "root" else None
    retirement = authority.retirements.get(key)
    return TrustedKey(
        fingerprint=key,
        role=role,
        public_key=line,
        operators=authority.operators(key) if role == "runner" else (),
        revoked=key in authority.revocations,
        retired=retirement is not None,
        pinned=role == "root" and key in authority.pinned,
        delegated_by=link.signer if link and link.type == StatementType.DELEGATION else None,
        retired_by=retirement.signer if retirement else None,
    )
