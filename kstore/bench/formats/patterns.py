"""Defers the compiling of regular expressions, since an import uses few of the formats' ones."""

import re
from typing import Any, cast


def lazy_pattern(text: str) -> re.Pattern[str]:
    """Gives a stand-in for `re.compile(text)` that compiles when a method of it is first used."""
    return cast("re.Pattern[str]", _LazyPattern(text))


class _LazyPattern:
    def __init__(self, text: str) -> None:
        self.pattern = text

    def __getattr__(self, name: str) -> Any:
        # The method is kept, so later calls cost what those of a compiled pattern do.
        found = vars(self)[name] = getattr(re.compile(self.pattern), name)
        return found
