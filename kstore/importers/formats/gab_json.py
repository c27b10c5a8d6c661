"""github-action-benchmark's history (`data.js`), and the custom JSON that it takes as input."""

from collections.abc import Iterator

from attrs import evolve

from kstore.importers.files import ResultFile
from kstore.importers.format import Format
from kstore.importers.formats.gab_rows import Row, restore
from kstore.importers.nodes import Node
from kstore.importers.results import Finding, Origin, Skipped
from kstore.rules.series import UNSTATED_TOOL


def is_history(file: ResultFile) -> bool:
    return file.json.has("entries") and file.json["entries"].has()


def is_custom(file: ResultFile) -> bool:
    return isinstance(file.json.value, list) and file.json.first().has("name", "value")


def read_history(file: ResultFile) -> Iterator[Finding]:
    repository = file.json["repoUrl"].optional_text()
    for suite, entries in file.json["entries"].members():
        # Early entries lack the tool that later ones name.
        usual_tool = next(filter(None, (entry["tool"].optional_text() for entry in entries)), None)
        for entry in entries:
            commit = entry["commit"]
            message = (commit["message"].optional_text() or "").strip()
            origin = Origin(
                UNSTATED_TOOL,
                suite=suite,
                repository=repository,
                revision=commit["id"].text(),
                observed_at=entry["date"].moment() or commit["timestamp"].moment(),
                committed_at=commit["timestamp"].moment(),
                subject=message.partition("\n")[0].strip() or None,
                migrated=True,
            )
            yield from _entry(entry, entry["tool"].optional_text() or usual_tool, origin)


def read_custom(file: ResultFile) -> Iterator[Finding]:
    for row in file.records:
        for result in restore(_row(row), "customSmallerIsBetter", Origin(UNSTATED_TOOL)):
            yield evolve(result, better=None)


def _entry(entry: Node, tool: str | None, origin: Origin) -> Iterator[Finding]:
    seen = set()
    for row in entry["benches"]:
        new, results = False, restore(_row(row), tool, origin)
        for result in results:
            key = (result.name, result.unit, result.value, *result.parameters.items())
            if key not in seen:
                seen.add(key)
                new = True
                yield result
        if not new:
            yield Skipped(is_repeat=bool(results))


def _row(row: Node) -> Row:
    # JavaScript writes NaN as null.
    is_null = row.has("value") and row["value"].value is None
    return Row(
        row["name"].text(),
        float("nan") if is_null else row["value"].number(),
        row["unit"].text(),
        row["range"].optional_text() or "",
        row["extra"].optional_text() or "",
    )


FORMATS = (
    Format("gab-datajs", is_history, read_history),
    Format("gab-custom", is_custom, read_custom, units_give_direction=False, is_untyped=True),
)
