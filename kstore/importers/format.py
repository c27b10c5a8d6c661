"""What kstore has to know about a format in order to recognise and read it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Literal

from kstore.importers.files import ResultFile
from kstore.importers.results import Finding


@dataclass(frozen=True)
class Format:
    """One way in which a tool writes its results."""

    name: str
    """What `--from` calls it."""
    recognises: Callable[[ResultFile], bool]
    """Whether the content holds positive evidence of this format."""
    read: Callable[[ResultFile], Iterable[Finding]]
    _: KW_ONLY
    syntax: Literal["json", "log", "text"] = "json"
    """A `log` reads its own lines and passes over the rest, so several can share a file.

    Of the `json` formats, and of the `text` ones (CSV, XML), only the first that fits is read.
    """
    units: Collection[str] = ()
    """For a tool with a fixed set of units, one of each kind. Any other is reported."""
    units_give_direction: bool = True
    """False where a unit proves nothing: free memory and used memory are both in bytes."""
    is_untyped: bool = False
    """Its values could be anything, so one without a direction is refused, not kept as unknown."""
    is_companion: Callable[[ResultFile], bool] | None = None
    """Whether a JSON file only describes this format's results."""
    kept: Callable[[ResultFile], bytes] = attrgetter("data")
    """The bytes to store as evidence, for a tool whose files may hold a secret."""
