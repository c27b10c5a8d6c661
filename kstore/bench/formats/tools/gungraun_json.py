"""Reads gungraun's summaries: a `summary.json`, or what `--output-format=json` prints."""

import json
from collections.abc import Iterator
from itertools import pairwise

from kstore.bench.formats.equivalents import without_arguments
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Skipped
from kstore.bench.formats.tools.gungraun import counted
from kstore.core.model.errors import FaultyValueError

# Printed summaries have sorted keys, and lie among whatever else `cargo bench` prints.
_PRINTED = lazy_pattern(r'\{\s*"baselines":\s*\[[^\]]{0,500}\],\s*"benchmark_exe"')
_VERSIONS = ("6", "7")


def _recognises(file: ResultFile) -> bool:
    try:
        return any(record.has("benchmark_exe", "module_path") for record in file.records[:1])
    except FaultyValueError:
        return _is_printed(file)


def _is_printed(file: ResultFile) -> bool:
    return _PRINTED.search(file.text) is not None


def _read(file: ResultFile) -> Iterator[Finding]:
    starts = [found.start() for found in _PRINTED.finditer(file.text)]
    if not starts:
        for record in file.records:
            yield from _summary(record)
        return
    line = file.text.count("\n", 0, starts[0]) + 1
    for start, end in pairwise([*starts, len(file.text)]):
        text = file.text[start:end]
        try:
            summary = json.JSONDecoder().raw_decode(text)[0]
        except (ValueError, RecursionError):
            yield file.unreadable(line, text)
        else:
            yield from _summary(Node(summary, (), line))
        line += text.count("\n")


def _summary(summary: Node) -> Iterator[Finding]:
    if summary["version"].optional_text() not in _VERSIONS:
        raise summary["version"].fault("expected 6 or 7; import this version's text instead")
    # This is the name that the text has.
    arguments = (summary["description"] or summary["details"]).optional_text() or ""
    case = ":".join(filter(None, (summary["id"].optional_text(), arguments.partition("\n")[0])))
    name = without_arguments(f"{summary['module_path'].text()} {case}".strip())
    for profile in summary["profiles"]:
        counts = list(_counts(profile))
        if not counts:
            yield Skipped()
        for label, value, unit in counts:
            # A count that only the earlier run has is no result of this one.
            if value.value is None:
                yield Skipped()
            else:
                yield counted(name, profile["tool"].text(), label, value.number(), unit)


def _counts(profile: Node) -> Iterator[tuple[str, Node, str | None]]:
    if profile.has("summaries"):
        by_tool = profile["summaries"]["total"]["summary"]
        for label, count in by_tool.first().members():
            # Of a pair, the left is this run's, and each is tagged as `Int` or `Float`.
            pair = count["metrics"]
            yield label, (pair["Both"][0] or pair["Left"]).first(), None
        return
    parts = list(profile["data"]["parts"])
    # perf has no total.
    metrics = profile["data"]["total"]["metrics"]
    for own in [metrics] if metrics else (part["metrics"] for part in parts):
        for label, count in own.members():
            new = count["values"]["new"]
            if new.has("value"):
                yield label, new["value"], new["unit"].optional_text()
            else:
                yield label, new, None


FORMATS = (
    Format("gungraun-json", _recognises, _read),
    Format("gungraun-json", _is_printed, _read, syntax="log"),
)
