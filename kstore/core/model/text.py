"""Writes users' text so that it stays text in terminals, shells, Markdown and spreadsheets.

The tables here treat every cell as a user's text.
"""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence

_CONTROL = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_MARKDOWN_ACTIVE = r"[\\`*_\[\]<>|~&!$]|%(?=[\w\"])"
# GitHub turns these into mentions, issue links, emoji and links even when they are escaped.
_AUTOLINK = r"(?<=[@#:])(?=[\w/+-])|(?<=www)(?=\.)|(?<=\b[Gg][Hh]-)(?=[0-9])"


def count(number: int, noun: str) -> str:
    """Counts things as `1 run` or `7,857 runs`."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def terminal_text(text: str) -> str:
    """Makes one line, with control and direction characters spelled out as escapes."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)


def shell_line(words: Sequence[str]) -> str:
    """Quotes the words for the system's shell."""
    if sys.platform == "win32":
        from subprocess import list2cmdline

        return list2cmdline(words)
    from shlex import join

    return join(words)


def markdown_text(text: str) -> str:
    """Makes text for a paragraph or a table cell that renders as itself."""
    escaped = re.sub(_MARKDOWN_ACTIVE, r"\\\g<0>", terminal_text(text))
    return re.sub(_AUTOLINK, "<!-- -->", escaped)


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> Iterator[str]:
    """Yields the lines of a table. The columns titled in `right` are aligned to the right."""
    yield markdown_row(header)
    yield "|" + "".join("---:|" if title in right else "---|" for title in header)
    yield from map(markdown_row, rows)


def markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(markdown_text, cells)) + " |"


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yields a line a row. Numbers stay numbers, and None is an empty cell."""
    import csv
    import io

    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="")
    for table_part in ([header], rows):
        for row in table_part:
            writer.writerow(map(_csv_cell, row))
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple) and not any(isinstance(item, dict) for item in value):
        value = " ".join(map(str, value))
    elif isinstance(value, dict | list | tuple):
        from json import dumps

        value = dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts with one of these signs as a formula.
    text = terminal_text(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
