"""Settings that apply to every benchmark or to a name pattern: `5%`, or `BenchmarkIO*=20%`."""

import math
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Generic, TypeVar

from kstore.model.errors import InputError, abridge

T = TypeVar("T")

Setting = str | float | Mapping[str, str | float] | Iterable[str] | None
"""A setting is `VALUE`, `PATTERN=VALUE`, several of these, or a mapping of patterns to values."""

DIRECTIONS = ("lower", "higher", "unknown")


class ByName(Generic[T]):
    """Of the patterns that match, the last one wins."""

    def __init__(self, setting: Setting, parse: Callable[[str | float], T]) -> None:
        self.default: T | None = None
        self._rules: list[tuple[str, T]] = []
        for pattern, value in _pairs(setting):
            if pattern:
                self._rules.insert(0, (pattern, parse(value)))
            else:
                self.default = parse(value)

    def specific(self, *names: str) -> T | None:
        """Finds the value of a pattern that matches one of a benchmark's names."""
        matching = (v for pattern, v in self._rules if any(matches(pattern, n) for n in names))
        return next(matching, None)

    def get(self, *names: str) -> T | None:
        value = self.specific(*names)
        return self.default if value is None else value

    def unused(self, names: Iterable[str]) -> list[str]:
        known = set(names) if self._rules else ()
        return [p for p, _ in self._rules if not any(matches(p, name) for name in known)]


def names_of(benchmark: str, metric: str | None, unit: str | None) -> tuple[str, ...]:
    """Lists what a pattern may match: `BenchmarkIO`, `BenchmarkIO:memory`, `BenchmarkIO:bytes`."""
    return (benchmark, *(f"{benchmark}:{part}" for part in (metric, unit) if part))


def matches(pattern: str, name: str) -> bool:
    """`*` and `?` are wildcards. Brackets are not, because names are full of them."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def parse_threshold(value: str | float) -> float:
    """Reads `5%`, or from Python 0.05. Text needs the sign, since `2` could be 2% or 200%."""
    text = value.strip() if isinstance(value, str) else f"{value * 100!r}%"
    try:
        percent = float(text[:-1]) if text.endswith("%") else math.nan
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise InputError(f"{abridge(str(value))!r} is not a threshold; write a percentage, like 5%")
    return percent / 100


def parse_direction(value: str | float) -> str:
    if value not in DIRECTIONS:
        raise InputError(f"{abridge(str(value))!r} is not a direction; write lower or higher")
    return str(value)


def _pairs(setting: Setting) -> Iterable[tuple[str, str | float]]:
    if setting is None:
        return ()
    if isinstance(setting, int | float):
        return [("", setting)]
    if isinstance(setting, Mapping):
        return setting.items()
    # Names may hold `=`; values never do.
    texts = [setting] if isinstance(setting, str) else setting
    return [(pattern, value) for pattern, _, value in (text.rpartition("=") for text in texts)]
