"""Puts manifests and their fields into words: titles, authors and one-line summaries."""

from collections.abc import Iterator

from kstore.core.model.json_values import Json, JsonObject
from kstore.core.model.text import count

Line = tuple[str, str]
"""A label, which may be empty, and its text."""


def flatten(value: Json, label: str = "") -> Iterator[Line]:
    """Returns a line for each field that has a value, labelled by its path."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from flatten(member, f"{label} {key}".strip())
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for position, item in enumerate(value, 1):
            yield from flatten(item, f"{label} {position}")
    elif isinstance(value, list):
        yield label, ", ".join(map(str, value))
    elif value is not None:
        yield label, str(value).lower() if isinstance(value, bool) else str(value)


def title_of(manifest: JsonObject) -> str:
    """Gives a manifest's title, or its name if it has none."""
    title: str = manifest["metadata"].get("title") or manifest["metadata"]["name"]
    return title


def authors_of(manifest: JsonObject) -> str:
    """Lists a manifest's authors on one line."""
    authors = manifest["metadata"].get("authors", ())
    return ", ".join(author.get("name") or author.get("github", "") for author in authors)


def workload_summary(workload: JsonObject) -> str:
    """Gives a workload's title, or a suite's size and how it sums up its cases."""
    spec = workload["spec"]
    if workload["kind"] == "WorkloadSuite":
        aggregation = f"{spec['aggregation']['statistic']} {spec['aggregation']['metric']}"
        return f"suite of {count(len(spec['cases']), 'case')} · {aggregation}"
    return title_of(workload)


def configuration_summary(configuration: JsonObject, stack: JsonObject | None) -> str:
    """Puts a serving configuration's stack, dtype, parallelism and options on one line."""
    spec, parts = configuration["spec"], []
    if stack is not None:
        parts += [stack["spec"]["project"]["name"], stack["spec"]["revision"].get("version", "")]
    parts += [spec.get("dtype", ""), spec.get("quantization", "")]
    told = ("stackDigest", "dtype", "quantization", "options")
    rest = {name: value for name, value in spec.items() if name not in told}
    fields = flatten({**rest, **spec.get("options", {})})
    parts += [f"{label} {text}" for label, text in fields if text not in parts]
    return " · ".join(filter(None, dict.fromkeys(parts))) or title_of(configuration)
