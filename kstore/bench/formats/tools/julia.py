"""Reads what Julia's `BenchmarkTools.save` writes: nested `[type, fields]` pairs."""

from collections.abc import Iterator

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, minor_version
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import Finding, Machine, Origin, Result, Skipped

TOOL = "julia"

_TYPES = ("BenchmarkGroup", "Trial", "TrialEstimate")


def _recognises(file: ResultFile) -> bool:
    first = file.json.first()
    return first.has("Julia") or any(_type(node) in _TYPES for node in (file.json, first))


def _read(file: ResultFile) -> Iterator[Finding]:
    root, version = file.json, None
    if root[0].has("Julia"):
        root, version = root[1], root[0]["Julia"].optional_text()
    origin = Origin(TOOL, Machine(libraries={"julia": minor_version(version)}))
    values = [root] if _type(root) else list(root)
    for position, value in enumerate(values, 1):
        is_named = len(values) == 1 or _type(value) == "BenchmarkGroup"
        yield from _walk(value, () if is_named else (str(position),), origin)


def _type(node: Node) -> str | None:
    tag = node.first().value if isinstance(node.value, list) else None
    return tag.removeprefix("BenchmarkTools.") if isinstance(tag, str) else None


def _walk(node: Node, keys: tuple[str, ...], origin: Origin) -> Iterator[Finding]:
    kind, fields, name = _type(node), node[1], "/".join(keys) or "benchmark"
    if kind is None:
        raise node.fault("expected a pair of a type and its fields")
    if kind == "BenchmarkGroup":
        for key, member in fields["data"].members():
            yield from _walk(member, (*keys, key), origin)
        return
    if kind == "Trial":
        times = fields["times"].numbers()
        fastest = min(times, default=None)
        yield Result(name, origin, fastest, "ns", statistic="minimum", samples=times)
    elif kind == "TrialEstimate":
        yield Result(name, origin, fields["time"].number(), "ns")
    else:
        yield Skipped()
        return
    for field, unit in (("memory", "B"), ("allocs", "allocs")):
        if fields.has(field):
            yield Result(name, origin, fields[field].number(), unit)


FORMATS = (Format("julia", _recognises, _read),)
