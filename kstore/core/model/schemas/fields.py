"""Defines the field types that the schemas are written in. Each is a piece of JSON Schema.

A `description` beside a pattern is what an error message says was expected.
"""

from kstore.core.model.json_values import JsonObject
from kstore.core.model.limits import MAX_SAFE_INTEGER


def text(limit: int) -> JsonObject:
    return {"type": "string", "maxLength": limit}


def matching(pattern: str, description: str, limit: int | None = None) -> JsonObject:
    schema = {"type": "string", "pattern": f"^{pattern}$", "description": description}
    return schema if limit is None else {**schema, "maxLength": limit}


def integer(minimum: int = -MAX_SAFE_INTEGER) -> JsonObject:
    return {"type": "integer", "minimum": minimum, "maximum": MAX_SAFE_INTEGER}


def one_of(*choices: str) -> JsonObject:
    return {"enum": list(choices)}


def either(description: str, *choices: JsonObject) -> JsonObject:
    return {"anyOf": list(choices), "description": description}


def list_of(item: JsonObject, at_least: int = 0, at_most: int | None = None) -> JsonObject:
    schema: JsonObject = {"type": "array", "items": item}
    if at_least:
        schema["minItems"] = at_least
    if at_most is not None:
        schema["maxItems"] = at_most
    return schema


def map_of(key: JsonObject, value: JsonObject) -> JsonObject:
    return {"type": "object", "propertyNames": key, "additionalProperties": value}


def record(fields: JsonObject, *rules: JsonObject) -> JsonObject:
    """Returns an object with exactly these fields. A name that ends in `?` is optional."""
    schema = {
        "type": "object",
        "properties": {name.removesuffix("?"): field for name, field in fields.items()},
        "required": [name for name in fields if not name.endswith("?")],
        "additionalProperties": False,
    }
    return {**schema, "allOf": list(rules)} if rules else schema


def at_least_one_of(*names: str) -> JsonObject:
    return either(" or ".join(names), *({"required": [name]} for name in names))


def exactly_one_of(*names: str) -> JsonObject:
    return {
        "oneOf": [{"required": [name]} for name in names],
        "description": "exactly one of " + " and ".join(names),
    }


def needs_when(field: str, value: str, needed: str) -> JsonObject:
    return {
        "if": {"properties": {field: {"const": value}}, "required": [field]},
        "then": {"required": [needed]},
    }


BOOL = {"type": "boolean"}
NUMBER = {"type": "number"}
POSITIVE = {"type": "number", "exclusiveMinimum": 0}
NON_NEGATIVE = {"type": "number", "minimum": 0}
RATIO = {"type": "number", "minimum": 0, "maximum": 1}
INT = integer()
NATURAL = integer(0)
COUNT = integer(1)

TOKEN = matching("[a-z][a-z0-9_]*", "a token: a lower-case letter, then letters, digits or _")
SLUG = matching("[a-z0-9][a-z0-9-]*", "a slug: lower-case letters, digits and -", 100)
NAME = matching("[a-z0-9][a-z0-9._-]*", "a name: lower-case letters, digits, '.', _ and -", 200)
DIGEST = matching("sha256:[0-9a-f]{64}", "a digest: sha256: and 64 lower-case hex digits")
COMMIT = matching("[0-9a-f]{40}", "a commit: 40 lower-case hex digits")
URL = matching(r"https://[^\x00-\x20/?#][^\x00-\x20]*", "an https URL", 2000)
INSTANT = matching(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?Z",
    "a UTC time such as 2026-03-05T08:38:15.000Z, with no offset",
)
DURATION = either(
    'whole nanoseconds, or text such as "0.008 ms" (ns, us, µs with U+00B5, ms, s)',
    NATURAL,
    matching(
        r"[0-9]+(\.[0-9]+)?(e[+-]?[0-9]{1,2})? ?(ns|us|µs|ms|s)", "a duration with its unit", 100
    ),
)
ARTIFACT = record({"uri": text(2000), "digest": DIGEST})
MEASUREMENT = record(
    {"metric": TOKEN, "unit": TOKEN, "statistic": TOKEN, "value": NUMBER, "sampleCount?": COUNT}
)
METADATA = record(
    {
        "name": NAME,
        "title?": text(200),
        "description?": text(2000),
        "labels?": map_of(TOKEN, text(200)),
        "authors?": list_of(record({"name?": text(200), "github?": text(100)})),
        "sourceRefs?": list_of(record({"url": URL})),
    }
)
