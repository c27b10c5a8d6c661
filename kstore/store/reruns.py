"""Gives `Store` its controlled reruns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kstore.store.base import StoreBase, StrPath

if TYPE_CHECKING:
    from kstore.evidence.keys import PrivateKeySource
    from kstore.evidence.reruns import Rerun
    from kstore.importers.options import ImportOptions
    from kstore.manifests.sources import Source


class Reruns(StoreBase):
    def rerun(
        self,
        run: str,
        *,
        key: PrivateKeySource,
        result: Source | None = None,
        command: Sequence[StrPath] | None = None,
        timeout: float | None = None,
        select: str | None = None,
        format: str | None = None,
        unit: str | None = None,
    ) -> Rerun:
        """Adds a new run and signs it as a rerun of `run`, whether or not it agrees.

        The new run is `result`, or what `command` prints within `timeout` seconds: a manifest, or
        a benchmark tool's output. `select` picks one of several results, and `format` and `unit`
        are those of `import_results`.
        """
        from kstore.evidence.reruns import rerun

        reading: ImportOptions = {"format": format, "unit": unit}
        return rerun(self._repository, run, key, result, command, timeout, select, reading)
