"""Decides whether less or more is better for a result. What nothing settles is not guessed."""

from collections.abc import Iterator

from kstore.importers.format import Format
from kstore.importers.namesakes import some_of
from kstore.importers.options import ImportOptions
from kstore.importers.quantities import unit_of
from kstore.importers.results import Result
from kstore.rules.name_patterns import ByName, names_of, parse_direction
from kstore.system.workspace import Workspace

_SURE_METRICS = ("latency", "throughput", "bandwidth")
"""A size proves less than these: free memory and used memory are both in bytes."""


class Directions:
    """Decides the directions of one file's results, given `--better` and the project's settings."""

    def __init__(self, known: Format, options: ImportOptions) -> None:
        self._format = known
        workspace = options.get("checkout")
        tables = workspace.settings.benchmarks if isinstance(workspace, Workspace) else {}
        in_file = {pattern: own.better for pattern, own in tables.items() if own.better}
        self._given = ByName(options.get("better"), parse_direction)
        self._in_settings = ByName(in_file, parse_direction)
        self._has_patterns = bool(options.get("better") or in_file)
        self._contradicted: dict[str, None] = {}
        self._overridden: dict[str, None] = {}

    def of(self, result: Result, unit: str) -> str | None:
        kind, default = unit_of(unit), self._given.default
        if self._has_patterns:
            names = names_of(result.name, result.metric or kind.metric, kind.token)
            if specific := self._given.specific(*names) or self._in_settings.specific(*names):
                return specific
        sure = kind.better if kind.metric in _SURE_METRICS else None
        # A history has one direction for a whole suite, which may not suit each of its rows.
        if result.origin.migrated and sure and result.better not in (None, sure):
            self._contradicted[result.name] = None
            return "unknown"
        if result.better:
            return result.better
        by_unit = kind.better if self._format.units_give_direction else None
        if not self._format.is_untyped:
            # A tool's own times and rates keep their direction when one is given for the rest.
            return by_unit or default
        if sure and default not in (None, "unknown", sure):
            self._overridden[result.name] = None
        return default or by_unit

    def notes(self) -> Iterator[str]:
        if self._contradicted:
            yield (
                f"the file's direction contradicts the unit of {some_of([*self._contradicted])}, "
                "so neither is taken; --better 'PATTERN=lower' or 'PATTERN=higher' settles it"
            )
        if self._overridden:
            yield (
                f"--better {self._given.default} goes against the unit of "
                f"{some_of([*self._overridden])}; if that is not meant, add --better 'PATTERN=...'"
            )
