"""Makes a site's files, and tells them from a user's own.

Each of ours starts with a comment that names its path. So no list of them can get lost, and a
page that a user copies to another name is theirs.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import urlencode

from kstore.core.model.digests import DIGEST_PREFIX, hash_json
from kstore.core.ranking.groups import GROUP_REFS
from kstore.core.storage.files import starts_as_ours

_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_NAMED_BY_DIGEST = re.compile(r"[0-9a-f]{32}")
_CALL, _END = "kstoreData(", ");\n"


class Page(NamedTuple):
    path: str
    body: bytes

    @classmethod
    def of(cls, path: str, text: str) -> Self:
        return cls(path, first_line(path) + text.encode())

    @property
    def content_type(self) -> str:
        return _CONTENT_TYPES[self.path.rpartition(".")[2]] + "; charset=utf-8"


def first_line(path: str) -> bytes:
    note = f"kstore site writes {path}"
    line = f"<!doctype html><!-- {note} -->\n" if path.endswith(".html") else f"/* {note} */\n"
    return line.encode(errors="replace")


def is_ours(path: str, content: bytes) -> bool:
    return content.startswith(first_line(path))


def may_replace(path: str, content: bytes | None) -> bool:
    """A file that is named by the hash of its content is one of ours, even if it was damaged."""
    is_data = path.endswith(".js") and bool(_NAMED_BY_DIGEST.search(path))
    return is_data or starts_as_ours(content or b"", first_line(path))


def content_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def data_script(value: object) -> str:
    """Data is a script, because a page on file:// may not fetch anything else."""
    return _CALL + json.dumps(value, separators=(",", ":")).replace("<", "\\u003c") + _END


def data_file(folder: str, value: object) -> Page:
    """Names the file by its content, so that no cache can hold an older one at its address."""
    text = data_script(value)
    return Page.of(f"{folder}/{content_hash(text)}.js", text)


def read_data(path: str, body: bytes) -> Any:
    """Raises ValueError if the file is not what was written at that path."""
    text, named = body.removeprefix(first_line(path)).decode(), _NAMED_BY_DIGEST.search(path)
    if named and named[0] != content_hash(text):
        raise ValueError(path)
    return json.loads(text.removeprefix(_CALL).removesuffix(_END))


def as_table(kind: Any, rows: Iterable[tuple[Any, ...]]) -> dict[str, Any]:
    """Spells named tuples of one kind, with the names of their fields given once."""
    return {"fields": kind._fields, "rows": list(rows)}


def from_table(kind: Any, table: dict[str, Any]) -> list[Any]:
    return [kind(*row) for row in table["rows"]]


# Says where each page is. Paths are made of digests and numbers, never of a user's text.


FRONT = "index.html"
SEARCH = "search.html"
KEYS = "keys.html"
NOT_FOUND = "404.html"
STYLE = "assets/site.css"
ASSETS = (
    STYLE,
    "assets/history.css",
    *(f"assets/{name}.js" for name in ("site", "search", "history", "dashboard")),
    *(f"assets/{name}.js" for name in ("series", "comparison", "revisions")),
)
HISTORY_DATA, SEARCH_DATA = "history", "search"
HISTORY_STATE = f"{HISTORY_DATA}/state.js"
FOLDERS = ("assets", "groups", "projects", "revisions", "runs", "suites", HISTORY_DATA, SEARCH_DATA)


def run(digest: str) -> str:
    return f"runs/{_hex(digest)}.html"


def group(ref: str, number: int = 1) -> str:
    name = _hex(ref.removeprefix(GROUP_REFS)).replace("/", "-")
    return _numbered(f"groups/{name}", number)


def whole_group(ref: str) -> str:
    """A server has a large group's first page here, and only its leaders at the usual address."""
    return group(ref).replace(".html", ".all.html")


def group_list(number: int = 1) -> str:
    return _numbered("groups/index", number)


def revision_list(number: int = 1) -> str:
    return _numbered("revisions/index", number)


def suite(term: str) -> str:
    return f"suites/{name_of(term)}.html"


def dashboard(project: str) -> str:
    return f"projects/{name_of(project)}.html"


def series(project: str, **choices: str) -> str:
    return _with_choices(f"projects/{name_of(project)}-series.html", choices)


def comparison(project: str, **choices: str) -> str:
    return _with_choices(f"projects/{name_of(project)}-compare.html", choices)


def pair(project: str, base: str, head: str) -> str:
    return f"revisions/{name_of(project, base)}-{name_of(project, head)}.html"


def name_of(*texts: str) -> str:
    return hash_json(list(texts))[-32:]


def root_from(path: str) -> str:
    """Gives the start of this page's links. They are relative, so that a site can be moved."""
    # A server shows its page for what is not found at any depth.
    return "/" if path == NOT_FOUND else "../" * path.count("/")


def _with_choices(path: str, choices: dict[str, str]) -> str:
    return f"{path}#{urlencode(choices)}" if choices else path


def _numbered(stem: str, number: int) -> str:
    return f"{stem}.html" if number == 1 else f"{stem}.{number}.html"


def _hex(digest: str) -> str:
    return digest.removeprefix(DIGEST_PREFIX)


# Cuts a long listing into pages.


T = TypeVar("T")


class Pager(NamedTuple):
    number: int
    """Pages are counted from 1."""
    size: int
    total: int
    path_of: Callable[[int], str]

    @property
    def path(self) -> str:
        return self.path_of(self.number)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def exists(self) -> bool:
        return 1 <= self.number <= self.last

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)

    def cut(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.start : self.end]

    def steps(self) -> list[int]:
        """Lists the pages to link to. Leaps of 10 and 100 put any page a few clicks away."""
        near = {self.number + side * leap for side in (-1, 1) for leap in (0, 1, 2, 10, 100)}
        return sorted(number for number in near | {1, self.last} if 1 <= number <= self.last)


def all_pagers(pager_of: Callable[[int], Pager]) -> Iterator[Pager]:
    return map(pager_of, range(1, pager_of(1).last + 1))
