"""Names and orders the evidence levels."""

from enum import StrEnum

from kstore.model.errors import InputError, abridge, suggest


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
