"""Holds the rules that a store's maintainers may set."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.model.json_values import JsonObject
from kstore.core.model.statement import Statement

# Names and orders the evidence levels.


class Level(StrEnum):
    """A level says how well a run is backed. The weakest comes first."""

    REPORTED = "reported"
    REPRODUCIBLE = "reproducible"
    VERIFIED = "verified"
    REPLICATED = "replicated"

    @property
    def strength(self) -> int:
        return LEVELS.index(self)

    def reaches(self, other: "Level | str") -> bool:
        """Tells whether this level is `other` or a stronger one."""
        return self.strength >= level_named(other).strength


LEVELS = tuple(Level)


def level_named(name: str) -> Level:
    try:
        return Level(name.lower())
    except ValueError:
        names = [level.value for level in Level]
        hint = suggest(name, names) or f"; use {', '.join(names)}"
        raise InputError(f"{abridge(name)!r} is not an evidence level{hint}") from None


class Policy(NamedTuple):
    tolerance_percent: float = 5
    """A rerun may be this far from the claim, and still agree."""
    faster_disputes: bool = True
    """This says whether a rerun that beats the claim by more than the tolerance disputes it."""
    rank_from: Level = Level.REPORTED
    """This is the least level that ranks and sets records."""

    @property
    def fields(self) -> JsonObject:
        """This is the policy as a statement's predicate spells it."""
        return {
            "tolerancePercent": self.tolerance_percent,
            "fasterDisputes": self.faster_disputes,
            "rankFrom": self.rank_from.value,
        }


def strictest_policy(statements: Sequence[Statement]) -> Policy:
    """Of policies that were set at once, each setting takes its strictest value."""
    predicates = [statement.predicate for statement in statements]
    if not predicates:
        return Policy()
    return Policy(
        min(found["tolerancePercent"] for found in predicates),
        any(found["fasterDisputes"] for found in predicates),
        max((Level(found["rankFrom"]) for found in predicates), key=lambda level: level.strength),
    )
