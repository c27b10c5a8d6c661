"""Names the evidence levels, and the rules about them that a root may set."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.model.statement import Statement


class Level(StrEnum):
    """How well a run is supported. The weakest level comes first.

    A level is a string, so `<` compares its spelling. Use `reaches` to compare levels.
    """

    REPORTED = "reported"
    """The run is in the store."""
    REPRODUCIBLE = "reproducible"
    """The run names its source, and its raw samples or logs."""
    VERIFIED = "verified"
    """A runner signed the run, or a rerun that agrees with it."""
    REPLICATED = "replicated"
    """Runners of two operators vouch for the run."""

    @property
    def strength(self) -> int:
        """The level's place in the order, from 0 for `reported`."""
        return LEVELS.index(self)

    def reaches(self, other: "Level | str") -> bool:
        """Tells whether this level is `other` or a stronger one."""
        return self.strength >= level_named(other).strength


LEVELS = tuple(Level)


def level_named(name: str) -> Level:
    """Reads a level as a user types it."""
    try:
        return Level(name.lower())
    except ValueError:
        names = [level.value for level in Level]
        hint = suggest(name, names) or f"; use {', '.join(names)}"
        raise InputError(f"{abridge(name)!r} is not an evidence level{hint}") from None


class Policy(NamedTuple):
    """The rules for judging reruns and ranking runs, with the defaults."""

    tolerance_percent: float = 5
    """A rerun may be this far from the claim, and still agree."""
    faster_disputes: bool = True
    """Whether a rerun that beats the claim by more than the tolerance disputes it."""
    rank_from: Level = Level.REPORTED
    """The lowest level that ranks and sets records."""


def strictest_policy(statements: Sequence[Statement]) -> Policy:
    """Joins policies that were set at once. Each setting takes its strictest value."""
    predicates = [statement.predicate for statement in statements]
    if not predicates:
        return Policy()
    return Policy(
        min(found["tolerancePercent"] for found in predicates),
        any(found["fasterDisputes"] for found in predicates),
        max((Level(found["rankFrom"]) for found in predicates), key=lambda level: level.strength),
    )
