"""Tells the files that kstore wrote from a user's own.

Each of ours starts with a comment that names its path. So no list of them can get lost, and a
page that a user copies to another name is theirs.
"""


def first_line(path: str) -> bytes:
    note = f"kstore site writes {path}"
    line = f"<!doctype html><!-- {note} -->\n" if path.endswith(".html") else f"/* {note} */\n"
    return line.encode(errors="replace")


def is_ours(path: str, content: bytes) -> bool:
    return content.startswith(first_line(path))
