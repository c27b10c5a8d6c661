"""Reads the data files that an earlier build left in a mirror, and collects the new ones."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from kstore.site import paths
from kstore.site.files import Page, data_file, read_data
from kstore.sync.transports.base import WritableTransport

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
