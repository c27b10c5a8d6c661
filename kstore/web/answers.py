"""Answers the questions of the HTTP API and of the MCP tools, by calling a `Store`.

An answer comes from the store and the project's settings alone. No argument is ever taken for a
file, git is not asked, and no worker is started.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from threading import Event
from typing import Any, NamedTuple

from kstore.bench.project import Workspace
from kstore.bench.settings import Settings
from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.model.json_values import Json, as_json
from kstore.core.queries.questions import Option, Question
from kstore.core.storage.local import partial_mirrors
from kstore.core.storage.page_views import stopping_when
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot
from kstore.core.system.workers import without_workers

MOST_ROWS = 1000
_DEEPEST_OFFSET = 100_000
"""The rows before an offset are made too, so a deeper one would hold up the server."""
LIMIT = Option("limit", f"The most rows to return, up to {MOST_ROWS:,}.", "count")
OFFSET = Option("offset", "How many rows to skip.", "count")

_TAKE_A_LIMIT = ("best", "query", "log", "rank")
_READ_SETTINGS = ("score", "history", "compare")
_EXPECTED = {
    "flag": "true or false",
    "text": "text",
    "texts": "a list of texts",
    "count": "a whole number, 0 or more",
}


class SourceText(NamedTuple):
    """The source that a run measured. Bytes that are not UTF-8 are spelled as escapes."""

    source: str


class SourceDiff(NamedTuple):
    """A unified diff of two runs' sources, which is empty if they are equal."""

    diff: str


class Answer(NamedTuple):
    """The JSON that a command would print, or a page of it."""

    json: Json
    has_more: bool = False
    total: int | None = None
    """How many rows all pages have together, if that is known."""
    narrow_by: tuple[str, ...] = ()
    """For `best`, terms that would each leave fewer rows."""


class Answers:
    """Puts questions to one store. Threads may share it."""

    def __init__(self, store: Any, repository: Repository, settings: Settings) -> None:
        """`store` is the `Store` of `repository`, whose type this layer cannot name."""
        self._store, self._repository = store, repository
        self._workspace = Workspace.of_settings(settings)

    @property
    def is_partial(self) -> bool:
        return bool(partial_mirrors(self._repository))

    def ask(
        self,
        question: Question,
        arguments: Mapping[str, Any],
        limit: int,
        offset: int = 0,
        abandoned: Event | None = None,
    ) -> Answer:
        """Answers with `limit` rows of a list, from `offset` on. Setting `abandoned` stops it."""
        if limit > MOST_ROWS:
            raise InputError(f"a page has at most {MOST_ROWS:,} rows")
        if question.is_list and offset > _DEEPEST_OFFSET:
            raise InputError(f"the offset is at most {_DEEPEST_OFFSET:,}; narrow the question")

        def answer(view: Snapshot) -> Answer:
            with stopping_when(abandoned, view) if abandoned else nullcontext():
                if question.is_list:
                    return self._page(question, arguments, offset, offset + limit)
                return Answer(as_json(self._call(question, arguments)))

        with without_workers():
            return self._repository.read(answer)

    def terms_to_drop(self, question: Question, arguments: Mapping[str, Any]) -> Json:
        """Says which terms keep `best` or `query` from finding anything."""
        terms = [*arguments.get("terms", ()), *arguments.get("where", ())]
        with without_workers():
            return as_json(self._store.terms_to_drop(terms, best=question.name == "best"))

    def _page(
        self, question: Question, arguments: Mapping[str, Any], start: int, end: int
    ) -> Answer:
        is_limited = question.name in _TAKE_A_LIMIT
        rows = self._call(question, arguments, **({"limit": end + 1} if is_limited else {}))
        page = Answer(as_json(rows[start:end]), has_more=len(rows) > end)
        if question.name == "best":
            return page._replace(total=rows.total, narrow_by=rows.narrow_by)
        if not (is_limited and page.has_more):
            return page._replace(total=len(rows))
        if question.name == "query":
            return page._replace(total=self._store.count(arguments.get("terms", ())))
        return page

    def _call(self, question: Question, arguments: Mapping[str, Any], **keywords: Any) -> Any:
        keywords |= {o.name: arguments[o.name] for o in question.options if o.name in arguments}
        if question.name in _READ_SETTINGS:
            keywords["checkout"] = self._workspace
        if question.name == "compare":
            keywords["stored_only"] = True
        revs = [arguments.get(rev.name) for rev in question.revs]
        given = [*(rev for rev in revs if rev is not None), *arguments.get("terms", ())]
        found = getattr(self._store, question.name)(*given, **keywords)
        if isinstance(found, bytes):
            return SourceText(found.decode(errors="backslashreplace"))
        return SourceDiff(found) if isinstance(found, str) else found


def serve_agent(store: Any, repository: Repository, settings: Settings) -> None:
    """Runs the MCP server. Its package is an optional extra, so only this function imports it."""
    try:
        from kstore.web.agents import serve_tools
    except ImportError:
        raise InputError("this needs the `mcp` extra: pip install 'mcp>=2.4'") from None
    serve_tools(Answers(store, repository, settings))


def parameters_of(question: Question) -> list[Option]:
    """Lists a question's arguments, apart from those that choose a page."""
    return [*question.revs, *filter(None, [question.terms]), *question.options]


def check_arguments(parameters: list[Option], arguments: Mapping[str, Any]) -> None:
    """Refuses what is unknown, missing or of the wrong type, so that nothing is ignored."""
    by_name = {parameter.name: parameter for parameter in parameters}
    for name, value in arguments.items():
        if name not in by_name:
            known = f"; the parameters are {', '.join(by_name)}" if by_name else ""
            raise InputError(
                f"unknown parameter {abridge(name)!r}{suggest(name, by_name) or known}"
            )
        if not _is_of_type(value, by_name[name].takes):
            raise InputError(f"{name} must be {_EXPECTED[by_name[name].takes]}")
    for parameter in parameters:
        if parameter.is_required and not arguments.get(parameter.name):
            raise InputError(f"{parameter.name} is missing. {parameter.help}")


def _is_of_type(value: object, takes: str) -> bool:
    if takes == "texts":
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if takes == "count":
        return type(value) is int and value >= 0
    return isinstance(value, bool if takes == "flag" else str)


def schema_of(parameter: Option) -> dict[str, Json]:
    """Gives the JSON Schema of a parameter's value."""
    schemas: dict[str, dict[str, Json]] = {
        "flag": {"type": "boolean"},
        "text": {"type": "string"},
        "texts": {"type": "array", "items": {"type": "string"}},
        "count": {"type": "integer", "minimum": 0},
    }
    return schemas[parameter.takes] | ({"enum": [*parameter.choices]} if parameter.choices else {})
