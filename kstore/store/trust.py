"""Gives `Store` its roots, runners and policy. A key is a key object, a path, or its text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kstore.store.base import StoreBase, StrPath

if TYPE_CHECKING:
    from kstore.evidence.keys import PrivateKeySource, PublicKeySource
    from kstore.evidence.policies import CurrentPolicy
    from kstore.evidence.signing import Signed
    from kstore.evidence.trusted_keys import TrustedKey
    from kstore.evidence.voiding import Voided
    from kstore.model.keys import PrivateKey, PublicKey


class Trust(StoreBase):
    @staticmethod
    def key_create(path: StrPath) -> PrivateKey:
        """Writes an OpenSSH Ed25519 pair as `path` (mode 0600) and `path.pub`. Never overwrites."""
        from kstore.evidence.keys import create_key

        return create_key(path)

    def trust_root(self, public_key: PublicKeySource) -> PublicKey:
        """Pins a key as a maintainer of this store. Pins are never synced."""
        from kstore.evidence.trust import pin_root

        return pin_root(self._repository, public_key)

    def trust_remove(self, public_key: PublicKeySource) -> PublicKey:
        """Unpins a root, given as a key or a fingerprint. What it signed stops counting here."""
        from kstore.evidence.trust import remove_root

        return remove_root(self._repository, public_key)

    def trust_list(self) -> list[TrustedKey]:
        """Lists the roots in the order of their chain, and then their runners."""
        from kstore.evidence.trusted_keys import trusted_keys

        return self._repository.read(trusted_keys)

    def trust_grant(
        self, public_key: PublicKeySource, *, operator: str, key: PrivateKeySource
    ) -> Signed:
        """As a root, approves a key as a runner that `operator` controls."""
        from kstore.evidence.trust import grant

        return grant(self._repository, public_key, operator, key)

    def trust_revoke(
        self, public_key: PublicKeySource, *, key: PrivateKeySource, reason: str | None = None
    ) -> Signed:
        """As a root, permanently voids all that a key has signed or will sign."""
        from kstore.evidence.trust import revoke

        return revoke(self._repository, public_key, reason, key)

    def trust_revoke_preview(self, public_key: PublicKeySource, *, key: PrivateKeySource) -> Voided:
        """Says what `trust_revoke` would void, and signs nothing."""
        from kstore.evidence.trust import preview_revocation

        return preview_revocation(self._repository, public_key, key)

    def trust_delegate(self, public_key: PublicKeySource, *, key: PrivateKeySource) -> Signed:
        """As a root, makes another key a root for every reader who trusts this one."""
        from kstore.evidence.trust import delegate

        return delegate(self._repository, public_key, key)

    def trust_retire(self, public_key: PublicKeySource, *, key: PrivateKeySource) -> Signed:
        """As a root, keeps what this store holds of a key's statements, and voids all others."""
        from kstore.evidence.trust import retire

        return retire(self._repository, public_key, key)

    def policy_set(
        self,
        *,
        tolerance: str | None = None,
        faster_disputes: bool | None = None,
        rank_from: str | None = None,
        key: PrivateKeySource,
    ) -> Signed:
        """As a root, changes the given settings of the policy. `tolerance` is text such as "10%".

        `rank_from` is the least evidence level that ranks and sets records.
        """
        from kstore.evidence.policies import set_policy

        return set_policy(self._repository, tolerance, faster_disputes, rank_from, key)

    def policy_show(self) -> CurrentPolicy:
        """Gives the policy in force, with the statements that set it."""
        from kstore.evidence.policies import current_policy

        return self._repository.read(current_policy)
