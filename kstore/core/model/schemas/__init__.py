"""Gives the JSON Schema of each kind. `spec/schemas/` holds the same schemas as files."""

from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import API_VERSIONS
from kstore.core.model.other_kinds import API_VERSION_PATTERN, KIND_PATTERN
from kstore.core.model.schemas import kernels, own, serving
from kstore.core.model.schemas.fields import METADATA, matching, record

_SPECS = {**kernels.SPECS, **serving.SPECS, **own.SPECS}

OTHER_KIND_SCHEMA = record(
    {
        "apiVersion": matching(
            API_VERSION_PATTERN, "a domain and a version, such as acme.dev/v1", 200
        ),
        "kind": matching(
            KIND_PATTERN, "a capital and up to 62 letters and digits, such as TuningPlan"
        ),
        "metadata": METADATA,
        "spec": {"type": "object"},
    }
)


def manifest_schema(kind: str) -> JsonObject:
    """Returns the schema of a whole manifest of one kind."""
    fields = {
        "apiVersion": {"const": API_VERSIONS[kind]},
        "kind": {"const": kind},
        "metadata": METADATA,
        "spec": _SPECS[kind],
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": kind, **record(fields)}
