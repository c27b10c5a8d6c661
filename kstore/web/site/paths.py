"""Says where each page is. Paths are made of digests and numbers, never of a user's text."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

from kstore.core.model.digests import DIGEST_PREFIX, hash_json
from kstore.core.ranking.groups import GROUP_REFS

T = TypeVar("T")

FRONT = "index.html"
SEARCH = "search.html"
KEYS = "keys.html"
NOT_FOUND = "404.html"
STYLE = "assets/site.css"
ASSETS = (
    STYLE,
    "assets/history.css",
    *(f"assets/{name}.js" for name in ("site", "search", "best", "chart", "history", "dashboard")),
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


class Pager(NamedTuple):
    """One page of a long listing."""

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
