"""Where each page is. Paths are made of digests and numbers, never of a user's text."""

from kstore.model.digests import DIGEST_PREFIX
from kstore.rules.groups import GROUP_REFS

FRONT = "index.html"
KEYS = "keys.html"
STYLE = "assets/site.css"
SCRIPT = "assets/site.js"
ASSETS = (STYLE, SCRIPT)
FOLDERS = ("assets", "groups", "revisions", "runs", "search")


def run(digest: str) -> str:
    return f"runs/{_hex(digest)}.html"


def group(ref: str, number: int = 1) -> str:
    name = _hex(ref.removeprefix(GROUP_REFS)).replace("/", "-")
    return _numbered(f"groups/{name}", number)


def group_list(number: int = 1) -> str:
    return _numbered("groups/index", number)


def revision_list(number: int = 1) -> str:
    return _numbered("revisions/index", number)


def comparison(base: str, head: str) -> str:
    return f"revisions/{base}-{head}.html"


def search_part(number: int) -> str:
    return f"search/{number}.js"


def root_from(path: str) -> str:
    """What a link on this page starts with. Links are relative, so a site can be moved."""
    return "../" * path.count("/")


def _numbered(stem: str, number: int) -> str:
    return f"{stem}.html" if number == 1 else f"{stem}.{number}.html"


def _hex(digest: str) -> str:
    return digest.removeprefix(DIGEST_PREFIX)
