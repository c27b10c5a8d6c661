"""Defines a `Format`, and the helpers that the formats share for reading a tool's text."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Any, Literal, NamedTuple, cast

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.results import Finding, Note, Origin, Result
from kstore.core.model.conversions import parse_number, scaled, unit_of
from kstore.core.model.errors import abridge
from kstore.core.model.json_values import JsonObject


class Description(NamedTuple):
    """A result's own manifests, in place of a SourceRevision and a NamedWorkload."""

    contender: JsonObject
    workload: JsonObject
    others: Sequence[JsonObject]
    blobs: Sequence[bytes]


Describer = Callable[[Result, Origin, ResultFile], Description | Note]


@dataclass(frozen=True)
class Format:
    """A format is one way in which a tool writes its results."""

    name: str
    """The name that `--from` takes."""
    recognises: Callable[[ResultFile], bool]
    """Tells whether the content holds positive evidence of this format."""
    read: Callable[[ResultFile], Iterable[Finding]]
    """Yields the file's results, and a `Skipped` or a `Note` for what else it finds."""
    _: KW_ONLY
    syntax: Literal["json", "log", "text"] = "json"
    """A `log` reads its own lines and passes over the rest, so several can share a file.

    Of the `json` formats, and of the `text` ones (CSV, XML), only the first that fits is read.
    """
    units: Collection[str] = ()
    """A tool with a fixed set of units lists one of each kind here. Any other is reported."""
    units_give_direction: bool = True
    """False where a unit proves nothing: free memory and used memory are both in bytes."""
    is_untyped: bool = False
    """True if the values could be anything, so that one without a direction is refused."""
    is_companion: Callable[[ResultFile], bool] | None = None
    """Tells whether a JSON file only describes this format's results."""
    is_last_resort: bool = False
    """True if the evidence is weak, so that the format is tried only when no other fits."""
    is_named_by_file: bool = False
    """Only a file's name says what it measured, so the files of one import are suites."""
    lacks: Callable[[ResultFile], str | None] | None = None
    """Says what keeps a file that comes close from being in this format."""
    describer: Callable[[Sequence[ResultFile]], Describer] | None = None
    """Makes the describer, from an import's companions, of results that are more than a name."""
    kept: Callable[[ResultFile], bytes] = attrgetter("data")
    """Gives the bytes to store as evidence, for a tool whose files may hold a secret."""


NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?"
"""A pattern for a number without a sign or separators, which `float` always reads as finite."""
TIME = rf"{NUMBER} (?:[pnuµμm]?s|m|h)"
"""A pattern for a time with its unit, in which `m` is minutes."""


def nanoseconds(time: str) -> float:
    """Converts text that matches `TIME`."""
    number, unit = time.split()
    return scaled(float(number), unit_of("min" if unit == "m" else unit).factor)


def interval(value: float, percent: str) -> dict[str, float | None]:
    """Gives the 95% confidence interval that a relative margin of error stands for."""
    margin = parse_number(percent)
    if margin is None:
        return {}
    return {"ci95_low": value * (1 - margin / 100), "ci95_high": value * (1 + margin / 100)}


def minor_version(version: str | None) -> str | None:
    """Shortens `3.11.7` to `3.11`, since runner images take patch releases all the time."""
    return version and ".".join(version.partition(" ")[0].split(".")[:2])


def some_of(names: Sequence[str]) -> str:
    """Spells a list of names as `'a'`, or as `'a' and 3 more`."""
    return repr(abridge(names[0])) + (f" and {len(names) - 1:,} more" if names[1:] else "")


def lazy_pattern(text: str) -> re.Pattern[str]:
    """Gives a stand-in for `re.compile(text)` that compiles when a method of it is first used.

    An import loads every format, and uses the patterns of only a few.
    """
    return cast("re.Pattern[str]", _LazyPattern(text))


class _LazyPattern:
    def __init__(self, text: str) -> None:
        self.pattern = text

    def __getattr__(self, name: str) -> Any:
        # The method is kept, so later calls cost what those of a compiled pattern do.
        found = vars(self)[name] = getattr(re.compile(self.pattern), name)
        return found
