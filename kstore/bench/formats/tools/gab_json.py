"""Reads github-action-benchmark's history (`data.js`), and the custom JSON that it takes."""

import math
from collections import Counter
from collections.abc import Iterator

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Note, Origin, Parameters
from kstore.bench.formats.tools.gab_rows import Row, plain_result, restore
from kstore.bench.formats.tools.tables import STATUS_WORDS, repetition_notes, with_status
from kstore.bench.noise import middle
from kstore.core.model.conversions import token_of
from kstore.core.model.errors import abridge, suggest
from kstore.core.model.revisions import UNSTATED_STATISTIC, UNSTATED_TOOL

_CUSTOM_KEYS = (
    *("name", "value", "unit", "range", "extra", "params", "parameters", "status", "message"),
    *("metric", "statistic", "better", "samples"),
)


def _is_history(file: ResultFile) -> bool:
    return file.json.has("entries") and file.json["entries"].has()


def _is_custom(file: ResultFile) -> bool:
    root = file.json
    if root.has():
        return root.has("name", "value", "unit")
    first = root.first()
    has_only_known = first.has() and len(first.value) > 1 and set(first.value) <= set(_CUSTOM_KEYS)
    return has_only_known or first.has("name", "value") or first.has("name", "samples", "unit")


def _read_history(file: ResultFile) -> Iterator[Finding]:
    root = file.json
    # The rows are dropped as they are read, so the file must not keep this document.
    file.release()
    repository = root["repoUrl"].optional_text()
    for suite, entries in root["entries"].members():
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
            rows = list(map(_row, entry["benches"]))
            entry.value["benches"] = None
            yield from restore(rows, entry["tool"].optional_text() or usual_tool, origin)


def _read_custom(file: ResultFile) -> Iterator[Finding]:
    origin = Origin(UNSTATED_TOOL)
    found = [_custom(row, origin) for row in file.records]
    yield from found
    yield from repetition_notes(found, "`params`")
    keys = Counter(key for row in file.records for key in row.value if key not in _CUSTOM_KEYS)
    if keys:
        hint = suggest(next(iter(keys)), _CUSTOM_KEYS) or "; a benchmark's settings go in `params`"
        yield Note(f"ignored the unknown keys {abridge(', '.join(map(repr, keys)), 200)}{hint}")


def _custom(row: Node, origin: Origin) -> Finding:
    status, samples = row["status"].optional_text() or "passed", row["samples"].numbers()
    if status.lower() not in STATUS_WORDS:
        hint = suggest(status, STATUS_WORDS) or f"; write one of {', '.join(STATUS_WORDS)}"
        raise row["status"].fault(f"unknown status {abridge(status)!r}{hint}")
    if row["better"].value not in (None, "lower", "higher"):
        raise row["better"].fault("expected lower or higher")
    if not row["name"].text().strip():
        raise row["name"].fault("must not be empty")
    has_value = row.has("value")
    if not has_value and not samples and status.lower() == "passed":
        raise row["value"].fault("expected a number")
    result = plain_result(_row(row, needs_unit=False), None, origin)
    statistic, metric = row["statistic"].optional_text(), row["metric"].optional_text()
    is_median = bool(samples) and not has_value
    if is_median and statistic not in (None, "median"):
        raise row["value"].fault("expected a number, since the statistic is not the median")
    result = evolve(
        result,
        value=middle(samples) if is_median else result.value,
        statistic="median" if is_median else token_of(statistic or UNSTATED_STATISTIC),
        metric=metric and token_of(metric),
        better=row["better"].value,
        parameters={**_parameters(row["params"]), **_parameters(row["parameters"])},
        samples=samples,
        message=row["message"].optional_text(),
        line=row.line,
        is_sample=True,
    )
    return with_status(result, status)


def _parameters(given: Node) -> Parameters:
    return {key: node.parameter() for key, node in given.members() if node.value is not None}


def _row(row: Node, needs_unit: bool = True) -> Row:
    # Most rows are plain, and a long history has no time to spare for checking them one by one.
    match row.value:
        case {"name": str(name), "value": float(value), "unit": str(unit)}:
            spread, extra = row.value.get("range", ""), row.value.get("extra", "")
            if type(spread) is type(extra) is str:
                return Row(name, value, unit, spread, extra)
    return Row(
        row["name"].text(),
        # JavaScript writes NaN as null, and leaves out what is undefined.
        math.nan if row["value"].value is None else row["value"].number(),
        row["unit"].text() if needs_unit or row["unit"].value is not None else "",
        row["range"].optional_text() or "",
        row["extra"].optional_text() or "",
    )


FORMATS = (
    Format("gab-datajs", _is_history, _read_history),
    Format("gab-custom", _is_custom, _read_custom, units_give_direction=False, is_untyped=True),
)
