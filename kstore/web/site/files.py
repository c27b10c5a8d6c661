"""Makes a site's files, and tells them from a user's own.

Each of ours starts with a comment that names its path. So no list of them can get lost, and a
page that a user copies to another name is theirs.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from kstore.core.storage.files import starts_as_ours

_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_NAMED_BY_DIGEST = re.compile(r"[0-9a-f]{32}")
_CALL, _END = "kstoreData(", ");\n"


class Page(NamedTuple):
    """Any file of a site: a page, a style sheet, a script or data."""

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
