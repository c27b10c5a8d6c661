"""Benchmarks over revisions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from kstore.store.base import StoreBase, StrPath, flattened, refuse_unknown

if TYPE_CHECKING:
    from kstore.history.comparing import CompareOptions
    from kstore.history.comparison import Comparison
    from kstore.history.series import Series
    from kstore.importers.files import ResultSource
    from kstore.importers.options import ImportOptions
    from kstore.rules.name_patterns import Setting


class History(StoreBase):
    def compare(
        self,
        base: ResultSource | None = None,
        head: ResultSource | None = None,
        *,
        format: str | None = None,
        unit: str | None = None,
        **options: Unpack[CompareOptions],
    ) -> Comparison:
        """Judges each benchmark of `head` against `base`: two revisions, or two result files.

        Given one revision, that is the head, and the base is the nearest before its branch began.
        Given none, the head is the checkout's. The options are `threshold`, `better`,
        `base_branch`, `project` and `testbed`; `format` and `unit` are for reading files.
        """
        from kstore.history.comparing import CompareOptions
        from kstore.history.comparing_files import compare_sides

        refuse_unknown(options, CompareOptions.__annotations__)
        reading: ImportOptions = {"format": format, "unit": unit}
        return compare_sides(
            self._repository, lambda: self.memory()._repository, base, head, reading, options
        )

    def history(
        self,
        *terms: str | Iterable[str],
        project: str | None = None,
        branch: str | None = None,
        threshold: Setting = None,
        checkout: StrPath | None = None,
    ) -> list[Series]:
        """Gives each matching benchmark's values over revisions, and its change points.

        A term is a benchmark's name, or one of `query`. It follows `branch`, or the default one.
        """
        from kstore.history.selecting import history
        from kstore.history.table import SeriesTable
        from kstore.system.workspace import Workspace

        wanted, workspace = flattened(terms), Workspace.at(checkout)
        return self._repository.read(
            lambda view: history(
                SeriesTable(view, workspace),
                wanted,
                project=project,
                branch=branch,
                threshold=threshold,
            )
        )
