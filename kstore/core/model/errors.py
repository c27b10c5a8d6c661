"""Defines the one family of exceptions that kstore raises."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

FieldPath = tuple[str | int, ...]

_PROBLEMS_IN_MESSAGE = 10


class KstoreError(Exception):
    """The base class of every error that kstore raises."""


class InputError(KstoreError):
    """An argument or an input was refused. Nothing was stored."""


class NotFoundError(InputError):
    """A name, digest or ref matches nothing."""


class NoBaseError(NotFoundError):
    """No earlier revision has results to compare a head with."""


class NothingInCommonError(InputError):
    """Two revisions share no benchmark, as when one of them ran on a new testbed."""


class AmbiguousError(InputError):
    """A name or prefix matches several things, which `candidates` lists."""

    def __init__(self, message: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.candidates = tuple(candidates)

    def __str__(self) -> str:
        return "\n  ".join((self.args[0], *self.candidates))


class NotMaintainerError(InputError):
    """A maintainer's command was given a key that is not a root of the store."""


class Problem(NamedTuple):
    """One fault in an input, with its place."""

    file: str | None
    """The file's name, if the input was one."""
    line: int | None
    """The line's number, counted from 1, if it is known."""
    path: str
    """The field, such as `spec.inputs[0].name`, or empty for the whole input."""
    message: str
    """What is wrong."""

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return ": ".join(part for part in (place, self.path, self.message) if part)


class InvalidInputError(InputError):
    """A file or a value breaks the rules. `problems` says where and how."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    @classmethod
    def at(
        cls, file: str | None, line: int | None, message: str, path: str = ""
    ) -> "InvalidInputError":
        """Makes the error for a single problem."""
        return cls([Problem(file, line, path, message)])

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[:_PROBLEMS_IN_MESSAGE]]
        if len(self.problems) > len(lines):
            lines.append(f"and {len(self.problems) - len(lines)} more")
        return "\n".join(lines)


class Fault(NamedTuple):
    """A problem inside a value, before anyone knows which file the value came from."""

    path: FieldPath
    message: str
    line: int | None = None


class FaultyValueError(InvalidInputError):
    """A value breaks the rules. Readers of files catch it to add the file and the line."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(
            Problem(None, None, spell_path(fault.path), fault.message) for fault in self.faults
        )
        self.args = (self.faults,)

    @classmethod
    def of(cls, path: FieldPath, message: str, line: int | None = None) -> "FaultyValueError":
        """Makes the error for a single fault."""
        return cls([Fault(path, message, line)])


class StoreError(KstoreError):
    """A store could not be read or written."""


class DamagedError(StoreError):
    """Stored bytes do not match their checksum, or a listed file is missing."""


class NewerFormatError(StoreError):
    """A store or a mirror was written by a later release of kstore."""


class RemoteError(StoreError):
    """A remote could not be read or written, or sent something that cannot be accepted."""


def spell_path(path: FieldPath) -> str:
    """Spells `("spec", "inputs", 0, "name")` as `spec.inputs[0].name`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{abridge(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def abridge(text: str, limit: int = 80) -> str:
    """Cuts a user's text to a length that suits a message."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def suggest(word: str, choices: Iterable[str], closeness: float = 0.6) -> str:
    """Gives the end of a message that offers the choice closest to a mistyped word, if any."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word[:100].casefold(), by_folded, n=1, cutoff=closeness)
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""
