"""Reads airspeed velocity's result files, in both of their versions."""

import math
from collections.abc import Iterator
from itertools import product

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.home import without_interpreter_path
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import CRASHED, Finding, Machine, Origin, Result, Skipped

_MAX_COMBINATIONS = 100_000
_UNITS_BY_PREFIX = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}


def _recognises(file: ResultFile) -> bool:
    return file.json.has("commit_hash", "results")


def _is_companion(file: ResultFile) -> bool:
    root = file.json
    if root.has("machine", "version"):
        return True
    return root.has() and any(member.has("param_names") for _, member in root.members())


def _read(file: ResultFile) -> Iterator[Finding]:
    root = file.json
    origin, definitions = _origin(root), _definitions(file)
    columns = [column.text() for column in root["result_columns"]]
    for name, row in root["results"].members():
        if columns:
            row = Node({column: row[at].value for at, column in enumerate(columns)}, row.path)
        elif not row.has():
            row = Node({"result": row.value}, row.path)
        if not columns and (version := root["benchmark_version"][name].optional_text()):
            row = Node(row.value | {"version": version}, row.path)
        started = row["started_at"].moment() or origin.committed_at
        definition = Node(definitions.get(name))
        yield from _results(name, row, definition, evolve(origin, observed_at=started))


def _results(name: str, row: Node, definition: Node, origin: Origin) -> Iterator[Finding]:
    axes = [[value.optional_text() or "" for value in axis] for axis in row["params"]]
    combinations = math.prod(map(len, axes))
    if combinations > _MAX_COMBINATIONS:
        raise row.fault(f"more than {_MAX_COMBINATIONS:,} combinations of parameters")
    values = row["result"]
    if values.value is not None and not isinstance(values.value, list):
        values = Node([values.value], values.path)
    if values.value is not None and len(values.value) != combinations:
        raise row.fault(f"{len(values.value)} results for {combinations} combinations")
    names = [label.text() for label in definition["param_names"]]
    if len(set(names)) != len(axes):
        names = [f"param{position}" for position in range(1, len(axes) + 1)]
    for at, combination in enumerate(product(*axes)):
        parameters = dict(zip(names, combination, strict=True))
        if values[at].value is None:
            yield Result(name, origin, parameters=parameters, status=CRASHED)
        elif math.isnan(values[at].number()):
            yield Skipped()
        else:
            yield Result(
                name,
                origin,
                values[at].number(),
                _unit(name, definition),
                statistic="median",
                parameters=parameters,
                samples=row["samples"][at].numbers(),
                labels={"benchmark_version": row["version"].optional_text()},
                count=row["stats_repeat"][at].count(),
                spread={
                    "p25": row["stats_q_25"][at].optional_number(),
                    "p75": row["stats_q_75"][at].optional_number(),
                },
            )


def _unit(name: str, definition: Node) -> str:
    """Without `benchmarks.json`, the prefix that asv itself goes by gives the unit."""
    prefix = name.rpartition(".")[2].partition("_")[0]
    return definition["unit"].optional_text() or _UNITS_BY_PREFIX.get(prefix, "unit")


def _definitions(file: ResultFile) -> dict[str, object]:
    """`benchmarks.json` is one folder above a machine's results."""
    for folder in file.path.absolute().parents[:2] if file.path else ():
        if (folder / "benchmarks.json").is_file():
            companion = ResultFile.open(folder / "benchmarks.json")
            with companion.naming_faults():
                return {name: node.value for name, node in companion.json.members() if node.has()}
    return {}


def _origin(root: Node) -> Origin:
    host = root["params"]
    libraries = {name: pin.optional_text() for name, pin in root["requirements"].members()}
    libraries["python"] = root["python"].optional_text()
    return Origin(
        "asv",
        Machine(
            product=host["cpu"].optional_text(),
            architecture=host["arch"].optional_text(),
            system=(host["os"].optional_text() or "").partition(" ")[0],
            libraries=libraries,
        ),
        revision=root["commit_hash"].text(),
        # One commit is often measured in several environments of one machine.
        variant=without_interpreter_path(root["env_name"].optional_text()),
        committed_at=root["date"].moment(),
    )


FORMATS = (Format("asv", _recognises, _read, is_companion=_is_companion),)
