"""Results from benchmark tools."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from kstore.store.base import StoreBase, refuse_unknown

if TYPE_CHECKING:
    from kstore.importers.files import ResultSource
    from kstore.importers.options import Imported, ImportOptions
    from kstore.importers.recording import Measured, RecordOptions
    from kstore.queries.rows import RunRow


class Importing(StoreBase):
    def import_results(
        self, *sources: ResultSource, dry_run: bool = False, **options: Unpack[ImportOptions]
    ) -> Imported:
        """Makes runs of benchmark tools' output: all of it, or on an error none.

        A source is a file, a folder, bytes, a stream or parsed JSON. The options are the command's:
        `format` (its `--from`), `revision`, `project`, `testbed`, `suite`, `variant`, `branch`,
        `observed_at`, `unit`, `better`, `protocol`, `environment`, `like`, `select`, `hardware`,
        `model`, `dataset`, and `keep_file`.
        """
        from kstore.importers.files import result_files
        from kstore.importers.importing import import_files
        from kstore.importers.options import ImportOptions
        from kstore.system.workspace import Workspace

        refuse_unknown(options, ImportOptions.__annotations__)
        options["checkout"] = Workspace.at(options.get("checkout"))
        files = (file for source in sources for file in result_files(source))
        return import_files(self._repository, files, options, dry_run)

    def record(
        self, name: str, value: Measured, unit: str = "", **options: Unpack[RecordOptions]
    ) -> RunRow:
        """Stores one measurement, which is a value or a list of samples, and returns its row.

        `name` and `parameters` say which benchmark it is. With `like`, it joins that run's group,
        and `name` is that of what was measured. A run whose `status` is not `passed` keeps no
        value. The other options are `labels`, `message`, `better`, `metric`, `statistic`,
        `observed_at`, `revision`, `project`, `testbed`, `suite`, `variant` and `branch`.
        """
        from kstore.importers.recording import RecordOptions, record

        refuse_unknown(options, RecordOptions.__annotations__)
        return record(self._repository, name, value, unit, options)
