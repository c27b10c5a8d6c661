"""Holds a project's index, and the lines of the files that it names."""

import hashlib
import math
from typing import Any, NamedTuple, Self

import attrs

from kstore.model.units import format_change
from kstore.site.files import as_table, from_table

Value = float | str | None
"""A value is a number, the status of a failure, or None where nothing was measured."""

_SIGNIFICANT_DIGITS = 7


class RevisionLine(NamedTuple):
    id: str
    short: str
    subject: str
    time: str
    branches: str
    runs: int
    followed: bool
    """This is true of the revisions that charts show."""
    stamp: str
    """This changes whenever the revision's results do."""
    base: str | None = None
    choice: str = ""
    """This says how the base was chosen."""
    chunk: int = 0


class SeriesLine(NamedTuple):
    keys: list[str]
    """There is one for each of its groups, and any is its address. Values are under the first."""
    name: str
    suite: str
    testbed: str
    variant: str
    metric: str
    statistic: str
    unit: str
    better: str
    kin: str
    """This is equal for series that differ only in their testbed or variant."""
    began: str | None = None
    """This is a hash of its first revision's id, or None if only other branches have it."""


class ChangeLine(NamedTuple):
    key: str
    revision: str
    place: str
    """This names the revision, or the range of commits that has the change."""
    before: Value
    after: Value
    verdict: str
    note: str = ""

    @property
    def size(self) -> float:
        """A failure, and a change from or to zero, is larger than any other."""
        before, after = self.before, self.after
        if (
            isinstance(before, int | float)
            and isinstance(after, int | float)
            and before * after > 0
        ):
            return abs(math.log(abs(after)) - math.log(abs(before)))
        return math.inf

    @property
    def amount(self) -> str:
        if isinstance(self.before, int | float) and isinstance(self.after, int | float):
            return format_change(self.before, self.after)
        return ""


class VerdictLine(NamedTuple):
    base: str
    head: str
    path: str
    summary: str
    tone: str
    """This is `bad`, `doubtful` or `good`."""


@attrs.frozen(kw_only=True)
class ProjectIndex:
    name: str
    branch: str
    commit_url: str
    """A commit's id completes this address. It is empty if the repository is unknown."""
    is_source: bool
    """This is true if the revisions are those of a source tree, and not a catalog's kernels."""
    revisions: list[RevisionLine]
    """These are oldest first."""
    verdicts: list[VerdictLine]
    recent: list[ChangeLine]
    """These are the largest of the recent changes, largest first."""
    noise: list[float | None]
    """These are in the order of the series."""
    series: str
    changes: str
    chunks: list[str]

    @property
    def followed(self) -> list[RevisionLine]:
        return [line for line in self.revisions if line.followed]

    @property
    def short_names(self) -> dict[str, str]:
        return {line.id: line.short for line in self.revisions}

    @property
    def paths(self) -> list[str]:
        return [self.series, self.changes, *self.chunks, *(line.path for line in self.verdicts)]

    def as_data(self) -> dict[str, Any]:
        tables = {name: as_table(kind, getattr(self, name)) for name, kind in _TABLES.items()}
        return attrs.asdict(self, recurse=False) | tables

    @classmethod
    def of_data(cls, data: dict[str, Any]) -> Self:
        tables: dict[str, Any] = {n: from_table(kind, data[n]) for n, kind in _TABLES.items()}
        return cls(**data | tables)


_TABLES = {"revisions": RevisionLine, "verdicts": VerdictLine, "recent": ChangeLine}


def series_key(group_ref: str, variant: str | None = None) -> str:
    """A key rests on one group, so it is the same however much of the history a store holds."""
    return short_hash(group_ref, variant)


def short_hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def shown_value(value: float | None, status: str | None = None) -> Value:
    """Whole numbers stay exact, since they may be counts. Others keep digits to spare."""
    if value is None:
        return status
    if float(value).is_integer() and abs(value) < 2**53:
        return int(value)
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
