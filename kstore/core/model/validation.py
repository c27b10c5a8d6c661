"""Checks a value against a JSON Schema, and says in plain words what is wrong."""

from collections.abc import Iterator
from itertools import islice

import jsonschema_rs

from kstore.core.model.canonical import canonical_bytes
from kstore.core.model.errors import Fault, FaultyValueError, FieldPath, abridge, suggest
from kstore.core.model.json_values import Json, JsonObject, plain_json
from kstore.core.model.times import microseconds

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
    """A compiled schema. Its `description`s say what was expected where a value does not fit."""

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
    """Walks the validator's steps into a value, and returns their path and what is there."""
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


def check_instant(instant: str, path: FieldPath) -> None:
    """Refuses an instant that has the right shape, but is not in the calendar."""
    try:
        microseconds(instant)
    except ValueError:
        raise FaultyValueError.of(path, f"{abridge(instant)} is not a real time") from None
