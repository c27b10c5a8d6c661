"""The earlier home of `artifact`."""

from kstore.importers.manifests import artifact

__all__ = ["artifact"]
