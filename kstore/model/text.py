"""Keeps users' text inert in terminals, Markdown and spreadsheets."""

import re

_CONTROL = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_MARKDOWN_ACTIVE = r"[\\`*_\[\]<>|~&!$]|%(?=[\w\"])"
# GitHub turns these into mentions, issue links, emoji and links even when they are escaped.
_AUTOLINK = r"(?<=[@#:])(?=[\w/+-])|(?<=www)(?=\.)|(?<=\b[Gg][Hh]-)(?=[0-9])"


def terminal_text(text: str) -> str:
    """Makes one line, with control and direction characters spelled out as escapes."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)


def markdown_text(text: str) -> str:
    """Makes text for a paragraph or a table cell that renders as itself."""
    escaped = re.sub(_MARKDOWN_ACTIVE, r"\\\g<0>", terminal_text(text))
    return re.sub(_AUTOLINK, "<!-- -->", escaped)


def spreadsheet_text(text: str) -> str:
    """Makes a CSV cell that no spreadsheet runs as a formula."""
    text = terminal_text(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def count(number: int, noun: str) -> str:
    """Counts things as `1 run` or `7,857 runs`."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
