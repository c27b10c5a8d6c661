"""Holds a project's index, and the lines of the files that it names."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar

import attrs

from kstore.core.model.units import format_change
from kstore.core.sync.transports.base import WritableTransport
from kstore.web.site import files as paths
from kstore.web.site.files import Page, as_table, data_file, from_table, read_data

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


# Reads the data files that an earlier build left in a mirror, and collects the new ones.


LARGEST_FILE = 1 << 28

T = TypeVar("T")


class StaleHistoryError(Exception):
    """What an earlier build left cannot be continued, so the whole history must be read."""


class HistoryFiles:
    def __init__(self, mirror: WritableTransport | None = None) -> None:
        self._mirror, folder = mirror, paths.HISTORY_DATA
        listed = mirror.list_files(folder) if mirror else []
        self.present = {f"{folder}/{file.name}" for file in listed}
        self.made: dict[str, Page] = {}

    def add(self, value: object) -> str:
        page = data_file(paths.HISTORY_DATA, value)
        self.made[page.path] = page
        return page.path

    def prefetch(self, wanted: Iterable[str]) -> None:
        if self._mirror:
            self._mirror.prefetch(sorted(self.present.intersection(wanted)))

    def read(self, path: str, meaning: Callable[[Any], T]) -> T:
        body = self.made[path].body if path in self.made else None
        if body is None and self._mirror and path in self.present:
            body = self._mirror.read_file(path, LARGEST_FILE)
        try:
            return meaning(read_data(path, body or b""))
        except (ValueError, TypeError, LookupError, RecursionError):
            raise StaleHistoryError(f"{path} is missing or damaged") from None


# Keeps the values in chunks of revisions, so that a new revision changes only the last chunk.


REVISIONS_A_CHUNK = 16

_Values = Mapping[str, Mapping[str, Value]]


def write_chunks(
    files: HistoryFiles,
    lines: Sequence[RevisionLine],
    values: _Values,
    keys: Collection[str],
    earlier: ProjectIndex | None,
) -> tuple[list[RevisionLine], list[str]]:
    """Gives the lines with the numbers of their chunks, and the chunks' paths.

    `values` are laid over those of the earlier build. Other branches have chunks of their own,
    which charts never load.
    """
    old_path = (
        {line.id: earlier.chunks[line.chunk] for line in earlier.revisions} if earlier else {}
    )
    old_members: dict[str, list[str]] = {}
    for name, path in old_path.items():
        old_members.setdefault(path, []).append(name)
    files.prefetch(old_path[name] for name in values if name in old_path)
    read = cache(lambda path: files.read(path, _rows_of))

    def chunk(names: list[str]) -> str:
        path = old_path.get(names[0], "")
        if old_members.get(path) == names and values.keys().isdisjoint(names):
            return path
        rows = [
            {**(read(old_path[name])[name] if name in old_path else {}), **values.get(name, {})}
            for name in names
        ]
        used = sorted(key for key in set().union(*rows) if key in keys)
        table = [list(map(row.get, used)) for row in rows]
        return files.add({"keys": used, "revisions": names, "values": table})

    paths: list[str] = []
    numbers: dict[str, int] = {}
    for followed in (True, False):
        names = [line.id for line in lines if line.followed == followed]
        for start in range(0, len(names), REVISIONS_A_CHUNK):
            members = names[start : start + REVISIONS_A_CHUNK]
            numbers.update(dict.fromkeys(members, len(paths)))
            paths.append(chunk(members))
    return [line._replace(chunk=numbers[line.id]) for line in lines], paths


def _rows_of(chunk: dict[str, Any]) -> _Values:
    return {
        name: {
            key: value for key, value in zip(chunk["keys"], row, strict=True) if value is not None
        }
        for name, row in zip(chunk["revisions"], chunk["values"], strict=True)
    }
