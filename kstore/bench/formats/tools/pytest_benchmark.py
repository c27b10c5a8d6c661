"""Reads pytest-benchmark's `--benchmark-json` and its saved runs."""

from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, minor_version
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Machine, Origin, Result

TOOL = "pytest-benchmark"


def _recognises(file: ResultFile) -> bool:
    root = file.json
    return root.has("benchmarks") and (
        root.has("machine_info") or root["benchmarks"].first().has("stats")
    )


def _read(file: ResultFile) -> Iterator[Finding]:
    origin = _origin(file.json)
    for row in file.json["benchmarks"]:
        stats = row["stats"]
        yield Result(
            # The full name holds the module and the parameters' id.
            (row["fullname"] or row["name"]).text(),
            origin,
            stats["mean"].number(),
            "s",
            statistic="mean",
            samples=stats["data"].optional_numbers(),
            count=stats["rounds"].count(),
            spread={
                "std": stats["stddev"].optional_number(),
                "median": stats["median"].optional_number(),
                "minimum": stats["min"].optional_number(),
                "maximum": stats["max"].optional_number(),
            },
        )


def _origin(root: Node) -> Origin:
    host, commit = root["machine_info"], root["commit_info"]
    cpu = host["cpu"] if host["cpu"].has() else Node(None)
    python = (host["python_implementation"].optional_text() or "python").lower()
    return Origin(
        TOOL,
        Machine(
            product=(cpu["brand_raw"] or cpu["brand"]).optional_text(),
            architecture=host["machine"].optional_text(),
            system=host["system"].optional_text(),
            libraries={python: minor_version(host["python_version"].optional_text())},
        ),
        project=commit["project"].optional_text(),
        revision=_known(commit["id"]),
        branch=_known(commit["branch"]),
        observed_at=root["datetime"].moment(),
        committed_at=commit["time"].moment(),
        uncommitted=bool(commit["dirty"]),
        labels={
            "kernel": host["release"].optional_text(),
            "clock": cpu["hz_actual_friendly"].optional_text(),
            "dirty": "true" if commit["dirty"] else None,
            "tool_version": root["version"].optional_text(),
        },
    )


def _known(node: Node) -> str | None:
    """Outside a checkout, and on a detached head, the plugin writes a placeholder."""
    text = node.optional_text()
    return None if text in ("unversioned", "unknown", "(unknown)", "(detached head)") else text


FORMATS = (Format(TOOL, _recognises, _read),)
