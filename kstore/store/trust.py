"""Keys, roots and runners. A key is a key object, a path, or the key's text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kstore.store.base import StoreBase, StrPath

if TYPE_CHECKING:
    from kstore.evidence.keys import PrivateKeySource, PublicKeySource
    from kstore.evidence.signing import Signed
    from kstore.evidence.trusted_keys import TrustedKey
    from kstore.model.keys import PrivateKey, PublicKey


class Trust(StoreBase):
    @staticmethod
    def key_create(path: StrPath) -> PrivateKey:
        """Writes an OpenSSH Ed25519 pair as `path` (mode 0600) and `path.pub`. Never overwrites."""
        from kstore.evidence.keys import create_key

        return create_key(path)

    def trust_root(self, public_key: PublicKeySource) -> PublicKey:
        """Pins a key as a maintainer of this store. Roots are never synced."""
        from kstore.evidence.trust import pin_root

        return pin_root(self._repository, public_key)

    def trust_remove(self, public_key: PublicKeySource) -> PublicKey:
        """Unpins a root, given as a key or a fingerprint. What it signed stops counting here."""
        from kstore.evidence.trust import remove_root

        return remove_root(self._repository, public_key)

    def trust_list(self) -> list[TrustedKey]:
        """The roots, then the runners that they have granted or revoked."""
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
