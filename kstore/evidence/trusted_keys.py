"""`trust list`: the keys that a store knows, and their roles."""

from typing import Literal

import attrs

from kstore.model.keys import PublicKey
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class TrustedKey:
    fingerprint: str
    role: Literal["root", "runner"]
    public_key: str
    operators: tuple[str, ...] = ()
    revoked: bool = False


def trusted_keys(view: Snapshot) -> list[TrustedKey]:
    authority = view.authority
    lines = {
        key: statement.predicate["key"]
        for key, statement in authority.revocations.items()
        if key not in authority.roots
    }
    lines.update({key: grants[0].predicate["key"] for key, grants in authority.grants.items()})

    def row(key: PublicKey, role: Literal["root", "runner"]) -> TrustedKey:
        return TrustedKey(
            fingerprint=key.fingerprint,
            role=role,
            public_key=key.line,
            operators=authority.operators(key.fingerprint) if role == "runner" else (),
            revoked=key.fingerprint in authority.revocations,
        )

    runners = (row(PublicKey.parse(lines[key]), "runner") for key in sorted(lines))
    return [*(row(key, "root") for key in view.roots), *runners]
