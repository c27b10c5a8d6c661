"""Makes KernelIndex's own kinds from a trace's definition, workload and solution."""

import re

from kstore.importers.formats.traces.axes import axis_sizes, size_of
from kstore.importers.manifests import artifact, metadata, present, revision_labels, slug
from kstore.importers.nodes import Node
from kstore.importers.quantities import token_of
from kstore.importers.results import Origin
from kstore.model.canonical import canonical_bytes
from kstore.model.commits import PROJECT_LABEL
from kstore.model.digests import digest_of, hash_json, short
from kstore.model.errors import abridge
from kstore.model.json_values import JsonObject
from kstore.model.kinds import manifest_of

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


def axes_of(trace: Node) -> dict[str, int]:
    return {name: size.integer() for name, size in trace["workload"]["axes"].members()}


def recorded_input(given: Node) -> str | None:
    """Names the captured tensor that an input is loaded from, if it is."""
    if given["type"].value != "safetensors":
        return None
    return short(hash_json([given["path"].text(), given["tensor_key"].optional_text()]))


def reference_source(definition: Node) -> bytes:
    return (definition["reference"].optional_text() or "").encode()


def solution_source(solution: Node) -> bytes:
    """One file as it is; several as a JSON object of their paths."""
    files = {source["path"].text(): source["content"].text() for source in solution["sources"]}
    return next(iter(files.values())).encode() if len(files) == 1 else canonical_bytes(files)


def operation(definition: Node) -> JsonObject:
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
        "reference": {"language": "python", "artifact": artifact(reference_source(definition))},
    }
    return manifest_of("OperationSpec", _described(definition), spec)


def workload_case(trace: Node, definition: Node, operation_digest: str) -> JsonObject:
    variables, given = axes_of(trace), trace["workload"]["inputs"]
    sizes = axis_sizes(definition, variables)
    tensors, scalars = {}, {}
    for name, declared in definition["inputs"].members():
        if declared["shape"]:
            shape = [size_of(dimension, sizes) for dimension in declared["shape"]]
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


def implementation(
    solution: Node, definition: Node, operation_digest: str, origin: Origin
) -> JsonObject:
    """Its source is its revision. A commit or a version is added only where one was given."""
    declared, source = solution["spec"], solution_source(solution)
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
