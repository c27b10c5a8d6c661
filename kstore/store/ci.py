"""Gives `Store` the whole job of a CI service."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from kstore.store.base import refuse_unknown
from kstore.store.history import History
from kstore.store.importing import Importing
from kstore.store.pages import Pages
from kstore.store.trust import Trust

if TYPE_CHECKING:
    from kstore.ci.options import CiOptions
    from kstore.ci.report import CiReport
    from kstore.importers.files import ResultSource
    from kstore.model.progress import Progress


class Ci(Trust, Importing, History, Pages):
    @classmethod
    def ci(
        cls,
        *sources: ResultSource,
        workers: int = 0,
        progress: Progress | None = None,
        **options: Unpack[CiOptions],
    ) -> CiReport:
        """Compares the current checkout's results with the mirror's, reports, and pushes them.

        Without sources it runs the `command` of `kstore.toml`. It pushes only on the default
        branch, and works in a temporary store. The options are named as the command's flags are.
        A failed push raises `PublishingError`, which has the report.
        """
        from tempfile import TemporaryDirectory, mkdtemp

        from kstore.ci.job import JobRun
        from kstore.ci.options import CiOptions

        refuse_unknown(options, CiOptions.__annotations__)
        with TemporaryDirectory(prefix="kstore-ci-", ignore_cleanup_errors=True) as folder:

            def new_store() -> Ci:
                store = cls.init(mkdtemp(dir=folder), workers=workers, progress=progress)
                for root in roots:
                    store.trust_root(root)
                return store

            roots = list(options.get("trust", ()))
            with new_store() as store:
                return JobRun(store, new_store, Path(folder), options).run(sources)
