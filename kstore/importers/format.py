"""Defines what kstore has to know about a format in order to recognise and read it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

from kstore.importers.files import ResultFile
from kstore.importers.results import Finding, Note, Origin, Result
from kstore.model.json_values import JsonObject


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
