"""Benchmarks over revisions."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from os.path import exists, isdir, isfile
from typing import TYPE_CHECKING, Unpack

from kstore.model.errors import InputError, NotFoundError
from kstore.store.base import StoreBase, flattened, refuse_unknown

if TYPE_CHECKING:
    from kstore.history.changes import Series
    from kstore.history.comparing import CompareOptions
    from kstore.history.comparison import Comparison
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
        from kstore.history.comparing import CompareOptions, compare

        refuse_unknown(options, CompareOptions.__annotations__)
        if head is None:
            base, head = None, "HEAD" if base is None else base
        if isinstance(base, str) and isinstance(head, str) and are_folders(base, head):
            # A project can have folders that are named like its versions or branches.
            with suppress(NotFoundError):
                return self._repository.read(lambda view: compare(view, base, head, **options))
        if base is not None and are_files(base, head):
            from kstore.history.comparing_files import compare_files

            reading: ImportOptions = {
                "format": format,
                "unit": unit,
                "testbed": options.get("testbed"),
                "better": options.get("better"),
            }
            with self.memory() as scratch:
                return compare_files(scratch._repository, base, head, reading, **options)
        if not isinstance(head, str) or not isinstance(base, str | None):
            raise InputError(_NOT_TWO_FILES)
        try:
            return self._repository.read(lambda view: compare(view, base, head, **options))
        except NotFoundError as error:
            if isfile(head) or isfile(base or ""):  # noqa: PTH113
                raise NotFoundError(f"{error}\n{_NOT_TWO_FILES}") from None
            raise

    def history(
        self,
        *terms: str | Iterable[str],
        project: str | None = None,
        branch: str | None = None,
        threshold: Setting = None,
    ) -> list[Series]:
        """The values over revisions, and the change points, of each benchmark that matches.

        A term is a benchmark's name, or one of `query`. Without `branch`, it follows the main one.
        """
        from kstore.history.changes import history

        wanted = flattened(terms)
        return self._repository.read(
            lambda view: history(view, wanted, project=project, branch=branch, threshold=threshold)
        )


_NOT_TWO_FILES = (
    "compare takes two files that exist, or revisions; a lone file needs `import` first"
)


def are_files(*sides: object) -> bool:
    """Text names a revision, unless all sides exist as files or folders."""
    return all(exists(side) for side in sides if isinstance(side, str))  # noqa: PTH110


def are_folders(*sides: str) -> bool:
    return all(map(isdir, sides))
