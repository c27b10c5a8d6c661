"""Describes the JSON API in OpenAPI 3.1, from the table of questions and the types they return."""

import inspect
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from kstore.bench.series.comparison import Comparison
from kstore.bench.series.history import Series
from kstore.core import __version__
from kstore.core.evidence.run_verification import RunVerification
from kstore.core.model.json_values import JsonObject, members_of
from kstore.core.queries.best import BestRow, SweepRow
from kstore.core.queries.diff import Diff
from kstore.core.queries.dossier import Dossier
from kstore.core.queries.listings import RecordRow
from kstore.core.queries.questions import QUESTIONS, Question
from kstore.core.queries.refs import Ref
from kstore.core.queries.status import Status
from kstore.core.ranking.rows import RunRow
from kstore.core.ranking.standings import Standing
from kstore.web.answers import SourceDiff, SourceText, schema_of
from kstore.web.server.api import PARTIAL_HEADER, ROWS_A_PAGE, TOTAL_HEADER, parameters_in_query

_RETURNED = (
    *(BestRow, SweepRow, RunRow, RecordRow, Standing, Dossier, SourceText, Diff, SourceDiff),
    *(RunVerification, Series, Comparison, Ref, Status),
)
_FURTHER_MEMBERS: Mapping[type, Mapping[str, Any]] = {
    Dossier: {"license": str | None, "url": str | None},
    Comparison: {"summary": str, "regression": bool, "counts": Mapping[str, int]},
}
"""What the types with a `__json__` method add to their fields. They may also leave fields out."""
_SCALARS = {NoneType: "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_ERRORS = {
    "400": "A parameter was refused, or a name is ambiguous.",
    "404": "A name matches nothing.",
    "429": "The client has made too many requests.",
    "500": "The store could not be read.",
}
_ERROR = {
    "type": "object",
    "properties": {"error": {"type": "string", "description": "The command line's message."}},
    "required": ["error"],
}
_PAGE_HEADERS = {
    "Link": ("string", 'The next page, with rel="next". The last page has none.'),
    TOTAL_HEADER: ("integer", "The number of rows on all pages, if that is known."),
}
_HEADERS = {PARTIAL_HEADER: ("boolean", "The store has only recent results, so ranks may be off.")}


@cache
def openapi_document() -> JsonObject:
    """Returns the content of `openapi.json`."""
    schemas = _Schemas()
    paths = {f"/{name}": {"get": _operation(q, schemas)} for name, q in QUESTIONS.items()}
    about = (
        "Each path answers with the JSON that the kstore command of its name prints. Unless `limit`"
        f" says otherwise, a page of a list has {ROWS_A_PAGE} rows."
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "kstore", "version": __version__, "description": about},
        "servers": [{"url": "/api/v1"}],
        "paths": paths,
        "components": {"schemas": {**schemas.named, "Error": _ERROR}},
    }


def _operation(question: Question, schemas: "_Schemas") -> JsonObject:
    by_name = {returned.__name__: returned for returned in _RETURNED}
    body = schemas.any_of(by_name[name] for name in question.returns)
    headers = _HEADERS | (_PAGE_HEADERS if question.is_list else {})
    answer = _response(
        "The answer.", {"type": "array", "items": body} if question.is_list else body
    )
    answer["headers"] = {
        name: {"description": text, "schema": {"type": kind}}
        for name, (kind, text) in headers.items()
    }
    errors = {status: _response(text, _reference("Error")) for status, text in _ERRORS.items()}
    return {
        "operationId": question.name,
        "description": question.description,
        "parameters": [
            {
                "name": parameter.name,
                "in": "query",
                "description": parameter.help,
                "required": parameter.is_required,
                "schema": schema_of(parameter),
            }
            for parameter in parameters_in_query(question)
        ],
        "responses": {"200": answer, **errors},
    }


def _response(description: str, schema: JsonObject) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _reference(name: str) -> JsonObject:
    return {"$ref": f"#/components/schemas/{name}"}


class _Schemas:
    """Turns annotations into the JSON Schemas of what `as_json` makes of their values."""

    def __init__(self) -> None:
        self.named: dict[str, JsonObject] = {}

    def any_of(self, annotations: Iterable[Any]) -> JsonObject:
        each = list(map(self.of, annotations))
        return {"anyOf": each} if each[1:] else each[0]

    def of(self, annotation: Any) -> JsonObject:
        origin, parts = get_origin(annotation), get_args(annotation)
        if annotation is Any:
            return {}
        if origin in (Union, UnionType):
            return self.any_of(parts)
        if origin is Literal:
            return {"enum": list(parts)}
        if origin is not None and issubclass(origin, Mapping):
            return {"type": "object", "additionalProperties": self.of(parts[1])}
        if origin is not None:
            items = dict.fromkeys(part for part in parts if part is not ...)
            return {"type": "array", "items": self.any_of(items)}
        if issubclass(annotation, Enum):
            return {"enum": [member.value for member in annotation]}
        scalar = next((name for t, name in _SCALARS.items() if issubclass(annotation, t)), None)
        return {"type": scalar} if scalar else self._of_class(annotation)

    def _of_class(self, kind: type) -> JsonObject:
        if kind.__name__ not in self.named:
            hints = get_type_hints(kind)
            fields = {member: hints[field] for field, member in members_of(kind)}
            further = _FURTHER_MEMBERS.get(kind, {})
            self.named[kind.__name__] = {
                "type": "object",
                "description": inspect.getdoc(kind),
                "properties": {name: self.of(hint) for name, hint in {**fields, **further}.items()},
                "required": list(further or fields),
                "additionalProperties": False,
            }
        return _reference(kind.__name__)
