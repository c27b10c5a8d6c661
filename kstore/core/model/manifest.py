"""Turns a value into a checked, normalised manifest with its digest."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import sha256
from itertools import islice

import jsonschema_rs

from kstore.core.model.canonical import canonical_bytes, canonical_each, utf16_order
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import Fault, FaultyValueError, FieldPath, abridge, suggest
from kstore.core.model.json_values import Json, JsonObject, plain_json
from kstore.core.model.kinds import API_VERSIONS, identity_bytes
from kstore.core.model.limits import MAX_OBJECT_BYTES, MAX_SAFE_INTEGER
from kstore.core.model.schemas import manifest_schema
from kstore.core.model.times import microseconds
from kstore.core.model.units import NANOSECONDS_IN

# Checks a value against a schema, and says what is wrong in plain words.


_MOST_FAULTS = 100
_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "object": "an object",
    "array": "a list",
}
_BOUNDS = {
    "minimum": "must be at least {:,}",
    "maximum": "must be at most {:,}",
    "exclusiveMinimum": "must be above {:,}",
    "maxLength": "must have at most {:,} characters",
    "minLength": "must have at least {:,} characters",
    "minItems": "must have at least {:,} items",
    "maxItems": "must have at most {:,} items",
}


class Validator:
    def __init__(self, schema: JsonObject) -> None:
        self._schema = schema
        self._compiled = jsonschema_rs.Draft202012Validator(
            schema, pattern_options=jsonschema_rs.RegexOptions()
        )

    def check(self, value: Json) -> None:
        """Raises FaultyValueError with every fault, up to a hundred."""
        try:
            if self._compiled.is_valid(value):
                return
        except ValueError:
            pass
        # What is not even JSON (NaN, too deep) has a better message than the schema's.
        canonical_bytes(plain_json(value))
        faults = (
            fault
            for error in islice(self._compiled.iter_errors(value), _MOST_FAULTS)
            for fault in self._explain(error, value)
        )
        raise FaultyValueError(dict.fromkeys(islice(faults, _MOST_FAULTS)))

    def _explain(self, error: jsonschema_rs.ValidationError, root: Json) -> Iterator[Fault]:
        path, value = _follow(root, error.instance_path)
        *parents, keyword = error.schema_path
        schema = _follow(self._schema, parents)[1]
        if "propertyNames" in error.schema_path:
            yield from self._explain_keys(error, path, value)
        elif keyword == "additionalProperties":
            known = schema["properties"]
            for name in (name for name in value if name not in known):
                yield Fault((*path, name), "unknown field" + suggest(name, known))
        elif keyword == "required":
            for name in (name for name in schema["required"] if name not in value):
                yield Fault((*path, name), "this field is required")
        else:
            yield Fault(path, _expectation(str(keyword), schema, value))

    def _explain_keys(
        self, error: jsonschema_rs.ValidationError, path: FieldPath, value: JsonObject
    ) -> Iterator[Fault]:
        depth = error.schema_path.index("propertyNames") + 1
        schema = _follow(self._schema, error.schema_path[:depth])[1]
        accepts = jsonschema_rs.Draft202012Validator(schema).is_valid
        wanted = schema.get("description") or f"at most {schema['maxLength']} characters"
        for name in (name for name in value if not accepts(name)):
            yield Fault((*path, name), f"this key must be {wanted}")


def _follow(root: Json, steps: list[str | int]) -> tuple[FieldPath, Json]:
    path: FieldPath = ()
    for step in steps:
        # The validator reports a key made of digits as a number.
        key = int(step) if isinstance(root, list) else _key_spelled(root, step)
        path, root = (*path, key), root[key]
    return path, root


def _key_spelled(members: JsonObject, step: str | int) -> str:
    if isinstance(step, str) or str(step) in members:
        return str(step)
    return next(key for key in members if key.lstrip("+0") == str(step).lstrip("0"))


def _expectation(keyword: str, schema: JsonObject, value: Json) -> str:
    if value is None:
        return "null is not allowed; give a value, or leave the field out"
    if keyword in ("minLength", "minItems") and schema[keyword] == 1:
        return "must not be empty"
    if keyword in _BOUNDS:
        return _BOUNDS[keyword].format(schema[keyword])
    found = _spell(value)
    if keyword in ("enum", "const"):
        choices = schema.get("enum") or [schema["const"]]
        hint = suggest(value, choices) if isinstance(value, str) and len(choices) > 1 else ""
        return f"expected {' or '.join(choices)}, not {found}{hint}"
    if keyword == "type":
        needs_quotes = schema["type"] == "string" and isinstance(value, int | float)
        hint = "; put it in quotes" if needs_quotes else ""
        return f"expected {_TYPE_NAMES[schema['type']]}, not {found}{hint}"
    if (
        isinstance(value, dict)
        and keyword in ("anyOf", "oneOf")
        and "required" in schema[keyword][0]
    ):
        return f"needs {schema['description']}"
    return f"expected {schema['description']}, not {found}"


def _spell(value: Json) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return abridge(canonical_bytes(value).decode())


def check_manifest(value: Json) -> tuple[bytes, bytes]:
    """Validates a parsed value and normalises it in place. Returns its bytes and its digest."""
    return _with_digest(canonical_bytes(_normalised(value)))


def check_manifests(values: Iterable[Json]) -> list[tuple[bytes, bytes]]:
    """Checks many values a step at a time, which suits the processor's caches."""
    normalised = list(map(_normalised, values))
    return list(map(_with_digest, canonical_each(normalised)))


def _normalised(value: Json) -> Json:
    kind = _kind_of(value)
    _validator(kind).check(value)
    if kind in _NORMALISERS:
        _NORMALISERS[kind](value["spec"])
    return value


def _with_digest(data: bytes) -> tuple[bytes, bytes]:
    if len(data) > MAX_OBJECT_BYTES:
        raise FaultyValueError.of((), f"the manifest has {len(data):,} bytes; the limit is 1 MiB")
    return data, sha256(identity_bytes(data)).digest()


def manifest_digest(manifest: object) -> str:
    """Returns the digest of a manifest given as a mapping, which is checked and left unchanged."""
    return digest_text(check_manifest(plain_json(manifest))[1])


def _kind_of(value: Json) -> str:
    if not isinstance(value, dict):
        raise FaultyValueError.of((), "expected a manifest: apiVersion, kind, metadata and spec")
    kind = value.get("kind")
    if not isinstance(kind, str):
        raise FaultyValueError.of(("kind",), "a manifest needs a kind, such as BenchmarkRun")
    if kind not in API_VERSIONS:
        message = f"unknown kind {abridge(kind)!r}{suggest(kind, API_VERSIONS)}"
        raise FaultyValueError.of(("kind",), message)
    return kind


@cache
def _validator(kind: str) -> Validator:
    return Validator(manifest_schema(kind))


def check_instant(instant: str, path: FieldPath) -> None:
    """The schema checks an instant's shape; this checks that the calendar has it."""
    try:
        microseconds(instant)
    except ValueError:
        raise FaultyValueError.of(path, f"{abridge(instant)} is not a real time") from None


def _nanoseconds(duration: Json, path: FieldPath) -> Json:
    if not isinstance(duration, str):
        return duration
    whole, fraction, exponent, unit = re.findall(r"(\d+)\.?(\d*)(?:e(.?\d+))? ?(.+)", duration)[0]
    power = int(exponent or 0) - len(fraction)
    exact = int(whole + fraction) * NANOSECONDS_IN[unit] * 10 ** max(power, 0)
    divisor = 10 ** max(-power, 0)
    value = (2 * exact + divisor) // (2 * divisor)
    if abs(value * divisor - exact) * 100 > exact:
        message = "is not within 1% of a whole number of nanoseconds; put it under measurements"
        raise FaultyValueError.of(path, f"{duration!r} {message}")
    if value > MAX_SAFE_INTEGER:
        raise FaultyValueError.of(path, f"{duration!r} is more than 2^53 − 1 nanoseconds")
    return value


def _normalise_serving_run(spec: JsonObject) -> None:
    check_instant(spec["observedAt"], ("spec", "observedAt"))


def _normalise_run(spec: JsonObject) -> None:
    check_instant(spec["observedAt"], ("spec", "observedAt"))
    if "timing" not in spec:
        return
    latency = spec["timing"]["latencyNs"]
    for name, value in latency.items():
        if isinstance(value, int):
            continue
        path = ("spec", "timing", "latencyNs", name)
        if isinstance(value, list):
            latency[name] = [_nanoseconds(end, (*path, side)) for side, end in enumerate(value)]
        else:
            latency[name] = _nanoseconds(value, path)


def _normalise_protocol(spec: JsonObject) -> None:
    measurement = spec["measurement"]
    if "warmupDuration" in measurement:
        path = ("spec", "measurement", "warmupDuration")
        measurement["warmupDuration"] = _nanoseconds(measurement["warmupDuration"], path)


def _normalise_implementation(spec: JsonObject) -> None:
    for members in spec["support"].values():
        if len(members) > 1:
            members[:] = sorted(set(members), key=utf16_order)


_NORMALISERS: dict[str, Callable[[JsonObject], None]] = {
    "BenchmarkProtocol": _normalise_protocol,
    "BenchmarkRun": _normalise_run,
    "ImplementationRevision": _normalise_implementation,
    "ServingRun": _normalise_serving_run,
}
