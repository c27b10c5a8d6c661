"""The data that a project's pages draw: its index, and the lines of the files that it names.

Every file is named by its content, so a new revision leaves the older files as they are.
"""

import hashlib
import math
from typing import Any, NamedTuple, Self

import attrs

from kstore.bench.series.change_points import rounded
from kstore.core.model.revisions import is_whole_commit, short_revision
from kstore.core.model.text import count, terminal_text
from kstore.core.model.units import format_change
from kstore.web.site.files import as_table, from_table

Value = float | str | None
"""A value is a number, the status of a failure, or None where nothing was measured."""


class RevisionLine(NamedTuple):
    id: str
    short: str
    subject: str
    time: str
    branches: str
    runs: int
    followed: bool
    """Whether the charts show the revision."""
    stamp: str
    """A hash that changes whenever the revision's results do."""
    base: str | None = None
    choice: str = ""
    """How the base was chosen."""
    chunk: int = 0


class SeriesLine(NamedTuple):
    keys: list[str]
    """One key for each of its groups. Any is its address, and its values are under the first."""
    name: str
    suite: str
    testbed: str
    variant: str
    metric: str
    statistic: str
    unit: str
    better: str
    kin: str
    """A hash that is equal for series that differ only in their testbed or variant."""
    began: str | None = None
    """A hash of its first revision's id, or None if only other branches have it."""


class ChangeLine(NamedTuple):
    key: str
    previous: str
    """The last revision with a result at the old level."""
    revision: str
    before: Value
    after: Value
    verdict: str
    note: str = ""
    is_comparable: bool = True
    """Whether the two levels can be compared. If not, `note` says why."""
    place: str = ""
    """The revision, or the range of commits that has the change."""
    link: str = ""
    """The address of `place` at the repository's host, if that is known."""
    is_current: bool = False
    """Whether a recent change tells how its series stands now."""

    def placed(self, commits: int | None, is_range: bool) -> Self:
        """Blames one commit only if it is known to follow the one with the result before."""
        is_range = commits != 1 and (is_range or bool(commits) or is_whole_commit(self.revision))
        ends = (self.previous, self.revision) if is_range else (self.revision,)
        among = f"in one of {count(commits, 'commit')}" if commits and is_range else ""
        note = self.note if not self.is_comparable else ", ".join(filter(None, (among, self.note)))
        place = terminal_text("..".join(map(short_revision, ends)))
        return self._replace(place=place, note=note)

    def holds_at(self, value: Value) -> bool:
        """Tells whether a later value is nearer to the new level than to the old one."""
        before, after = self.before, self.after
        if isinstance(value, str | None) or isinstance(before, str | None):
            return value == after
        return not isinstance(after, str | None) and abs(value - after) < abs(value - before)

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
    """One of `bad`, `doubtful` or `good`."""


@attrs.frozen(kw_only=True)
class ProjectIndex:
    name: str
    branch: str
    commit_url: str
    """The address that a commit's id completes, or nothing if the repository is unknown."""
    is_source: bool
    """Whether the revisions are those of a source tree, and not a catalog's kernels."""
    revisions: list[RevisionLine]
    """The revisions of all branches, oldest first."""
    verdicts: list[VerdictLine]
    recent: list[ChangeLine]
    """The recent changes, starting with those that say what is worse now."""
    noise: list[float | None]
    """The noise of each series, in their order."""
    series: str
    changes: str
    chunks: list[str]
    """The paths of the files of values. Each revision has the number of its own."""
    bookmarks: str
    """The path of the file that says where each search for changes can go on. No page loads it."""

    @property
    def followed(self) -> list[RevisionLine]:
        return [line for line in self.revisions if line.followed]

    @property
    def short_names(self) -> dict[str, str]:
        return {line.id: line.short for line in self.revisions}

    @property
    def paths(self) -> list[str]:
        verdicts = (line.path for line in self.verdicts)
        return [self.series, self.changes, self.bookmarks, *self.chunks, *verdicts]

    def as_data(self) -> dict[str, Any]:
        tables = {name: as_table(kind, getattr(self, name)) for name, kind in _TABLES.items()}
        return attrs.asdict(self, recurse=False) | tables

    @classmethod
    def of_data(cls, data: dict[str, Any]) -> Self:
        tables: dict[str, Any] = {n: from_table(kind, data[n]) for n, kind in _TABLES.items()}
        return cls(**data | tables)


_TABLES = {"revisions": RevisionLine, "verdicts": VerdictLine, "recent": ChangeLine}


@attrs.frozen
class Project:
    """A project's index, with its path and the series that it names."""

    path: str
    index: ProjectIndex
    series: list[SeriesLine]

    @property
    def by_key(self) -> dict[str, SeriesLine]:
        return {key: line for line in self.series for key in line.keys}


def series_key(group_ref: str, variant: str | None = None) -> str:
    """A key rests on one group, so it is the same however much of the history a store holds."""
    return short_hash(group_ref, variant)


def short_hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def shown_value(value: float | None, status: str | None = None) -> Value:
    """Keeps every digit that the search for changes looks at, so that a search can go on."""
    return status if value is None else rounded(value)


class StaleHistoryError(Exception):
    """What an earlier build left cannot be continued, so the whole history must be read."""
