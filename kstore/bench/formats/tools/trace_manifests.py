"""Makes KernelIndex's own kinds from a trace, and from the definition and solution it names."""

import ast
import glob
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Description
from kstore.bench.formats.manifests import artifact, metadata, present, revision_labels, slug
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.results import (
    Note,
    Origin,
    Result,
)
from kstore.core.model.canonical import canonical_bytes
from kstore.core.model.conversions import token_of
from kstore.core.model.digests import digest_of, hash_json, short
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import manifest_of
from kstore.core.model.limits import MAX_SAFE_INTEGER
from kstore.core.model.manifest import manifest_digest
from kstore.core.model.revisions import PROJECT_LABEL

_LEVELS_UP = 5
_LONGEST_EXPRESSION = 200
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: pow(float(base), int(power)),
}
_COMPARATOR = "sol_execbench_eval"
_TOLERANCES = {
    "max_atol": "maxAbsoluteError",
    "max_rtol": "maxRelativeError",
    "required_matched_ratio": "requiredMatchedRatio",
}
_ERRORS = {
    "max_absolute_error": "maximumAbsoluteError",
    "max_relative_error": "maximumRelativeError",
}


class _Document(NamedTuple):
    file: ResultFile
    node: Node


def is_definition(record: Node) -> bool:
    return record.has("name", "axes", "inputs", "outputs")


def is_solution(record: Node) -> bool:
    return record.has("name", "definition", "spec", "sources")


class TraceSet:
    """Looks among the files given, beside the trace, and in a data set's folders above it."""

    def __init__(self, given: Iterable[ResultFile]) -> None:
        self._definitions: dict[str, _Document] = {}
        self._solutions: dict[tuple[str, str], _Document] = {}
        self._searched: set[tuple[Path, str]] = set()
        for file in given:
            self._learn(file)

    def __call__(self, result: Result, origin: Origin, file: ResultFile) -> Description | Note:
        """Describes a trace, if its definition and its solution are at hand."""
        assert result.case is not None
        trace = result.case.record
        with file.naming_faults():
            definition, solution = self._definition(trace, file), self._solution(trace, file)
        if definition is None or solution is None:
            return Note(
                "without their definition and solution files, traces are known by name only; "
                "import those files with it"
            )
        with definition.file.naming_faults():
            operation = _operation(definition.node)
            digest = manifest_digest(operation)
            workload = _workload_case(trace, definition.node, digest)
        with solution.file.naming_faults():
            contender = _implementation(solution.node, definition.node, digest, origin)
            source = _solution_source(solution.node)
        reference = _reference_source(definition.node)
        return Description(contender, workload, [operation], [source, reference])

    def _definition(self, trace: Node, file: ResultFile) -> _Document | None:
        name = trace["definition"].text()
        self._search(file, "definitions", name, lambda: name in self._definitions)
        return self._definitions.get(name)

    def _solution(self, trace: Node, file: ResultFile) -> _Document | None:
        key = (trace["definition"].text(), trace["solution"].text())
        self._search(file, "solutions", key[1], lambda: key in self._solutions)
        return self._solutions.get(key)

    def _search(self, file: ResultFile, kind: str, name: str, found: Callable[[], bool]) -> None:
        for folder, pattern in _places(file, kind, name):
            if found():
                return
            if (folder, pattern) not in self._searched:
                self._searched.add((folder, pattern))
                with suppress(OSError, ValueError):
                    for path in sorted(folder.glob(pattern)):
                        # A neighbour that is not valid JSON is not the file we are looking for.
                        with suppress(InputError):
                            self._learn(ResultFile.open(path))

    def _learn(self, file: ResultFile) -> None:
        with file.naming_faults():
            for node in file.records if file.is_json else ():
                if is_definition(node):
                    self._definitions.setdefault(node["name"].text(), _Document(file, node))
                elif is_solution(node):
                    key = (node["definition"].text(), node["name"].text())
                    self._solutions.setdefault(key, _Document(file, node))


def _places(file: ResultFile, kind: str, name: str) -> Iterator[tuple[Path, str]]:
    if file.path is None:
        return
    folders = file.path.absolute().parents
    yield folders[0], f"*{kind.removesuffix('s')}*.json"
    if "/" not in name:
        yield folders[0], f"{glob.escape(name)}.json"
        for folder in folders[:_LEVELS_UP]:
            yield folder / kind, f"**/{glob.escape(name)}.json"


def _operation(definition: Node) -> JsonObject:
    name = definition["name"].text()
    axes = {_token(axis): _axis(declared) for axis, declared in definition["axes"].members()}
    if len(axes) != len(definition["axes"].value or ()):
        raise definition["axes"].fault("two axes differ only in case, which a manifest cannot hold")
    spec = {
        "family": slug((definition["op_type"] or definition["type"]).optional_text() or name),
        "axes": axes,
        "inputs": [_argument(*member) for member in definition["inputs"].members()],
        "outputs": [_argument(*member) for member in definition["outputs"].members()],
        "semantics": {"mutation": "none", "determinism": "unspecified"},
        # Operations with one signature differ only in what their references compute.
        "reference": {"language": "python", "artifact": artifact(_reference_source(definition))},
    }
    return manifest_of("OperationSpec", _described(definition), spec)


def _workload_case(trace: Node, definition: Node, operation_digest: str) -> JsonObject:
    variables, given = axes_of(trace), trace["workload"]["inputs"]
    sizes = _axis_sizes(definition, variables)
    tensors, scalars = {}, {}
    for name, declared in definition["inputs"].members():
        if declared["shape"]:
            shape = [_size_of(dimension, sizes) for dimension in declared["shape"]]
            tensors[_token(name)] = {
                "shape": shape,
                "dtype": _dtype(declared),
                **_data(given[name]),
            }
        elif isinstance(value := given[name]["value"].value, int | float):
            scalars[_token(name)] = {"dtype": _dtype(declared), "value": value + 0}
    spec = {
        "operationSpecDigest": operation_digest,
        "axes": {_token(axis): size for axis, size in sizes.items()},
        "tensors": tensors,
        "correctness": _correctness(trace["workload"]["tolerance"], _TOLERANCES),
        **present(scalars=scalars),
    }
    title = " ".join([definition["name"].text(), *(f"{k}={v}" for k, v in variables.items())])
    # Listings show this name as the benchmark, so it keeps the definition's own spelling.
    name = re.sub(r"[^a-z0-9._]+", "-", title.lower())[:200].strip("-._")
    return manifest_of("WorkloadCase", metadata(title, name=name), spec)


def _implementation(
    solution: Node, definition: Node, operation_digest: str, origin: Origin
) -> JsonObject:
    """Its source is its revision. A commit or a version is added only where one was given."""
    declared, source = solution["spec"], _solution_source(solution)
    path, _, symbol = (declared["entry_point"].optional_text() or "").partition("::")
    language = (declared["language"] or declared["languages"].first()).optional_text() or "unknown"
    revision = origin.revision or ""
    is_whole_commit = re.fullmatch("[0-9a-f]{40}", revision)
    arguments = [*definition["inputs"].members(), *definition["outputs"].members()]
    spec = {
        "projectRevision": {
            "treeDigest": digest_of(source),
            **present(**{"commit" if is_whole_commit else "version": revision}),
        },
        "operation": {"specDigest": operation_digest},
        "callable": {"language": _token(language), **present(path=path, symbol=symbol)},
        "support": {
            "hardwareArchitectures": ["unknown"],
            "dtypes": [_dtype(argument) for _, argument in arguments],
        },
        "source": {"contentDigest": digest_of(source), **present(sizeBytes=len(source))},
        "licensing": {},
    }
    described = _described(solution) | metadata(
        solution["name"].text(), {PROJECT_LABEL: origin.project, **revision_labels(origin)}
    )
    if author := solution["author"].optional_text():
        described["authors"] = [{"name": abridge(author, 200)}]
    return manifest_of("ImplementationRevision", described, spec)


def _reference_source(definition: Node) -> bytes:
    return (definition["reference"].optional_text() or "").encode()


def _solution_source(solution: Node) -> bytes:
    """One file as it is; several as a JSON object of their paths."""
    files = {source["path"].text(): source["content"].text() for source in solution["sources"]}
    return next(iter(files.values())).encode() if len(files) == 1 else canonical_bytes(files)


def axes_of(trace: Node) -> dict[str, int]:
    return {name: size.integer() for name, size in trace["workload"]["axes"].members()}


def recorded_input(given: Node) -> str | None:
    """Names the captured tensor that an input is loaded from, if it is."""
    if given["type"].value != "safetensors":
        return None
    return short(hash_json([given["path"].text(), given["tensor_key"].optional_text()]))


def observed_correctness(trace: Node) -> JsonObject | None:
    errors = trace["evaluation"]["correctness"]
    return _correctness(errors, _ERRORS) if errors else None


def _correctness(node: Node, names: dict[str, str]) -> JsonObject:
    figures = {ours: node[theirs].optional_number() for theirs, ours in names.items()}
    return {"comparator": _COMPARATOR, **{k: v for k, v in figures.items() if v is not None}}


def _described(document: Node) -> JsonObject:
    description = abridge(document["description"].optional_text() or "", 2000)
    return metadata(document["name"].text()) | present(description=description)


def _axis(declared: Node) -> JsonObject:
    kind = declared["type"].text()
    if kind == "const":
        return {"role": "constant", "type": "integer", "value": declared["value"].integer()}
    if kind == "expr":
        expression = declared["expression"].text().lower()
        return {"role": "derived", "type": "integer", "expression": expression}
    return {"role": "variable", "type": "integer"}


def _argument(name: str, declared: Node) -> JsonObject:
    if not declared["shape"]:
        return {"name": _token(name), "scalar": {"dtype": _dtype(declared)}}
    sizes = [dimension.optional_text() or "" for dimension in declared["shape"]]
    shape = [int(size) if re.fullmatch("[0-9]{1,15}", size) else _token(size) for size in sizes]
    return {"name": _token(name), "tensor": {"shape": shape, "dtype": _dtype(declared)}}


def _data(given: Node) -> JsonObject:
    """Captured inputs of one shape are different workloads, so their file counts."""
    if recorded := recorded_input(given):
        return {"data": {"generator": "safetensors", "parameters": {"file": int(recorded, 16)}}}
    return {}


def _dtype(declared: Node) -> str:
    return _token(declared["dtype"].text()).replace("bfloat", "bf").replace("float", "fp")


def _token(text: str) -> str:
    return token_of(text.lower())


def _axis_sizes(definition: Node, variables: Mapping[str, int]) -> dict[str, int]:
    sizes = dict(variables)
    for name, axis in definition["axes"].members():
        if axis["type"].value == "const":
            sizes[name] = axis["value"].integer()
    for name, axis in definition["axes"].members():
        if axis["type"].value == "expr" and name not in sizes:
            sizes[name] = _size_of(axis["expression"], sizes)
    return sizes


def _size_of(dimension: Node, sizes: Mapping[str, int]) -> int:
    """Works out a number, an axis, or arithmetic over axes. The text is parsed, never run."""
    text = (dimension.optional_text() or "").strip()
    if text in sizes:
        return sizes[text]
    try:
        if len(text) <= _LONGEST_EXPRESSION:
            size = _evaluate(ast.parse(text, mode="eval").body, sizes)
            if 0 <= size <= MAX_SAFE_INTEGER:
                return int(size)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError):
        pass
    raise dimension.fault(f"cannot work out a size from the axes {', '.join(sizes) or '(none)'}")


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in sizes:
            return sizes[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand, sizes)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left, sizes), _evaluate(right, sizes))
    raise ValueError("not arithmetic over known axes")
