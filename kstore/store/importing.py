"""Results from benchmark tools."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from kstore.store.base import StoreBase, refuse_unknown

if TYPE_CHECKING:
    from kstore.importers.files import ResultSource
    from kstore.importers.options import Imported, ImportOptions


class Importing(StoreBase):
    def import_results(
        self, *sources: ResultSource, dry_run: bool = False, **options: Unpack[ImportOptions]
    ) -> Imported:
        """Makes runs of benchmark tools' output: all of it, or on an error none.

        A source is a file, a folder, bytes, a stream or parsed JSON. The options are the command's:
        `format` (its `--from`), `revision`, `project`, `testbed`, `suite`, `variant`, `branch`,
        `observed_at`, `unit`, `better`, `protocol` and `environment`.
        """
        from kstore.importers.files import result_files
        from kstore.importers.importing import import_files
        from kstore.importers.options import ImportOptions
        from kstore.system.workspace import Workspace

        refuse_unknown(options, ImportOptions.__annotations__)
        options["checkout"] = Workspace.at(options.get("checkout"))
        files = (file for source in sources for file in result_files(source))
        return import_files(self._repository, files, options, dry_run)
