"""The name under which the repair of a store still imports `pinned_roots`."""

from kstore.sync.seals.coverage import pinned_roots

__all__ = ["pinned_roots"]
