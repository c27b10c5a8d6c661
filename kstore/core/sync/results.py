"""What a pull and a push return, and the failures of a remote to which they react."""

import attrs

from kstore.core.model.errors import RemoteError, abridge
from kstore.core.model.text import count, shell_line, terminal_text

_MOST_NAMED_PROBLEMS = 20


class BadPackError(RemoteError):
    """One pack is missing or damaged. The others may be fine, and a merge may have replaced it."""


class BadHeadError(RemoteError):
    """The remote's head is damaged, or is some other file."""


class NoMirrorError(RemoteError):
    """The remote answered that it has no head, so nothing has been pushed there."""


class UnreachableError(RemoteError):
    """No answer came, so a write may or may not have happened."""


class SealError(RemoteError):
    """A mirror's seal is missing, expired or old, or the mirror withholds what it covers."""


def quoted(text: object) -> str:
    """Makes a remote's words fit for one line of a message."""
    return terminal_text(abridge(str(text).strip(), 400))


@attrs.frozen(kw_only=True)
class Pulled:
    """What a pull or a clone brought."""

    remote: str
    """The mirror's address."""
    objects: int
    """How many objects were new here, or in a dry run would be."""
    bytes: int
    """How much was read from the mirror. A dry run adds the blocks that it would read."""
    sealed: bool = False
    """Whether only objects that the mirror's seals cover were taken."""
    unsealed: int = 0
    """How many objects this pull saw and left out, because no seal covers them."""
    dry_run: bool = False
    partial: bool = False
    """Whether older results were left on the mirror."""
    notes: tuple[str, ...] = ()
    """Why the pull took more or less than was asked for."""


@attrs.frozen(kw_only=True)
class Pushed:
    """What a push gave a mirror."""

    remote: str
    """The mirror's address."""
    objects: int
    """How many objects the mirror lacked."""
    bytes: int
    """The size of the packs that carried them."""
    created: bool = False
    """Whether this push made the mirror."""
    warnings: tuple[str, ...] = ()
    """What did not stop the push, such as faults in the mirror."""
    dry_run: bool = False
    purged: int = 0
    """How many purged objects were removed from the mirror."""


class Problems:
    """Names the first few problems and counts the rest, however many a mirror provokes."""

    def __init__(self) -> None:
        self.named: list[str] = []
        self.total = 0

    def add(self, problem: object) -> None:
        self.total += 1
        if len(self.named) < _MOST_NAMED_PROBLEMS:
            self.named.append(quoted(problem))

    def extend(self, other: "Problems") -> None:
        self.named = (self.named + other.named)[:_MOST_NAMED_PROBLEMS]
        self.total += other.total

    @property
    def lines(self) -> tuple[str, ...]:
        rest = self.total - len(self.named)
        return (*self.named, f"and {rest:,} more") if rest else tuple(self.named)


class IncompletePullError(RemoteError):
    """A pull kept what was valid, which `pulled` counts, and refused what `problems` names."""

    def __init__(self, pulled: Pulled, problems: tuple[str, ...]) -> None:
        super().__init__(pulled, problems)
        self.pulled, self.problems = pulled, problems

    def __str__(self) -> str:
        kept = count(self.pulled.objects, "valid new object")
        outcome = f"it has {kept}" if self.pulled.dry_run else f"kept {kept}"
        summary = f"{self.pulled.remote} is damaged or holds invalid objects; {outcome}"
        remedy = (
            "Someone who may push there can mend it from a healthy store, with "
            f"`kstore verify --remote {shell_line([self.pulled.remote])} --repair`."
        )
        return "\n  ".join((f"{summary}. {remedy} Not taken:", *self.problems))


class IncompletePushError(RemoteError):
    """A push to every remote failed for some. `pushed` has the rest, and `problems` each cause."""

    def __init__(self, pushed: tuple[Pushed, ...], problems: tuple[str, ...]) -> None:
        super().__init__(pushed, problems)
        self.pushed, self.problems = pushed, problems

    def __str__(self) -> str:
        remotes = count(len(self.pushed) + len(self.problems), "remote")
        return "\n  ".join(
            (f"the push failed for {len(self.problems)} of {remotes}:", *self.problems)
        )


def seal_error(url: str, reason: object, problems: Problems) -> SealError:
    return SealError("\n  ".join((f"{url}: {reason}; nothing was taken from it", *problems.lines)))
