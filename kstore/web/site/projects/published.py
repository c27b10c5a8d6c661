"""Reads the data files that an earlier build left beside a mirror, and collects the new ones."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import Any, TypeVar

from kstore.core.sync.mirror import Mirror
from kstore.core.sync.summaries import Summary, UnusableSummaryError, read_summaries
from kstore.core.sync.transports.base import WritableTransport
from kstore.web.site import paths
from kstore.web.site.files import Page, data_file, read_data
from kstore.web.site.projects.index import ProjectIndex, RevisionLine, StaleHistoryError, Value

LARGEST_FILE = 1 << 28
_REVISIONS_A_CHUNK = 16

T = TypeVar("T")


class HistoryFiles:
    """The data files of all projects: those `present` on the mirror, and those `made` since."""

    def __init__(self, mirror: WritableTransport | None = None) -> None:
        self.mirror, folder = mirror, paths.HISTORY_DATA
        listed = mirror.list_files(folder) if mirror else []
        self.present = {f"{folder}/{file.name}" for file in listed}
        self.made: dict[str, Page] = {}

    @cached_property
    def summaries(self) -> list[Summary]:
        """The summaries of the mirror's packs, which tell of the revisions that a store lacks."""
        assert self.mirror is not None
        mirror = Mirror(self.mirror)
        try:
            return read_summaries(mirror, mirror.head.packs)
        except UnusableSummaryError as error:
            raise StaleHistoryError(f"{error} has no usable summary") from None

    def add(self, value: object) -> str:
        page = data_file(paths.HISTORY_DATA, value)
        self.made[page.path] = page
        return page.path

    def prefetch(self, wanted: Iterable[str]) -> None:
        if self.mirror:
            self.mirror.prefetch(sorted(self.present.intersection(wanted)))

    def read(self, path: str, meaning: Callable[[Any], T]) -> T:
        """Gives `meaning` the file's data. Raises StaleHistoryError if it is lost or damaged."""
        body = self.made[path].body if path in self.made else None
        if body is None and self.mirror and path in self.present:
            body = self.mirror.read_file(path, LARGEST_FILE)
        try:
            return meaning(read_data(path, body or b""))
        except (ValueError, TypeError, LookupError, RecursionError):
            raise StaleHistoryError(f"{path} is missing or damaged") from None


class ChartValues:
    """A project's values, in chunks of revisions, so that a new revision changes only the last."""

    def __init__(self, files: HistoryFiles, earlier: ProjectIndex | None) -> None:
        self.new: dict[str, dict[str, Value]] = {}
        """The values that are laid over the earlier build's, by revision and key."""
        self._files, self._read = files, cache(partial(files.read, meaning=_rows_of))
        self._paths = {r.id: earlier.chunks[r.chunk] for r in earlier.revisions} if earlier else {}

    def prefetch(self, revisions: Iterable[str]) -> None:
        self._files.prefetch(self._paths[name] for name in revisions if name in self._paths)

    def published(self, revision: str) -> dict[str, Value]:
        """Gives the values that the earlier build had for a revision, by key."""
        return self._read(self._paths[revision])[revision] if revision in self._paths else {}

    def value(self, revision: str, key: str) -> Value:
        new = self.new.get(revision, {})
        return new[key] if key in new else self.published(revision).get(key)

    def write(
        self, lines: Sequence[RevisionLine], keys: Collection[str]
    ) -> tuple[list[RevisionLine], list[str]]:
        """Gives the lines with the numbers of their chunks, and the chunks' paths.

        Other branches have chunks of their own, which charts never load.
        """
        self.prefetch(self.new)
        old_members: dict[str, list[str]] = {}
        for name, path in self._paths.items():
            old_members.setdefault(path, []).append(name)
        chunks: list[str] = []
        numbers: dict[str, int] = {}
        for followed in (True, False):
            names = [line.id for line in lines if line.followed == followed]
            for start in range(0, len(names), _REVISIONS_A_CHUNK):
                members = names[start : start + _REVISIONS_A_CHUNK]
                path = self._paths.get(members[0], "")
                is_same = old_members.get(path) == members and self.new.keys().isdisjoint(members)
                numbers.update(dict.fromkeys(members, len(chunks)))
                chunks.append(path if is_same else self._add_chunk(members, keys))
        return [line._replace(chunk=numbers[line.id]) for line in lines], chunks

    def _add_chunk(self, revisions: list[str], keys: Collection[str]) -> str:
        rows = [self.published(name) | self.new.get(name, {}) for name in revisions]
        used = sorted(key for key in set().union(*rows) if key in keys)
        table = [list(map(row.get, used)) for row in rows]
        return self._files.add({"keys": used, "revisions": revisions, "values": table})


def _rows_of(chunk: dict[str, Any]) -> dict[str, dict[str, Value]]:
    return {
        name: {
            key: value for key, value in zip(chunk["keys"], row, strict=True) if value is not None
        }
        for name, row in zip(chunk["revisions"], chunk["values"], strict=True)
    }
