"""Takes out of a log what a terminal, a CI service or a Windows console put into it."""

import re
from collections import Counter
from functools import cache

from kstore.importers.patterns import lazy_pattern

_ESCAPE = lazy_pattern(
    r"\x1b\[8mha:[^\x1b\n]*"  # Jenkins hides notes of its own in the log.
    r"|\x1b[\]_][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"
    r"|\x1b\[[0-9;?]{0,40}[A-Za-z]|\x1b\(B|[\0\ufeff]"
)
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}"
_INSTANT = rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}T{_CLOCK}(?:\.[0-9]{{1,9}})?Z"
_GITLAB_CONTINUATION = lazy_pattern(rf"\n{_INSTANT} [0-9a-f]{{2}}[OE]\+")
_STAMP = lazy_pattern(
    rf"\n(?:[^\t\n]{{1,300}}\t[^\t\n]{{1,300}}\t{_INSTANT} "  # `gh run view --log`
    rf"|{_INSTANT}(?: [0-9a-f]{{2}}[OE])?(?: |(?=\n))"  # GitHub and GitLab
    rf"|\[(?:[0-9-]{{10}}[T ])?{_CLOCK}[0-9.,:+Z-]{{0,16}}\](?: |(?=\n))"  # Jenkins
    rf"|{_CLOCK}(?:  ?|(?=\n)))"
)
# These are Jenkins' parallel branches, act's jobs, Docker Compose's services and BuildKit's steps.
_JOB = lazy_pattern(
    r"\n(\[[\w ./:=,()-]{1,80}\](?:   \|)?|[\w.-]{1,60}-[0-9]+ +\||#[0-9]+(?= [0-9]+\.[0-9]))"
)
_JOB_PREFIX = lazy_pattern(rf"{_JOB.pattern}(?:(?<=[0-9]) [0-9]+\.[0-9]+)?(?: |(?=\n))")

_SYMBOLS = "µμ±│├╰─"
_CODE_PAGES = ("cp437", "cp850", "cp866", "cp1252")
_STRAY = "[\udc80-\udcff]"


def plain_text(text: str) -> str:
    """Without colours, time stamps and jobs' names. Indentation and blank lines stay."""
    text = f"\n{_ESCAPE.sub('', text)}\n"
    if re.search(r":[0-9]{2}:", text):
        text = _STAMP.sub("\n", _GITLAB_CONTINUATION.sub("", text))
    # A benchmark's own name can start with brackets too, but a job's name is on most lines.
    jobs = Counter(_JOB.findall(text) if any(sign in text for sign in "[|#") else ())
    if jobs and max(jobs.values()) > 1 and 2 * jobs.total() > len(re.findall(r"\S[^\n]*", text)):
        text = _JOB_PREFIX.sub("\n", text)
    return text[1:-1]


def with_symbols_restored(text: str) -> str:
    """A Windows console writes `µ` in its own code page, or takes its UTF-8 for that code page."""
    if text.isascii():
        return text
    for garbled, symbol in _garbled_symbols().items():
        text = text.replace(garbled, symbol)
    # A pattern that starts with the rare character is searched for several times faster.
    text = re.sub("[\udcb5\udce6](?<![A-Za-z].)(?=s)", "µ", text)
    return re.sub("[\udcb1\udcf1](?<=[ (].)(?= ?[0-9])", "±", text)


def first_stray_line(text: str) -> int | None:
    """Finds the first line on which a byte that is not UTF-8 may have been a letter of a word."""
    found = None if text.isascii() else re.search(rf"{_STRAY}(?:(?<=\w.)|\w)", text)
    return found and text.count("\n", 0, found.start()) + 1


def without_stray_bytes(text: str) -> str:
    """One before the `s` of a unit leaves a mark, or microseconds could become seconds."""
    if text.isascii():
        return text
    return re.sub(_STRAY, "", re.sub(rf"{_STRAY}(?<![A-Za-z].)(?=s\b)", "\ufffd", text))


@cache
def _garbled_symbols() -> dict[str, str]:
    return {s.encode().decode(page, "replace"): s for s in _SYMBOLS for page in _CODE_PAGES}
