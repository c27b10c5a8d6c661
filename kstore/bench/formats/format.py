"""Defines what kstore has to know about a format in order to recognise and read it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.results import (
    Finding,
    Note,
    Origin,
    Result,
    parse_number,
    scaled,
    unit_of,
)
from kstore.core.model.json_values import JsonObject


class Description(NamedTuple):
    """This holds a result's own manifests, in place of a SourceRevision and a NamedWorkload."""

    contender: JsonObject
    workload: JsonObject
    others: Sequence[JsonObject]
    blobs: Sequence[bytes]


Describer = Callable[[Result, Origin, ResultFile], Description | Note]


@dataclass(frozen=True)
class Format:
    """A format is one way in which a tool writes its results."""

    name: str
    """This is what `--from` calls it."""
    recognises: Callable[[ResultFile], bool]
    """Tells whether the content holds positive evidence of this format."""
    read: Callable[[ResultFile], Iterable[Finding]]
    _: KW_ONLY
    syntax: Literal["json", "log", "text"] = "json"
    """A `log` reads its own lines and passes over the rest, so several can share a file.

    Of the `json` formats, and of the `text` ones (CSV, XML), only the first that fits is read.
    """
    units: Collection[str] = ()
    """A tool with a fixed set of units lists one of each kind here. Any other is reported."""
    units_give_direction: bool = True
    """This is false where a unit proves nothing: free memory and used memory are both in bytes."""
    is_untyped: bool = False
    """Its values could be anything, so one without a direction is refused, not kept as unknown."""
    is_companion: Callable[[ResultFile], bool] | None = None
    """Tells whether a JSON file only describes this format's results."""
    is_last_resort: bool = False
    """Its evidence is weak, so it is tried only if no format before it fits."""
    is_named_by_file: bool = False
    """Only a file's name says what it measured, so the files of one import are suites."""
    lacks: Callable[[ResultFile], str | None] | None = None
    """Says what keeps a file that comes close from being in this format."""
    describer: Callable[[Sequence[ResultFile]], Describer] | None = None
    """Makes the describer, from an import's companions, of results that are more than a name."""
    kept: Callable[[ResultFile], bytes] = attrgetter("data")
    """Gives the bytes to store as evidence, for a tool whose files may hold a secret."""


# Reads the figures that several tools print alike.


NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?"
"""This matches a number without a sign or separators, which `float` always reads as finite."""
TIME = rf"{NUMBER} (?:[pnuµμm]?s|m|h)"
"""This matches a time with its unit, in which `m` is minutes."""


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
