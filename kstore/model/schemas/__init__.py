"""Gives the JSON Schema of each kind. `spec/schemas/` holds the same schemas as files."""

from kstore.model.fields import METADATA, record
from kstore.model.json_values import JsonObject
from kstore.model.kinds import API_VERSIONS
from kstore.model.schemas import kernels, own, serving

_SPECS = {**kernels.SPECS, **serving.SPECS, **own.SPECS}


def manifest_schema(kind: str) -> JsonObject:
    fields = {
        "apiVersion": {"const": API_VERSIONS[kind]},
        "kind": {"const": kind},
        "metadata": METADATA,
        "spec": _SPECS[kind],
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": kind, **record(fields)}
