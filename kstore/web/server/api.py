"""Serves the JSON API: `GET /api/v1/NAME` answers as `kstore NAME --json` does.

A list comes a page at a time. So that the body stays what the command prints, the address of the
next page and the number of rows travel in headers.
"""

import json
import re
from collections.abc import Mapping
from threading import Event
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.responses import Response

from kstore.core.model.errors import InputError, NotFoundError, abridge, suggest
from kstore.core.model.json_values import Json
from kstore.core.queries.questions import QUESTIONS, Option, Question
from kstore.web.answers import LIMIT, OFFSET, Answers, check_arguments

API = "/api/v1/"
ROWS_A_PAGE = 100
TOTAL_HEADER = "X-Total-Count"
PARTIAL_HEADER = "X-Partial-Store"

_FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}


def answer(answers: Answers, name: str, query: QueryParams, abandoned: Event) -> Response:
    """Answers the question `name`, or raises the error that its command would print."""
    if name not in QUESTIONS:
        hint = suggest(name, QUESTIONS) or f"; {API}openapi.json lists them"
        raise NotFoundError(f"no question is named {abridge(name)!r}{hint}")
    question = QUESTIONS[name]
    arguments = _arguments(question, query)
    limit, offset = arguments.pop("limit", ROWS_A_PAGE), arguments.pop("offset", 0)
    found = answers.ask(question, arguments, limit, offset, abandoned)
    headers = {PARTIAL_HEADER: "true"} if answers.is_partial else {}
    if found.total is not None:
        headers[TOTAL_HEADER] = str(found.total)
    if found.has_more and limit:
        kept = [item for item in query.multi_items() if item[0] != OFFSET.name]
        # The address is relative, so that it also holds behind a proxy that adds a prefix.
        following = urlencode([*kept, (OFFSET.name, offset + limit)])
        headers["Link"] = f'<{name}?{following}>; rel="next"'
    return json_response(found.json, headers=headers)


def json_response(
    value: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    headers = {"Cache-Control": "no-cache", **(headers or {})}
    return Response(json.dumps(value), status, headers, "application/json")


def parameters_in_query(question: Question) -> list[Option]:
    """Lists a question's parameters as a URL spells them: `rev`, `q`, and the flags' own names."""
    found = []
    if question.revs[1:]:
        each = " ".join(f"{rev.name.capitalize()}: {rev.help}" for rev in question.revs)
        found.append(Option("rev", f"Given in this order. {each}", "texts", is_required=True))
    else:
        found += question.revs
    if question.terms:
        found.append(question.terms._replace(name="q"))
    found += [option._replace(name=option.name.replace("_", "-")) for option in question.options]
    return found + [LIMIT, OFFSET] * question.is_list


def _arguments(question: Question, query: QueryParams) -> dict[str, Any]:
    """Reads a URL's query into arguments with the names that the table of questions gives them."""
    parameters = parameters_in_query(question)
    takes = {parameter.name: parameter.takes for parameter in parameters}
    given = {name: _value(name, takes.get(name, "texts"), query.getlist(name)) for name in query}
    check_arguments(parameters, given)
    if question.revs[1:]:
        revs, fewest = given.pop("rev"), sum(rev.is_required for rev in question.revs)
        if not fewest <= len(revs) <= len(question.revs):
            names = (
                r.name.upper() if r.is_required else f"[{r.name.upper()}]" for r in question.revs
            )
            raise InputError(f"give rev once for each of {' '.join(names)}")
        given |= zip((rev.name for rev in question.revs[-len(revs) :]), revs, strict=True)
    return {"terms" if n == "q" else n.replace("-", "_"): value for n, value in given.items()}


def _value(name: str, takes: str, texts: list[str]) -> Any:
    """Reads a parameter's value. What cannot be read stays text, for the check to refuse."""
    if takes == "texts":
        return texts
    if texts[1:]:
        raise InputError(f"{name} is given more than once")
    if takes == "count" and re.fullmatch("[0-9]{1,18}", texts[0]):
        return int(texts[0])
    return _FLAGS.get(texts[0].lower(), texts[0]) if takes == "flag" else texts[0]
