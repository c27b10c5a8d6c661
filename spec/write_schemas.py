"""Writes `spec/schemas/` from the schemas that kstore validates with."""

import json
from pathlib import Path

from kstore.core.model.kinds import API_VERSIONS
from kstore.core.model.schemas import manifest_schema
from kstore.core.model.schemas.statements import ENVELOPE_SCHEMA, statement_schema
from kstore.core.model.statement import StatementType


def schema_files() -> dict[str, str]:
    schemas = {
        **{kind: manifest_schema(kind) for kind in API_VERSIONS},
        **{f"statement-{name}": statement_schema(name) for name in StatementType},
        "envelope": ENVELOPE_SCHEMA,
    }
    return {f"{name}.json": _spelled(schema) + "\n" for name, schema in schemas.items()}


def _spelled(value: object, indent: str = "") -> str:
    """JSON in which whatever fits on a line stays on one."""
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict) or len(indent + flat) <= 120:
        return flat
    inner = indent + "  "
    members = (f"{inner}{json.dumps(key)}: {_spelled(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


if __name__ == "__main__":
    for file_name, text in schema_files().items():
        (Path(__file__).parent / "schemas" / file_name).write_text(text, encoding="utf-8")
