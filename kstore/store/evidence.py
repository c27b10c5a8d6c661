"""Gives `Store` its signed statements about runs and refs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from kstore.store.base import StoreBase, flattened

if TYPE_CHECKING:
    from kstore.evidence.keys import PrivateKeySource
    from kstore.evidence.signing import Signed
    from kstore.manifests.sources import Source


class Evidence(StoreBase):
    def sign(self, *runs: str | Iterable[str], key: PrivateKeySource) -> Signed:
        """Says "I executed these runs". A granted runner's key makes them verified."""
        from kstore.evidence.vouching import sign_runs

        return sign_runs(self._repository, flattened(runs), key)

    def attest(self, run: str, *, type: str, note: str = "", key: PrivateKeySource) -> Signed:
        """Adds a community attestation, which is shown with the run and never changes its level."""
        from kstore.evidence.vouching import attest

        return attest(self._repository, run, type, note, key)

    def retract(
        self,
        run: str | None = None,
        *,
        matching: str | Iterable[str] = (),
        reason: str,
        key: PrivateKeySource,
    ) -> Signed:
        """As a root, takes a run, or all that match `query`'s terms, out of ranks and records."""
        from kstore.evidence.corrections import retract

        return retract(self._repository, run, flattened([matching]), reason, key)

    def supersede(self, old: str, new: str, *, reason: str, key: PrivateKeySource) -> Signed:
        """As a root, takes a run out of ranks and records in favour of another."""
        from kstore.evidence.corrections import supersede

        return supersede(self._repository, old, new, reason, key)

    def relabel(self, source: Source, *, key: PrivateKeySource) -> Signed:
        """As a root, stores other metadata for known digests, and makes it the one shown."""
        from kstore.evidence.corrections import relabel

        return relabel(self._repository, source, key)

    def ref_set(self, name: str, target: str, *, key: PrivateKeySource) -> Signed:
        """As a root, points a name at a group, a run or a revision. This settles a divergence."""
        from kstore.evidence.named_refs import set_ref

        return set_ref(self._repository, name, target, key)

    def ref_delete(self, name: str, *, key: PrivateKeySource) -> Signed:
        """As a root, deletes a named ref. Its log stays."""
        from kstore.evidence.named_refs import delete_ref

        return delete_ref(self._repository, name, key)
