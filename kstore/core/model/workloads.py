"""Reads what queries ask about a run's manifests: its workload's inputs, and whose work it is."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kstore.core.model.candidates import LANGUAGE_LABEL, LICENSE_LABEL
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import PROJECT_LABEL, abbreviates
from kstore.core.model.spellings import UNKNOWN, dtype_named, known_dtype

AxisValue = int | float | str | bool
Shape = tuple[int, ...]

_SHORTEST_PREFIX = 4


class InputCase(NamedTuple):
    """One input of a workload. A suite has several."""

    axes: Mapping[str, AxisValue]
    shapes: Mapping[str, Shape]
    """The shapes of the input tensors, by name, as far as they are known."""

    def axis_named(self, name: str) -> str | None:
        """Finds `M` by `m`, unless the case has both."""
        if name in self.axes:
            return name
        return next((key for key in self.axes if key.lower() == name.lower()), None)

    def has_axis(self, name: str, asked: str) -> bool:
        axis = self.axis_named(name)
        return axis is not None and comparable(self.axes[axis]) == comparable(asked)


def cases_of(workload: JsonObject | None, operation: JsonObject | None) -> list[InputCase]:
    """Lists a workload's cases. Each argument is a spec, or None if its manifest is absent."""
    workload, operation = workload or {}, operation or {}
    if "name" in workload:
        return [_named_case(workload)]
    constants = constant_axes(operation)
    stated = {name: tuple(tensor["shape"]) for name, tensor in workload.get("tensors", {}).items()}
    found = []
    for case in workload.get("cases", (workload,)):
        axes = {**constants, **case.get("axes", {})}
        found.append(InputCase(axes, {**_declared_shapes(operation, axes), **stated}))
    return found


def _named_case(workload: JsonObject) -> InputCase:
    """Also reads axes from the name, where users of tools without parameters write `size=64`."""
    in_name = re.findall(r"(?<!\w)([A-Za-z_]\w*)=([^\s/,;()\[\]]+)", workload["name"])
    axes = {**dict(in_name), **workload.get("parameters", {})}
    shapes = {name: parse_shape(value) for name, value in axes.items() if isinstance(value, str)}
    return InputCase(
        axes, {name: shape for name, shape in shapes.items() if shape and len(shape) > 1}
    )


def constant_axes(operation: JsonObject) -> dict[str, int]:
    axes = operation.get("axes", {})
    return {name: axis["value"] for name, axis in axes.items() if axis["role"] == "constant"}


def _declared_shapes(operation: JsonObject, axes: Mapping[str, int]) -> dict[str, Shape]:
    shapes = {}
    for given in operation.get("inputs", ()):
        if "tensor" in given:
            shape = tuple([axes.get(size, size) for size in given["tensor"]["shape"]])
            if str not in map(type, shape):
                shapes[given["name"]] = shape
    return shapes


def dtypes_in(spec: JsonObject) -> list[str]:
    """Returns the input dtypes that an operation, a workload or a serving configuration states."""
    if "parameters" in spec:
        stated = [str(value) for value in spec["parameters"].values() if known_dtype(str(value))]
    elif "inputs" in spec:
        stated = [given["tensor"]["dtype"] for given in spec["inputs"] if "tensor" in given]
    else:
        stated = [tensor["dtype"] for tensor in spec.get("tensors", {}).values()]
        stated += [spec[field] for field in ("dtype", "quantization") if field in spec]
    return sorted(set(map(dtype_named, stated)))


def sizes_in(cases: Iterable[InputCase]) -> set[int]:
    """Returns every whole number that is the value of an axis or a dimension of a shape."""
    sizes: set[object] = set()
    for case in cases:
        sizes.update(map(comparable, case.axes.values()), *case.shapes.values())
    return {size for size in sizes if isinstance(size, int)}


def comparable(value: AxisValue) -> int | float | str:
    """Makes `"2048"` equal `2048.0`, and `half` equal `FP16`."""
    if type(value) is int:
        return value
    if isinstance(value, str | bool):
        text = str(value).strip().lower()
        if not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]+)?(e[+-]?[0-9]{1,2})?", text):
            return dtype_named(text)
        value = int(text) if text.lstrip("-").isdigit() else float(text)
    return int(value) if value % 1 == 0 else value


def parse_shape(text: str) -> Shape | None:
    """Reads `2048x4096` and `[2048, 4096]`."""
    sizes = re.split(r" ?[x×,] ?", text.strip().lower().strip("[](),"))
    is_shape = all(re.fullmatch("[0-9]{1,18}", size) for size in sizes)
    return tuple(map(int, sizes)) if is_shape else None


def spell_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def project_of(contender: JsonObject) -> str | None:
    labels = contender["metadata"].get("labels", {})
    project: str | None = contender["spec"].get("project") or labels.get(PROJECT_LABEL)
    return project


def revision_fields(contender: JsonObject) -> JsonObject:
    """Returns the part of the spec that has `commit`, `version` and `repository`."""
    fields: JsonObject = contender["spec"].get("projectRevision", contender["spec"])
    return fields


def is_revision(contender: JsonObject, asked: str) -> bool:
    """Tells whether the contender is that version, or that commit, however abbreviated."""
    fields = revision_fields(contender)
    commit = fields.get("commit", "")
    if asked == fields.get("version") or asked.lower() == commit:
        return True
    shorter, longer = sorted((asked.lower(), commit), key=len)
    return len(shorter) >= _SHORTEST_PREFIX and abbreviates(shorter, longer)


def language_of(contender: JsonObject) -> str | None:
    language: str = contender["spec"].get("callable", {}).get("language", UNKNOWN)
    return _label(contender, LANGUAGE_LABEL) if language == UNKNOWN else language


def license_of(contender: JsonObject) -> str | None:
    """Finds the code's own licence, which need not be that of the data set that lists it."""
    licensing = contender["spec"].get("licensing", {})
    stated = (
        licensing.get("concluded"),
        licensing.get("declared"),
        _label(contender, LICENSE_LABEL),
    )
    return next((name for name in stated if name and name != "NOASSERTION"), None)


def _label(manifest: JsonObject, key: str) -> str | None:
    text: str | None = manifest["metadata"].get("labels", {}).get(key)
    return text
